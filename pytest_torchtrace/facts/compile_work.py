"""What it takes to compile a test's functions, and to call them: the ops traced, the graphs and the guards."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from pytest_torchtrace.facts.breaks.fact import BREAKS
from pytest_torchtrace.facts.cost.quantities import Quantity
from pytest_torchtrace.facts.fact import Live, Section, Sides, Stored, SummaryFact
from pytest_torchtrace.facts.findings import Figure, Finding, Kind, listed, plural, ratio
from pytest_torchtrace.facts.frames import is_resized, subject_of, total_over_frames
from pytest_torchtrace.facts.guards.reading import Guard, guards_of, require_guards
from pytest_torchtrace.facts.kernels.output_code import phase_of
from pytest_torchtrace.facts.limits import require_readable
from pytest_torchtrace.facts.recompiles.fact import RECOMPILES
from pytest_torchtrace.records import names
from pytest_torchtrace.trace.compiles import Compile
from pytest_torchtrace.trace.graphs import Node
from pytest_torchtrace.trace.places import Place, is_framework

OPS_TRACED = Kind("ops-traced", "at least twice or at most half as many ops are traced and compiled")
PIECES = Kind("pieces", "a backend hands Inductor far more or far fewer pieces of the same graphs")
PYTHON_GUARDS = Kind("python-guards", "far more or far fewer guards run in Python on every call")

# A figure must more than double to matter, and rise by more than its floor: each compile and call has a fixed cost.
_DOUBLING = 1.0
_OPS = Quantity("ops_traced", "traces {} ops", floor=20)
_PIECES = Quantity("inductor_graphs", "hands Inductor {} graphs", floor=2)
# On torch 2.13, one use of function transforms brings up to 8.
_PYTHON_GUARDS = Quantity("python_guards", "runs {} guards in Python", floor=8)
_SIZE_GUARDS = Quantity("size_guards", "runs {} guards on sizes", floor=40)  # A dynamic size brings a few with it.

_UNROLLED = "compile the repeated part on its own, or mark it with torch.compiler.nested_compile_region"
_FLOATS = "each float that became a graph input is checked in Python; set torch._dynamo.config.specialize_float"


class CompileWork(Stored, frozen=True):
    ops_traced: int = 0
    graphs: int = 0
    inductor_graphs: int = 0  # More than `graphs` where a backend cuts them into pieces.
    guards: int = 0  # Without torch's boilerplate in C++, which follows the version of Python and the order of imports.
    python_guards: int = 0
    size_guards: int = 0  # Among those in Python.


class CompileWorkFact(SummaryFact[CompileWork | None]):
    name = key = "compile_work"
    stores = CompileWork | None
    kinds = (OPS_TRACED, PIECES, PYTHON_GUARDS)
    hooks = ("shape_guards",)

    def relies_on_hooks(self, compile: Compile) -> bool:
        return bool(compile.symbols)

    def check(self, compile: Compile) -> None:
        require_guards(compile)
        _ops(compile)
        require_readable(compile, names.GRAPH)

    def read(self, live: Live) -> CompileWork | None:
        compiles = [compile for compile in live.compiles if compile.outcome == "compiled" and compile.graph]
        if not compiles:
            return None
        return CompileWork(
            ops_traced=total_over_frames(compiles, lambda it: len(_ops(it))),
            graphs=total_over_frames(compiles, lambda it: 1),
            inductor_graphs=total_over_frames(compiles, _inductor_graphs),
            guards=total_over_frames(compiles, lambda it: sum(map(_counts, guards_of(it)))),
            python_guards=total_over_frames(compiles, lambda it: len(_python_guards(it))),
            size_guards=total_over_frames(compiles, lambda it: sum(one.category == "shape" for one in guards_of(it))),
        )

    def compare(self, old: CompileWork | None, new: CompileWork | None, sides: Sides) -> Iterator[Finding]:
        if old is None or new is None or _what_runs_eagerly(sides.old) != _what_runs_eagerly(sides.new):
            return  # Other code is compiled, so the figures are not of the same work.
        yield from _compare_ops(old, new, sides)
        if old.graphs == new.graphs:
            yield from _compare_pieces(old, new, sides)
            yield from _compare_guards(old, new, sides)


COMPILE_WORK = CompileWorkFact()


def _ops(compile: Compile) -> list[Node]:
    """Dynamo also prints a line that gives each input another name."""
    parts = compile.graph.walk() if compile.graph else ()
    return [node for part in parts for node in part.nodes if not node.text.isidentifier()]


def _inductor_graphs(compile: Compile) -> int:
    return sum(phase_of(record.text) == "forward" for record in compile.records if record.name == names.OUTPUT_CODE)


def _counts(guard: Guard) -> bool:
    return guard.category != "boilerplate" or guard.kind == "LAMBDA_GUARD"


def _python_guards(compile: Compile) -> list[Guard]:
    return [guard for guard in guards_of(compile) if guard.kind == "LAMBDA_GUARD"]


def _what_runs_eagerly(section: Section) -> tuple[int, int]:
    functions = section.summary[RECOMPILES].values()
    return len(section.summary[BREAKS]), sum(bool(it.skipped or it.errors or it.recompile_limit) for it in functions)


def _doubled(quantity: Quantity, old: int, new: int) -> bool:
    return quantity.direction(old, new, _DOUBLING) > 0


def _compare_ops(old: CompileWork, new: CompileWork, sides: Sides) -> Iterator[Finding]:
    was, now = sides.old.entries, sides.new.entries
    if was < now or now < was:
        return  # A function came or went, which is a finding of its own.
    figures = f"{plural(new.ops_traced, 'op')} traced, was {old.ops_traced:,}"
    figure, size = Figure("ops_traced", old.ops_traced, new.ops_traced), ratio(old.ops_traced, new.ops_traced)
    if _doubled(_OPS, old.ops_traced, new.ops_traced):
        compile = max(sides.live_compiles, key=lambda it: len(_ops(it)), default=None)
        function = subject_of(sides, compile)
        place = compile.place if compile else None
        found = OPS_TRACED.regression(
            f"{function}: {figures}", place=place, function=function, figure=figure, size=size
        )
        if compile is not None and (repeated := _most_repeated_line(compile)):
            place, times = repeated
            is_inlined = place.function != function.rpartition(".")[2]
            what = f"{compile.qualified(place)} is inlined" if is_inlined else "a line is traced"
            found = replace(found, title=f"{function}: {what} {times:,} times: {figures}", place=place, hint=_UNROLLED)
        elif compile is not None and (was != now or sides.recut):
            return  # Code that ran eagerly is now compiled, and none of it twice.
        # A loop over a longer input is the test's doing.
        yield replace(found, severity="change") if is_resized(sides) else found
    # Where other functions are compiled now, the rest may run eagerly.
    elif _doubled(_OPS, new.ops_traced, old.ops_traced) and was == now and not (sides.recut or is_resized(sides)):
        function = subject_of(sides, None)
        yield OPS_TRACED.improvement(f"{function}: {figures}", function=function, figure=figure, size=size)


def _most_repeated_line(compile: Compile) -> tuple[Place, int] | None:
    """The line that gave the most ops, and how often it was traced, if that was more than once."""
    ops_at: dict[Place, Counter[str]] = defaultdict(Counter)
    for node in _ops(compile):
        if node.place and not is_framework(node.place.file):
            ops_at[node.place][node.op] += 1
    # A line may hold several ops of a kind, so its rarest tells how often it was traced.
    times = {place: min(ops.values()) for place, ops in ops_at.items()}
    place = max((it for it in times if times[it] > 1), key=lambda it: ops_at[it].total(), default=None)
    return None if place is None else (place, times[place])


def _compare_pieces(old: CompileWork, new: CompileWork, sides: Sides) -> Iterator[Finding]:
    was, now = old.inductor_graphs, new.inductor_graphs
    if was and now:  # Else the news is the other backend.
        compile = max(sides.live_compiles, key=_inductor_graphs, default=None)
        function = subject_of(sides, compile)
        title = f"{function}: {plural(now, 'piece')} handed to Inductor, was {was:,}"
        if _doubled(_PIECES, was, now):
            yield PIECES.regression(
                title, place=compile.place if compile else None, function=function, size=ratio(was, now)
            )
        elif _doubled(_PIECES, now, was):
            yield PIECES.improvement(title, function=function)


def _more_python_guards(old: CompileWork, new: CompileWork) -> bool:
    was, now = (side.python_guards - side.size_guards for side in (old, new))
    return _doubled(_PYTHON_GUARDS, was, now) or _doubled(_SIZE_GUARDS, old.size_guards, new.size_guards)


def _compare_guards(old: CompileWork, new: CompileWork, sides: Sides) -> Iterator[Finding]:
    compile = max(sides.live_compiles, key=lambda it: len(_python_guards(it)), default=None)
    function = subject_of(sides, compile)
    verb = "runs" if new.python_guards == 1 else "run"
    title = f"{function}: {plural(new.python_guards, 'guard')} {verb} in Python, was {old.python_guards:,}"
    if new.python_guards > old.python_guards and _more_python_guards(old, new):
        found = PYTHON_GUARDS.regression(title, function=function, size=ratio(old.python_guards, new.python_guards))
        if compile is not None:
            own = (guard for guard in _python_guards(compile) if "L[" in guard.code or "G[" in guard.code)
            codes = [compile.readable(guard.code) for guard in own]
            hint = _FLOATS if any("isnan(" in code for code in codes) else ""
            details = (f"every call checks {listed(codes, 2)}",) if codes else ()
            found = replace(found, details=details, hint=hint, place=compile.place)
        # They are the price of the dynamic sizes that saved those compiles.
        yield replace(found, severity="change") if len(sides.new.compiles) < len(sides.old.compiles) else found
    elif new.python_guards < old.python_guards and _more_python_guards(new, old) and not is_resized(sides):
        yield PYTHON_GUARDS.improvement(title, function=function)
