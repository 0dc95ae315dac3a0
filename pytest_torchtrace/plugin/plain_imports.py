"""Has Python load this package from its own bytecode.

pytest parses each module of a plugin again to rewrite its asserts, and ours check nothing of the user's. That takes
about a second in every run that cannot reuse pytest's bytecode, as on a fresh CI machine.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder

import pytest


class _PlainFinder:
    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("pytest_torchtrace.") else None

    def remove(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)


def register(config: pytest.Config) -> None:
    finder = _PlainFinder()
    sys.meta_path.insert(0, finder)
    config.add_cleanup(finder.remove)
