"""The checks at the end of a test: its budget and its snapshots."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_torchtrace.capture.isolation import frames_compiled
from pytest_torchtrace.capture.versions import why_compilation_is_off
from pytest_torchtrace.compare.kinds import NOT_LOOKED, ONLY_ONE_SIDE, UNUSABLE_SNAPSHOT
from pytest_torchtrace.compare.snapshots import without_false_gains
from pytest_torchtrace.facts.findings import Finding, failing
from pytest_torchtrace.facts.run.reading import compiles_by_itself
from pytest_torchtrace.plugin.baseline.against import judging
from pytest_torchtrace.plugin.baseline.deciding import decide_whole_test
from pytest_torchtrace.plugin.baseline.fixture_verdict import check_fixture
from pytest_torchtrace.plugin.baseline.workload import log_test_source
from pytest_torchtrace.plugin.state.decision import Decision
from pytest_torchtrace.plugin.state.renamed_tests import moves
from pytest_torchtrace.plugin.state.traced import TracedTest
from pytest_torchtrace.snapshot.build import has_compiled
from pytest_torchtrace.snapshot.environment import Environment
from pytest_torchtrace.snapshot.file_format import DamagedSnapshot, SnapshotError


def judge(test: TracedTest) -> str:
    """The message of the test's failure, or "" if it passes."""
    limits: list[Finding] = []
    if test.marker.budget:
        from pytest_torchtrace.compare.budget import check_budget

        limits = test.ruled(check_budget(test.marker.budget, test.trace, must_measure=True))
    for check in test.settings.checks:
        limits += test.ruled(check(test))
        for fixture in test.fixtures:
            limits += test.ruled(check_fixture(fixture, test, check))
    test.over_limits = failing(limits, test.settings.fail_on)
    differences: list[Finding] = []
    can_update = True
    if test.settings.compare and test.marker.snapshot:
        try:
            differences = _check_snapshots(test)
            for fixture in test.fixtures:
                differences += check_fixture(fixture, test, _check_snapshots)
        except SnapshotError as error:
            differences = [_unusable(error)]
            can_update = isinstance(error, DamagedSnapshot)
    elif not test.marker.snapshot:
        test.was_checked = not why_compilation_is_off()
        test.for_the_run["not_compared"] = "marked snapshot=False"
    test.findings += [*limits, *differences]
    differs = failing(differences, test.settings.fail_on)
    if not test.over_limits and not differs:
        return ""
    if differs and test.settings.base:
        judging.explain_failure(test, test.settings.base)
    can_update = can_update and differs and not any(found.kind == NOT_LOOKED for found in differences)
    return test.message([*limits, *differences], test.compared if differs else [], can_update=can_update)


def _unusable(error: SnapshotError) -> Finding:
    problem, _, cure = str(error).rpartition(". ")
    return UNUSABLE_SNAPSHOT.regression(problem, details=(cure,)) if problem else UNUSABLE_SNAPSHOT.regression(cure)


def _check_snapshots(test: TracedTest) -> list[Finding]:
    stored = test.stored()
    if stored or has_compiled(test.trace) or test.settings.target is not None:  # A Triton kernel gets a file too.
        log_test_source(test)
    if not test.capture.heard_all and (stored or frames_compiled()):
        title = "the test removed the handlers of the logger torch.__trace, so its compiles could not be seen"
        return [NOT_LOOKED.regression(title, hint="leave that logger alone, or mark it no_torchtrace")]
    if not test.trace.frames and (switch := why_compilation_is_off()) and (stored or not has_compiled(test.trace)):
        title = f"compilation is disabled by {switch}, so nothing could be compared"
        hint = "the snapshot is left as it is; run without that switch, or without --torchtrace"
        return [NOT_LOOKED.regression(title, hint=hint)] if stored else []
    base = test.settings.base
    decisions = judging.decided_in_any_order(test, base, partial(_decide, test)) if base else _decide(test, stored)
    whole = decisions[0]
    # A snapshot holds the test's own run, unless all that it compiled was compiled out of its sight.
    has_own_run = compiles_by_itself(test.trace) or not test.trace.frames
    is_own_run = has_own_run and not test.is_fixture
    findings = [found for it in decisions if it for found in apply(it, test, is_own_run=is_own_run)]
    if base and whole and whole.baseline is None and base.result(test.item.nodeid).state == "passed":
        began = ONLY_ONE_SIDE.change("this test compiles, and at the base it compiled nothing")
        findings += judging.standing([began], test, base, is_own_run=False)
    if base and test.settings.eager and not test.is_fixture and not (has_own_run and whole and whole.baseline):
        findings += judging.compare_eager_run(test, base)
    if test.former_files:
        _take_over_former_files(test)
    test.was_checked = True
    return findings


def _decide(test: TracedTest, stored: Mapping[Environment, Path]) -> list[Decision | None]:
    whole = decide_whole_test(test, {one: path for one, path in stored.items() if not one.predicted})
    if test.settings.target is None:
        return [whole]
    from pytest_torchtrace.plugin.baseline.predictions import decide_prediction

    predicted = decide_prediction(test, {one: path for one, path in stored.items() if one.predicted})
    if whole and predicted:  # What the CPU gains is no improvement if the target loses.
        whole = replace(whole, findings=without_false_gains(whole.findings, beside=predicted.findings))
    return [whole, predicted]


def _take_over_former_files(test: TracedTest) -> None:
    former = test.store.shown(test.former_files[0].path)
    if not test.settings.update:
        test.notices.append(f"compared with the orphan {former}; an update moves it")
        return
    for path, text in moves(test.item.nodeid, test.store, test.former_files).items():
        test.writes.setdefault(path, text)  # In place, since a fixture shares them with its test.
    test.notices.append(f"moved {former} to its test's new name")


def apply(decision: Decision, test: TracedTest, *, is_own_run: bool = False) -> Sequence[Finding]:
    """The findings that stand. An update accepts them all, and queues the file for writing."""
    is_missing = decision.baseline is None and bool(decision.findings)
    if test.settings.base and decision.baseline:
        findings = judging.standing(decision.findings, test, test.settings.base, is_own_run=is_own_run)
    else:
        findings = test.ruled(decision.findings)
    decision = replace(decision, findings=findings)
    test.decisions.append(decision)
    test.used += filter(None, [decision.path, decision.replaces])
    if test.settings.update and (decision.findings or decision.is_stale or is_missing):
        test.writes[decision.path] = decision.replacement()
        if decision.replaces:
            test.writes[decision.replaces] = None
        test.emptied |= decision.emptied
        if not is_missing:
            test.accepted += (found for found in decision.findings if not found.secondary)
        return []
    if test.settings.against and decision.baseline is None:  # The summary says why.
        return []
    if decision.baseline:
        test.compared.append(decision.baseline)
    test.borrowed = test.borrowed or decision.borrowed
    return decision.findings
