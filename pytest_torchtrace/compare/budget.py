"""Checking a trace against a budget."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING

import msgspec

from pytest_torchtrace.compare.findings import Finding
from pytest_torchtrace.compare.limits import ESTIMATE, LIMITS, Budget, BudgetError, parse_budget, parse_ini_budget
from pytest_torchtrace.compare.measures import MEASURES, Event, Measure, Scope, Unmeasured
from pytest_torchtrace.trace.estimates import ARTIFACT
from pytest_torchtrace.trace.kernels import prediction_gaps, standalone_kernels
from pytest_torchtrace.trace.trace import Trace

if TYPE_CHECKING:
    from pytest_torchtrace.trace.estimates import GraphEstimate
    from pytest_torchtrace.trace.kernels import Kernel

__all__ = ["LIMITS", "Budget", "BudgetError", "check_budget", "parse_budget", "parse_ini_budget"]

_ON_KERNELS = ("max_kernels", "max_registers", "max_spills")


def check_budget(budget: Budget, trace: Trace, *, must_measure: bool, since: int = 0) -> list[Finding]:
    """One finding for each limit that is broken or cannot be measured. Each rank has the whole budget.

    `since` is the index in `trace.records` at which a block began. With `must_measure`, it is a failure that nothing
    compiled at all. The budget's `defaults` are skipped where they cannot be measured.
    """
    limits = budget.active
    if not limits:
        return []
    scopes = _scopes(trace, since, budget)
    # `max_compiles=0` says that nothing is meant to compile.
    is_blind = must_measure and limits.get("max_compiles") != 0 and not any(s.compiled for s in scopes.values())
    findings: list[Finding] = []
    blind = []
    for name, limit in limits.items():
        is_default = name in budget.defaults
        if is_default and not any(scope.frames or scope.kernels() for scope in scopes.values()):
            continue
        found = [
            msgspec.structs.replace(finding, ranks=() if rank is None else (rank,))
            for rank, scope in scopes.items()
            for finding in _check(name, limit, scope, is_default)
        ]
        findings += _merge_ranks(found)
        has_kernels = name in _ON_KERNELS and any(scope.kernels() for scope in scopes.values())
        if is_blind and not (found or is_default or has_kernels):
            blind.append(_spelled(name, limit))
    if blind:
        hint = "call the compiled function in the test; if it is meant to be warm already, say max_compiles=0"
        frames = [frame for scope in scopes.values() for frame in scope.frames if frame.error]
        details = tuple(f"{frame.function} ran eagerly: {frame.error}" for frame in frames)
        title = f"{', '.join(blind)} could not be measured: nothing was compiled"
        findings.append(Finding("regression", "budget-unmeasured", title, details, hint, portable=True))
    return findings


def _scopes(trace: Trace, since: int, budget: Budget) -> dict[int | None, Scope]:
    records = trace.records
    earlier = {id(record) for record in records[:since]}
    block = Trace(list(records[since:]))
    frames = [frame for frame in trace.frames if id(frame.records[0]) not in earlier]

    def kernels() -> list[Kernel]:
        # A block's own records cannot name functions, but they do say which kernels were built in it.
        return list(block.kernels if since else trace.kernels)

    def scope(rank: int | None) -> Scope:
        def estimates() -> list[GraphEstimate]:
            # Some records have no rank of their own.
            owners = {id(record): frame.rank for frame in trace.frames for record in frame.records}
            logged = zip(trace.artifacts(ARTIFACT), trace.runtime_estimates, strict=True)
            return [
                graph
                for record, graph in logged
                if id(record) not in earlier and owners.get(id(record), graph.rank) == rank
            ]

        return Scope(
            trace,
            [frame for frame in frames if frame.rank == rank],
            lambda: [kernel for kernel in kernels() if kernel.rank == rank],
            estimates,
            lambda: prediction_gaps(block if since else trace),
            budget.accepted_breaks,
        )

    ranks = {frame.rank for frame in frames} | {kernel.rank for kernel in standalone_kernels(block)} or {None}
    return {rank: scope(rank) for rank in sorted(ranks, key=lambda rank: -1 if rank is None else rank)}


def _check(name: str, limit: float, scope: Scope, is_default: bool) -> Iterator[Finding]:
    try:
        measures = MEASURES[name](scope)
        broken = [it for it in measures if (it.value < limit if name == "min_compiles" else it.value > limit)]
        if not broken and name in (*_ON_KERNELS, ESTIMATE):
            _require_whole_prediction(scope)
    except Unmeasured as refusal:
        if refusal.always or not is_default:
            title = f"{_spelled(name, limit)} could not be measured: {refusal.reason}"
            yield Finding("regression", "budget-unmeasured", title, hint=refusal.hint, portable=True)
        return
    for measure in broken:
        yield _finding(name, limit, measure, is_default)


def _require_whole_prediction(scope: Scope) -> None:
    for gap in scope.prediction_gaps():
        reason = f"{gap.kernel or 'a graph'} could not be predicted for {gap.predicted}: {gap.reason}"
        raise Unmeasured(reason, always=True)


def _finding(name: str, limit: float, measure: Measure, is_default: bool) -> Finding:
    verdict = "is not met" if name == "min_compiles" else "is exceeded"
    origin = " (from torchtrace_budget)" * is_default
    title = f"{_spelled(name, limit)}{origin} {verdict}: {measure.amount}"
    events = [event for event in measure.events if event.weight is None or event.weight > limit]
    return Finding(
        "regression",
        "budget",
        f"predicted for {measure.predicted}: {title}" if measure.predicted else title,
        _listed(events),
        hint=next((event.hint for event in events if event.hint), ""),
        place=next((event.place for event in events if event.place), None),
        function=events[0].function if events else "",
        portable=True,
    )


def _listed(events: Sequence[Event]) -> tuple[str, ...]:
    counts = Counter(
        event.text + (f"  [{PurePath(event.place.file).name}:{event.place.line}]" if event.place else "")
        for event in events
    )
    return tuple(text if count == 1 else f"{text} ({count:,} times)" for text, count in counts.items())


def _merge_ranks(findings: Sequence[Finding]) -> list[Finding]:
    ranks: dict[Finding, tuple[int, ...]] = {}
    for finding in findings:
        key = msgspec.structs.replace(finding, ranks=())
        ranks[key] = ranks.get(key, ()) + finding.ranks
    return [msgspec.structs.replace(finding, ranks=owners) for finding, owners in ranks.items()]


def _spelled(name: str, limit: float) -> str:
    return f"{name}={limit}"
