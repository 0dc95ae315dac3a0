"""`--torchtrace-only`. Every traced run notes which tests compile, so that a later one can leave out the others."""

from __future__ import annotations

import linecache
import math
import re
from typing import Any

import pytest

from pytest_torchtrace.facts.findings import plural
from pytest_torchtrace.plugin.options import OUTCOMES
from pytest_torchtrace.plugin.second_run.order import plain_id
from pytest_torchtrace.plugin.settings import Settings
from pytest_torchtrace.plugin.state.traced import has_files
from pytest_torchtrace.snapshot.store import Store

_CACHE_KEY = "torchtrace/compiles"
_WORKER_KEY = "torchtrace_left_out"
_MAY_COMPILE = re.compile("compil|export|dynamo\\.optimize|triton")


def _read(config: pytest.Config) -> dict[str, bool]:
    """Whether each test that was seen has ever compiled."""
    known = config.cache.get(_CACHE_KEY, {})
    return known if isinstance(known, dict) else {}


class Learning:
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        known, news = _read(session.config), {}
        for nodeid, outcome in session.config.stash[OUTCOMES].items():
            test, compiles = plain_id(nodeid), _compiles(outcome)
            if compiles is not None and (test not in known or compiles > known[test]):
                news[test] = compiles
        if news:
            session.config.cache.set(_CACHE_KEY, known | news)


def _compiles(outcome: dict[str, Any]) -> bool | None:
    """None if this run of the test does not tell, as when it failed before it got that far."""
    status = outcome["result"]["status"]
    if outcome.get("is_eager") and not outcome.get("compiled"):
        return False
    if outcome.get("compiled") or outcome["used"] or status in ("passed", "failed", "written"):
        return True
    return False if status == "not-compiled" and not outcome.get("disabled") else None


class Only:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        if not hasattr(config, "cache"):
            raise pytest.UsageError("--torchtrace-only learns through pytest's cache, so drop -p no:cacheprovider")
        self._config = config
        self._store = Store(settings.snapshots)
        self._base = settings.base
        self._left_out = 0

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        self._leave_out(items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        """By now the base has run. The tests of xdist's workers are fixed already."""
        if self._base is not None and not hasattr(self._config, "workerinput"):
            self._leave_out(session.items)
            session.testscollected = len(session.items) or session.testscollected

    def _leave_out(self, items: list[pytest.Item]) -> None:
        known = _read(self._config)
        newly_compiling = self._files_that_may_have_begun_to_compile()
        if not newly_compiling.issubset(str(item.path.resolve()) for item in items):
            known = {}  # Any test may call it.
        kept, left_out = [], []
        for item in items:
            is_idle = known.get(plain_id(item.nodeid)) is False and not self._compiles_in_baseline(item)
            is_edited = newly_compiling and str(item.path.resolve()) in newly_compiling
            if (is_idle and not is_edited) or item.get_closest_marker("no_torchtrace"):
                left_out.append(item)
            else:
                kept.append(item)
        self._config.hook.pytest_deselected(items=left_out)
        items[:] = kept
        self._left_out += len(left_out)
        getattr(self._config, "workeroutput", {})[_WORKER_KEY] = self._left_out
        if self._base is not None:
            self._base.read_again()

    def _files_that_may_have_begun_to_compile(self) -> set[str]:
        """What was learnt may be older than the branch's edits."""
        edited = self._base.edited_lines.items() if self._base else ()
        texts = {file: "".join(linecache.getline(file, math.ceil(line)) for line in lines) for file, lines in edited}
        return {file for file, text in texts.items() if _MAY_COMPILE.search(text)}

    def _compiles_in_baseline(self, item: pytest.Item) -> bool:
        """True also where that is not known."""
        if self._base is not None:
            at_base = self._base.result(item.nodeid)
            return at_base.state != "passed" or at_base.compiled or bool(at_base.files)
        return has_files(self._store, item.nodeid)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._left_out = getattr(node, "workeroutput", {}).get(_WORKER_KEY, self._left_out)

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.write_line(f"--torchtrace-only left out {plural(self._left_out, 'test')} not known to compile")
