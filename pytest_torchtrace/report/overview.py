"""What a trace did, as plain data: its timeline, what its breaks and recompiles cost, and its kernels."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from pytest_torchtrace.facts.breaks.fact import hint_for_break
from pytest_torchtrace.facts.recompiles.hints import hint_for
from pytest_torchtrace.trace.places import Place

if TYPE_CHECKING:
    from pytest_torchtrace.facts.breaks.reading import GraphBreak
    from pytest_torchtrace.facts.kernels.reading import Kernel
    from pytest_torchtrace.facts.recompiles.causes import Cause
    from pytest_torchtrace.facts.views import Compile, Trace


class CompileRow(msgspec.Struct, frozen=True):
    """One compile of one frame, or one refusal at the recompile limit."""

    id: str
    function: str
    outcome: str
    start: float
    seconds: float
    recompile: bool = False
    resumed: bool = False
    cause: str = ""
    cache: str = ""
    error: str = ""
    graph_breaks: int = 0
    rank: int | None = None
    place: Place | None = None


class Cost(msgspec.Struct, frozen=True):
    """A distinct graph break or recompile cause, with the compiles that it accounts for and their time."""

    kind: str
    function: str
    reason: str
    compiles: int
    seconds: float
    hint: str = ""
    ranks: tuple[int, ...] = ()
    place: Place | None = None
    # What tells one recompile cause in several tests, although it fails on other values in each.
    guard: str = ""
    failures: tuple[str, ...] = ()
    hit_limit: bool = False


class KernelRow(msgspec.Struct, frozen=True):
    """A generated or hand-written kernel."""

    name: str
    compile_id: str = ""
    fuses: tuple[str, ...] = ()
    facts: str = ""
    count: int = 1


class Overview(msgspec.Struct, frozen=True):
    """What one test or log compiled."""

    torch: str = ""
    compiles: tuple[CompileRow, ...] = ()
    graph_breaks: tuple[Cost, ...] = ()
    recompile_causes: tuple[Cost, ...] = ()
    kernels: tuple[KernelRow, ...] = ()


def overview(trace: Trace, *, kernels: bool = True) -> Overview:
    """No graph is parsed for this, and generated code only with `kernels`."""
    frames = list(trace.frames)
    return Overview(
        torch=".".join(map(str, trace.torch_version or ())),
        compiles=_timeline(frames),
        graph_breaks=_break_costs(frames),
        recompile_causes=recompile_costs(frames, trace.torch_version),
        kernels=_kernel_rows(trace.kernels) if kernels else (),
    )


def _timeline(frames: Sequence[Compile]) -> tuple[CompileRow, ...]:
    times = [frame.records[0].time if frame.records else None for frame in frames]
    origin = min((time for time in times if time is not None), default=0.0)
    ends: dict[str, float] = defaultdict(float)
    rows = []
    for frame, time in zip(frames, times, strict=True):
        start = ends[frame.process] if time is None else time - origin
        ends[frame.process] = start + frame.seconds
        rows.append(
            CompileRow(
                id=frame.id,
                function=frame.function,
                outcome=frame.outcome,
                start=round(start, 6),
                seconds=round(frame.seconds, 6),
                recompile=frame.is_recompile,
                resumed=frame.resumed,
                cause=str(frame.cause or ""),
                cache=frame.cache or "",
                error=frame.error,
                graph_breaks=len(frame.graph_breaks),
                rank=frame.rank,
                place=frame.place,
            )
        )
    return tuple(rows)


def _break_costs(frames: Sequence[Compile]) -> tuple[Cost, ...]:
    """A break costs the frames that it splits: those that stop at it, and those that resume after it."""
    first: dict[object, GraphBreak] = {}
    charged: dict[object, dict[Compile, None]] = defaultdict(dict)
    latest: dict[tuple[str, str], object] = {}  # The last break under each line: a frame resumes on that line.
    for frame in frames:
        if frame.resumed and (site := latest.get((frame.process, str(frame.code_place)))):
            charged[site][frame] = None
        for found in frame.graph_breaks:
            first.setdefault(found.site, found)
            charged[found.site][frame] = None
            latest.update({(frame.process, str(place)): found.site for place in found.stack})
    costs = []
    for site, found in first.items():
        reason = f"{found.reason} ({found.id})" if found.id else found.reason
        costs.append(_cost("graph-break", found.function, reason, hint_for_break(found), found.place, charged[site]))
    return _ranked(costs)


def recompile_costs(frames: Sequence[Compile], version: tuple[int, int] | None) -> tuple[Cost, ...]:
    """One guard that fails again and again, each time on another value, is one cause."""
    groups: dict[object, list[tuple[Compile, Cause]]] = defaultdict(list)
    for frame in frames:
        if cause := frame.cause:
            groups[frame.function, frame.place and frame.place.file, cause.kind, cause.source].append((frame, cause))
    costs = []
    for group in groups.values():
        (frame, cause), charged = group[0], [frame for frame, _ in group]
        failures = tuple(dict.fromkeys(str(other) for _, other in group))
        hit_limit = any(one.outcome == "limit" for one in charged)
        reason = _recompile_reason(failures, hit_limit=hit_limit)
        cost = _cost("recompile", frame.function, reason, hint_for(cause, version), cause.place or frame.place, charged)
        costs.append(replace(cost, guard=f"{cause.kind} {cause.source}", failures=failures, hit_limit=hit_limit))
    return _ranked(costs)


def added_up(cost: Cost, other: Cost) -> Cost:
    """One cause, described for two tests together."""
    cost = replace(cost, compiles=cost.compiles + other.compiles, seconds=round(cost.seconds + other.seconds, 6))
    if not cost.failures:
        return cost
    failures = tuple(dict.fromkeys(cost.failures + other.failures))
    hit_limit = cost.hit_limit or other.hit_limit
    reason = _recompile_reason(failures, hit_limit=hit_limit)
    return replace(cost, reason=reason, failures=failures, hit_limit=hit_limit)


def _recompile_reason(failures: Sequence[str], *, hit_limit: bool) -> str:
    reason = failures[0]
    if len(failures) > 1:
        reason += f" (and {len(failures) - 1:,} more like it)"
    if hit_limit:
        reason += "; hits the recompile limit"
    return reason


def _cost(kind: str, function: str, reason: str, hint: str, place: Place | None, frames: Collection[Compile]) -> Cost:
    return Cost(
        kind=kind,
        function=function,
        reason=reason,
        compiles=sum(frame.outcome != "limit" for frame in frames),
        seconds=round(sum(frame.seconds for frame in frames), 6),
        hint=hint,
        ranks=tuple(sorted({frame.rank for frame in frames if frame.rank is not None})),
        place=place,
    )


def _ranked(costs: Iterable[Cost]) -> tuple[Cost, ...]:
    return tuple(sorted(costs, key=lambda cost: -cost.seconds))


def _kernel_rows(kernels: Iterable[Kernel]) -> tuple[KernelRow, ...]:
    counts = Counter((kernel.name, kernel.compile_id or "", kernel.fuses, _facts(kernel)) for kernel in kernels)
    return tuple(KernelRow(*key, count=count) for key, count in counts.items())


def _facts(kernel: Kernel) -> str:
    facts = [f"predicted for {kernel.predicted}" if kernel.predicted else kernel.target]
    facts += [kernel.language, kernel.phase or ("" if kernel.generated else "hand-written")]
    measured = {"warps": kernel.warps, "registers": kernel.registers, "spills": kernel.spills}
    facts += [f"{name} {value:,}" for name, value in measured.items() if value is not None]
    facts += [f"shared memory {kernel.shared_bytes:,} B"] if kernel.shared_bytes else []
    return ", ".join(filter(None, facts))
