"""A whole run, arranged once for every report: the worst first, and each cause once with the tests that it hits."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import groupby
from pathlib import Path, PurePath
from typing import Literal, TypeVar

import msgspec
from msgspec.structs import replace

from pytest_torchtrace.facts.findings import COSTS, PREDICTED, SEVERITIES, Finding, plural, worst_first
from pytest_torchtrace.report.overview import CompileRow, Cost, Overview, added_up
from pytest_torchtrace.report.results import Problem, Result
from pytest_torchtrace.trace.places import Place
from pytest_torchtrace.trace.sequences import group_by

Source = Literal["pytest", "show", "diff", "ranks"]
STATUSES = ("failed", "passed", "written", "not-checked", "not-compiled")

_Placed = TypeVar("_Placed", Finding, Cost, CompileRow, Problem)
_COUNT = re.compile(r"\b\d[\d,.]*x?\b(?: (\w+?)s?\b)?")


@dataclass(frozen=True)
class Entry:
    """One test, or one log or pair of logs, with its paths relative to the root directory."""

    number: int
    result: Result
    findings: tuple[Finding, ...]
    overview: Overview | None

    @property
    def counts(self) -> dict[str, int]:
        counts = Counter(found.severity for found in self.findings if not found.secondary)
        return {severity: counts[severity] for severity in SEVERITIES if counts[severity]}


@dataclass
class SharedCause:
    """A finding, and every test that has it, the steepest case first. `findings` has each test's own."""

    entries: Sequence[Entry]
    findings: Sequence[Finding]

    @property
    def finding(self) -> Finding:
        return self.findings[0]

    @property
    def figures(self) -> list[str]:
        """What each test says for itself, or nothing if they all say the same."""
        if len({found.title for found in self.findings}) > 1:
            return [found.title for found in self.findings]
        lines = [(f"in {plural(found.count, 'place')}", *found.details) for found in self.findings]
        shared = set(lines[0]).intersection(*lines)
        own = ["; ".join(line.strip() for line in side if line not in shared) for side in lines]
        return own if any(own) else []


@dataclass
class SharedCost:
    """A graph break or recompile cause, new or accepted, added up over the run."""

    cost: Cost
    entries: Sequence[Entry]


@dataclass
class FunctionTotal:
    """All the compiles of one function, the frames that resume it after a break included."""

    function: str
    place: Place | None
    rows: list[CompileRow]

    @property
    def compiles(self) -> int:
        return sum(row.outcome != "limit" for row in self.rows)

    @property
    def recompiles(self) -> int:
        return sum(row.recompile and row.outcome != "limit" for row in self.rows)

    @property
    def seconds(self) -> float:
        return sum(row.seconds for row in self.rows)

    @property
    def problems(self) -> list[str]:
        return list(dict.fromkeys(filter(None, map(problem, self.rows))))


@dataclass(frozen=True)
class Suite:
    source: Source
    root: Path
    entries: Sequence[Entry]
    causes: Sequence[SharedCause]
    costs: Sequence[SharedCost]
    folder: Path | None = None  # Where the report is written.

    @property
    def has_tests(self) -> bool:
        """False for one log or one pair of them. `diff` of two folders has a result for each test."""
        return self.source == "pytest" or len(self.entries) > 1

    @property
    def is_explained(self) -> bool:
        return any(entry.result.problems is not None for entry in self.entries)

    @property
    def statuses(self) -> dict[str, int]:
        counts = Counter[str](entry.result.status for entry in self.entries)
        return {status: counts[status] for status in STATUSES}

    @property
    def severities(self) -> dict[str, int]:
        """Distinct causes: one that hits many tests counts once."""
        counts = Counter(cause.finding.severity for cause in self.causes)
        return {severity: counts[severity] for severity in SEVERITIES}

    @property
    def compiles(self) -> list[CompileRow]:
        return [row for entry in self.entries if entry.overview for row in entry.overview.compiles]

    @property
    def functions(self) -> list[FunctionTotal]:
        groups = group_by(self.compiles, lambda row: (row.function, row.place and row.place.file))
        totals = (FunctionTotal(rows[0].function, rows[0].place, rows) for rows in groups.values())
        return sorted(totals, key=lambda total: -total.seconds)

    @property
    def notices(self) -> dict[str, int]:
        """Each notice, with the number of tests that have it."""
        counts = Counter[str]()
        for entry in self.entries:
            counts.update(dict.fromkeys(entry.result.notices, 1))
            if entry.result.borrowed and self.source == "pytest":
                counts[f"compared with the snapshot of {entry.result.borrowed}, as this environment has none"] += 1
        return dict(counts.most_common())

    @property
    def headline(self) -> str:
        """Never says that all is well unless something was compared."""
        statuses = self.statuses
        if self.causes:
            return ", ".join(plural(count, severity) for severity, count in self.severities.items() if count)
        if self.source == "show":
            return compile_counts(self.compiles)
        if statuses["failed"]:
            return f"{plural(statuses['failed'], 'test')} failed"
        if self.is_explained and not statuses["written"]:
            problems = {problem.key for entry in self.entries for problem in entry.result.problems or ()}
            return plural(len(problems), "problem") if problems else "no problems found"
        if self.source == "ranks":
            return "the ranks agree"
        if self.source == "diff":
            return "no regressions" if any(entry.result.borrowed for entry in self.entries) else "no differences"
        if statuses["passed"]:
            return f"no findings in {plural(statuses['passed'], 'test')}"
        if statuses["written"]:
            return f"snapshots written for {plural(statuses['written'], 'test')}"
        return "nothing was compared"


def arrange(results: Sequence[Result], root: Path, source: Source = "pytest") -> Suite:
    # The order must not depend on which xdist worker finished first.
    ordered = sorted(results, key=lambda result: (urgency(result), result.test))
    entries = [_entry(number, result, root) for number, result in enumerate(ordered, 1)]
    return Suite(source, root, entries, _shared_causes(entries), _shared_costs(entries))


def compile_counts(rows: Sequence[CompileRow]) -> str:
    """Such as "4 compiles (3 recompiles) in 1.20 s"."""
    compiles = [row for row in rows if row.outcome != "limit"]
    if not compiles:
        return "nothing compiled"
    recompiles = sum(row.recompile for row in compiles)
    again = f" ({plural(recompiles, 'recompile')})" if recompiles else ""
    return f"{plural(len(compiles), 'compile')}{again} in {duration(sum(row.seconds for row in compiles))}"


def problem(row: CompileRow) -> str:
    """Why the frame runs eagerly, if it does."""
    if row.outcome == "limit":
        return "recompile limit hit"
    words = {"error": "failed", "skipped": "skipped"}.get(row.outcome, "")
    reason = row.error.strip().partition("\n")[0]
    return f"{words}: {reason}" if words and reason else words


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.2f} s" if seconds < 99.995 else f"{seconds:,.0f} s"


def rank_label(ranks: Sequence[int]) -> str:
    """Such as "rank 1" or "ranks 0-3, 7"."""
    steps = groupby(enumerate(sorted(ranks)), lambda pair: pair[1] - pair[0])  # The same along consecutive ranks.
    runs = [[rank for _, rank in run] for _, run in steps]
    parts = [f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs]
    return f"rank{'s' if len(ranks) > 1 else ''} {', '.join(parts)}" if ranks else ""


def with_relative_paths(result: Result, root: Path) -> Result:
    """For a result that leaves this machine: a remote worker's root directory is not the controller's."""
    entry = _entry(0, result, root)
    problems = result.problems and tuple(_relative(problem, root) for problem in result.problems)
    return replace(result, findings=entry.findings, overview=msgspec.to_builtins(entry.overview), problems=problems)


def _relative(item: _Placed, root: Path) -> _Placed:
    return replace(item, place=relative_place(item.place, root))


def relative_place(place: Place | None, root: Path) -> Place | None:
    return place and replace(place, file=_relative_file(place.file, root))


@cache
def _relative_file(file: str, root: Path) -> str:
    path = PurePath(file)
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else file


def urgency(result: Result) -> tuple[object, ...]:
    """The key that sorts tests by their worst finding, and then by their status."""
    worst = min((worst_first(found) for found in result.findings if not found.secondary), default=(True,))
    return worst, STATUSES.index(result.status)


def _entry(number: int, result: Result, root: Path) -> Entry:
    findings = sorted(result.findings, key=worst_first)
    overview = None
    if result.overview is not None:
        overview = msgspec.convert(result.overview, Overview)
        overview = replace(
            overview,
            compiles=tuple(_relative(row, root) for row in overview.compiles),
            graph_breaks=tuple(_relative(cost, root) for cost in overview.graph_breaks),
            recompile_causes=tuple(_relative(cost, root) for cost in overview.recompile_causes),
        )
    return Entry(number, result, tuple(_relative(found, root) for found in findings), overview)


def _without_counts(text: str) -> str:
    """One cause makes one test recompile 2 times and another 5 times."""
    return _COUNT.sub(r"# \1", text)


def cause_key(found: Finding) -> tuple[str, ...]:
    """The same for each test that one cause reaches, whichever compiled function leads to its line."""
    if found.place is None:
        return found.severity, found.kind, _without_counts(found.title)
    if found.kind.removeprefix(PREDICTED) in COSTS:  # Which figure rose most can differ from test to test.
        # So can which of a function's edited lines costs most.
        function = found.edited and found.place.qualified_function
        where = f"{found.place.file} {function}" if function else found.place
        return found.severity, PREDICTED * found.kind.startswith(PREDICTED) + "cost", str(where)
    return found.severity, found.kind, str(found.place), _without_counts(found.title.replace(found.function, "", 1))


def _shared_causes(entries: Sequence[Entry]) -> list[SharedCause]:
    cases: dict[object, list[tuple[Entry, Finding]]] = defaultdict(list)
    for entry in entries:
        seen = Counter[object]()
        for found in entry.findings:
            if not found.secondary:
                key = cause_key(found)
                seen[key] += 1  # Two findings of one test stay two, however alike they read.
                cases[key, seen[key]].append((entry, found))
    causes = []
    for own in cases.values():
        own.sort(key=lambda case: worst_first(case[1]))
        causes.append(SharedCause([entry for entry, _ in own], [found for _, found in own]))
    return sorted(causes, key=lambda cause: (worst_first(cause.finding), -len(cause.entries)))


def _shared_costs(entries: Sequence[Entry]) -> list[SharedCost]:
    cases: dict[object, list[tuple[Entry, Cost]]] = defaultdict(list)
    for entry in entries:
        for cost in (*entry.overview.graph_breaks, *entry.overview.recompile_causes) if entry.overview else ():
            key = (cost.kind, cost.function, str(cost.place), cost.guard or _without_counts(cost.reason))
            cases[key].append((entry, cost))
    costs = []
    for own in cases.values():
        reached = {entry.number: entry for entry, _ in own}
        costs.append(SharedCost(reduce(added_up, (cost for _, cost in own)), list(reached.values())))
    return sorted(costs, key=lambda shared: -shared.cost.seconds)
