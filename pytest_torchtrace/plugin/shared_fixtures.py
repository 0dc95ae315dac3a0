"""Fixtures of a class, a module or the session. What they do must not depend on which test comes first."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pytest

from pytest_torchtrace.capture import isolation
from pytest_torchtrace.capture.children import Children
from pytest_torchtrace.capture.isolation import RandomState


class SharedFixtures:
    def __init__(self) -> None:
        self._seeded: dict[Any, RandomState] = {}  # Where each fixture that seeded the generators left them.
        self._warming: set[Any] = set()

    def seed_for(self, item: pytest.Item) -> None:
        """The user's own seeding wins, for every test that uses the fixture."""
        isolation.seed()
        for definition in _definitions(item) if self._seeded else ():
            if definition in self._seeded:
                self._seeded[definition].restore()

    def warming(self, item: pytest.Item) -> list[str]:
        """The test's fixtures that compiled something."""
        return [definition.argname for definition in _definitions(item) if definition in self._warming]

    @contextmanager
    def setting_up(self, definition: Any, item: pytest.Item, *, seed: bool, in_test: bool) -> Iterator[None]:
        self._seeded.pop(definition, None)
        self._warming.discard(definition)
        outer, compiled = RandomState.current(), isolation.frames_compiled()
        if seed:
            self.seed_for(item)
        start = RandomState.current()
        try:
            yield
        finally:
            if isolation.frames_compiled() not in (0, compiled):
                self._warming.add(definition)
            if seed:
                self._seeded[definition] = isolation.taken_over(start)
                outer.restore()
                if not in_test:  # Tests that are not traced rely on it too.
                    self._seeded[definition].restore()


@contextmanager
def starting_workers(definition: Any, options: Mapping[str, object]) -> Iterator[None]:
    """Around a fixture's setup, so that a pool which it starts reports to the tests that then use it."""
    children = Children()
    # Its teardown gets the same environment, since it may compare that with the setup's or put that back.
    definition.addfinalizer(children.stop)
    children.start(options)
    try:
        yield
    finally:
        children.stop()
        definition.addfinalizer(lambda: children.start(options))


def _definitions(item: pytest.Item) -> list[Any]:
    """In the order in which pytest sets them up."""
    known = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    return [definition for name in getattr(item, "fixturenames", ()) for definition in known.get(name, ())]
