"""What the verdict does only against a ref: it compares eager tests, confirms costs, and heeds `Torchtrace-Accept`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import filterfalse
from pathlib import Path

from msgspec.structs import replace

from pytest_torchtrace.compare.causes import grouped
from pytest_torchtrace.compare.rules import apply_rules
from pytest_torchtrace.facts.findings import COSTS, PREDICTED, Finding, failing, listed, worst_first
from pytest_torchtrace.facts.run.reading import compiles_by_itself
from pytest_torchtrace.plugin.acceptance import KEY, Acceptance, accepting_command, cause_of, largest, sizes_by_cause
from pytest_torchtrace.plugin.base import FIRST, Base
from pytest_torchtrace.plugin.baseline.against.runs import calls_left_out, figures_digest, runs_of, totals_of, weighed
from pytest_torchtrace.plugin.state.decision import Decide, Decision
from pytest_torchtrace.plugin.state.traced import TracedTest
from pytest_torchtrace.report.suite import cause_key


def compare_eager_run(test: TracedTest, base: Base) -> list[Finding]:
    """For a test whose own run is in no snapshot of the base."""
    at_base, new = base.result(test.item.nodeid), runs_of(test.trace)
    if at_base.state != "passed" or not (at_base.runs or new):
        return []
    test.for_the_run["is_eager"] = True
    findings, after = [], totals_of(new)
    before = after
    if at_base.runs is None or at_base.runs.figures != figures_digest(new):
        if (left_out := calls_left_out(test.base_runs, new, test, base)) is None:
            test.for_the_run["not_compared"] = "the base ran its own version of it, which makes other calls"
            return []
        if left_out:
            test.notices.append(f"the base made other calls, so these were not compared: {listed(left_out, 3)}")
        findings, before = weighed(test.base_runs, new, test, base), totals_of(test.base_runs)
        if not base.ran_in_the_same_order(test.item.nodeid):  # Nobody confirms what fails no test.
            findings = [it for it in findings if it.edited or failing([it], test.settings.fail_on)]
        findings = standing(findings, test, base, is_own_run=True)
    if "not_compared" not in test.for_the_run:
        is_like_for_like = at_base.own_version != "tests" and not test.for_the_run.get("cost_is_by_chance")
        costs = (before if is_like_for_like else None), after
        test.decisions.append(Decision(path=base.snapshots, replacement=lambda: None, costs=lambda: costs))
        test.compared.append(base.snapshots)
    return findings


def decided_in_any_order(test: TracedTest, base: Base, decide: Decide) -> list[Decision | None]:
    """The decisions on the test's snapshots. If they fail it, the order of the tests is ruled out as the reason."""
    decisions, name = decide(test.stored()), test.item.nodeid
    if test.is_fixture or base.ran_in_the_same_order(name) or base.result(name).after == FIRST:
        return decisions
    failed_by = _failing([found for it in decisions if it and it.baseline for found in it.findings], test, base)
    if not failed_by or (compiles_by_itself(test.trace) and _needs_a_trial(failed_by, test)):
        return decisions
    from pytest_torchtrace.plugin.baseline.against.confirming import decided_again

    again = decided_again(test, base, _worst_cause(failed_by), decide, lambda found: bool(_failing(found, test, base)))
    return again or decisions


def standing(findings: Sequence[Finding], test: TracedTest, base: Base, *, is_own_run: bool) -> list[Finding]:
    """What the rules and the branch's commits leave of the findings, grouped into causes.

    With `is_own_run`, their costs are those of the test's own run, which can be confirmed by running it again.
    """
    kept, ignored, accepted = _sifted(findings, test, base)
    failed_by = _those_that_fail(kept, test)
    if is_own_run and _needs_a_trial(failed_by, test):
        from pytest_torchtrace.plugin.baseline.against.confirming import trial_of

        trial = trial_of(test, base, _worst_cause(failed_by), lambda found: bool(_failing(found, test, base)))
        if trial.findings is not None:
            kept, ignored, accepted = _sifted([*filterfalse(_is_cost, findings), *trial.findings], test, base)
            test.for_the_run["cost_is_by_chance"] = not trial.is_confirmed
        test.notices += filter(None, [trial.note])
        if not trial.is_judged:
            test.for_the_run["not_compared"] = trial.note
    test.ignored += ignored
    for acceptance, group in accepted.items():
        test.accepted += (it for it in grouped(group) if not it.secondary)
        test.notices.append(f"accepted by commit {acceptance.commit}: {acceptance.text}")
        lines = (it.text for it in base.acceptances if it.cause == acceptance.cause)  # One may have raised the size.
        test.for_the_run.setdefault("acceptances", []).extend(lines)
    causes = grouped(_with_exceeded_limits(found, test, base) for found in kept)
    _note_what_to_accept(kept, causes, test, base)
    return causes


def _note_what_to_accept(findings: list[Finding], causes: list[Finding], test: TracedTest, base: Base) -> None:
    """`causes` are the findings once grouped. `Accepting` widens the command when all tests have run."""
    root, noted = _root(test, base), test.for_the_run
    if sizes := sizes_by_cause(_those_that_fail(findings, test), root):
        noted["to_accept"] = dict(largest([noted.get("to_accept", {}), sizes]))
        leads = (found for found in _those_that_fail(causes, test) if not found.secondary)
        noted.setdefault("shown_as", {}).update({cause_of(it, root): " ".join(cause_key(it)) for it in leads})
        test.accepting_command = accepting_command(noted["to_accept"])


def explain_failure(test: TracedTest, base: Base) -> None:
    """Gives a test that fails its notes, and the command that would accept its findings."""
    from pytest_torchtrace.plugin.baseline.against.edited_tests import edited_tests

    item, own = test.item, base.result(test.item.nodeid).own_version
    fixtures = () if own else getattr(item, "fixturenames", ())
    if own:
        test.notices.insert(0, f"the base ran its own {own}, since the branch's cannot run there")
    if own != "tests" and edited_tests(item, base).is_new_or_edited(item.nodeid, fixtures):
        test.notices.insert(
            0, "this test is new or edited: the base may have ignored an argument that it does not know"
        )
    if causes := test.for_the_run.get("to_accept"):  # Those of its shared fixtures too.
        test.accepting_command = accepting_command(causes)


def _sifted(
    findings: Sequence[Finding], test: TracedTest, base: Base
) -> tuple[list[Finding], int, dict[Acceptance, list[Finding]]]:
    """The findings that stand, the number that rules drop, and those that commits accept."""
    kept, ignored = apply_rules(findings, (*test.settings.rules, *test.marker.rules), test.settings.root)
    accepted = _accepted(kept, test, base)
    return [it for it in kept if not any(it in group for group in accepted.values())], ignored, accepted


def _failing(findings: Sequence[Finding], test: TracedTest, base: Base) -> list[Finding]:
    return _those_that_fail(_sifted(findings, test, base)[0], test)


def _those_that_fail(findings: Sequence[Finding], test: TracedTest) -> list[Finding]:
    return [found for found in findings if failing([found], test.settings.fail_on)]


def _root(test: TracedTest, base: Base) -> Path:
    """A line names its file as git does, so that it holds in every clone, wherever pytest's root directory is."""
    top = base.repository.top
    return top if test.settings.root.is_relative_to(top) else test.settings.root


def _worst_cause(findings: Sequence[Finding]) -> str:
    return " ".join(cause_key(min(findings, key=worst_first)))


def _accepted(findings: Sequence[Finding], test: TracedTest, base: Base) -> dict[Acceptance, list[Finding]]:
    """A cause is accepted as a whole, or not at all."""
    root, accepted = _root(test, base), {}
    if base.acceptances:
        for cause, sizes in sizes_by_cause(_those_that_fail(findings, test), root).items():
            if line := next((it for it in base.acceptances if it.cause == cause and it.covers(sizes)), None):
                accepted[line] = [found for found in findings if cause_of(found, root) == cause]
    return accepted


def _with_exceeded_limits(found: Finding, test: TracedTest, base: Base) -> Finding:
    for line in base.acceptances:
        if line.cause == cause_of(found, _root(test, base)) and failing([found], test.settings.fail_on):
            test.for_the_run.setdefault("acceptances", []).append(line.text)
            return replace(found, details=(*found.details, f"this is more than in {line.commit}: {KEY}: {line.text}"))
    return found


def _is_cost(found: Finding) -> bool:
    return found.kind.removeprefix(PREDICTED) in COSTS


def _needs_a_trial(failed_by: Sequence[Finding], test: TracedTest) -> bool:
    """Whether the test fails on nothing but costs, and its eager work differs."""
    if not (failed_by and all(map(_is_cost, failed_by))):
        return False
    sides = test.base_runs, runs_of(test.trace)
    was, now = (totals_of(runs, only_eager=True) for runs in sides)
    return was != now or not any(op.is_compiled for runs in sides for run in runs.values() for op in run.ops)
