"""What a trace did, as plain data: its timeline, what its breaks and recompiles cost, and its kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec

from pytest_torchtrace.trace.places import Place

if TYPE_CHECKING:
    from pytest_torchtrace.trace.compiles import Compile
    from pytest_torchtrace.trace.trace import Trace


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

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.compiles)


def overview(trace: Trace, *, kernels: bool = True) -> Overview:
    """No graph is parsed for this, and generated code only with `kernels`."""
    frames = list(trace.frames)
    return Overview(
        torch=".".join(map(str, trace.torch_version or ())),
        compiles=_timeline(frames),
        graph_breaks=_break_costs(frames),
        recompile_causes=_recompile_costs(frames, trace.torch_version),
        kernels=tuple(KernelRow(kernel.name) for kernel in trace.kernels) if kernels else (),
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
                cause=_cause(frame),
                cache=frame.cache or "",
                error=frame.error,
                graph_breaks=len(frame.graph_breaks),
                rank=frame.rank,
                place=frame.place,
            )
        )
    return tuple(rows)


def _cause(frame: Compile) -> str:
    cause = frame.cause
    if cause is None:
        return ""
    text = f"{cause.source}: {cause.detail}" if cause.source else cause.detail
    return f"{text} (inferred)" if cause.inferred else text


def _break_costs(frames: Sequence[Compile]) -> tuple[Cost, ...]:
    return ()


def _recompile_costs(frames: Sequence[Compile], version: tuple[int, int] | None) -> tuple[Cost, ...]:
    return ()
