"""Before a finding fails a test, makes sure that it is the branch's doing.

Work that a library does once, such as filling a cache, falls on whichever test comes first. And a test may draw its
sizes at random. So the test runs alone, in a fresh process, on both sides. The first time, it pays for all that is
done once. Its later runs show what it costs as a rule, and whether that varies. Only that is judged.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest
from filelock import FileLock

from pytest_torchtrace.facts.findings import Finding
from pytest_torchtrace.plugin.base import Base, BaseResult
from pytest_torchtrace.plugin.baseline.against.edited_tests import edited_files, edited_tests
from pytest_torchtrace.plugin.baseline.against.recording import branchs_files, local_files, run_in, tree_at
from pytest_torchtrace.plugin.baseline.against.runs import Runs, runs_of, totals_of, weighed
from pytest_torchtrace.plugin.second_run.launch import StoppedEarly
from pytest_torchtrace.plugin.second_run.order import plain_id
from pytest_torchtrace.plugin.state.decision import Decide, Decision
from pytest_torchtrace.plugin.state.traced import TracedTest
from pytest_torchtrace.snapshot.store import Store

VARIES = "its cost varies from run to run, so it is not judged"
_DONE_ONCE = "work that is done only once fell on this test; it is not judged"
_WAS_DONE = "at the base, an earlier test had done work that is done only once; it was run there again, alone"
_NOT_ALONE = "its cost is not judged, since the two sides ran in another order and it does not pass alone"
_REPEATS = 5  # A test that draws one of two sizes then seems steady on both sides once in 64 trials.
_ENOUGH_TO_GENERALISE = 3  # If so many parameters of one test function vary, the rest are taken to.
_JITTER = 0.01


@dataclass(frozen=True)
class Trial:
    """What running a test alone has shown."""

    findings: list[Finding] | None = None  # To take the place of those about cost. None leaves them as they are.
    note: str = ""
    is_judged: bool = True
    is_confirmed: bool = False


def trial_of(test: TracedTest, base: Base, cause: str, fails: Callable[[list[Finding]], bool]) -> Trial:
    """Tries the test, unless another has settled the cause. `fails` says whether findings would fail it."""
    confirmed, varies = _mark(base, cause), _mark(base, f"{cause} {test.item.nodeid.partition('[')[0]}")
    with FileLock(confirmed.with_suffix(".lock")):  # xdist's other workers wait for the answer.
        if confirmed.exists():
            return Trial()
        varied = int(varies.read_text()) if varies.exists() else 0
        if varied >= _ENOUGH_TO_GENERALISE:
            return Trial([], VARIES, is_judged=False)
        trial = _try(test, base, fails)
        if trial.is_confirmed:
            confirmed.touch()
        elif trial.note == VARIES:
            varies.write_text(str(varied + 1))
        return trial


def decided_again(
    test: TracedTest, base: Base, cause: str, decide: Decide, fails: Callable[[list[Finding]], bool]
) -> list[Decision | None] | None:
    """The decisions against the snapshots of the test alone at the base, or None if the first ones stand.

    A table that compiled code fills on first use is part of the graph only for the test that comes first.
    """
    confirmed = _mark(base, f"compiled {cause}")
    with FileLock(confirmed.with_suffix(".lock")):
        if confirmed.exists() or (result := _run_alone(test, base, at_base=True, repeats=1)).state != "passed":
            return None
        store = Store(base.folder / "alone")
        result.write_snapshots(store.folder)
        decisions = decide({it.environment: it.path for it in store.stored(test.item.nodeid) if not it.artifact})
        if fails([found for it in decisions if it for found in it.findings]):
            confirmed.touch()
            return None
    test.notices.append(_WAS_DONE)
    return decisions


def _mark(base: Base, fact: str) -> Path:
    return base.folder / hashlib.sha256(ascii(fact).encode()).hexdigest()


def _try(test: TracedTest, base: Base, fails: Callable[[list[Finding]], bool]) -> Trial:
    in_suite = test.base_runs, runs_of(test.trace)
    usually = []
    for at_base, seen in zip((True, False), in_suite, strict=True):
        runs = _alone(test, base, at_base=at_base)
        if not runs:
            return Trial() if base.ran_in_the_same_order(test.item.nodeid) else Trial([], _NOT_ALONE, is_judged=False)
        first, usual = runs[0], runs[-1]
        is_steady = all(_are_alike(it, usual) for it in runs[1:])
        # Either a part of what is done once had been done, or something is drawn once for each process.
        if is_steady and not (_are_alike(seen, first) or _are_alike(seen, usual)):
            is_steady = all(_are_alike(first, it) for it in _alone(test, base, at_base=at_base)[:1])
        if not is_steady:
            return Trial([], VARIES, is_judged=False)
        usually.append(usual)
    findings = weighed(usually[0], usually[1], test, base)
    if not fails(findings):
        return Trial(findings, _DONE_ONCE)
    return Trial(None if all(map(_are_alike, usually, in_suite)) else findings, is_confirmed=True)


def _are_alike(one: Runs, other: Runs) -> bool:
    first, second = totals_of(one), totals_of(other)
    return all(math.isclose(first[it] or 0, second[it] or 0, rel_tol=_JITTER) for it in first)


def _alone(test: TracedTest, base: Base, *, at_base: bool) -> list[Runs]:
    """The test's runs in a fresh process, or none if it does not pass."""
    result = _run_alone(test, base, at_base=at_base, repeats=_REPEATS)
    return [it.unpacked() if it else {} for it in (result.runs, *result.repeats) if result.state == "passed"]


def _run_alone(test: TracedTest, base: Base, *, at_base: bool, repeats: int) -> BaseResult:
    """The branch runs in a copy too."""
    config, repository, name = test.item.config, base.repository, plain_id(test.item.nodeid)
    # The timer of pytest-timeout is still running, and this is no time of the test's.
    if config.pluginmanager.has_plugin("timeout"):
        config.hook.pytest_timeout_cancel_timer(item=test.item)
    edited = edited_tests(test.item, base)
    commit = base.commit if at_base else repository.commit("HEAD")
    with tree_at(repository, commit, local_files(config, test.settings, repository)) as tree:
        if at_base:
            files, ini = branchs_files(edited, base.result(name).own_version, tree.has_own), edited.ini
        else:
            files, ini = edited_files(repository, commit), None
        try:
            return run_in(tree, config, "the run of one test", [name], files, ini, repeats)[name]
        except (StoppedEarly, pytest.UsageError):
            return BaseResult("failed")
