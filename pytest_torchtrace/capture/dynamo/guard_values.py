"""Which guarded values are no longer the same after the compiled call, or when the test ends.

A test may assert that its objects are freed, so they are held by weak references. One that is gone tells nothing.
"""

from __future__ import annotations

import inspect
import os
import sys
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from functools import partial
from types import CellType, FunctionType, GetSetDescriptorType, MappingProxyType, MemberDescriptorType, SimpleNamespace
from typing import Any, NamedTuple

from torch._guards import CompileContext

from pytest_torchtrace.capture.emit import emit
from pytest_torchtrace.capture.reporting import reported
from pytest_torchtrace.facts.guards.subjects import CHANGED, Step, step_to

_SCALARS = (int, float, str, bytes, bool, type(None))
_DICTS = (dict, OrderedDict, defaultdict, MappingProxyType)
_SEQUENCES = (list, tuple, deque)
_HOLDING_SLOTS = ("cell_contents", "__closure__", "keywords", "args")
_UNKNOWN = object()


class Reached(NamedTuple):
    """A guarded object, and the one that it was reached through."""

    source: str
    value: Any
    above: Reached | None


class _Watched(NamedTuple):
    source: str
    holder: Callable[[], Any]
    steps: list[Step]
    was: str


class Watch:
    def __init__(self) -> None:
        self._compiles: list[tuple[object, list[_Watched]]] = []
        self._changed: dict[object, dict[str, None]] = defaultdict(dict)  # By compile: the sources.
        self._looked_at = 0  # How many of the compiles have had their look after the call.
        self._variables: dict[object, dict[str, str]] = defaultdict(dict)  # By compile: what it read of os.environ.

    def add_variable(self, name: str) -> None:
        if name in os.environ:
            self._variables[CompileContext.current_compile_id()][name] = os.environ[name]

    def add(self, reached: Iterable[Reached]) -> None:
        watched = [found for one in reached if (found := _watched(one))]
        self._compiles.append((CompileContext.current_compile_id(), watched))

    def look(self) -> None:
        """Notes what the call that has just compiled has changed, while its objects are still alive."""
        with reported("guard_owners"):
            for compile_id, watched in self._compiles[self._looked_at :]:
                self._changed[compile_id].update((one.source, None) for one in watched if _has_changed(one))
        self._looked_at = len(self._compiles)

    def report_changes(self) -> None:
        self._looked_at = 0
        self.look()
        with reported("guard_owners"):
            for compile_id, sources in self._changed.items():
                # One that is gone was only set for a while, as `patch.dict` does.
                variables = self._variables[compile_id].items()
                edited = [f"os.environ[{name!r}]" for name, was in variables if os.environ.get(name, was) != was]
                if sources or edited:
                    emit(CHANGED, [*sources, *edited], compile_id=compile_id)
        self._looked_at = 0
        for table in (self._compiles, self._changed, self._variables):
            table.clear()


def _watched(reached: Reached) -> _Watched | None:
    was = _summary(reached.value)
    if not was:
        return None
    steps: list[Step] = []
    below, found = reached, None
    while (holder := below.above) is not None:
        step = step_to(below.source)
        steps = [Step(step.key, is_attribute=True) if holder.source == "G" else step, *steps]
        if _can_be_held_weakly(holder.value):
            found = _Watched(reached.source, weakref.ref(holder.value), steps, was)
            break
        if found is None and _holds_only_scalars(holder.value):  # Nobody can notice that it is kept alive.
            found = _Watched(reached.source, partial(lambda it: it, holder.value), steps, was)
        below = holder
    return found if found and _now(found) == was else None


def _can_be_held_weakly(value: Any) -> bool:
    """A weak reference to a tensor makes torch.utils.swap_tensors refuse it."""
    kind = type(value)
    is_plain = kind in (*_DICTS, *_SEQUENCES, CellType, SimpleNamespace)
    return bool(kind.__weakrefoffset__) and not is_plain and not issubclass(kind, sys.modules["torch"].Tensor)


def _holds_only_scalars(value: Any) -> bool:
    table = vars(value) if type(value) is SimpleNamespace else value
    items = table.values() if type(table) is dict else table
    return type(table) in (dict, list) and all(type(item) in _SCALARS for item in items)


def _has_changed(watched: _Watched) -> bool:
    return _now(watched) not in ("", watched.was)


def _now(watched: _Watched) -> str:
    value = watched.holder()
    if value is None:
        return ""
    for step in watched.steps:
        value = _follow(value, step)
    return _summary(value)


def _follow(value: Any, step: Step) -> Any:
    """Takes one step without running any of the user's code."""
    kind = type(value)
    try:
        if not step.is_attribute:
            is_there = kind in _SEQUENCES or (kind in _DICTS and step.key in value)
            return value[step.key] if is_there else _UNKNOWN
        if kind in (CellType, FunctionType, partial) and step.key in _HOLDING_SLOTS:
            return getattr(value, str(step.key))
        return attributes_of(value) if step.key == "__dict__" else inspect.getattr_static(value, str(step.key))
    except (AttributeError, IndexError, TypeError, ValueError):
        return _UNKNOWN


def attributes_of(value: Any) -> Any:
    """Its own `__dict__`, unless that is a property of the user's, as a proxy has."""
    found: Any = next((vars(base)["__dict__"] for base in type(value).__mro__ if "__dict__" in vars(base)), None)
    return found.__get__(value) if type(found) in (GetSetDescriptorType, MemberDescriptorType) else {}


def _summary(value: Any) -> str:
    """What a guard checks of a plain value, or "" for any other."""
    if type(value) in _SCALARS:
        return hex(value) if type(value) is int else repr(value)  # A huge int has no decimal form.
    return f"length {len(value)}" if type(value) in (*_DICTS, *_SEQUENCES) else ""
