"""`Torchtrace-Accept:` lines in the messages of a branch's commits, each of which lets one cause through.

A line names the cause, and then its limits: a factor, an amount for a cost that was 0, or a count.

    Torchtrace-Accept: cost head.py::generate up to 58x flops, 2.1 MB peak-memory
    Torchtrace-Accept: graph-break model.py::Net.forward up to 1
    Torchtrace-Accept: exported "Net.forward is no longer exported" up to 1
"""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_torchtrace.facts.findings import COSTS, PREDICTED, Finding, identity
from pytest_torchtrace.report.escaping import command_line, one_line
from pytest_torchtrace.snapshot.git import Repository

KEY = "Torchtrace-Accept"
# A squash indents the messages that it folds in, or makes a list of them.
_LINE = re.compile(rf"^[ \t]*(?:[*-] +)?{KEY}[ \t]*:(.*)", re.IGNORECASE | re.MULTILINE)
_PREFIXES = ("", "K", "M", "G", "T", "P")
_LIMIT = re.compile(
    rf"(?P<number>\d+(?:\.\d+)?)(?:(?P<factor>x)| (?P<prefix>[KMGTP])B?| B)?(?P<cost> (?:{'|'.join(COSTS)}))?"
)

# By unit: "x flops" or just "x" for a factor, " flops" for an amount, and "" for a count.
Sizes = dict[str, float]


@dataclass(frozen=True, eq=False)
class Acceptance:
    commit: str
    text: str  # All that follows the key.
    cause: str
    limits: Sizes

    def covers(self, sizes: Sizes) -> bool:
        return all(size <= self.limits.get(unit, 0) * (1 + 1e-9) for unit, size in sizes.items())


def read_acceptances(repository: Repository, base: str) -> list[Acceptance]:
    """Those of the commits after the base, up to HEAD. Raises ValueError for a malformed line."""
    log = repository.run(
        "log", "-z", "--no-show-signature", "--encoding=UTF-8", "--format=%H %B", f"{base}..HEAD", "--"
    )
    return [line for entry in log.split("\0") for line in acceptances_in(entry[:10], entry.partition(" ")[2])]


def acceptances_in(commit: str, message: str) -> list[Acceptance]:
    return [_parse(commit, line[0].strip(), " ".join(line[1].split())) for line in _LINE.finditer(message)]


def _parse(commit: str, line: str, text: str) -> Acceptance:
    cause, _, rest = text.rpartition(" up to ")
    limits = [_LIMIT.fullmatch(word.strip()) for word in rest.split(",")]
    if not cause or not all(limits):
        raise ValueError(
            f"commit {commit} has the malformed line {line!r}. Reword it to the line that the failure prints, "
            f"such as '{KEY}: cost model.py::Net.forward up to 2x flops'"
        )
    return Acceptance(commit, text, cause, dict(_read_limit(limit) for limit in limits if limit))


def _read_limit(limit: re.Match[str]) -> tuple[str, float]:
    parts = limit.groupdict("")
    return parts["factor"] + parts["cost"], float(parts["number"]) * 1000 ** _PREFIXES.index(parts["prefix"])


def sizes_by_cause(findings: Iterable[Finding], root: Path) -> dict[str, Sizes]:
    """How large each cause is in one test. Call it before grouping, which gives a finding its followers' size."""
    causes: dict[str, Sizes] = defaultdict(dict)
    for found in findings:
        sizes = causes[cause_of(found, root)]
        unit, size = _size_of(found)
        sizes[unit] = max(size, sizes.get(unit, 0)) if unit else size + sizes.get(unit, 0)
    return causes


def cause_of(found: Finding, root: Path) -> str:
    """Without a place, only its title tells a finding from others of its kind, unless it measures a function."""
    is_named = found.place or (found.function and (found.figure or found.size))
    name = identity(found, root) if is_named else f'{found.kind} "{found.title}"'
    return one_line(" ".join(name.split()))


def _size_of(found: Finding) -> tuple[str, float]:
    if found.figure is None:
        return ("x", found.size) if found.size else ("", found.count)
    kind = found.kind.removeprefix(PREDICTED)
    cost = f" {kind}" if kind in COSTS else ""
    smaller, larger = sorted((found.figure.old, found.figure.new))
    return (f"x{cost}", larger / smaller) if smaller else (cost, larger)


def accepting_command(causes: Mapping[str, Sizes]) -> str:
    """The commit that accepts these causes. With `--only`, it leaves out whatever the user has staged."""
    words = ["git", "commit", "--allow-empty", "-m", "Accept a cost", "--only"]
    for cause, sizes in causes.items():
        limits = ", ".join(_written_limit(unit, sizes[unit]) for unit in sorted(sizes, key=_flops_first))
        words += ["--trailer", f"{KEY}: {cause} up to {limits}"]
    return command_line(words)


def _flops_first(unit: str) -> tuple[bool, str]:
    return "flops" not in unit, unit


def _written_limit(unit: str, size: float) -> str:
    """An amount is written as in the failure, such as `2.1 MB`."""
    if unit.startswith("x") or unit in ("", " launches"):
        return f"{_rounded_up(size)}{unit}"
    power = sum(size >= 1000**it for it in range(1, len(_PREFIXES)))
    symbol = _PREFIXES[power] + ("" if unit == " flops" else "B")
    return f"{_rounded_up(size / 1000**power)} {symbol}".rstrip() + unit


def _rounded_up(size: float) -> str:
    digits = 2 if size < 10 else 1 if size < 100 else 0
    return f"{math.ceil(round(size * 10**digits, 7)) / 10**digits:.2f}".rstrip("0").rstrip(".")


def largest(by_test: Sequence[Mapping[str, Sizes]]) -> dict[str, Sizes]:
    """The sizes up to which each cause must be accepted for all of these tests to pass."""
    causes: dict[str, Sizes] = defaultdict(dict)
    for cause, sizes in (item for test in by_test for item in test.items()):
        causes[cause] |= {unit: max(size, causes[cause].get(unit, 0)) for unit, size in sizes.items()}
    return causes
