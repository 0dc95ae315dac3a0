"""This process's side: start pytest again, with the same interpreter and options, before any test runs here."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import psutil
import pytest

from pytest_torchtrace.plugin.options import INI_KEYS, START, our_options
from pytest_torchtrace.plugin.second_run.order import Event, Order, plain_id
from pytest_torchtrace.plugin.second_run.progress import Progress
from pytest_torchtrace.plugin.second_run.scratch import interruptible, scratch_folder
from pytest_torchtrace.report.escaping import printable

# What selects, stops, waits for a person or writes a result belongs to this process alone.
_ONLY_HERE: dict[str, object] = {
    **dict.fromkeys(["torchtrace", "torchtrace_update", "torchtrace_prune", "torchtrace_only"], False),
    **dict.fromkeys(["torchtrace_against", "torchtrace_dir", "torchtrace_report", "torchtrace_min_compared"]),
    **dict.fromkeys(["torchtrace_warm_start", "torchtrace_explain", "update_snapshots", "usepdb", "trace"], False),
    **dict.fromkeys(["lf", "stepwise", "stepwise_skip", "stepwise_reset", "cacheclear", "looponfail"], False),
    **dict.fromkeys(["xmlpath", "htmlpath", "report_log", "pastebin"]),
    "maxfail": 0,
    "continue_on_collection_errors": True,
}
_INI_ONLY_HERE = {"torchtrace": False, "torchtrace_dir": "", "torchtrace_report": "", "torchtrace_budget": ""}
_LAST_LINES = 25
_SECONDS_TO_CLEAN_UP = 5


class StoppedEarly(Exception):
    """The other pytest ended before it ran any test, as when a conftest cannot be imported."""

    def __init__(self, name: str, output: str, status: int) -> None:
        lines = printable(output).strip().split("\n")[-_LAST_LINES:]
        super().__init__("\n".join([f"torchtrace: {name} stopped early. It ended with:", *lines]))
        self.last_line = (
            next((line for line in reversed(lines) if "Error" in line), lines[-1]).removeprefix("E ").strip()
        )
        self.was_killed = status < 0


class BeforeTheTests:
    """A plugin that calls `prepare` once the selection is known. Under xdist, only the workers know it."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._prepared = False

    def prepare(self, tests: list[str]) -> None:
        raise NotImplementedError

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        option = self._config.option
        gives_up = session.testsfailed and not option.continue_on_collection_errors
        if not gives_up and not option.collectonly:
            self._prepare_once([item.nodeid for item in session.items])
        return (yield)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._prepare_once(ids)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        if any(not spec.popen or spec.chdir or spec.via for spec in specs):
            raise pytest.UsageError("torchtrace's second run is on this machine, so use -n and not remote workers")

    def say(self, line: str) -> None:
        terminal: Any = self._config.pluginmanager.get_plugin("terminalreporter")
        if terminal is not None:
            terminal.write_line(f"torchtrace: {line}")
            terminal.flush()

    def _prepare_once(self, ids: Sequence[str]) -> None:
        if ids and not self._prepared:
            self._prepared = True
            try:
                self.prepare(list(dict.fromkeys(map(plain_id, ids))))
            except StoppedEarly as error:
                raise pytest.UsageError(str(error)) from None


@dataclass
class SecondRun:
    """Another pytest process, which runs some of this one's tests."""

    config: pytest.Config
    name: str  # For messages, such as "the run at main".
    options: Mapping[str, object]
    ini: Mapping[str, object]
    environment: Mapping[str, str]
    arguments: Sequence[str] = ()  # They follow this run's own.
    repeats: int = 1
    relocate: Callable[[str], str] = str  # From a path or argument of this run to the other run's.
    moved: tuple[Path, Path] | None = None  # The other run's copy of the checkout, and the checkout.

    def run(self, tests: Sequence[str]) -> dict[str, Event]:
        """How each test ended. After a test that takes the process down, a new one runs the rest."""
        gone = {path for path, file in self._files(tests).items() if not os.path.exists(file)}
        endings = {test: Event(test, "absent") for test in tests if test.partition("::")[0] in gone}
        while remaining := [test for test in tests if test not in endings]:
            events, output, status = self._start(remaining)
            if "" in events:
                endings.update({test: _ending(test, events) for test in remaining})
            elif any(event.state == "running" for event in events.values()):
                endings.update({test: events[test] for test in remaining if test in events})
            else:
                raise StoppedEarly(self.name, output, status)
        return endings

    def _files(self, tests: Sequence[str]) -> dict[str, str]:
        """The other run's file for each path in the ids. Empty if a test lies outside the root directory."""
        files = {path: self.config.rootpath / path for path in (test.partition("::")[0] for test in tests)}
        if not all(file.is_file() for file in files.values()):
            return {}
        return {path: self.relocate(str(file)) for path, file in files.items()}

    def _start(self, tests: list[str]) -> tuple[dict[str, Event], str, int]:
        """The last event of each test, all that the process printed, and its exit status."""
        with interruptible(), scratch_folder(outside=self.moved[1] if self.moved else self.config.rootpath) as scratch:
            events, output = scratch / "events", scratch / "output"
            events.touch()
            ours = our_options(self.config)
            del ours["torchtrace_order"]
            order = Order(
                tests=tests,
                files=list(self._files(tests).values()),
                options={**ours, **_ONLY_HERE, **self.options},
                events=str(events),
                parent=os.getpid(),
                repeats=self.repeats,
                moved=self.moved and (str(self.moved[0]), str(self.moved[1])),
            )
            (scratch / "order").write_bytes(msgspec.json.encode(order))
            here = Path(self.relocate(str(self.config.invocation_params.dir)))
            here.mkdir(parents=True, exist_ok=True)
            # Not a pipe, which a process that a test left behind would keep open.
            with output.open("wb") as stream, Progress(self.config, self.name, events, len(tests)) as progress:
                process = psutil.Popen(
                    self._command(scratch, is_alone=len(tests) == 1),
                    cwd=here,
                    env={**self.environment, "PWD": str(here)},
                    stdin=subprocess.DEVNULL,
                    stdout=stream,
                    stderr=stream,
                    start_new_session=True,
                )
                try:
                    while process.poll() is None:
                        progress.wait()
                finally:
                    _end_with_descendants(process)
            whole_lines = events.read_bytes().rpartition(b"\n")[0]
            last = {event.test: event for event in msgspec.json.Decoder(Event).decode_lines(whole_lines)}
            return last, output.read_text(encoding="utf-8", errors="replace"), process.returncode

    def _command(self, scratch: Path, *, is_alone: bool) -> list[str]:
        config = self.config
        # `python -m pytest` can import from the current folder, and `pytest` cannot.
        start = ["-m", "pytest"]
        if not config.stash[START].imports_from_here:
            start = [str(Path(pytest.__file__).with_name("__main__.py"))]
        if sys.flags.optimize:
            start.insert(0, "-O")
        added = [
            f"--torchtrace-order={scratch / 'order'}",
            f"--rootdir={self.relocate(str(config.rootpath))}",
            f"--basetemp={scratch / 'tmp'}",
            *self.arguments,
        ]
        if is_alone and hasattr(config.option, "numprocesses"):
            added.append("--numprocesses=0")
        if hasattr(config.option, "no_cov"):
            added.append("--no-cov")
        ini = {**{name: config.getini(name) for name in INI_KEYS}, **_INI_ONLY_HERE, **self.ini}
        if ini["torchtrace_targets"]:
            ini["torchtrace_targets"] = config.rootpath / ini["torchtrace_targets"]
            if ini["torchtrace_targets"].is_file():  # The base must not read the checkout's.
                ini["torchtrace_targets"] = shutil.copy(ini["torchtrace_targets"], scratch / "targets.yaml")
        if hasattr(config, "cache"):
            ini["cache_dir"] = scratch / "cache"
        for name, value in ini.items():
            text = "\n".join(value) if isinstance(value, list) else value
            added += ["-o", f"{name}={text}"]
        given = [self.relocate(str(argument)) for argument in config.invocation_params.args]
        end = given.index("--") if "--" in given else len(given)
        return [sys.executable, *start, *given[:end], *added, *given[end:]]


def _end_with_descendants(process: Any) -> None:
    """A pytest that still runs gets Ctrl-C first, so that it can tear down its fixtures and remove its folders."""
    descendants = []
    try:
        with suppress(psutil.Error, OSError):
            descendants = [process, *process.children(recursive=True)]
            if sys.platform != "win32":
                os.killpg(process.pid, signal.SIGINT)
                process.wait(_SECONDS_TO_CLEAN_UP)
    finally:
        # The group holds those whose parent has ended, and the tree those that have started a group of their own.
        if sys.platform != "win32":
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()
        process.wait()


def _ending(test: str, events: Mapping[str, Event]) -> Event:
    if test in events:
        return events[test]
    for collector, event in events.items():
        if collector and test.startswith((f"{collector}::", f"{collector}/")):
            return Event(test, event.state, event.reason, event.by_chance)
    return Event(test, "absent")
