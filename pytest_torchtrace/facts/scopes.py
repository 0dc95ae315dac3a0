"""What each rank did in a test or a block, which is what limits are measured on."""

from __future__ import annotations

from dataclasses import replace

from pytest_torchtrace.facts.breaks.reading import error_of
from pytest_torchtrace.facts.kernels.limits import kernels_in
from pytest_torchtrace.facts.kernels.reading import standalone_kernels
from pytest_torchtrace.facts.limits import Scope, Unmeasured
from pytest_torchtrace.records import names
from pytest_torchtrace.trace.compiles import Compile
from pytest_torchtrace.trace.graph_order import world_size
from pytest_torchtrace.trace.run import RUN
from pytest_torchtrace.trace.trace import Trace


def scopes_of(trace: Trace, since: int, accepted_breaks: tuple[str, ...]) -> dict[int | None, Scope]:
    records = trace.records
    earlier = {id(record) for record in records[:since]}
    block = Trace(list(records[since:]))
    frames = [frame for frame in trace.frames if id(frame.records[0]) not in earlier]
    backwards = [frame for frame in trace.frames if id(frame.records[0]) in earlier and _backward_after(frame, earlier)]

    def scope(rank: int | None) -> Scope:
        own, late = ([frame for frame in side if frame.rank == rank] for side in (frames, backwards))
        return Scope(trace, since, block, rank, own, late, accepted_breaks)

    ranks = {frame.rank for frame in (*frames, *backwards)} | {kernel.rank for kernel in standalone_kernels(block)}
    # A child that compiles nothing logs nothing. But a capture inside one rank never hears of its peers.
    ranks.update(range(world_size(Trace([record for record in block.records if record.process]))))
    return {rank: scope(rank) for rank in sorted(ranks or {None}, key=lambda rank: -1 if rank is None else rank)}


def scopes_of_runs(scopes: dict[int | None, Scope]) -> dict[int | None, Scope]:
    """One for each rank that ran something, whether or not it compiled."""
    any_scope = next(iter(scopes.values()))
    trace, since = any_scope.trace, any_scope.since
    ranked = list(zip(trace.records, trace._record_ranks, strict=False))[since:]
    ranks = dict.fromkeys(rank for record, rank in ranked if record.name == RUN)
    return {
        rank: scopes.get(rank) or replace(any_scope, rank=rank, frames=[], backwards=[]) for rank in ranks
    } or scopes


def _backward_after(frame: Compile, earlier: set[int]) -> bool:
    """Whether the backward's first run is not among the earlier records."""
    first = next((record for record in frame.records if record.name == names.BACKWARD_RAN), None)
    return first is not None and id(first) not in earlier


def has_kernels(scope: Scope) -> bool:
    return bool(kernels_in(scope))


def require_hidden_compiles(scope: Scope) -> None:
    """A compile error of the test's own would have failed it. One out of its sight must not let a limit pass."""
    for frame in scope.frames:
        if frame.outcome == "error" and frame.process.startswith(names.HIDDEN_PROCESS):
            raise Unmeasured(f"{frame.function} fails to compile: {error_of(frame)}", always=True)


def why_nothing_compiled(scope: Scope) -> list[str]:
    return [f"{frame.function} ran eagerly: {error_of(frame)}" for frame in scope.frames if error_of(frame)]
