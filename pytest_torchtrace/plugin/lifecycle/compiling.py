"""`--torchtrace-compile` in the life of a test. The work is done in capture/hidden_compile."""

from __future__ import annotations

import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import pytest

from pytest_torchtrace.capture.unpatched import unpatched
from pytest_torchtrace.plugin.settings import Marker, Settings
from pytest_torchtrace.plugin.state.traced import TracedTest
from pytest_torchtrace.snapshot.file_format import SnapshotError
from pytest_torchtrace.snapshot.store import Store

if TYPE_CHECKING:
    from pytest_torchtrace.capture.hidden_compile.watching import HiddenCompile

_RECORDED_SO = re.compile(rb"^ +also_compiled:", re.MULTILINE)


def check_compiling(settings: Settings) -> None:
    """Call it after collection, since a conftest or a test module may register the backend."""
    if not hasattr(os, "fork"):
        raise pytest.UsageError("--torchtrace-compile and compile=True need fork(), which this platform lacks")
    prepare_for_copies()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Importing Inductor warns, and the project may treat warnings as errors.
        from pytest_torchtrace.capture.hidden_compile.watching import backends

        known = backends()
    if settings.compile_backend not in known:
        raise pytest.UsageError(
            f"torchtrace_compile_backend is {settings.compile_backend!r}; torch has {', '.join(known)}"
        )


def prepare_for_copies() -> None:
    """Call it before the first test if any is to be compiled, since a test before that one may run a backward pass."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from pytest_torchtrace.capture.gpu.forking import keep_autograd_forkable

        keep_autograd_forkable()


def is_to_be_compiled(nodeid: str, marker: Marker | None, settings: Settings, store: Store | None) -> bool:
    """Whether the test's modules are. Its marker decides, then the option, then its snapshot."""
    if marker is None or settings.for_children.get("key_parts"):  # A warm start needs kernels that were built.
        return False
    if marker.compile is not None:
        return marker.compile
    return settings.compile or (settings.compare and store is not None and _was_recorded_so(nodeid, store))


def hidden_compile_for(test: TracedTest) -> HiddenCompile | None:
    """None if the test's modules are not to be compiled."""
    if not is_to_be_compiled(test.item.nodeid, test.marker, test.settings, test.store):
        return None
    with unpatched():
        check_compiling(test.settings)
        from pytest_torchtrace.capture.hidden_compile.watching import HiddenCompile

    return HiddenCompile()


@cache  # It is asked after collection, and again at the test's setup.
def _was_recorded_so(nodeid: str, store: Store) -> bool:
    """Otherwise a run without the option would fail the test, and an update would delete its snapshot."""
    try:
        if not (files := store.stored(nodeid)):
            return False
        with unpatched():
            return any(_RECORDED_SO.search(store.content(file.path) or b"") for file in files)
    except SnapshotError:  # The verdict reports it.
        return False


def add_hidden_compiles(test: TracedTest) -> None:
    """Compiles the models that the test has called, and adds the records to its trace."""
    if test.hidden_compile is None:
        return
    settings = test.settings
    answers = settings.compile_folder

    def announce(model: str) -> None:
        _say(test.item.config, f"compiling {model} for {test.item.nodeid} (model {len(os.listdir(answers))})")

    with unpatched(), _time_limit_paused():
        test.capture.records += test.hidden_compile.finish(
            test.capture.records,
            answers,
            announce,
            backend=settings.compile_backend,
            seconds=settings.compile_timeout,
            build_is_off=settings.no_build or test.marker.fake,
            capture_options={
                "measure_everything": test.marker.budget.needs_estimates,
                "watch_syncs": "max_syncs" in test.marker.budget.active or bool(settings.target or settings.explain),
            },
        )


def _say(config: pytest.Config, line: str) -> None:
    terminal: Any = config.pluginmanager.get_plugin("terminalreporter")
    if hasattr(config, "workerinput"):  # A worker's own terminal leads nowhere.
        print(f"\ntorchtrace: {line}", file=sys.stderr, flush=True)
    elif terminal is not None:
        if terminal.verbosity < 0:  # pytest does not count its row of dots as a line then.
            terminal.write("\n")
        terminal.write_line(f"torchtrace: {line}")
        terminal.flush()


@contextmanager
def _time_limit_paused() -> Iterator[None]:
    """The compile must not use up the time that pytest-timeout gives the test."""
    timer = signal.setitimer(signal.ITIMER_REAL, 0)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
