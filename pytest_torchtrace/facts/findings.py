"""What a comparison gives."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypedDict

import msgspec

from pytest_torchtrace.trace.places import Place

if TYPE_CHECKING:
    from typing_extensions import Unpack

Severity = Literal["regression", "change", "improvement"]
SEVERITIES: tuple[Severity, ...] = ("regression", "change", "improvement")
# How a kind is grouped with others for display. It has no bearing on whether a test fails.
Role = Literal[
    "cause",  # It stands by itself.
    "cut",  # It changes what is compiled, or how, and so may explain a cost.
    "outcome",  # A cut brings it along.
    "cost",
    "edit",  # A graph has other ops.
    "hint",  # It explains a cost that moved.
    "effect",  # Any edit brings it along, and it is shown only with -vv.
]
COSTS = ("flops", "bytes-moved", "peak-memory", "launches", "collective-bytes")  # The kinds that weighing gives.
PREDICTED = "predicted-"  # In front of the kind, where the finding is about a prediction for a GPU.
_SIZE_WITHOUT_A_MEASURE = 2  # A new graph break, say, ranks with a cost that doubled.


class Diff(msgspec.Struct, frozen=True):
    """Both sides of what a finding is about, as canonical lines, for `-vv` and the HTML report."""

    subject: Literal["graph", "guards", "kernels", "text"]
    old: tuple[str, ...]
    new: tuple[str, ...]


class Figure(msgspec.Struct, frozen=True):
    """A number before and after."""

    measure: str  # Such as "flops" or "compiles".
    old: int
    new: int


class Finding(msgspec.Struct, frozen=True, omit_defaults=True):
    """One difference. The title, details and hint are for people: code goes by the other fields."""

    severity: Severity
    kind: str  # The name of a `Kind`.
    title: str  # One line that names the function and the cause.
    details: tuple[str, ...] = ()
    hint: str = ""
    place: Place | None = None
    function: str = ""
    ranks: tuple[int, ...] = ()
    count: int = 1
    portable: bool = False  # The fact carries over between torch versions, so a borrowed snapshot can fail on it.
    secondary: bool = False  # Set by grouping: it is shown under the cause that it follows from.
    diff: Diff | None = None
    sources: tuple[str, ...] = ()  # The variables that it is about, for rules to match.
    figure: Figure | None = None  # The one in the title.
    size: float = 0  # By what factor it got worse or better, so at least 1. It is 0 for what has no measure.
    edited: bool = False  # The place is a line that was edited since the baseline.


class _Parts(TypedDict, total=False):
    details: tuple[str, ...]
    hint: str
    place: Place | None
    function: str
    ranks: tuple[int, ...]
    count: int
    portable: bool
    diff: Diff | None
    sources: tuple[str, ...]
    figure: Figure | None
    size: float
    edited: bool


class Kind(str):
    """A kind of finding, which is the only way to make one. Its name is public, in rules and in the JSON report."""

    meaning: str
    role: Role

    def __new__(cls, name: str, meaning: str, *, role: Role = "cause") -> Kind:
        kind = super().__new__(cls, name)
        kind.meaning, kind.role = meaning, role
        return kind

    def finding(self, severity: Severity, title: str, **parts: Unpack[_Parts]) -> Finding:
        return Finding(severity, str(self), title, **parts)

    def regression(self, title: str, **parts: Unpack[_Parts]) -> Finding:
        return self.finding("regression", title, **parts)

    def change(self, title: str, **parts: Unpack[_Parts]) -> Finding:
        return self.finding("change", title, **parts)

    def improvement(self, title: str, **parts: Unpack[_Parts]) -> Finding:
        return self.finding("improvement", title, **parts)


def failing(findings: Iterable[Finding], fail_on: str) -> bool:
    """Whether these findings fail a test under `--torchtrace-fail-on`."""
    return any(fail_on == "change" or found.severity == "regression" for found in findings)


def worst_first(found: Finding) -> tuple[bool, int, float]:
    """The key by which every output sorts findings: by severity, and then by size."""
    return found.secondary, SEVERITIES.index(found.severity), -(found.size or _SIZE_WITHOUT_A_MEASURE)


def merged_over_ranks(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for all that differ only in their ranks."""
    ranks: dict[Finding, set[int]] = {}
    for found in findings:
        ranks.setdefault(msgspec.structs.replace(found, ranks=()), set()).update(found.ranks)
    return [msgspec.structs.replace(found, ranks=tuple(sorted(own))) for found, own in ranks.items()]


def identity(found: Finding, root: Path) -> str:
    """Names a cause in the same way in every test and run, such as `cost head.py::generate`.

    It holds no figure and no line number, and all costs of one function share it.
    """
    kind = found.kind.removeprefix(PREDICTED)
    name = "cost" if kind in COSTS else kind
    if found.place is None:
        return f"{name} {found.function}".rstrip()
    file = Path(re.sub(r"^.*[/\\](?:site|dist)-packages[/\\]", "", found.place.file))
    file = file.relative_to(root) if file.is_relative_to(root) else file
    return f"{name} {file.as_posix()}::{found.place.qualified_function or found.function}"


def ratio(old: int, new: int) -> float:
    """The size of a finding about a count."""
    return max(old, new, 1) / max(min(old, new), 1)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str], most: int) -> str:
    """`a, b and 3 more`."""
    names = list(names)
    shown = ", ".join(names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
