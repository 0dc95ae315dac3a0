"""Which files are the test side, which says what is run, and which are the code under test."""

from __future__ import annotations

import ast
import linecache
from fnmatch import fnmatch
from functools import lru_cache
from pathlib import PurePath

import msgspec

from pytest_torchtrace.trace.places import functions_of, is_installed, real_path

_FOLDERS = frozenset({"test", "tests", "testing"})


class TestSide(msgspec.Struct, frozen=True):
    """Test modules, conftests, and the folders named `test`, `tests` or `testing` below the root directory."""

    __test__ = False

    root: str
    patterns: tuple[str, ...] = ("test_*.py", "*_test.py")  # As in pytest's `python_files`.
    modules: tuple[str, ...] = ()  # Test modules with other names, such as one that was given on the command line.
    functions: tuple[str, ...] = ()  # As in pytest's `python_functions`.

    def __contains__(self, file: str | PurePath) -> bool:
        """`file` is absolute, or relative to the root directory."""
        if str(file).startswith("<"):
            return str(file).startswith("<doctest ")
        root, given = real_path(self.root), PurePath(self.root, file)
        path = PurePath(real_path(str(given)))
        if str(path) in map(real_path, self.modules) or given.name == "conftest.py":
            return True
        if not path.is_relative_to(root) and ".." not in given.parts:  # A folder of tests may be a link.
            root, path = self.root, given
        if not path.is_relative_to(root) or is_installed(str(path.relative_to(root))):
            return False
        if not _FOLDERS.isdisjoint(path.relative_to(root).parts[:-1]):
            return True
        fits = (fnmatch(path.as_posix(), f"*/{it}") if "/" in it else fnmatch(path.name, it) for it in self.patterns)
        # Source can have a name such as test_time_pool.py, and `python_files` can be *.py.
        return any(fits) and self._defines_tests(str(path))

    def is_test(self, name: str) -> bool:
        """Whether pytest or unittest would collect a function of this name. A doctest goes by a dotted name."""
        return "." not in name and any(name.startswith(it) or fnmatch(name, it) for it in ("test", *self.functions))

    def _defines_tests(self, file: str) -> bool:
        names = (name.rpartition(".") for _, _, name in functions_of(file))
        return any(self.is_test(function) and (not owner or "Test" in owner) for owner, _, function in names)


def assertion_lines(file: str) -> frozenset[int]:
    """The lines of a file's `assert` statements, and of its calls such as `self.assertEqual(x.sum(), 1)`."""
    return _assertion_lines("".join(linecache.getlines(file)))


@lru_cache(maxsize=16)
def _assertion_lines(source: str) -> frozenset[int]:
    lines: set[int] = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Assert) or (isinstance(node, ast.Call) and _name_of(node.func).startswith("assert")):
            lines.update(range(node.lineno, (node.end_lineno or node.lineno) + 1))
    return frozenset(lines)


def _name_of(function: ast.expr) -> str:
    return str(getattr(function, "attr", None) or getattr(function, "id", ""))
