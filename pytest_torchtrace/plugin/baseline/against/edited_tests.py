"""What the branch has edited on the test side. The base runs those edits too, so they are never compared."""

from __future__ import annotations

import ast
import hashlib
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path

import pytest

from pytest_torchtrace.plugin.base import Base
from pytest_torchtrace.plugin.baseline.against.local_files import stamp
from pytest_torchtrace.snapshot.git import GitError, Repository
from pytest_torchtrace.trace.sides import TestSide

_EDITED = pytest.StashKey["EditedTests"]()
_PROJECT = ("pyproject.toml", "setup.py", ".git")  # What the top folder of a project has.
_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class EditedTests:
    """All names of files are as git gives them."""

    def __init__(self, config: pytest.Config, repository: Repository, commit: str, tests: Iterable[str]) -> None:
        self._repository, self._commit = repository, commit
        self._root = config.rootpath.resolve()
        patterns, functions = (tuple(config.getini(it)) for it in ("python_files", "python_functions"))
        # pytest's root directory is `tests` itself if that has the configuration, or if none does and it runs there.
        projects = (it for it in (self._root, *self._root.parents) if any((it / name).exists() for name in _PROJECT))
        side = TestSide(str(next(projects, self._root)), patterns, functions=functions)
        # Doctests and linters make items of source files too.
        self.modules = {self.file_of(it) for it in tests if side.is_test(it.partition("[")[0].rpartition("::")[2])}
        self.all_files = edited_files(repository, commit)
        self.files = [name for name in self.all_files if name in self.modules or repository.top / name in side]
        ini = config.inipath and self._name_of(config.inipath.resolve())
        self.ini = ini if ini in self.all_files else None  # pytest's configuration, if it was edited.
        self._changed: dict[str, tuple[set[str], set[str]]] = {}

    @cached_property
    def digest(self) -> str:
        stamps = [(name, stamp(self._repository.top / name, 1 << 26)) for name in (*self.files, self.ini) if name]
        return hashlib.sha256(repr(stamps).encode()).hexdigest()

    def file_of(self, test: str) -> str:
        return self._name_of(self._root / test.partition("::")[0])

    def is_new_or_edited(self, test: str, fixtures: Iterable[str]) -> bool:
        """Whether the test's function differs from the base's, or a fixture or a helper that it names does."""
        file, function = self.file_of(test), ".".join(test.partition("[")[0].split("::")[1:])
        if file in self.files and function in self._definitions(file)[0]:
            return True
        source = _definitions_in(_read(self._repository.top / file)).get(function, "")
        parameters = set(re.findall(r"\w+", "".join(re.findall(r"def \w+\((.*)", source)[:1])))
        named = {*re.findall(r"\w+", source), *function.split(".")} - parameters - {function.rpartition(".")[2]}
        named.update(fixtures)
        return any(name.rpartition(".")[2] in named for it in self.files for name in self._definitions(it)[0])

    def possible_code_under_test(self, used: Collection[str]) -> Iterator[str]:
        """Each of the used files with the definitions that the base has in another version, plain tests aside."""
        for file in self.files:
            if file in used and (names := self._definitions(file)[1]):
                yield f"{file}: {', '.join(sorted(names))}"

    def _definitions(self, file: str) -> tuple[set[str], set[str]]:
        """The names that are new or edited, and those of the edited ones that may be code under test."""
        if not file.endswith(".py"):
            return set(), set()
        if file not in self._changed:
            try:
                old = _definitions_in(self._repository.run("cat-file", "--filters", f"{self._commit}:{file}"))
            except GitError:
                old = {}
            new = _definitions_in(_read(self._repository.top / file))
            changed = {name for name, source in new.items() if old.get(name) != source}
            self._changed[file] = changed, {it for it in changed & old.keys() if _holds_code(it, old[it], new[it])}
        return self._changed[file]

    def _name_of(self, path: Path) -> str:
        top = self._repository.top
        return (path.relative_to(top) if path.is_relative_to(top) else path).as_posix()


def edited_tests(item: pytest.Item, base: Base) -> EditedTests:
    """Those of the run that the test belongs to."""
    if _EDITED not in item.config.stash:
        tests = (it.nodeid for it in item.session.items)
        item.config.stash[_EDITED] = EditedTests(item.config, base.repository, base.commit, tests)
    return item.config.stash[_EDITED]


def edited_files(repository: Repository, commit: str) -> list[str]:
    """All that the work tree has added, edited or deleted since the commit. A submodule stands for its files."""
    names = {*repository.changed(commit), *repository.untracked_source()}
    if folders := {name for name in names if (repository.top / name / ".git").exists()}:
        inner = tuple(f"{name}/" for name in folders)
        names = (names - folders) | {name for name in repository.tracked() if name.startswith(inner)}
    return sorted(names)


def _read(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="surrogateescape") if file.is_file() else ""


@lru_cache(maxsize=16)
def _definitions_in(source: str) -> dict[str, str]:
    """The source of each function, class and variable, without comments. A class of tests is taken apart."""
    try:
        waiting = [("", node) for node in ast.parse(source.removeprefix("\ufeff")).body]
    except (SyntaxError, ValueError):
        return {}
    found = {}
    for prefix, node in waiting:
        if isinstance(node, ast.ClassDef) and any(getattr(it, "name", "").startswith("test") for it in node.body):
            waiting += [(f"{prefix}{node.name}.", member) for member in node.body]
        elif isinstance(node, _DEFINITIONS):
            found[prefix + node.name] = ast.unparse(node)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            found[prefix + ast.unparse(target)] = ast.unparse(node)
    return found


def _holds_code(name: str, old: str, new: str) -> bool:
    """A test function holds code under test only in the functions and classes that it defines."""
    if not name.rpartition(".")[2].startswith("test"):
        return True

    def inner(source: str) -> set[str]:
        body = getattr(ast.parse(source).body[0], "body", [])
        return {ast.dump(it) for line in body for it in ast.walk(line) if isinstance(it, _DEFINITIONS | ast.Lambda)}

    return bool(inner(old) - inner(new))
