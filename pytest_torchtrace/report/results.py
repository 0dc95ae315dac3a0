"""What one test came to. It travels on pytest's report as plain data, so serial and xdist runs share one path."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from pytest_torchtrace.facts.findings import Finding
from pytest_torchtrace.trace.places import Place

Status = Literal["passed", "failed", "written", "not-compiled", "not-checked"]


class Problem(msgspec.Struct, frozen=True, omit_defaults=True):
    """Something that slows a test, which is told without a baseline and fails nothing."""

    kind: str
    title: str
    size: float  # 0 if it is not known.
    unit: Literal["time", "op", "launch", "second"]
    place: Place | None
    hint: str
    subject: str = ""  # Stands in for a title that has figures in it.
    recompiles: int = 0  # How many the title counts.

    @property
    def key(self) -> tuple[str, ...]:
        """The same in every test that has the problem."""
        return self.kind, self.subject or self.title, str(self.place)


def recompiled(count: int) -> str:
    return "is recompiled once" if count == 1 else f"is recompiled {count:,} times"


class Result(msgspec.Struct, frozen=True, omit_defaults=True):
    test: str  # The node id; for the command, the log or the pair of logs.
    status: Status  # "not-checked": it failed or was skipped by itself, so nothing was compared.
    findings: tuple[Finding, ...] = ()
    notices: tuple[str, ...] = ()  # What could not be read or measured.
    snapshots: tuple[str, ...] = ()  # The files that it was compared with, relative to the root directory.
    not_compared: str = ""  # Against a ref: why not.
    borrowed: str = ""  # The environment whose snapshot stood in for the missing one.
    not_recorded: tuple[str, ...] = ()  # The facts that its snapshots lack, which were not compared.
    passed_over: tuple[str, ...] = ()  # Those that a later release recorded.
    accepted: tuple[Finding, ...] = ()  # By an update.
    ignored: int = 0  # The findings that rules dropped.
    # Each measure, such as "flops", with None for one that is unknown. There is a "before" only if it is like for like.
    cost_before: dict[str, int | None] | None = None
    cost_after: dict[str, int | None] | None = None
    update_command: str = ""
    log: str = ""  # The kept raw trace.
    overview: dict[str, Any] | None = None  # `report.overview.Overview` as plain data; only when a report is wanted.
    problems: tuple[Problem, ...] | None = None  # Only when an explanation is wanted.
    has_compiled: bool = False  # Likewise.
    breakdown: str = ""  # `report.breakdown.Breakdown` as JSON, in which thousands of them take little memory.
