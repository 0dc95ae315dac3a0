"""Checking a trace against a budget."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

import msgspec

from pytest_torchtrace.compare.limits import TARGET, Budget, sized
from pytest_torchtrace.facts.catalog import LIMITS
from pytest_torchtrace.facts.fact import require_measurable
from pytest_torchtrace.facts.findings import Finding, Kind, merged_over_ranks
from pytest_torchtrace.facts.limits import Event, Measure, Scope, Unmeasured
from pytest_torchtrace.facts.scopes import (
    has_kernels,
    require_hidden_compiles,
    scopes_of,
    scopes_of_runs,
    why_nothing_compiled,
)
from pytest_torchtrace.trace.trace import Trace

BUDGET = Kind("budget", "a limit is broken")
BUDGET_UNMEASURED = Kind("budget-unmeasured", "a limit could not be measured")


def check_budget(budget: Budget, trace: Trace, *, must_measure: bool, since: int = 0) -> list[Finding]:
    """One finding for each limit that is broken or cannot be measured. Each rank has the whole budget.

    `since` is the index in `trace.records` at which a block began. With `must_measure`, it is a failure that nothing
    compiled at all. The budget's `defaults` are skipped where they cannot be measured.
    """
    limits = budget.active
    if not limits:
        return []
    scopes = scopes_of(trace, since, budget.accepted_breaks)
    # `max_compiles=0` says that nothing is meant to compile.
    is_blind = must_measure and limits.get("max_compiles") != 0 and not any(s.compiled for s in scopes.values())
    findings: list[Finding] = []
    blind = []
    for name, limit in limits.items():
        is_default = name in budget.defaults
        if is_default and not any(scope.frames or has_kernels(scope) for scope in scopes.values()):
            continue
        found = [
            msgspec.structs.replace(finding, ranks=() if rank is None else (rank,))
            for rank, scope in (scopes_of_runs(scopes) if LIMITS[name][0].on_runs else scopes).items()
            for finding in _check(name, limit, scope, is_default)
        ]
        findings += merged_over_ranks(found)
        is_on_kernels = LIMITS[name][0].on_kernels and any(has_kernels(scope) for scope in scopes.values())
        if is_blind and not (found or is_default or is_on_kernels or LIMITS[name][0].on_runs):
            blind.append(f"{name}={limit}")
    if blind:
        hint = "call the compiled function in the test; if it is meant to be warm already, say max_compiles=0"
        details = tuple(line for scope in scopes.values() for line in why_nothing_compiled(scope))
        title = f"{', '.join(blind)} could not be measured: nothing was compiled"
        findings.append(BUDGET_UNMEASURED.regression(title, details=details, hint=hint, portable=True))
    return findings


def _check(name: str, bound: float, scope: Scope, is_default: bool) -> list[Finding]:
    limit, fact = LIMITS[name]
    try:
        if bound is TARGET and limit.of_target:
            value, words = limit.of_target(scope)
            bound = sized(value, f"{bound} ({words})")
        broken = [it for it in limit.measure(scope) if (it.value < bound if limit.at_least else it.value > bound)]
        if not broken:
            require_measurable(fact, [*scope.backwards, *scope.frames], scope.trace.failed_hooks)
            require_hidden_compiles(scope)
            limit.confirm(scope, bound)
    except Unmeasured as refusal:
        if is_default and not refusal.always:
            return []
        title = f"{name}={bound} could not be measured: {refusal.reason}"
        return [BUDGET_UNMEASURED.regression(title, hint=refusal.hint, portable=True)]
    return [_finding(name, bound, measure, is_default) for measure in broken]


def _finding(name: str, limit: float, measure: Measure, is_default: bool) -> Finding:
    verdict = "is not met" if LIMITS[name][0].at_least else "is exceeded"
    origin = " (from torchtrace_budget)" if is_default else ""
    title = f"{name}={limit}{origin} {verdict}: {measure.amount}"
    events = [event for event in measure.events if event.weight is None or event.weight > limit]
    return BUDGET.regression(
        f"predicted for {measure.predicted}: {title}" if measure.predicted else title,
        details=_listed(events),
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
