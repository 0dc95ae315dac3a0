"""What a baseline needs from git. Nothing here writes to the repository, its index or its work tree."""

from __future__ import annotations

import ast
import linecache
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from difflib import SequenceMatcher, get_close_matches
from pathlib import Path

from pytest_torchtrace.trace.places import functions_of

# git sets these for a hook. They would point a command in another repository at the user's.
SET_FOR_HOOKS = ("GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX")
# For a command that gets an index of its own, so that it leaves no trace in the user's repository.
OWN_INDEX = ("-c", "core.splitIndex=false", "-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}")
_PLAIN_PATCH = ("--unified=0", "--inter-hunk-context=0", "--no-color", "--no-ext-diff", "--no-textconv", "--no-prefix")


class GitError(Exception):
    """The message names the cause and, where there is one, the cure."""


@dataclass(frozen=True)
class Repository:
    top: Path

    @classmethod
    def around(cls, folder: Path) -> Repository:
        try:
            top = cls(folder).run("rev-parse", "--show-toplevel")
        except GitError as error:
            raise GitError(f"{folder} is not in a git repository ({error}). Run this in a clone") from None
        return cls(Path(top).resolve())

    def run(self, *arguments: str, index: Path | None = None, given: str = "") -> str:
        """What the git command prints. `given` is its standard input."""
        environment = {name: value for name, value in os.environ.items() if name not in SET_FOR_HOOKS}
        if index is not None:
            environment["GIT_INDEX_FILE"] = str(index)
        try:
            command = ["git", *arguments]
            done = subprocess.run(command, cwd=self.top, env=environment, input=os.fsencode(given), capture_output=True)
        except OSError as error:
            raise GitError(f"git could not be started: {error.strerror}") from None
        if done.returncode != 0:
            raise GitError(" ".join(os.fsdecode(done.stderr).split()) or f"git {arguments[0]} failed")
        return os.fsdecode(done.stdout).removesuffix("\n")

    def commit(self, ref: str) -> str:
        try:
            return self.run("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
        except GitError:
            raise GitError(f"git knows no commit named {ref!r}. {self._cure_for_unknown(ref)}") from None

    def merge_base(self, ref: str) -> str:
        commits = self.commit(ref), self.commit("HEAD")
        try:
            return self.run("merge-base", *commits)
        except GitError:
            cure = self._cure_for_shallow() or "Name a branch that this one was started from"
            raise GitError(f"{ref} and HEAD have no commit in common. {cure}") from None

    def is_bisecting(self) -> bool:
        return (self.top / self.run("rev-parse", "--git-path", "BISECT_START")).exists()

    def tracked(self) -> list[str]:
        return self._names("ls-files", "-z", "--recurse-submodules")

    def ignored(self) -> list[str]:
        """The files that git ignores. A folder that is ignored as a whole is named once."""
        return self._others("--ignored", "--exclude-standard", "--directory")

    def untracked(self) -> list[str]:
        """The files that git neither tracks nor ignores. A folder with nothing tracked in it is named once."""
        return self._others("--exclude-standard", "--directory")

    def untracked_source(self) -> list[str]:
        return self._others("--exclude-standard", "--", "*.py")

    def changed(self, commit: str) -> list[str]:
        """The tracked files that the work tree has added, edited or deleted since the commit."""
        return self._diff("--name-only", "-z", "--no-renames", commit, "--").split("\0")[:-1]

    def edited_lines(self, commit: str) -> dict[str, frozenset[float]]:
        """The lines of the work tree's Python files that differ from the commit, by absolute file name.

        Where there are fewer lines than there were, say between 12 and 13, 12.5 stands for those that are gone.
        A function that has moved, even to another file, is edited only where it differs.
        """
        edited, whole = {}, self._patch(commit)
        for patch in whole.split("\ndiff --git "):
            header = re.search(r"^\+\+\+ (.*?)\t?$", patch, re.MULTILINE)
            if header is None or header[1] == "/dev/null":
                continue
            lines: set[float] = set()
            for was, start, now in re.findall(r"^@@ -\d+(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", patch, re.MULTILINE):
                first = int(start) + (now == "0")  # Git names the line before a hunk that is empty.
                lines.update(range(first, first + int(now or 1)))
                if int(was or 1) > int(now or 1):
                    lines.add(first - 0.5)
            edited[str(self.top / _unquoted(header[1]))] = lines
        for file in filter(os.path.isfile, (self.top / name for name in self.untracked_source())):
            edited[str(file)] = set(range(1, file.read_bytes().count(b"\n") + 2))
        removed = _removed_functions(whole)
        return {file: _without_moved_lines(file, lines, removed) for file, lines in edited.items()}

    def removed_names(self, commit: str) -> set[str]:
        """The functions and classes whose definitions the work tree has deleted or renamed since the commit."""
        found = re.findall(r"^([-+])[ \t]*(?:async def|def|class) (\w+)", self._patch(commit), re.MULTILINE)
        return {name for sign, name in found if sign == "-"} - {name for sign, name in found if sign == "+"}

    def mentions(self, words: list[str]) -> bool:
        """Whether a Python file that is not ignored holds any of the words."""
        try:
            self.run(
                "grep", "--quiet", "--untracked", "--fixed-strings", "-f", "-", "--", "*.py", given="\n".join(words)
            )
        except GitError:
            return False
        return True

    def export(self, tree: str, folder: Path) -> None:
        """Writes out a commit, or `commit:path`. Unlike `git archive`, it leaves out nothing marked export-ignore."""
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="torchtrace-index-") as scratch:
            index = Path(scratch, "index")
            self.run(*OWN_INDEX, "read-tree", "--no-recurse-submodules", tree, index=index)
            self.run("checkout-index", "--all", f"--prefix={folder}{os.sep}", index=index)

    def _names(self, *arguments: str) -> list[str]:
        return self.run(*arguments).split("\0")[:-1]

    def _others(self, *arguments: str) -> list[str]:
        return [name.removesuffix("/") for name in self._names("ls-files", "-z", "--others", *arguments)]

    def _patch(self, commit: str) -> str:
        return self._diff(*_PLAIN_PATCH, "--find-renames", commit, "--", "*.py")

    def _diff(self, *arguments: str) -> str:
        """`git diff` refreshes the index, so it gets a copy."""
        with tempfile.TemporaryDirectory(prefix="torchtrace-index-") as scratch:
            index, original = Path(scratch, "index"), self.top / self.run("rev-parse", "--git-path", "index")
            if original.exists():
                shutil.copy2(original, index)
            return self.run(*OWN_INDEX, "-c", "core.quotePath=true", "diff", *arguments, index=index)

    def _cure_for_unknown(self, ref: str) -> str:
        remote = self.run("for-each-ref", "--count=1", "--format=%(refname:short)", f"refs/remotes/*/{ref}")
        if remote:
            return f"Did you mean {remote}?"
        return self._cure_for_shallow() or "Check its spelling, or get it with `git fetch`"

    def _cure_for_shallow(self) -> str:
        if self.run("rev-parse", "--is-shallow-repository") != "true":
            return ""
        return (
            "This clone is shallow: run `git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'`, "
            "or give actions/checkout `fetch-depth: 0`"
        )


def _removed_functions(patch: str) -> list[list[str]]:
    """The lines that the patch takes out, without their indentation, from each `def` to the next."""
    text = "\n".join(filter(None, map(str.strip, re.findall(r"^-(?!-- )(.*)", patch, re.MULTILINE))))
    return [part.split("\n") for part in re.split(r"\n(?=def |class |@)", text) if part.startswith("def ")]


def _without_moved_lines(file: str, lines: set[float], removed: list[list[str]]) -> frozenset[float]:
    """git takes all of a function that has moved for new. This compares it with the removed one that is most alike."""
    for first, last, name in functions_of(file) if removed else ():
        own = {number: text for number in range(first, last + 1) if (text := linecache.getline(file, number).strip())}
        namesakes = [it for it in removed if it[0].startswith(f"def {name.rpartition('.')[2]}(")]
        numbers, new = list(own), list(own.values())
        for old in get_close_matches(new, namesakes, n=1) if lines.issuperset(numbers) else ():
            for tag, _, _, start, end in SequenceMatcher(None, old, new).get_opcodes():
                if tag == "equal":
                    lines = lines.difference(numbers[start:end])
                elif tag == "delete" and start < len(numbers):
                    lines = lines | {numbers[start] - 0.5}
    return frozenset(lines)


def _unquoted(name: str) -> str:
    """git writes an unusual file name as C writes a string."""
    return os.fsdecode(ast.literal_eval(f"b{name}")) if name.startswith('"') else name
