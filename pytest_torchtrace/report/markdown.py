"""The report for a pull-request comment or a step summary.

Users' text appears only in code spans and fenced blocks, where no tag, link, @mention or #reference takes effect.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from pytest_torchtrace.facts.findings import plural
from pytest_torchtrace.report.alignment import narrowed, unified
from pytest_torchtrace.report.cost_table import CostOfTest, CostTable, Figure
from pytest_torchtrace.report.escaping import one_line, shortened
from pytest_torchtrace.report.explanation import explain, explanation_lines
from pytest_torchtrace.report.suite import SharedCause, SharedCost, Suite, compile_counts, duration, rank_label

# GitHub refuses a comment of more than 65,536 characters. Counting bytes is safe however it counts them.
MOST_BYTES = 60_000
_WIDTH = 240
_MOST_CAUSES = 30
_MOST_LINES = 30
_MOST_ITEMS = 10
_BACKTICKS = re.compile("`+")


def render(suite: Suite) -> str:
    head = [f"## torchtrace: {suite.headline}", *_tally(suite), *_cost_tables(suite)]
    # Each closing section has its own share, so that a flood of findings cannot crowd it out.
    tail = [block for section in (_accept, _explanation, _notices, _costs, _compiles) for block in section(suite)]
    room = MOST_BYTES - _size([*head, *tail]) - 200
    causes = _fitted((_cause(cause, suite) for cause in suite.causes[:_MOST_CAUSES]), room)
    if left_out := len(suite.causes) - len(causes):
        causes.append(f"**{plural(left_out, 'more finding')}** did not fit. The HTML and JSON reports have them all.")
    return "\n\n".join([*head, *causes, *tail]) + "\n"


def _tally(suite: Suite) -> list[str]:
    if not suite.has_tests:
        return [_code(entry.result.test) for entry in suite.entries]
    counts = [f"{count:,} {status.replace('-', ' ')}" for status, count in suite.statuses.items() if count]
    parts = [f"{plural(len(suite.entries), 'test')}: {', '.join(counts)}."] if counts else []
    if suite.compiles:
        parts.append(f"{compile_counts(suite.compiles)}.")
    return [" ".join(parts)] if parts else []


def _cost_tables(suite: Suite) -> list[str]:
    table = CostTable([entry.result for entry in suite.entries])
    if not table.run:
        return []
    if table.compared:
        rows = [[_with_reach(figure), figure.was, figure.now, _stressed(figure)] for figure in table.run]
        blocks = [_table(["cost", "before", "now", "change"], rows)]
    else:
        blocks = [_table(["cost", "now"], [[_with_reach(figure), figure.now] for figure in table.run])]
    if not suite.has_tests:
        return blocks
    if table.changed:
        blocks += _cost_of_tests(table, table.changed)
    if table.others:
        summary = f"The cost of {plural(len(table.others), 'other test' if table.changed else 'test')}"
        blocks.append(_folded(summary, "\n\n".join(_cost_of_tests(table, table.others))))
    return blocks


def _cost_of_tests(table: CostTable, tests: Sequence[CostOfTest]) -> list[str]:
    # Even inside a code span, a bar would end the cell.
    rows = [[_name_cell(it).replace("|", "\\|"), *map(_cost_cell, it.figures)] for it in tests[:_MOST_ITEMS]]
    blocks = [_table(["test", *(figure.name for figure in table.run)], rows)]
    if len(tests) > len(rows):
        blocks.append(f"And {plural(len(tests) - len(rows), 'more test')}, in the HTML and JSON reports.")
    return blocks


def _name_cell(row: CostOfTest) -> str:
    return _code(row.result.test) + (f" not compared: {_code(row.reason)}" if row.reason else "")


def _cost_cell(figure: Figure | None) -> str:
    if figure is None:
        return ""
    if not figure.compared or figure.before == figure.after:
        return figure.now
    return f"{_stressed(figure)} ({figure.was} → {figure.now})"


def _with_reach(figure: Figure) -> str:
    if not figure.left_out:
        return figure.name
    return f"{figure.name}, in {figure.tests:,} of {plural(figure.tests + figure.left_out, 'test')}"


def _stressed(figure: Figure) -> str:
    return figure.change if figure.direction == "level" else f"**{figure.change}**"


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    alignments = ["---", *("---:" for _ in head[1:])]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, alignments, *rows))


def _cause(cause: SharedCause, suite: Suite) -> str:
    found = cause.finding
    facts = [_code(str(found.place)) + " (edited)" * found.edited] if found.place else []
    facts += [shortened(rank_label(found.ranks), _WIDTH)] if found.ranks else []
    facts += [f"in {found.count:,} places"] if found.count > 1 else []
    facts += [f"**{plural(len(cause.entries), 'test')}**"] if len(cause.entries) > 1 else []
    facts += [_code(cause.entries[0].result.test)] if len(cause.entries) == 1 and suite.has_tests else []
    blocks = ["  \n".join(filter(None, [f"**{found.severity.capitalize()}** {_code(found.title)}", " · ".join(facts)]))]

    lines = list(found.details)
    if found.place and found.place.code and not any(found.place.code.strip() in line for line in lines):
        lines.insert(0, found.place.code.strip())
    lines = _capped(lines, _MOST_ITEMS) + ([f"hint: {found.hint}"] if found.hint else [])
    if lines:
        blocks.append(_fenced(lines, width=2 * _WIDTH))
    if found.diff and (changes := unified(narrowed(found.diff, _WIDTH - 1))):
        summary = "Diff" if found.diff.subject == "text" else f"Diff of the {found.diff.subject}"
        blocks.append(_folded(summary, _fenced(_capped(changes, _MOST_LINES), "diff")))
    if len(cause.entries) > 1:
        summary = f"The {len(cause.entries):,} tests"
        tests = [entry.result.test for entry in cause.entries]
        if figures := cause.figures:
            summary += ", with figures that differ"
            tests = [f"{shortened(test, _WIDTH)}  {own}" for test, own in zip(tests, figures, strict=True)]
        blocks.append(_folded(summary, _fenced(_capped(tests, _MOST_ITEMS), width=2 * _WIDTH)))
    return "\n\n".join(blocks)


def _accept(suite: Suite) -> list[str]:
    commands = [entry.result.update_command for entry in suite.entries if entry.result.status == "failed"]
    commands = [command for command in dict.fromkeys(commands) if command]
    if not commands:
        return []
    if commands[0].startswith("git "):  # Against a ref, where each command accepts a cause for all its tests.
        whole = [command for command in commands if command.isprintable() and len(command) <= 4 * _WIDTH][:_MOST_ITEMS]
        return ["Intended? Accept it with a commit:", _fenced(whole, "sh", 4 * _WIDTH)] if whole else []
    # A command that is cut short, or that has lost a character, would update the wrong tests.
    if len(commands) > 3 or any(len(command) > _WIDTH or not command.isprintable() for command in commands):
        commands = ["pytest --torchtrace-update"]
    return ["Intended? Update the snapshots and commit them:", _fenced(commands, "sh")]


def _explanation(suite: Suite) -> list[str]:
    found = explain([entry.result for entry in suite.entries], suite.root)
    lines = _fitted(explanation_lines(found, verbose=False), MOST_BYTES // 4) if found else []
    return ["### What is wrong, and where the cost is", _fenced(lines, width=2 * _WIDTH)] if lines else []


def _notices(suite: Suite) -> list[str]:
    lines = [f"- {_code(text)}" + (f" ({count:,} tests)" if count > 1 else "") for text, count in suite.notices.items()]
    return _list("### Notices", lines)


def _costs(suite: Suite) -> list[str]:
    return _list("### Breaks and recompiles, by compile time", [_cost(shared, suite) for shared in suite.costs])


def _cost(shared: SharedCost, suite: Suite) -> str:
    cost = shared.cost
    where = f" at {_code(str(cost.place))}" if cost.place else ""
    tests = f" in {plural(len(shared.entries), 'test')}" if suite.has_tests else ""
    return (
        f"- **{duration(cost.seconds)}**, {plural(cost.compiles, 'compile')}{tests}: "
        f"{cost.kind.replace('-', ' ')} in {_code(cost.function)}{where}: {_code(cost.reason)}"
    )


def _compiles(suite: Suite) -> list[str]:
    if suite.source != "show":
        return []
    lines = [
        f"- **{duration(total.seconds)}**, {plural(total.compiles, 'compile')}: {_code(total.function)}"
        + (f" at {_code(str(total.place))}" if total.place else "")
        + "".join(f", {_code(problem)}" for problem in total.problems[:2])
        for total in suite.functions
    ]
    return _list("### Compiled functions", lines)


def _list(heading: str, items: Sequence[str]) -> list[str]:
    shown = _fitted(items[:_MOST_ITEMS], MOST_BYTES // 8)
    more = [f"- and {len(items) - len(shown):,} more"] if len(items) > len(shown) else []
    return [heading, "\n".join(shown + more)] if items else []


def _fitted(blocks: Iterable[str], room: int) -> list[str]:
    kept = []
    for block in blocks:
        room -= _size([block])
        if room < 0:
            break
        kept.append(block)
    return kept


def _size(blocks: Iterable[str]) -> int:
    return sum(len(block.encode()) + 2 for block in blocks)


def _capped(lines: Sequence[str], most: int) -> list[str]:
    return list(lines) if len(lines) <= most + 1 else [*lines[:most], f"... and {len(lines) - most:,} more"]


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in _BACKTICKS.findall(text))])


def _code(text: str) -> str:
    text = shortened(one_line(text), _WIDTH)
    fence = _fence(text, 1)
    padding = " " if "`" in text or not text else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def _fenced(lines: Iterable[str], language: str = "text", width: int = _WIDTH) -> str:
    text = "\n".join(shortened(one_line(line), width) for line in lines)
    fence = _fence(text, 3)
    return f"{fence}{language}\n{text}\n{fence}"


def _folded(summary: str, body: str) -> str:
    return f"<details><summary>{summary}</summary>\n\n{body}\n\n</details>"
