"""`Torchtrace-Accept` for the run as a whole: one size for each cause, and the lines that matched nothing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import pytest

from pytest_torchtrace.plugin.acceptance import KEY, Acceptance, accepting_command, largest
from pytest_torchtrace.plugin.options import OUTCOMES
from pytest_torchtrace.report.escaping import one_line


class Accepting:
    def __init__(self, acceptances: Sequence[Acceptance]) -> None:
        self._acceptances = {it.text: it for it in acceptances}
        self._failures: dict[str, pytest.TestReport] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._failures.setdefault(report.nodeid, report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if outcomes := session.config.stash[OUTCOMES]:
            self._widen_commands({test: it for test, it in outcomes.items() if "to_accept" in it})
            self._note_unmatched(list(outcomes.values()))

    def _widen_commands(self, outcomes: dict[str, dict[str, Any]]) -> None:
        """A test knew only its own findings. Its command is to accept its causes in all tests.

        The terminal shows a cause for one test only, so that takes in what follows from it in the others.
        """
        sizes = largest([outcome["to_accept"] for outcome in outcomes.values()])
        parts: dict[str, set[str]] = defaultdict(set)  # By the cause that they are shown as.
        for outcome in outcomes.values():
            shown_as = outcome["shown_as"]
            for key in shown_as.values():
                parts[key].update(it for it in outcome["to_accept"] if shown_as.get(it, key) == key)
        for test, outcome in outcomes.items():
            causes = [*outcome["to_accept"], *(it for key in outcome["shown_as"].values() for it in sorted(parts[key]))]
            result, command = outcome["result"], accepting_command({it: sizes[it] for it in causes})
            own, result["update_command"] = one_line(result.get("update_command", "")), command
            traceback = getattr(getattr(self._failures.get(test), "longrepr", None), "reprtraceback", None)
            for entry in getattr(traceback, "reprentries", ()) if own else ():
                entry.lines = [line.replace(own, one_line(command)) for line in entry.lines]

    def _note_unmatched(self, outcomes: list[dict[str, Any]]) -> None:
        matched = {text for outcome in outcomes for text in outcome.get("acceptances", ())}
        unmatched = (it for text, it in self._acceptances.items() if text not in matched)
        notices = (f"commit {it.commit} has a line that matches nothing: {KEY}: {it.text}" for it in unmatched)
        first = outcomes[0]["result"]
        first["notices"] = (*first.get("notices", ()), *notices)
