"""What is wrong in one trace, told without a baseline."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_
from typing import TYPE_CHECKING

from msgspec.structs import replace

from pytest_torchtrace.facts.breaks.fact import hint_for_break
from pytest_torchtrace.facts.cache import BYPASS_HINT
from pytest_torchtrace.facts.cost.reading import runs_of
from pytest_torchtrace.facts.cuda_graphs import obstacles_to
from pytest_torchtrace.facts.gpu_choices import UNFUSED, choices_of
from pytest_torchtrace.facts.run.reading import run_with_hidden_calls
from pytest_torchtrace.facts.syncs.reading import all_syncs, reads_of_plain_functions
from pytest_torchtrace.records.names import HIDDEN_PROCESS
from pytest_torchtrace.report.breakdown import Scale
from pytest_torchtrace.report.overview import recompile_costs
from pytest_torchtrace.report.results import Problem, recompiled
from pytest_torchtrace.trace.graphs import Graph
from pytest_torchtrace.trace.places import Place, function_around
from pytest_torchtrace.trace.run import SUMMED, Call, OpCost, Run
from pytest_torchtrace.trace.sequences import group_by

if TYPE_CHECKING:
    from pytest_torchtrace.facts.views import Compile, Trace

_LEAST_EAGER = 0.05  # The share of a call's time from which other eager work is worth a word.
_BREAK = "move this line out of the compiled code, or compile with fullgraph=True to read Dynamo's whole explanation"
_RECOMPILE = "keep what it names the same on every call"
_LIMIT = "remove the cause of its recompiles, or raise torch._dynamo.config.recompile_limit"
_ERROR = "compile with fullgraph=True and without suppress_errors to get the whole error"
_INSIDE = "look for torch.compiler.disable, or a graph break or a frame that Dynamo gave up on, above this line"
_FUSED = "give it a dtype, a mask and a size of head that flash or memory-efficient attention accepts"
_MEETINGS = {
    "read": ("host-sync", "host sync{where}: on a GPU, Python waits for {op}"),
    "copy": ("host-copy", "blocking copy{where}: {op}"),
    "non-blocking copy": ("host-copy", "copy{where}: {op}"),
    "stall": ("host-stall", "{op}"),
    "recompile": ("device-recompile", "{op}"),
}
_BESIDE = "compile this code too, or move it into the compiled function"


def problems_of(trace: Trace) -> tuple[Problem, ...]:
    """Of several ranks, each problem has its size on the rank where that is largest."""
    found: list[Problem] = []
    for part in trace.ranks.values() or [trace]:
        run = run_with_hidden_calls(part, on_target=True) or Run()
        found += [*_breaks(part), *_left_eager(part, run), *_syncs(part, run), *_cuda_graphs(part)]
        found += [*_unfused_attention(part, run), *_bypasses(part)]
    found += _recompiles(trace)
    return tuple(max(own, key=lambda it: it.size) for own in group_by(found, lambda it: it.key).values())


def _breaks(trace: Trace) -> Iterator[Problem]:
    """Each run of a graph that ends at a break, or that starts there, passes it once."""
    runs = runs_of(trace)
    given_up = {it.site for frame in trace.frames if frame.outcome == "skipped" for it in frame.graph_breaks[-1:]}
    for found in trace.graph_breaks:
        passes: dict[str, Counter[str]] = defaultdict(Counter)  # By process, and by frame within it.
        for frame in trace.compiles:
            starts_here = frame.resumed and found.place and str(frame.code_place) == str(found.place)
            if starts_here or any(it.site == found.site for it in frame.graph_breaks):
                passes[frame.process][frame.id.rpartition("/")[0]] += runs.get(frame, 0)
        size = sum(max(by_frame.values()) for by_frame in passes.values())
        if size or found.site not in given_up:  # Otherwise it cuts no graph, and `_given_up` says all there is to say.
            title = f"graph break in {found.function}: {found.reason}"
            yield Problem("graph-break", title, size, "time", found.place, hint_for_break(found) or _BREAK)


def _left_eager(trace: Trace, run: Run) -> Iterator[Problem]:
    """The frames that Dynamo gave up on, what else ran eagerly in a compiled function, and what ran beside one."""
    ops = run.ops
    inside = [op for op in ops if op.entry and not op.is_compiled]
    explained = {str(found.place) for found in trace.graph_breaks}
    for frame in trace.frames:
        if frame.outcome in ("limit", "skipped", "error"):
            own = _ops_of(frame, inside)
            explained.update(str(op.place) for op in own)
            yield _given_up(frame, sum(op.launches for op in own))

    weigh = Scale(ops)
    for entry, own in group_by((op for op in inside if str(op.place) not in explained), lambda op: op.entry).items():
        whole = [op for op in ops if op.entry == entry]
        yield from _if_large(f"part of the compiled {entry} runs eagerly", _INSIDE, own, whole, weigh)

    # A call that ran no graph may well be the test's eager reference, and so may a line that also ran compiled.
    compiled_lines = {str(op.place) for op in ops if op.entry or op.is_compiled}
    if any(0 < call.compiled_count < call.count for call in run.calls):
        # A line that Inductor fused into another has no op in the run, except those of the reference.
        compiled_lines.update(line for frame in trace.compiles for line in _lines_in(frame.graph))
    for callee, calls in group_by((it for it in run.calls if it.compiled_count), lambda call: call.callee).items():
        whole = [op for call in calls for op in _without_reference(call)]
        own = [op for op in whole if op.place and not op.is_backward and str(op.place) not in compiled_lines]
        yield from _if_large(f"part of {callee} runs eagerly, beside compiled code", _BESIDE, own, whole, weigh)


def _if_large(title: str, hint: str, ops: list[OpCost], whole: list[OpCost], weigh: Scale) -> Iterator[Problem]:
    """A problem on the costliest line of some eager ops, if they take a good share of the whole."""
    work = weigh(ops)
    if work.launches > 1 and work.time >= _LEAST_EAGER * weigh(whole).time:
        place = max(group_by(ops, lambda op: op.place).items(), key=lambda item: weigh(item[1]).time)[0]
        yield Problem("left-eager", title, work.launches, "op", place, hint)


def _without_reference(call: Call) -> Iterator[OpCost]:
    """Calls that look the same are added up, even if only some ran a graph. Eager ops are shared out evenly."""
    for op in call.ops:
        steps = call.count if op.entry or op.is_compiled else call.compiled_count
        yield replace(op, **{measure: getattr(op, measure) * steps // call.count for measure in SUMMED})


def _lines_in(graph: Graph | None) -> set[str]:
    parts = graph.walk() if graph else ()
    return {str(node.place) for part in parts for node in part.nodes}


def _is_in(place: Place | None, frame: Compile) -> bool:
    """One file can have many a `forward`. Its source tells them apart, if that is at hand."""
    start, name = frame.place, frame.function.rpartition(".")[2]
    if place is None or start is None or (place.file, place.function) != (start.file, name):
        return False
    return function_around(place.file, place.line, name) == function_around(start.file, start.line, name)


def _ops_of(frame: Compile, ops: Sequence[OpCost]) -> list[OpCost]:
    """Those on the frame's own lines, and on the lines that its last graph took in from other functions."""
    lines = _lines_in(frame.previous.graph) if frame.previous else set()
    return [op for op in ops if str(op.place) in lines or _is_in(op.place, frame)]


def _given_up(frame: Compile, launches: int) -> Problem:
    place: Place | None = frame.place
    title, hint = f"{frame.function} is compiled no more: it hit the recompile limit", _LIMIT
    # Under fullgraph=True, and with errors not suppressed, the call raises, so no title says that it runs eagerly.
    if frame.outcome == "skipped" and frame.graph_breaks:
        found = frame.graph_breaks[-1]  # At an earlier one, it tried again.
        title = f"Dynamo gives up on all of {frame.function} at a graph break: {found.reason}"
        place, hint = found.place or place, hint_for_break(found) or _BREAK
    elif frame.outcome != "limit":
        title, hint = f"{frame.function} is not compiled: {frame.error}", _ERROR
    return Problem("left-eager", title, launches, "op", place, hint)


def _syncs(trace: Trace, run: Run) -> Iterator[Problem]:
    """`--torchtrace-compile` repeats the test's calls, so a sync that both runs have counts once."""
    runs = group_by(trace.records, lambda record: record.process.startswith(HIDDEN_PROCESS)).values()
    parts = [type(trace)(records) for records in runs] if len(runs) > 1 else [trace]
    counts = reduce(or_, (all_syncs(part) + reads_of_plain_functions(part) for part in parts))
    for (kind, place), own in group_by(counts, lambda sync: (sync.kind, sync.place)).items():
        name, words = _MEETINGS[kind]
        where = f" in {place.function}" if place and place.function else ""
        title = words.format(op=" and ".join(sorted(sync.op for sync in own)), where=where)
        size = sum(counts[sync] for sync in own) if run.calls else 0  # A plain log does not say how often.
        yield Problem(name, title, size, "time", place, own[0].hint)


def _unfused_attention(trace: Trace, run: Run) -> Iterator[Problem]:
    for place, why in choices_of(trace, "unfused_attention").items():
        launches = sum(op.launches for op in run.ops if str(op.place) == str(place))
        yield Problem(str(UNFUSED), f"{UNFUSED.meaning}: {why}", launches, "launch", place, _FUSED)


def _cuda_graphs(trace: Trace) -> Iterator[Problem]:
    """Its size is the number of launches that a replay would have saved, or for a cut the number of runs."""
    runs = runs_of(trace)
    found = [(frame, it) for frame in trace.compiles for it in sorted(obstacles_to(frame), key=str)]
    for (title, place, hint, is_skipped), own in group_by(found, lambda pair: pair[1]).items():
        size = sum(runs.get(frame, 0) * (frame.cost.at_least("launches") if is_skipped else 1) for frame, _ in own)
        yield Problem("cuda-graphs", title, size, "launch" if is_skipped else "time", place, hint)


def _bypasses(trace: Trace) -> Iterator[Problem]:
    frames = (frame for frame in trace.compiles if frame.cache_bypasses)
    for (function, reason), own in group_by(frames, lambda it: (it.function, it.cache_bypasses[0])).items():
        title = f"{function} bypasses the compile cache: {reason}"
        yield Problem("cache-bypass", title, sum(it.seconds for it in own), "second", own[0].place, BYPASS_HINT)


def _recompiles(trace: Trace) -> Iterator[Problem]:
    """Rank by rank, from the frames of the whole trace, whose causes a summary may have worked out already."""
    for frames in group_by(trace.frames, lambda frame: frame.rank).values():
        for cost in recompile_costs(frames, trace.torch_version):
            if cost.compiles:
                title = f"{cost.function} {recompiled(cost.compiles)}: {cost.reason}"
                hint, about = cost.hint or _RECOMPILE, f"{cost.function} {cost.guard}"
                yield Problem("recompile", title, cost.seconds, "second", cost.place, hint, about, cost.compiles)
