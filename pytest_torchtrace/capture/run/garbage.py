"""Keeping the figures independent of Python's collector, which runs when it likes.

A tensor that only the collector can free counts as alive until the program itself calls `gc.collect()`. The compiler's
garbage is another matter: the exception of a graph break holds the frame's tensors, which is not the program's doing.
So that is collected as each compile ends.
"""

from __future__ import annotations

import gc
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from gc import collect, freeze, unfreeze  # A test may count its calls of these with a mock.
from typing import Any

from pytest_torchtrace.capture.patching import hidden_from_dynamo

_compiles_in_progress = 0


@contextmanager
def collecting_afterwards() -> Iterator[None]:
    """Everything older is frozen meanwhile. So each collection is quick, and frees only what the block made."""
    global _compiles_in_progress
    if not _compiles_in_progress:
        freeze()
    _compiles_in_progress += 1
    try:
        yield
    finally:
        if _compiles_in_progress == 1:
            collect()
            unfreeze()
        _compiles_in_progress -= 1


class Deferrer:
    """From `start` to `stop`, it holds back the deaths that a collection causes by chance."""

    def __init__(self, deaths: deque[Any]) -> None:
        self._deaths = deaths
        self._held_back: list[Any] = []
        self._before_collection = 0

    def start(self) -> None:
        gc.callbacks.append(self._hear)

    def stop(self) -> None:
        if self._hear in gc.callbacks:
            gc.callbacks.remove(self._hear)

    @hidden_from_dynamo
    def _hear(self, phase: str, info: dict[str, int]) -> None:
        if _compiles_in_progress:
            return
        if phase == "start":
            self._before_collection = len(self._deaths)
        elif info["generation"] == 2 and _was_asked_for():
            self._deaths += self._held_back
            self._held_back.clear()
        else:
            while len(self._deaths) > self._before_collection:
                self._held_back.append(self._deaths.pop())


def _was_asked_for() -> bool:
    interrupted = sys._getframe(1).f_back
    return interrupted is not None and "collect" in interrupted.f_code.co_names
