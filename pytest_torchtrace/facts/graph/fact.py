"""How two canonical graphs compare: in at most one finding."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from pytest_torchtrace.facts.fact import CompileFact, CompileFacts, Pair
from pytest_torchtrace.facts.findings import Diff, Finding, Kind, listed
from pytest_torchtrace.facts.graph.calls import same_call
from pytest_torchtrace.facts.graph.canonical import canonical_graph_of
from pytest_torchtrace.facts.graph.lines import Line, lines_of, ops_of, parse_line, rename_inputs, usual_op
from pytest_torchtrace.facts.graph.set_order import in_new_order
from pytest_torchtrace.facts.graph.value_names import named_after_usual_ops
from pytest_torchtrace.facts.limits import missing_record, require_readable
from pytest_torchtrace.facts.saved import VIEWS
from pytest_torchtrace.facts.source import UNSTABLE_ORDER, UNSTABLE_VALUE, is_unedited
from pytest_torchtrace.records import names
from pytest_torchtrace.trace.arithmetic import same_but_for_rounding
from pytest_torchtrace.trace.compiles import Compile
from pytest_torchtrace.trace.places import Place
from pytest_torchtrace.trace.sequences import opcodes

GRAPH_GAINS = Kind("graph-gains", "the graph has one more op", role="edit")
GRAPH_LOSES = Kind("graph-loses", "the graph has one op less", role="edit")
GRAPH_OPS = Kind("graph-ops", "the graph has other ops", role="edit")
GRAPH_ORDER = Kind("graph-order", "the graph has the same ops in another order", role="edit")
GRAPH_ARGUMENTS = Kind("graph-arguments", "an op has other constants", role="edit")
GRAPH_OPERANDS = Kind("graph-operands", "an op is given other values", role="edit")
GRAPH_TYPES = Kind("graph-types", "an op gives another dtype or shape", role="effect")

_EXAMPLES = 2
_FREE = {*VIEWS, "getitem", "size", "item", "cpu", "input", "_set_grad_enabled"}  # These are no work.
_LITERAL = re.compile(r"-?\b\d[\d.]*(?:e[-+]?\d+)?|'[^']*'")


@dataclass
class _Edits:
    gained: list[int] = field(default_factory=list)
    lost: list[int] = field(default_factory=list)
    paired: list[tuple[int, int]] = field(default_factory=list)  # The same op, on lines that differ.


class GraphFact(CompileFact[str]):
    name = key = "graph"
    stores = str
    empty = ""
    kinds = (GRAPH_GAINS, GRAPH_LOSES, GRAPH_OPS, GRAPH_ORDER, GRAPH_ARGUMENTS, GRAPH_OPERANDS, GRAPH_TYPES)

    def check(self, compile: Compile) -> None:
        require_graph(compile)

    def read(self, compile: Compile) -> str:
        return canonical_graph_of(compile).text

    def compare(self, old: str, new: str, pair: Pair) -> list[Finding]:
        places = pair.places or (canonical_graph_of(pair.live).places if pair.live else ())
        return compare_graphs(
            old, new, pair.function, places, note=pair.sides.cost_note, unedited=is_unedited(pair.sides)
        )

    def without_chance(self, pair: Pair) -> CompileFacts:
        return in_new_order(pair.old, pair.new, self)

    def features(self, value: str) -> Iterator[str]:
        return (part for line in map(parse_line, lines_of(value)) for part in (line.op, line.template, line.type))

    def work(self, value: str) -> Iterator[str]:
        return (op for op in ops_of(value) if op not in _FREE)

    def mentions(self, value: str) -> Iterator[tuple[str, str]]:
        for line in dict.fromkeys(lines_of(value)):  # Most lines repeat from layer to layer.
            yield from ((operand, "") for operand in parse_line(line).operands)
            yield "", line

    def rename_variables(self, value: str, names: Mapping[str, str]) -> str:
        return rename_inputs(value, names)


GRAPH = GraphFact()


def require_graph(compile: Compile) -> None:
    if compile.graph is not None:
        return
    require_readable(compile, names.GRAPH)
    if compile.metrics.get("graph_op_count") and compile.outcome == "compiled":
        raise missing_record(compile, names.GRAPH, "has a graph")


def compare_graphs(
    old: str, new: str, function: str, places: Sequence[Place | None] = (), *, note: str = "", unedited: bool = False
) -> list[Finding]:
    """`note` is a word on the cost. Only for `unedited` code may a hint blame chance: elsewhere it would mislead."""
    before, after = lines_of(old), lines_of(new)
    if len(before) == len(after) and all(map(same_but_for_rounding, before, after)):
        return []
    was, now = [parse_line(line) for line in before], [parse_line(line) for line in after]
    edits = _align(was, now)
    if any(was[i].op != now[j].op for i, j in edits.paired):
        was, now = named_after_usual_ops(was), named_after_usual_ops(now)
        edits = _align(was, now)
    for i, j in edits.paired:
        if was[i].expression != now[j].expression and same_call(was[i].expression, now[j].expression):
            was[i] = replace(was[i], expression=now[j].expression)
    edits.paired = [(i, j) for i, j in edits.paired if not same_but_for_rounding(str(was[i]), str(now[j]))]
    if edits == _Edits():
        return []
    kind, title, hint, pairs = _explain(edits, was, now)
    # Where an op is only lost, the line after it is the nearest that still exists.
    lines = edits.gained or [j for _, j in pairs] or [j for _, j in edits.paired] or edits.lost
    place = next((places[j] for j in lines if j < len(places) and places[j]), None)
    details = [line for i, j in pairs[:_EXAMPLES] for line in (f"was  {before[i].strip()}", f"now  {after[j].strip()}")]
    count = len(pairs) or (len(edits.gained) + len(edits.lost) if kind in (GRAPH_GAINS, GRAPH_LOSES) else 1)
    diff = Diff("graph", tuple(before), tuple(after))
    title = f"{function}: {title}"
    return [
        kind.change(
            title,
            details=tuple(filter(None, dict.fromkeys([*details, note]))),
            hint=hint if unedited else "",
            place=place,
            count=count,
            diff=diff,
        )
    ]


def _explain(edits: _Edits, was: list[Line], now: list[Line]) -> tuple[Kind, str, str, list[tuple[int, int]]]:
    gained, lost = _ops(now, edits.gained), _ops(was, edits.lost)
    constants = [(i, j) for i, j in edits.paired if not same_but_for_rounding(was[i].template, now[j].template)]
    retyped = [(i, j) for i, j in edits.paired if was[i].type != now[j].type]
    if Counter(line.template for line in was) == Counter(line.template for line in now):
        if gained or constants:
            return GRAPH_ORDER, "graph has the same ops in another order", UNSTABLE_ORDER, []
    elif gained or lost:
        gained, lost = gained - lost, lost - gained
        if len(gained) + len(lost) == 1 and not (edits.gained and edits.lost):
            kind, verb = (GRAPH_GAINS, "gains") if gained else (GRAPH_LOSES, "loses")
            return kind, f"graph {verb} {next(iter(gained or lost))}", "", []
        parts = [f"{verb} {_listed(ops)}" for verb, ops in (("gains", gained), ("loses", lost)) if ops]
        return GRAPH_OPS, f"graph {'; '.join(parts) or 'moves ' + _listed(_ops(now, edits.gained))}", "", constants
    if constants:
        ops = _listed(_ops(now, [j for _, j in constants], keywords=True), counts=False)
        only_values = all(_LITERAL.sub("", was[i].template) == _LITERAL.sub("", now[j].template) for i, j in constants)
        return GRAPH_ARGUMENTS, f"graph has other arguments to {ops}", UNSTABLE_VALUE if only_values else "", constants
    if retyped:
        i, j = retyped[0]
        return GRAPH_TYPES, f"{now[j].op} gives {now[j].type or 'no tensor'}, was {was[i].type}", "", retyped
    same_inputs = Counter(_inputs(was)) == Counter(_inputs(now)) and list(_inputs(was)) != list(_inputs(now))
    ops = _listed(_ops(now, [j for _, j in edits.paired], keywords=True), counts=False)
    return GRAPH_OPERANDS, f"graph passes other values to {ops}", UNSTABLE_ORDER if same_inputs else "", edits.paired


def _inputs(lines: list[Line]) -> Iterator[str]:
    return (operand for line in lines for operand in line.operands if not operand.startswith("%"))


def _ops(lines: list[Line], indices: Sequence[int], *, keywords: bool = False) -> Counter[str]:
    return Counter(op for index in indices if (op := lines[index].op) != "return" or keywords)


def _listed(ops: Counter[str], *, counts: bool = True) -> str:
    return listed((f"{op} x{count}" if counts and count > 1 else op for op, count in ops.most_common()), 5)


def _align(was: list[Line], now: list[Line]) -> _Edits:
    """By op first, so that a changed type or operand is no gain or loss; among equal ops, by the whole line."""
    edits = _Edits()
    head = 0
    while head < min(len(was), len(now)) and was[head] == now[head]:
        head += 1
    tail = 0
    while tail < min(len(was), len(now)) - head and was[-1 - tail] == now[-1 - tail]:
        tail += 1
    keys = ([usual_op(line.op) for line in lines[head : len(lines) - tail]] for lines in (was, now))
    for tag, old_range, new_range in opcodes(*keys):
        olds, news = ([head + index for index in indices] for indices in (old_range, new_range))
        if tag == "equal":
            edits.paired += [(i, j) for i, j in zip(olds, news, strict=True) if was[i] != now[j]]
        else:
            edits.lost += olds
            edits.gained += news
    return edits
