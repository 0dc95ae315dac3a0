"""Which costs can be compared: those of one function, on the same inputs, counted in the same way."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pytest_torchtrace.compare.given import given_alike, is_start, what_the_test_changed
from pytest_torchtrace.facts.breaks.fact import BREAKS
from pytest_torchtrace.facts.cost.fact import COST, StoredCost
from pytest_torchtrace.facts.fact import Section
from pytest_torchtrace.facts.graph.fact import GRAPH
from pytest_torchtrace.facts.guards.fact import INPUTS
from pytest_torchtrace.facts.recompiles.fact import RECOMPILES
from pytest_torchtrace.trace.work import MEASURES

# At any other break, work may have run eagerly, where nothing counts it.
_BREAKS_WITHOUT_WORK = re.compile(r"data-dependent|\bitem\b|tolist|print|graph_break|logg|warn", re.IGNORECASE)


@dataclass(frozen=True)
class Part:
    """One compile's cost, and how often it runs in one call of the function."""

    cost: StoredCost
    weight: float
    index: int  # Among the section's compiles.


@dataclass(frozen=True)
class Comparison:
    """One call of a function that was given to torch.compile, before and after."""

    function: str
    old: Sequence[Part]
    new: Sequence[Part]
    # Once it is cut into other graphs, its figures are no longer quite the same thing as before.
    is_recut: bool = False
    has_other_inputs: bool = False  # Its figures are only for the reader.
    is_partial: bool = False  # Some of its graphs have other inputs, and are left out.


def total(parts: Iterable[Part]) -> StoredCost:
    """Time adds up, and the highest peak counts."""
    parts = list(parts)
    figures = {name: round(sum(it.weight * getattr(it.cost, name) for it in parts)) for name in MEASURES}
    figures["peak_bytes"] = max((it.cost.peak_bytes for it in parts), default=0)
    unknown = {name: tuple(sorted({why for it in parts for why in it.cost.unknown.get(name, ())})) for name in MEASURES}
    return StoredCost(unknown={name: why for name, why in unknown.items() if why}, **figures)  # type: ignore[arg-type]


def one_call_of_each(section: Section) -> list[Part]:
    return [part for parts in _by_entry(section).values() for part in parts]


def comparisons(old: Section, new: Section, pairs: Sequence[tuple[int, int]]) -> Iterator[Comparison]:
    """`pairs` holds the indices of the compiles that were matched."""
    was, now = _by_entry(old), _by_entry(new)
    for entry in now:
        if entry not in was or len({it.cost.counted for it in (*was[entry], *now[entry])} - {""}) > 1:
            continue
        before, after = ({part.index: part for part in side[entry]} for side in (was, now))
        matched = [(i, j) for i, j in pairs if i in before and j in after]
        alike = given_alike(old, new, matched)
        if _cuts(old, was[entry]) == _cuts(new, now[entry]):
            # Both sides run as often as the old one did, so a test that calls more often costs no more.
            olds = [before[i] for i, _ in alike]
            news = [Part(after[j].cost, before[i].weight, j) for i, j in alike]
            if alike:
                yield Comparison(entry, olds, news, is_partial=len(alike) < len(matched))
            else:
                yield Comparison(entry, was[entry], now[entry], has_other_inputs=True)
        elif _is_one_call_alike(old, new, entry) and not _hid_work(old, entry):
            yield Comparison(entry, was[entry], now[entry], is_recut=True)


def _by_entry(section: Section) -> dict[str, list[Part]]:
    costs: dict[str, list[tuple[int, StoredCost]]] = defaultdict(list)
    calls: Counter[str] = Counter()
    for index, facts in enumerate(section.compiles):
        if (cost := facts[COST]) is not None:
            costs[facts.entry].append((index, cost))
            calls[facts.entry] += cost.runs if is_start(facts) else 0
    parts = {}
    for entry, found in costs.items():
        count = calls[entry] or max(1, min(cost.runs for _, cost in found))
        parts[entry] = [Part(cost, max(cost.runs, 1) / count, index) for index, cost in found]
    return parts


def _cuts(section: Section, parts: Iterable[Part]) -> set[tuple[object, ...]]:
    """The pieces that a function is compiled in, whatever its recompiles. A nested compile region is one too."""
    compiles = [section.compiles[part.index] for part in parts]
    pieces = Counter(
        (it.function, "break" in it.role, "invoke_subgraph" in it[GRAPH])
        for it in compiles
        if not it.role.startswith("recompile")
    )
    starts = max(1, sum(it.role == "first compile" and not it.under for it in compiles))
    return {(*piece, round(count / starts)) for piece, count in pieces.items()}


def _is_one_call_alike(old: Section, new: Section, entry: str) -> bool:
    """Whether both sides begin with one graph, for the same inputs, so that a call means the same on both."""
    starts = [[it for it in side.compiles if it.entry == entry and is_start(it)] for side in (old, new)]
    if any(len(side) != 1 or side[0][COST] is None for side in starts):
        return False
    (before,), (after,) = starts
    tensors = {name: kind for it in old.compiles if it.entry == entry for name, kind in it[INPUTS].items()}
    tensors |= before[INPUTS]
    has_same_tensors = all(tensors.get(name, kind) == kind for name, kind in after[INPUTS].items())
    return has_same_tensors and not what_the_test_changed(before, after)


def _hid_work(section: Section, entry: str) -> bool:
    functions = [it for name, it in section.summary[RECOMPILES].items() if (it.under or name) == entry]
    if not functions or any(it.skipped or it.errors or it.recompile_limit for it in functions):
        return True
    breaks = [it for it in section.summary[BREAKS] if (it.under or it.function) == entry]
    return not all(_BREAKS_WITHOUT_WORK.search(" ".join((it.reason, *it.at))) for it in breaks)
