"""`torchtrace show`: what one run compiled, and what that cost."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from pytest_torchtrace.cli import artifacts
from pytest_torchtrace.cli.arguments import FINE, CommandError
from pytest_torchtrace.cli.common import publish, read_trace, wants_report
from pytest_torchtrace.cli.costs import print_costliest_lines, print_costs
from pytest_torchtrace.cli.paths import is_snapshot, tests_in
from pytest_torchtrace.cli.terminal import Piece, Terminal
from pytest_torchtrace.facts.cost.reading import has_graph_to_cost, printed_size
from pytest_torchtrace.facts.findings import plural
from pytest_torchtrace.facts.views import Trace
from pytest_torchtrace.report.breakdown import breakdown_of
from pytest_torchtrace.report.explanation import explain, explanation_lines
from pytest_torchtrace.report.overview import CompileRow, Cost, Overview, overview
from pytest_torchtrace.report.problems import problems_of
from pytest_torchtrace.report.results import Result
from pytest_torchtrace.report.suite import FunctionTotal, Suite, arrange, duration, rank_label
from pytest_torchtrace.trace.run import RUN

_MOST_ROWS = 10
_MOST_PARSED = 2_000_000  # Characters of graphs. Costing them takes far longer than the rest of the summary.
_INDENT = " " * 25


def run(options: Namespace, terminal: Terminal) -> int:
    folder = tests_in(options.log)
    if is_snapshot(options.log) or (folder and folder.kind == "snapshots"):
        from pytest_torchtrace.cli import accepted

        return accepted.run(folder.paths if folder else {options.log.name: options.log}, options, terminal)
    whole = read_trace(options.log, options, terminal)
    trace = whole if options.rank is None else _one_rank(whole, options)
    if options.list or options.artifact is not None:
        return artifacts.run(trace, whole.notices, options, terminal)

    summary = overview(trace, kernels=wants_report(options))
    has_run = bool(trace.artifacts(RUN))  # Only our own logs have one.
    is_costed = has_run or terminal.verbose or wants_report(options) or printed_size(trace) <= _MOST_PARSED
    has_cost = has_run or (is_costed and any(map(has_graph_to_cost, trace.compiles)))
    result = Result(
        str(options.log),
        "not-checked",
        notices=tuple(whole.notices),
        overview=msgspec.to_builtins(summary),
        cost_after=trace.cost.figures() if has_cost else None,
        problems=problems_of(trace) if is_costed else None,
        breakdown=breakdown_of(trace, pictures=bool(options.report)),
    )
    if not options.json:
        _print_summary(arrange([result], Path.cwd(), "show"), len(trace.records), terminal, hints=not has_run)
        if is_costed:
            print_costs([result], trace.cost, terminal)
            if not has_run:  # Else the explanation has them.
                print_costliest_lines(trace.cost, terminal)
            _print_explanation(result, terminal)
        else:
            terminal.line()
            terminal.line(("Cost", "bold"), ": the log's graphs are large, so only -v works it out")
    publish([result], options, terminal)
    return FINE


def _print_explanation(result: Result, terminal: Terminal) -> None:
    """As `--torchtrace-explain` does. A log without a run cannot add to what was said of its breaks and recompiles."""
    if not result.breakdown:
        problems = tuple(it for it in result.problems or () if it.kind not in ("graph-break", "recompile"))
        result = replace(result, problems=problems)
    found = explain([result], Path.cwd())
    for line in explanation_lines(found, verbose=terminal.verbose) if found else ():
        if not line.startswith(" "):
            terminal.line()
        terminal.line((line, "cyan" if line.lstrip().startswith("hint:") else "" if line.startswith(" ") else "bold"))


def _one_rank(trace: Trace, options: Namespace) -> Trace:
    if options.rank not in trace.ranks:
        held = rank_label(list(trace.ranks)) or "no ranks"
        raise CommandError(f"{options.log} has no rank {options.rank}: it has {held}")
    return trace.ranks[options.rank]


def _print_summary(suite: Suite, records: int, terminal: Terminal, *, hints: bool) -> None:
    (entry,) = suite.entries
    summary, all_ranks = entry.overview or Overview(), _ranks_of(suite.compiles)
    about = ", ".join(filter(None, [rank_label(all_ranks), summary.torch and f"torch {summary.torch}"]))
    terminal.line(f"{entry.result.test}: ", (suite.headline, "bold"), f" ({about})" if about else "")
    if not summary.compiles:
        terminal.line(f"It has {plural(records, 'record')}, which --list names.")
        return
    if len(all_ranks) > 1:
        terminal.line(("Counts and times are summed over the ranks. See also --rank N, and torchtrace ranks.", "dim"))

    def print_row(item: FunctionTotal | Cost, ranks: Sequence[int], *text: Piece) -> None:
        figures = f"{duration(item.seconds):>9}  {plural(item.compiles, 'compile'):<12}  "
        only = f" on {rank_label(ranks)}" if ranks and list(ranks) != all_ranks else ""
        terminal.line(figures, (item.function, "bold"), *text, only, (f"  {item.place}" if item.place else "", "dim"))

    terminal.heading("Compiled")
    for total in terminal.first(suite.functions, _MOST_ROWS, len(_INDENT)):
        counts = {"recompile": total.recompiles, "cache hit": sum(row.cache == "hit" for row in total.rows)}
        notes = ", ".join(plural(count, noun) for noun, count in counts.items() if count)
        print_row(total, _ranks_of(total.rows), f" ({notes})" if notes else "")
        for problem in total.problems[: None if terminal.verbose else 2]:
            terminal.line(_INDENT, (terminal.short(problem), "red"))
    for title, costs in {"Graph breaks": summary.graph_breaks, "Recompile causes": summary.recompile_causes}.items():
        terminal.heading(title, is_empty=not costs)
        for cost in terminal.first(costs, _MOST_ROWS, len(_INDENT)):
            print_row(cost, cost.ranks, ": ", (terminal.short(cost.reason), "yellow"))
            if cost.kind == "graph-break" and cost.place and cost.place.code:
                terminal.line(_INDENT, "    ", terminal.short(cost.place.code))
            if cost.hint and hints:
                terminal.line(_INDENT, (terminal.short(f"hint: {cost.hint}"), "cyan"))


def _ranks_of(rows: Sequence[CompileRow]) -> list[int]:
    return sorted({row.rank for row in rows if row.rank is not None})
