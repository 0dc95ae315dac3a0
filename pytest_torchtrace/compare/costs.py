"""The verdict follows the cost. Counts of kernels and of outside calls explain it, and no longer outvote it."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import PurePath

from msgspec.structs import replace

from pytest_torchtrace.compare.causes import EXPLAIN_A_COST, consequence
from pytest_torchtrace.compare.cost_findings import cost_finding, figure_text
from pytest_torchtrace.compare.functions import NOT_COMPILED
from pytest_torchtrace.compare.like_for_like import Comparison, comparisons, total
from pytest_torchtrace.facts.aten import ATEN
from pytest_torchtrace.facts.cost.fact import StoredCost
from pytest_torchtrace.facts.cost.quantities import DEFAULT_TOLERANCE, FLOPS, PEAK_BYTES
from pytest_torchtrace.facts.cost.weighing import Balance
from pytest_torchtrace.facts.fact import Sides
from pytest_torchtrace.facts.findings import Finding, listed
from pytest_torchtrace.facts.graph.fact import GRAPH, GRAPH_ORDER, GRAPH_TYPES
from pytest_torchtrace.facts.guards.fact import GUARDS
from pytest_torchtrace.facts.guards.kinds import INPUT
from pytest_torchtrace.facts.kernels.fact import KERNEL_WRITES
from pytest_torchtrace.facts.quality.loops import LOOP_ARITHMETIC, NOT_VECTORISED
from pytest_torchtrace.facts.saved import SAVED, SAVED_TENSORS

# The usual cure for a break is `torch.where`, which holds the results of both branches and its own.
_ROOM_FOR_BOTH_BRANCHES = 4


def follow_the_cost(findings: list[Finding], sides: Sides, pairs: Sequence[tuple[int, int]]) -> list[Finding]:
    """Add what the cost says to the findings of one section. `pairs` holds the indices of its matched compiles."""
    has_risen = False
    for comparison in comparisons(sides.old, sides.new, pairs):
        old, new = _across_cuts(comparison) if comparison.is_recut else (total(comparison.old), total(comparison.new))
        balance = Balance(old, new, sides.tolerance, across_versions=sides.borrowed)
        functions = {sides.new.compiles[part.index].function for part in comparison.new}
        own = [] if comparison.is_recut else [found for found in findings if found.function in functions]
        others = [found for found in findings if found not in own]
        if comparison.has_other_inputs:
            findings = [*others, *_with_figures(own, balance)]
            continue
        if _pays_for_faster_loops(balance, own):
            continue
        saves_more = _saves_more(comparison, balance, sides)
        if saves_more:
            own = [_as_regression(it) if it.kind == SAVED_TENSORS and "more is" in it.title else it for it in own]
        if (cost := cost_finding(comparison, balance, sides.live)) is not None:
            own = _with_cost(cost, own, keeps_apart=sides.borrowed)
            own += _flops_behind(cost, comparison, balance, sides)
        elif not comparison.is_partial:
            own = _with_a_word_on_cost(own, balance)
        has_risen |= saves_more or balance.severity == "regression"
        findings = [*others, *own]
    if has_risen:  # Nothing is an improvement while time or memory rose.
        return [replace(it, severity="change") if it.severity == "improvement" else it for it in findings]
    return findings


def _pays_for_faster_loops(balance: Balance, own: list[Finding]) -> bool:
    """A wider dtype moves more bytes and a matmul does more FLOPs, but the loops that they spare took longer."""
    gains = {found.kind for found in own if found.severity == "improvement"}
    old, new = balance.times
    if balance.memory > 0 or new <= old:
        return False
    return LOOP_ARITHMETIC in gains or (NOT_VECTORISED in gains and new <= 2 * old)


def _across_cuts(comparison: Comparison) -> tuple[StoredCost, StoredCost]:
    """The figures that other cuts cannot explain. A fall proves nothing: the work may now run eagerly, at a break."""
    old, new = total(comparison.old), total(comparison.new)
    before, after = _only_flops(old), _only_flops(replace(new, flops=max(old.flops, new.flops)))
    # At most, the old graphs kept all that they made.
    most = round(sum(max(part.weight, 1) * part.cost.peak_bytes for part in comparison.old))
    given = max(part.cost.input_bytes for part in comparison.old)
    is_joined = len(comparison.new) < len(comparison.old)
    if is_joined and "peak_bytes" not in old.unknown and new.peak_bytes > _ROOM_FOR_BOTH_BRANCHES * (most + given):
        return replace(before, peak_bytes=most), replace(after, peak_bytes=new.peak_bytes)
    return before, after


def _only_flops(cost: StoredCost) -> StoredCost:
    return StoredCost(flops=cost.flops, unknown={"flops": cost.unknown["flops"]} if "flops" in cost.unknown else {})


def _flops_behind(cost: Finding, comparison: Comparison, balance: Balance, sides: Sides) -> list[Finding]:
    """A rise in FLOPs that another figure outdid. It stands alone if a rule waives that figure."""
    if cost.severity != "regression" or balance.headline is FLOPS or balance.moved.get(FLOPS) != 1 or balance.time < 1:
        return []
    alone = dataclasses.replace(balance, old=_only_flops(balance.old), new=_only_flops(balance.new))
    found = cost_finding(comparison, alone, sides.live)
    return [consequence(found)] if found else []


def _saves_more(comparison: Comparison, balance: Balance, sides: Sides) -> bool:
    """What is saved for backward stays alive while the rest of a model runs, so it is memory beyond a graph's peak."""
    if comparison.is_recut or sides.borrowed:
        return False
    old, new = (
        sum(saved.bytes for part in parts if (saved := side.compiles[part.index][SAVED]))
        for side, parts in ((sides.old, comparison.old), (sides.new, comparison.new))
    )
    if balance.old.peak_bytes - balance.new.peak_bytes > 2 * (new - old):
        return False  # As when fused attention keeps its output, and no longer holds the scores.
    return PEAK_BYTES.direction(old, new, sides.tolerance.get(PEAK_BYTES.name, DEFAULT_TOLERANCE)) > 0


def _as_regression(found: Finding) -> Finding:
    return replace(found, severity="regression", secondary=False)


def _with_cost(cost: Finding, own: list[Finding], *, keeps_apart: bool) -> list[Finding]:
    """One edit is one finding: the cost with what explains it, or another regression with what it costs."""
    regressions = [found for found in own if found.severity == "regression" and not found.secondary]
    if cost.severity == "regression":
        regressions = [it for it in regressions if it.kind not in EXPLAIN_A_COST and _is_at(it, cost)]
    if cost.severity != "regression" and any(found.kind == NOT_COMPILED for found in regressions):
        return own  # The cost has only left the graphs.
    if regressions and not keeps_apart:
        word = "and" if cost.severity == "regression" else "but"
        figures = [line for line in cost.details if line.startswith(("also:", "but:"))]
        leader = replace(regressions[0], details=(*regressions[0].details, f"{word} {cost.title}", *figures))
        rest = [found for found in own if found is not regressions[0]]
        if cost.severity == "regression":  # What is saved for backward is a part of that cost.
            rest = [consequence(found) if found.kind == SAVED_TENSORS else found for found in rest]
        return [leader, consequence(cost), *rest]

    edits = [found for found in own if found.kind in GRAPH.kinds and found.severity == "change"]
    effects = [found for found in own if found.kind in EXPLAIN_A_COST]
    details = [_line(found, cost) for found in edits if found.kind not in (GRAPH_ORDER, GRAPH_TYPES)]
    for found in effects:
        if found.kind != KERNEL_WRITES or len(effects) == 1:
            # The names of kernels are left to -vv.
            explanation = [line for line in found.details if not line.startswith(("now: ", "was: "))]
            details.append("; ".join([_line(found, cost), *explanation[:2]]))
    # An edit's own hint guesses at a random order or value, which does not explain a cost.
    hint = next((found.hint for found in effects if found.hint and cost.severity == "regression"), "")
    diff = next((found.diff for found in (*edits, *effects) if found.diff), None)
    leader = replace(cost, details=(*cost.details, *dict.fromkeys(details)), hint=hint, diff=diff)
    explained = [*edits, *effects, *(found for found in own if found.kind in ATEN.kinds and found.severity == "change")]
    return [leader, *(consequence(found) if found in explained else found for found in own)]


def _is_at(one: Finding, other: Finding) -> bool:
    return one.place is not None and str(one.place) == str(other.place)


def _line(found: Finding, cost: Finding) -> str:
    text = found.title.removeprefix(f"{cost.function}: ")
    if found.kind in GRAPH.kinds and found.place and not _is_at(found, cost):
        return f"{text}  [{PurePath(found.place.file).name}:{found.place.line}]"
    return text


def _with_figures(own: list[Finding], balance: Balance) -> list[Finding]:
    """Other inputs may be the test's doing, so their cost is shown and not judged."""
    causes = [found for found in own if found.kind in (INPUT, *GUARDS.kinds) and not found.secondary]
    first = min(causes, key=lambda found: found.kind != INPUT, default=None)
    figures = "; ".join(figure_text(it, *balance.figures(it)) for it in balance.moved)
    if first is None or not figures:
        return own
    line = f"not judged, since the inputs differ: {figures}"
    return [replace(found, details=(*found.details, line)) if found is first else found for found in own]


def _with_a_word_on_cost(own: list[Finding], balance: Balance) -> list[Finding]:
    """For an edit that moved no figure, and that has no other fault or merit."""
    shown = [found for found in own if not found.secondary]
    if not shown or any(found.severity != "change" for found in shown):
        return own
    first = min(shown, key=lambda found: found.kind not in GRAPH.kinds)
    reasons = sorted(set().union(*balance.old.unknown.values(), *balance.new.unknown.values()))
    how = "the same" if balance.old == balance.new else "within the tolerance"
    line = f"it costs nothing: FLOPs, bytes moved and peak memory are {how}"
    if reasons:
        line = f"a part of the cost is unknown, and was not compared: {listed(reasons, 2)}"
    return [replace(found, details=(*found.details, line)) if found is first else found for found in own]
