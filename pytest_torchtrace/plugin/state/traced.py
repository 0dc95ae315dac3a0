"""One traced test: its capture, and what it has come to so far."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import pytest

from pytest_torchtrace.capture.session import Capture
from pytest_torchtrace.compare.rules import apply_rules
from pytest_torchtrace.facts.findings import Finding
from pytest_torchtrace.plugin.settings import Marker, Settings
from pytest_torchtrace.plugin.state.decision import Decision
from pytest_torchtrace.plugin.state.fixture_ids import FixtureTrace
from pytest_torchtrace.report.escaping import command_line
from pytest_torchtrace.snapshot.environment import Environment
from pytest_torchtrace.snapshot.file_format import DamagedSnapshot, SnapshotError
from pytest_torchtrace.snapshot.file_names import name_of_artifact
from pytest_torchtrace.snapshot.store import Store, StoredFile
from pytest_torchtrace.trace.run import Run

if TYPE_CHECKING:
    from pytest_torchtrace.api import Trace
    from pytest_torchtrace.capture.hidden_compile.watching import HiddenCompile
    from pytest_torchtrace.facts.fact import EditedLines

T = TypeVar("T")


def has_files(store: Store, nodeid: str) -> bool:
    try:
        return bool(store.stored(nodeid))
    except SnapshotError:
        return True  # The verdict reports it.


@dataclass
class TracedTest:
    item: pytest.Item
    settings: Settings
    store: Store
    marker: Marker
    capture: Capture
    hidden_compile: HiddenCompile | None = None  # Follows its eager calls under --torchtrace-compile.
    findings: list[Finding] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    accepted: list[Finding] = field(default_factory=list)  # By an update.
    ignored: int = 0  # The findings that rules dropped.
    notices: list[str] = field(default_factory=list)
    used: list[Path] = field(default_factory=list)  # The files that it owns in this environment.
    compared: list[Path] = field(default_factory=list)
    writes: dict[Path, str | None] = field(default_factory=dict)  # None deletes. Carried out only if the test passes.
    fixtures: list[FixtureTrace] = field(default_factory=list)  # The shared ones that are checked with it.
    new_fixtures: list[FixtureTrace] = field(default_factory=list)  # Shared ones that did not compile before.
    borrowed: Environment | None = None
    may_predate_exports: bool = False  # The project's snapshots may be from a release that recorded none.
    emptied: bool = False  # An update found that it no longer compiles.
    was_checked: bool = False  # The whole-test snapshot was dealt with.
    over_limits: bool = False  # It has a finding that no snapshot would accept.
    failed: bool = False  # On a finding of ours.
    is_excused: bool = False  # It is marked xfail, so its findings are reported however it ends.
    did_not_pass: bool = False  # It failed or was skipped by itself, at least in part.
    holds_its_trace: bool = False  # A fixture gave it to the test, which may keep the trace.
    log: Path | None = None
    accepting_command: str = ""  # Against a ref, the commit that would let it pass.
    for_the_run: dict[str, Any] = field(default_factory=dict)  # Plain data that travels on its report.

    @property
    def is_fixture(self) -> bool:
        return "::fixture[" in self.item.nodeid

    @cached_property
    def base_runs(self) -> dict[int | None, Run]:
        """Its runs at the base, by rank."""
        runs = self.settings.base and self.settings.base.result(self.item.nodeid).runs
        return runs.unpacked() if runs else {}

    @cached_property
    def trace(self) -> Trace:
        """Made on first use, since a run in which nothing compiles should not import every fact."""
        from pytest_torchtrace.api import Trace

        return Trace(self.capture.records, self.capture.refresh)

    @cached_property
    def has_files(self) -> bool:
        return has_files(self.store, self.item.nodeid)

    @cached_property
    def former_files(self) -> list[StoredFile]:
        """Those of the orphan that a test without files clearly is, under another name or in another place."""
        from pytest_torchtrace.plugin.state.renamed_tests import find_former_files

        return [] if self.has_files else find_former_files(self.item, self.store, self.trace)

    def stored(self, artifact: str = "") -> dict[Environment, Path]:
        """The files to compare with."""
        files = self.store.stored(self.item.nodeid) or self.former_files
        return {file.environment: file.path for file in files if file.artifact == name_of_artifact(artifact)}

    def ruled(self, findings: Sequence[Finding]) -> list[Finding]:
        """What the rules leave of the findings, grouped into causes."""
        if not findings:
            return []
        from pytest_torchtrace.compare.causes import grouped

        kept, ignored = apply_rules(findings, (*self.settings.rules, *self.marker.rules), self.settings.root)
        self.ignored += ignored
        return grouped(kept)

    @property
    def edited_lines(self) -> EditedLines | None:
        return self.settings.base.edited_lines if self.settings.base else None

    def read(self, path: Path, kind: type[T]) -> T | None:
        """None for a damaged file that this run is going to replace."""
        try:
            return self.store.read(path, kind)
        except DamagedSnapshot:
            if self.settings.update:
                return None
            raise

    @property
    def update_command(self) -> str:
        if self.settings.against:
            return self.accepting_command
        target = self.settings.for_children["target"]
        try:
            file = os.path.relpath(self.item.path, self.item.config.invocation_params.dir).replace(os.sep, "/")
        except ValueError:  # On Windows, no relative path leads to another drive.
            file = self.item.path.as_posix()
        node = "".join([file, *self.item.nodeid.partition("::")[1:]])
        if getattr(self.item.config.option, "loadgroup", False) and node.rfind("@") > node.rfind("]"):
            node = node.rpartition("@")[0]
        options = [f"--torchtrace-target={target}"] if target else []
        if self.settings.compile:
            options.append("--torchtrace-compile")
        return command_line(["pytest", "--torchtrace-update", *options, node])

    def keep_log(self) -> Path | None:
        if self.log is None and self.trace.records and (folder := self.settings.log_dir or self._scratch()):
            from pytest_torchtrace.facts.kernels.kernel_files import write_kernel_files
            from pytest_torchtrace.records.log_writer import write_log

            stem = folder / self.store.stem(self.item.nodeid)
            try:
                self.log = write_log(self.trace.records, stem)
                if self.settings.log_dir:
                    write_kernel_files(self.trace, stem.with_name(f"{stem.name}.kernels"))
            except (OSError, ValueError) as error:
                self.notices.append(f"the raw log could not be kept: {error}")
        return self.log

    def _scratch(self) -> Path | None:
        """In pytest's cache, or else beside the tests' `tmp_path`, which pytest keeps only for its last few runs."""
        config: Any = self.item.config
        if config.option.torchtrace_order:  # Nobody sees the failures of a second run.
            return None
        with suppress(OSError):  # A read-only checkout.
            if hasattr(config, "cache") and os.access(folder := config.cache.mkdir("torchtrace"), os.W_OK):
                return Path(folder)
        with suppress(OSError):
            if hasattr(config, "_tmp_path_factory") and config.getini("tmp_path_retention_policy") != "none":
                return Path(config._tmp_path_factory.getbasetemp(), "torchtrace")
        return None

    def raw_trace_command(self) -> str:
        if self.capture.has_only_its_run:
            return ""  # tlparse shows only compiles.
        from pytest_torchtrace.records.log_writer import tlparse_command

        log, here = self.keep_log(), self.item.config.invocation_params.dir
        if log is None:
            return ""
        return command_line([word.removeprefix(f"{here}/") for word in tlparse_command(log)])

    def message(self, findings: list[Finding], snapshots: list[Path], *, can_update: bool, log: bool = True) -> str:
        from pytest_torchtrace.report.text import render

        footer: list[tuple[str, str] | str] = [("Note", notice) for notice in self.all_notices()[:3]]
        if self.borrowed:
            footer.append(("Borrowed", f"{self.borrowed}, since this environment has no snapshot"))
        if can_update and self.update_command:
            footer.append(("Intended?", self.update_command))
        if self.settings.against:
            footer += [("Against", self.settings.against)] if snapshots else []
        else:
            footer += [("Snapshot", self.store.shown(path)) for path in snapshots]
        if log and (command := self.raw_trace_command()):
            footer.append(("Raw trace", command))
        return render(findings, verbose=self.settings.verbose, root=self.settings.root, footer=footer)

    def all_notices(self) -> list[str]:
        return list(dict.fromkeys([*self.notices, *(self.trace.notices if self.capture.records else ())]))
