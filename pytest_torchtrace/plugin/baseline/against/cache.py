"""What the base's tests came to, kept in pytest's cache for as long as all that they read is the same."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest

from pytest_torchtrace.plugin.base import BaseResult
from pytest_torchtrace.plugin.baseline.against.local_files import LocalFiles, stamp
from pytest_torchtrace.plugin.options import INI_KEYS, START
from pytest_torchtrace.snapshot.git import Repository

_KEPT = 8
# Any other option or variable may change what compiles. To miss one here only costs a run.
_IDLE_OPTIONS = re.compile(
    r"(ini )?torchtrace(_(against|fail_on|dir|report|only|warm_start|min_compared"
    r"|rules|tolerance|snapshot_dir|budget))?"
    r"|file_or_dir|keyword|markexpr|deselect|ignore(_glob)?|lf|failedfirst|newfirst|stepwise.*|maxfail|cacheclear"
    r"|verbose|quiet|reportchars|tbstyle|color|capture|showlocals|durations.*|disable_warnings|no_header|no_summary"
    r"|xmlpath|htmlpath|basetemp|numprocesses|maxprocesses|dist|distload|tx|testrunuid|randomly_seed|usepdb"
)
_IDLE_VARIABLES = re.compile(
    r"_|(OLD)?PWD|SHLVL|COLUMNS|LINES|DISPLAY|WINDOWID|HOSTNAME|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID"
    r"|PYTEST_(CURRENT_TEST|VERSION)|TORCHINDUCTOR_CACHE_DIR|(TERM|TMUX|SSH_|XDG_|DBUS_|VSCODE_|ITERM_|GIT_).*"
    r"|(GITHUB_|RUNNER_|ACTIONS_|CI_).*"
)


class Batch(msgspec.Struct):
    """The results of one run at the base, and all that they rest on. Files go by their absolute names."""

    results: dict[str, BaseResult]
    test_side: str  # A digest of what the branch has edited there.
    inputs: dict[str, str]  # The stamp of each file that the run read, unless git or a package manager vouches for it.
    local_files: dict[str, str]  # The stamp of every ignored or untracked file that it could have read.
    listed: list[str]  # The folders that it listed.
    made: list[str]  # The untracked files and folders that the base had when it ended.
    copies: dict[str, str]  # The installed copies that the tests import, and their sources.

    def holds(self, test_side: str, local: LocalFiles, repository: Repository) -> bool:
        if test_side != self.test_side:
            return False
        if any((local.stamps.get(file) or stamp(file)) != was for file, was in self.inputs.items()):
            return False
        # Nothing tells us when a test asks whether a file exists, so we go by whether the source names the file.
        came = local.stamps.keys() - self.local_files.keys() - set(self.made)
        came_or_went = [Path(file) for file in came | (self.local_files.keys() - local.stamps.keys())]
        if not set(self.listed).isdisjoint(str(file.parent) for file in came_or_went):
            return False
        return not (came_or_went and repository.mentions([file.name for file in came_or_went]))


class BaseCache:
    """A batch is one file, which is written in one step and never changed. So runs need no lock, and can be killed."""

    def __init__(self, config: pytest.Config, commit: str) -> None:
        self._folder: Path | None = None
        if hasattr(config, "cache"):
            with suppress(OSError):  # A read-only checkout.
                self._folder = config.cache.mkdir("torchtrace-bases") / f"{commit[:12]}-{_digest(config)}"

    def read(self, test_side: str, local: LocalFiles, repository: Repository) -> Iterator[Batch]:
        """The batches that still hold, oldest first, each with only those of its results that do."""
        for file in sorted(self._folder.glob("*.batch")) if self._folder else ():
            try:
                batch = msgspec.msgpack.decode(file.read_bytes(), type=Batch)
                os.utime(file.parent)
            except (OSError, msgspec.DecodeError):
                continue
            if batch.holds(test_side, local, repository):
                if batch.local_files != local.stamps:
                    results = batch.results.items()
                    batch.results = {test: it for test, it in results if it.state == "passed" and not it.own_version}
                yield batch

    def write(self, batch: Batch, in_use: int) -> None:
        """Adds the batch. `in_use` is the number of the others that still hold."""
        if self._folder is None:
            return
        lasting = {test: result for test, result in batch.results.items() if not result.by_chance}
        with suppress(OSError):  # The cache only saves time.
            self._folder.mkdir(parents=True, exist_ok=True)
            file = self._folder / f"{time.time_ns()}-{os.getpid()}.part"
            file.write_bytes(msgspec.msgpack.encode(msgspec.structs.replace(batch, results=lasting)))
            file.replace(file.with_suffix(".batch"))
            for old in sorted(self._folder.iterdir(), reverse=True)[_KEPT + in_use :]:
                old.unlink()
            for old in sorted(self._folder.parent.iterdir(), key=os.path.getmtime, reverse=True)[_KEPT:]:
                shutil.rmtree(old, ignore_errors=True)


def _digest(config: pytest.Config) -> str:
    options = {**{f"ini {name}": config.getini(name) for name in INI_KEYS}, **vars(config.option)}
    start = config.stash[START]
    targets = config.rootpath / config.getini("torchtrace_targets")
    parts = [
        sys.executable,
        sys.version,
        sys.flags.optimize,
        start.imports_from_here,
        str(config.invocation_params.dir),
        _installed(),
        targets.read_bytes() if targets.is_file() else None,
        {name: _spelling(value) for name, value in options.items() if not _IDLE_OPTIONS.fullmatch(name)},
        {name: value for name, value in start.environment.items() if not _IDLE_VARIABLES.fullmatch(name)},
    ]
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _spelling(value: object) -> str:
    """Another plugin's option can be any object."""
    return re.sub(r" at 0x\w+", "", repr(sorted(map(repr, value)) if isinstance(value, set) else value))


def _installed() -> list[tuple[str, str]]:
    """A folder's name holds a distribution's version. Its origin tells apart two commits that give the same version."""
    folders = [folder for entry in sys.path for folder in Path(entry).glob("*.dist-info")]
    return sorted({(folder.name, stamp(folder / "direct_url.json")) for folder in folders})
