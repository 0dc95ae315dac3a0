"""The explanation of a whole run: its problems by size, and where its time and memory go."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median_low

from msgspec.structs import replace

from pytest_torchtrace.facts.amounts import amount
from pytest_torchtrace.facts.findings import listed, plural
from pytest_torchtrace.report.breakdown import Breakdown, Work, breakdown_in, module_name
from pytest_torchtrace.report.escaping import one_line, shortened
from pytest_torchtrace.report.results import Problem, Result, recompiled
from pytest_torchtrace.report.suite import duration, relative_place
from pytest_torchtrace.report.text import shown_place
from pytest_torchtrace.trace.places import Place
from pytest_torchtrace.trace.run import Module
from pytest_torchtrace.trace.sequences import group_by

_MOST_PROBLEMS = 8
_MOST_TIME_ROWS = 4
_MOST_MEMORY_ROWS = 3
_WIDTH = 120
_OF_ALL_MODULES = ("parameters", "gradients", "optimizer")
_INDEX = re.compile(r"(?<=\.)\d+(?=\.|$)")


@dataclass(frozen=True)
class SharedProblem:
    """`problem` is worded as in the test where it is largest, and has the size of all `tests` together."""

    problem: Problem
    tests: Sequence[str]

    @property
    def size(self) -> str:
        """Empty where the log does not say how often the code ran."""
        size, unit = self.problem.size, self.problem.unit
        if unit == "second":
            return duration(size)
        words = {"op": ("eager op", "eager ops"), "launch": ("launch", "launches"), "time": ("time", "times")}[unit]
        return f"{size:,.0f} {words[size != 1]}" if size else ""


@dataclass(frozen=True)
class Share:
    """What a module or a line takes of the time or of the memory."""

    share: float
    name: str  # Of the module, or the line's code.
    place: Place | None = None
    work: Work | None = None
    bytes: int = 0


@dataclass
class Explanation:
    """Time is added up over the tests. Memory is that of the test which needs most."""

    tests: int = 0
    problems: Mapping[str, Sequence[SharedProblem]] = field(default_factory=dict)  # By heading, the largest first.
    total: Work = field(default_factory=Work)
    estimated_ms: float = 0
    time: Mapping[str, Sequence[Share]] = field(default_factory=dict)  # "by module" and "by line".
    memory: Mapping[str, Sequence[Share]] = field(default_factory=dict)
    fullest: Breakdown | None = None
    fullest_test: str = ""
    gaps: dict[str, None] = field(default_factory=dict)

    @property
    def headline(self) -> str:
        count = sum(map(len, self.problems.values()))
        return plural(count, "problem") if count else "no problems found"

    @property
    def about_time(self) -> str:
        parts = [figures(self.total), f"{percent(self.total.eager_time / (self.total.time or 1))} of the time is eager"]
        if self.fullest and self.estimated_ms:
            parts.append(f"an estimated {self.estimated_ms:,.3g} ms on {self.fullest.predicted}")
        return "; ".join(parts)

    @property
    def about_memory(self) -> str:
        parts = self.fullest.memory if self.fullest else {}
        where = f", in {self.fullest_test}" if self.tests > 1 else ""
        sizes = ", ".join(f"{amount('bytes', size)} {part}" for part, size in parts.items() if size)
        return f"{amount('bytes', sum(parts.values()))} at the highest point{where}: {sizes}"


def explain(results: Sequence[Result], root: Path) -> Explanation | None:
    """None unless the results were made for an explanation."""
    results = sorted((result for result in results if result.problems is not None), key=lambda result: result.test)
    if not results:
        return None
    found = Explanation(len(results), _shared_problems(results, root))
    modules: dict[tuple[Module, ...], Work] = defaultdict(Work)
    lines: dict[Place | None, Work] = defaultdict(Work)
    for result in (result for result in results if result.breakdown):
        run = breakdown_in(result)
        found.total += run.total
        found.estimated_ms += run.estimated_ms
        found.gaps.update(dict.fromkeys(run.gaps))
        for row in run.modules:
            modules[row.path] += row.work
        for line in run.lines:
            lines[line.place] += line.work
        if found.fullest is None or sum(run.memory.values()) > sum(found.fullest.memory.values()):
            found.fullest, found.fullest_test = run, result.test
    if whole := found.total.time:
        groups = _alike({path: work.time for path, work in modules.items() if work.time})
        by_module = [(name, sum((modules[it] for it in paths), Work())) for name, paths in groups]
        found.time = _ranked(
            [Share(work.time / whole, name, work=work) for name, work in by_module],
            [Share(it.time / whole, _code(place), relative_place(place, root), it) for place, it in lines.items()],
        )
    if found.fullest and (whole := sum(found.fullest.memory.values())):
        held = dict(found.fullest.memory_by_module)
        sizes = [(name, sum(held[it] for it in paths)) for name, paths in _alike(held)]
        found.memory = _ranked(
            [Share(size / whole, name, bytes=size) for name, size in sizes],
            [
                Share(size / whole, _code(place), relative_place(place, root), bytes=size)
                for place, size in found.fullest.memory_by_line
            ],
        )
    return found


def _shared_problems(results: Sequence[Result], root: Path) -> dict[str, list[SharedProblem]]:
    """Counts and seconds cannot be ranked together, so there are two lists."""
    cases = [(result.test, problem) for result in results for problem in result.problems or ()]
    shared = []
    for own in group_by(sorted(cases, key=lambda case: -case[1].size), lambda case: case[1].key).values():
        largest, size = own[0][1], sum(problem.size for _, problem in own)
        total = sum(problem.recompiles for _, problem in own)
        title = largest.title.replace(recompiled(largest.recompiles), recompiled(total), 1)
        problem = replace(largest, title=title, size=size, place=relative_place(largest.place, root))
        shared.append(SharedProblem(problem, list(dict.fromkeys(test for test, _ in own))))
    shared.sort(key=lambda it: -it.problem.size)
    lists = {
        "Slows the run, the most frequent first": [it for it in shared if it.problem.unit != "second"],
        "Slows the start, by compile time": [it for it in shared if it.problem.unit == "second"],
    }
    return {heading: problems for heading, problems in lists.items() if problems}


def _alike(sizes: Mapping[tuple[Module, ...], float]) -> Iterator[tuple[str, list[tuple[Module, ...]]]]:
    """Numbered modules become one, such as `layers.*.mlp`. One that costs 1.5 times the usual stays apart."""
    groups = group_by(sizes, lambda path: (_INDEX.sub("*", module_name(path)), path[-1].type))
    for (pattern, type), paths in groups.items():
        if not type:
            yield pattern if pattern in _OF_ALL_MODULES else f"{pattern}, outside modules", paths
        elif pattern == type:  # Nothing but its class is known of it, so there is no telling how many there are.
            yield pattern, paths
        else:
            most = 1.5 * median_low(sizes[path] for path in paths)
            usual = [path for path in paths if sizes[path] <= most]
            if len(usual) > 1:
                of_all = f" of {len(paths):,}" if len(usual) < len(paths) else ""
                yield f"{pattern} ({len(usual):,}{of_all} x {type})", usual
            apart = (path for path in paths if sizes[path] > most or len(usual) == 1)
            yield from ((f"{module_name(path)} ({type})", [path]) for path in apart)


def _code(place: Place | None) -> str:
    return place.code.strip() or place.function if place else "no line of yours"


def _ranked(modules: Sequence[Share], lines: Sequence[Share]) -> dict[str, list[Share]]:
    return {
        heading: sorted((it for it in shares if it.share), key=lambda it: -it.share)
        for heading, shares in {"by module": modules, "by line": lines}.items()
    }


def percent(share: float) -> str:
    """Rounding never makes it all or nothing."""
    if 0 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 - 1e-9 else f"{share:.0%}"


def figure(work: Work, measure: str) -> str:
    value = getattr(work, measure)
    if measure in work.unknown:
        return f"at least {amount(measure, value)}" if value else "unknown"
    return amount(measure, value)


def figures(work: Work) -> str:
    launches = "launch" if work.launches == 1 else "launches"
    return f"{figure(work, 'flops')} FLOPs, {figure(work, 'bytes_moved')} moved, {figure(work, 'launches')} {launches}"


def explanation_lines(found: Explanation, *, verbose: bool) -> list[str]:
    """The text for a terminal. Unless `verbose`, it has at most 50 lines."""
    return [one_line(line).rstrip() for line in _Text(found, verbose).lines()]


class _Text:
    def __init__(self, found: Explanation, verbose: bool) -> None:
        self._found = found
        self._verbose = verbose

    def lines(self) -> Iterator[str]:
        found = self._found
        room = _MOST_PROBLEMS
        for index, (heading, problems) in enumerate(found.problems.items()):
            later = sum(map(len, list(found.problems.values())[index + 1 :]))
            shown = problems if self._verbose else _varied(problems, room - min(later, _MOST_PROBLEMS // 3))
            room -= len(shown)
            yield f"{heading}:"
            for shared in shown:
                yield from self._problem(shared)
            if len(shown) < len(problems):
                yield f"{'':18}and {len(problems) - len(shown):,} more; -vv shows all"
        if found.time:
            yield f"Time, as a roofline estimates it: {found.about_time}"
            yield from self._shares(found.time, _MOST_TIME_ROWS)
        if found.memory:
            yield self._short(f"Memory: {found.about_memory}", 2 * _WIDTH)
            yield from self._shares(found.memory, _MOST_MEMORY_ROWS)
        if found.gaps:
            yield self._short(f"Not counted: {listed(found.gaps, len(found.gaps) if self._verbose else 2)}", 2 * _WIDTH)

    def _problem(self, shared: SharedProblem) -> Iterator[str]:
        problem, indent = shared.problem, " " * 18
        test = shortened(shared.tests[0].split("::", 1)[-1], 40)
        reach = f"({test if len(shared.tests) == 1 else plural(len(shared.tests), 'test')})"
        yield f"{shared.size:>16}  {self._short(problem.title, 160)}  {reach if self._found.tests > 1 else ''}"
        if problem.place:
            yield self._beside(f"{indent}{shown_place(problem.place, None)}  ", problem.place.code.strip())
        yield f"{indent}hint: {self._short(problem.hint, 2 * _WIDTH)}"

    def _shares(self, lists: Mapping[str, Sequence[Share]], most: int) -> Iterator[str]:
        for heading, shares in lists.items():
            for index, it in enumerate(shares if self._verbose else shares[:most]):
                size = f"{amount('bytes', it.bytes):>7}" if it.work is None else f"{how_run(it.work):<8}"
                start = f"  {'' if index else heading:<10}{percent(it.share):>4}  {size}  "
                yield self._beside(f"{start}{shown_place(it.place, None)}  " if it.place else start, it.name)

    def _beside(self, start: str, code: str) -> str:
        return start + self._short(code, max(_WIDTH - len(start), 30))

    def _short(self, text: str, width: int) -> str:
        return text if self._verbose else shortened(text, width)


def _varied(problems: Sequence[SharedProblem], most: int) -> list[SharedProblem]:
    """The largest, in their order. The largest of each kind is among them, however many of one kind are larger."""
    firsts = [own[0] for own in group_by(problems, lambda it: it.problem.kind).values()]
    chosen = [*firsts, *(it for it in problems[:most] if it not in firsts)][:most]
    return sorted(chosen, key=lambda it: -it.problem.size)


def how_run(work: Work) -> str:
    return "compiled" if not work.eager_time else "eager" if work.eager_time == work.time else "mixed"
