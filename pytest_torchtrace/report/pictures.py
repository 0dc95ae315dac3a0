"""The shapes of a test's pictures: memory over the run, and a flame graph of its modules."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

from pytest_torchtrace.facts.amounts import change
from pytest_torchtrace.report.breakdown import Breakdown, Work, coarsened, module_name
from pytest_torchtrace.trace.run import PARTS, Module, Moment

WIDTH, HEIGHT = 1000, 200
_MOST_ROWS = 20  # Of the table that stands for the timeline.
_NARROWEST = 0.002  # The share of the run below which a module is not drawn.
_LEVEL = 0.02  # A module whose cost moved by less keeps the neutral colour.


@dataclass(frozen=True)
class MemoryChart:
    top: int  # The bytes at the upper edge.
    areas: Sequence[tuple[str, str]]  # Each part with its SVG path, in the order in which to paint them.
    baseline: str  # An SVG path, or empty.
    highest_before: int
    peak_at: float  # In percent of the run.
    rows: Sequence[tuple[int, tuple[int, ...]]]  # The percent of the run at which a span ends, and its parts.
    rows_before: Sequence[int]  # The most that the baseline held in each of those spans.


def memory_chart(run: Breakdown, peak_before: int | None) -> MemoryChart:
    """A snapshot has only `peak_before`, which leaves out parameters and inputs. It is drawn on top of this run's."""
    highest = max(sum(moment.parts) for moment in run.timeline)
    before = run.timeline_before
    if not before and peak_before is not None:
        before = (Moment(1, (highest - run.peak_bytes + peak_before,)),)
    highest_before = max((sum(moment.parts) for moment in before), default=0)
    top = max(highest, highest_before, 1)
    # Each area reaches down to the axis, and the lower parts are painted over it.
    areas = [
        (part, f"{_outline(run.timeline, top, count)}V{HEIGHT}H0z")
        for count, part in reversed(list(enumerate(PARTS, 1)))
        if any(moment.parts[count - 1] for moment in run.timeline)
    ]
    edges = [0.0, *_ends(run.timeline)]
    peak = next(index for index, moment in enumerate(run.timeline) if sum(moment.parts) == highest)
    spans = coarsened(run.timeline, _MOST_ROWS)
    return MemoryChart(
        top,
        areas,
        baseline=_outline(before, top, len(PARTS)) if before else "",
        highest_before=highest_before,
        peak_at=round(50 * (edges[peak] + edges[peak + 1]), 1),
        rows=[(round(100 * end), span.parts) for end, span in zip(_ends(spans), spans, strict=True)],
        rows_before=[_highest(before, *span) for span in pairwise([0, *_ends(spans)])] if run.timeline_before else [],
    )


def _highest(timeline: Sequence[Moment], start: float, end: float) -> int:
    spans = zip(timeline, pairwise([0, *_ends(timeline)]), strict=True)
    return max(sum(moment.parts) for moment, (first, last) in spans if first < end and last > start)


def _ends(timeline: Sequence[Moment]) -> list[float]:
    """Where each span ends, as a share of the run."""
    ends = list(accumulate(max(moment.ticks, 1) for moment in timeline))
    return [end / ends[-1] for end in ends]


def _outline(timeline: Sequence[Moment], top: int, parts: int) -> str:
    """The steps that the sum of the first `parts` takes."""
    heights = [round(HEIGHT * (1 - sum(moment.parts[:parts]) / top)) for moment in timeline]
    steps = zip(heights, [*heights[1:], None], _ends(timeline), strict=True)
    return f"M0 {heights[0]}" + "".join(f"V{y}H{end * WIDTH:.0f}" for y, following, end in steps if y != following)


@dataclass
class Frame:
    """A module with all that runs inside it."""

    path: tuple[Module, ...]
    work: Work = field(default_factory=Work)
    time_before: float = 0
    children: list[Frame] = field(default_factory=list)

    @property
    def name(self) -> str:
        return module_name(self.path) if self.path else "the whole run"

    @property
    def label(self) -> str:
        """Its name within its parent."""
        if len(self.path) < 2:
            return self.name
        return self.path[-1].name.removeprefix(f"{self.path[-2].name}.")

    @property
    def type(self) -> str:
        return self.path[-1].type if self.path else ""

    @property
    def change(self) -> str:
        return change(round(self.time_before), round(self.work.time)) if self.time_before else "new"

    @property
    def heat(self) -> float:
        """From -1 for a quarter of the baseline's cost or less, through 0, to 1 for four times as much or more."""
        if not (self.time_before and self.work.time):
            return 1 if self.work.time else -1
        ratio = self.work.time / self.time_before
        return 0 if abs(ratio - 1) < _LEVEL else round(max(min(math.log(ratio, 4), 1), -1), 2)

    def walk(self) -> Iterator[Frame]:
        yield self
        for child in self.children:
            yield from child.walk()


def flame(run: Breakdown) -> Frame:
    """The tree of modules, the costliest first. One that only the baseline ran is in it too, with no work."""
    frames: dict[tuple[Module, ...], Frame] = {(): Frame(())}
    narrowest = _NARROWEST * run.total.time
    for row in run.modules:
        for length in range(len(row.path) + 1):
            frame = frames.setdefault(row.path[:length], Frame(row.path[:length]))
            frame.work += row.work
            frame.time_before += row.time_before
    for frame in sorted(frames.values(), key=lambda frame: -frame.work.time):
        if frame.path and max(frame.work.time, frame.time_before) >= narrowest:
            frames[frame.path[:-1]].children.append(frame)
    return frames[()]
