"""Where one run's time and memory go, as plain data that is small enough to travel with each test's result."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

import msgspec

from pytest_torchtrace.facts.cost.figures import weights
from pytest_torchtrace.facts.cost.reading import fused_ops_of
from pytest_torchtrace.facts.findings import listed
from pytest_torchtrace.facts.run.reading import run_of
from pytest_torchtrace.report.results import Result
from pytest_torchtrace.trace.places import Place
from pytest_torchtrace.trace.run import PARTS, SUMMED, LiveTensor, Module, Moment, OpCost, Run, total_bytes
from pytest_torchtrace.trace.sequences import group_by

if TYPE_CHECKING:
    from pytest_torchtrace.facts.views import Trace

K = TypeVar("K", bound=Hashable)

_MOST_LINES_WITH_OPS = 40
_MOST_OPS = 12
_MOST_TENSORS = 15
_MOST_MOMENTS = 200
_MOST_KERNEL_LINES = 150


class Work(msgspec.Struct, frozen=True, omit_defaults=True):
    """Some ops, added up. `time` is the verdict's roofline, which has no unit and is shown only as a share."""

    time: float = 0
    eager_time: float = 0
    flops: int = 0
    bytes_moved: int = 0
    launches: int = 0
    unknown: tuple[str, ...] = ()  # The measures of which only a part is known.

    def __add__(self, other: Work) -> Work:
        return Work(
            self.time + other.time,
            self.eager_time + other.eager_time,
            self.flops + other.flops,
            self.bytes_moved + other.bytes_moved,
            self.launches + other.launches,
            tuple(sorted({*self.unknown, *other.unknown})),
        )


class ModuleRow(msgspec.Struct, frozen=True, omit_defaults=True):
    """A module's own ops, without its children's. Ops outside any module go by their call, which has no `type`."""

    path: tuple[Module, ...]
    work: Work
    time_before: float = 0


class OpRow(msgspec.Struct, frozen=True, omit_defaults=True):
    op: str
    is_backward: bool
    kernel: str
    shapes: str
    work: Work


class LineRow(msgspec.Struct, frozen=True, omit_defaults=True):
    place: Place | None
    work: Work
    ops: tuple[OpRow, ...] = ()  # The costliest.
    ops_left_out: int = 0


class KernelCode(msgspec.Struct, frozen=True):
    work: Work
    places: tuple[Place, ...]
    sources: tuple[str, ...]  # Two graphs can each have a kernel of this name.


class Tensors(msgspec.Struct, frozen=True, omit_defaults=True):
    """Tensors that are alike and come from one line, with the modules that made them."""

    type: str
    op: str
    part: str
    place: Place | None
    modules: tuple[str, ...]
    count: int
    bytes: int


class Breakdown(msgspec.Struct, frozen=True, omit_defaults=True):
    total: Work
    modules: tuple[ModuleRow, ...]
    lines: tuple[LineRow, ...]  # The costliest first.
    memory: dict[str, int]  # At the highest point, by part.
    memory_by_module: tuple[tuple[tuple[Module, ...], int], ...]
    memory_by_line: tuple[tuple[Place | None, int], ...]
    gaps: tuple[str, ...] = ()  # Why figures are partial.
    predicted: str = ""
    estimated_ms: float = 0
    # Only the pictures need the rest.
    kernels: dict[str, KernelCode] = {}
    peak_bytes: int = 0
    peak_tensors: tuple[Tensors, ...] = ()  # The largest.
    timeline: tuple[Moment, ...] = ()
    timeline_before: tuple[Moment, ...] = ()
    has_baseline: bool = False  # Its modules and its timeline are known.


def breakdown_of(trace: Trace, *, pictures: bool, base_runs: Mapping[int | None, Run] | None = None) -> str:
    """For `Result.breakdown`, and empty if no op was heard. Of several ranks, the one with most memory counts.

    `base_runs` are by rank. They are no predictions, so beside them this run is none either.
    """
    parts = trace._by_rank.items()
    runs = {rank: run for rank, part in parts if (run := run_of(part, on_target=not base_runs)) and run.calls}
    if not runs:
        return ""
    rank, run = max(runs.items(), key=lambda item: total_bytes(item[1].memory_tensors))
    before = (base_runs or {}).get(rank)
    ops = run.ops
    weigh = Scale(ops)
    if pictures:
        ops += _fused_away(trace, run)
    now, was = _ops_by_module(run), _ops_by_module(before or Run())
    lines = sorted(group_by(ops, lambda op: op.place).items(), key=lambda item: -weigh(item[1]).time)
    with_ops = lines[:_MOST_LINES_WITH_OPS] if pictures else []
    unknown = {f"{op.op} {why}" for op in ops for why in op.unknown.values()}
    found = Breakdown(
        total=weigh(ops),
        modules=tuple(ModuleRow(path, weigh(now[path]), weigh(was[path]).time) for path in {**now, **was}),
        lines=(
            *(_line_with_ops(place, own, weigh) for place, own in with_ops),
            *(LineRow(place, weigh(own)) for place, own in lines[len(with_ops) :]),
        ),
        memory={part: total_bytes(it for it in run.memory_tensors if it.part == part) for part in PARTS},
        memory_by_module=_bytes_by(run.memory_tensors, lambda tensor: tensor.modules or (Module(tensor.part, ""),)),
        memory_by_line=_bytes_by(run.memory_tensors, lambda tensor: tensor.place),
        gaps=(*run.unheard, *sorted(unknown)),
        predicted=run.predicted,
        estimated_ms=run.estimated_ms,
    )
    if pictures:
        found = _with_pictures(found, trace, run, before, ops)
    return msgspec.json.encode(found).decode()


def _with_pictures(found: Breakdown, trace: Trace, run: Run, before: Run | None, ops: list[OpCost]) -> Breakdown:
    shown = {op.kernel for line in found.lines for op in line.ops if op.kernel}
    return msgspec.structs.replace(
        found,
        kernels=_kernels(trace, run.predicted, [op for op in ops if op.kernel in shown], Scale(ops)),
        peak_bytes=run.peak_bytes,
        peak_tensors=_largest(run.peak_tensors),
        timeline=coarsened(run.timeline, _MOST_MOMENTS),
        timeline_before=coarsened(before.timeline, _MOST_MOMENTS) if before else (),
        has_baseline=before is not None,
    )


def breakdown_in(result: Result) -> Breakdown:
    return msgspec.json.decode(result.breakdown, type=Breakdown)


class Scale:
    """Adds ops up, with the roofline's weights for the run that they are part of."""

    def __init__(self, run: Sequence[OpCost]) -> None:
        self._weights = weights(sum(op.bytes_moved for op in run), sum(op.launches for op in run))

    def __call__(self, ops: Sequence[OpCost]) -> Work:
        times = [sum(self._weights[measure] * getattr(op, measure) for measure in SUMMED) for op in ops]
        return Work(
            time=sum(times),
            eager_time=sum(time for time, op in zip(times, ops, strict=True) if not op.is_compiled),
            flops=sum(op.flops for op in ops),
            bytes_moved=sum(op.bytes_moved for op in ops),
            launches=sum(op.launches for op in ops),
            unknown=tuple(sorted({measure for op in ops for measure in op.unknown})),
        )


def module_name(path: Sequence[Module]) -> str:
    """Such as `Llama.layers.3.mlp`. One that is no attribute of its caller goes by its class, and starts a new name."""
    root = next((module for module in reversed(path[1:]) if module.name == module.type), path[0])
    return root.name if root == path[-1] else f"{root.name}.{path[-1].name.removeprefix(f'{root.name}.')}"


def coarsened(timeline: Sequence[Moment], most: int) -> tuple[Moment, ...]:
    """At most so many spans, each with its fullest moment, so that no peak is lost."""
    length, elapsed = sum(moment.ticks for moment in timeline) + 1, 0
    spans: dict[int, list[Moment]] = defaultdict(list)
    for moment in timeline:
        spans[elapsed * most // length].append(moment)
        elapsed += moment.ticks
    return tuple(
        Moment(sum(it.ticks for it in span), max((it.parts for it in span), key=sum)) for span in spans.values()
    )


def _ops_by_module(run: Run) -> dict[tuple[Module, ...], list[OpCost]]:
    found: dict[tuple[Module, ...], list[OpCost]] = defaultdict(list)
    for call in run.calls:
        for op in call.ops:
            found[op.modules or (Module(call.callee, ""),)].append(op)
    return found


def _fused_away(trace: Trace, run: Run) -> list[OpCost]:
    """The ops inside the kernels that ran. They cost nothing, as a loop counts on the line of its last op."""
    ran = {op.kernel for op in run.ops}
    places = {str(op.place): op.place for op in run.ops}  # The run and a graph may spell one line differently.
    return [
        OpCost(op, place=places.setdefault(str(place), place), is_backward=is_backward, is_compiled=True, kernel=kernel)
        for compile in trace.compiles
        for kernel, op, place, is_backward in fused_ops_of(compile, predicted=run.predicted)
        if kernel in ran
    ]


def _line_with_ops(place: Place | None, ops: Sequence[OpCost], weigh: Scale) -> LineRow:
    groups = group_by(ops, lambda op: (op.op, op.is_backward, op.kernel))
    rows = [OpRow(*key, _shapes(own), weigh(own)) for key, own in groups.items()]
    rows.sort(key=lambda row: -row.work.time)
    return LineRow(place, weigh(ops), tuple(rows[:_MOST_OPS]), len(rows[_MOST_OPS:]))


def _shapes(ops: Sequence[OpCost]) -> str:
    """Under Inductor a matmul is two entries, and the one with its FLOPs names its operands."""
    telling = sorted([op for op in ops if op.flops] or ops, key=lambda op: (-op.flops, -op.bytes_moved))
    return listed(dict.fromkeys(op.shapes for op in telling if op.shapes), 1)


def _kernels(trace: Trace, predicted: str, held: list[OpCost], weigh: Scale) -> dict[str, KernelCode]:
    ops = group_by(held, lambda op: op.kernel)
    built = group_by((it for it in trace.kernels if it.predicted == predicted), lambda it: it.name) if ops else {}
    return {
        name: KernelCode(
            weigh(own),
            places=tuple(dict.fromkeys(op.place for op in own if op.place)),
            sources=tuple(dict.fromkeys(_head(it.source) for it in built.get(name, ()) if it.source)),
        )
        for name, own in ops.items()
    }


def _head(source: str) -> str:
    lines = source.strip("\n").split("\n")
    rest = [f"… and {len(lines) - _MOST_KERNEL_LINES:,} more lines"] if len(lines) > _MOST_KERNEL_LINES else []
    return "\n".join(lines[:_MOST_KERNEL_LINES] + rest)


def _bytes_by(tensors: Iterable[LiveTensor], key: Callable[[LiveTensor], K]) -> tuple[tuple[K, int], ...]:
    return tuple(Counter({name: total_bytes(own) for name, own in group_by(tensors, key).items()}).most_common())


def _largest(tensors: Iterable[LiveTensor]) -> tuple[Tensors, ...]:
    rows = [
        Tensors(*key, tuple(dict.fromkeys(module_name(it.modules) for it in own if it.modules)), len(own), size)
        for key, own in group_by(tensors, lambda it: (it.type, it.op, it.part, it.place)).items()
        if (size := total_bytes(own))
    ]
    return tuple(sorted(rows, key=lambda row: -row.bytes)[:_MOST_TENSORS])
