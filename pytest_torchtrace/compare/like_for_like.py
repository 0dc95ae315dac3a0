"""Which costs can be compared: those of one function, on the same inputs, counted in the same way."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pytest_torchtrace.compare.renaming import in_new_names
from pytest_torchtrace.facts.aten import ATEN
from pytest_torchtrace.facts.breaks.fact import BREAKS
from pytest_torchtrace.facts.cost.fact import COST, StoredCost
from pytest_torchtrace.facts.fact import CompileFacts, Section
from pytest_torchtrace.facts.graph.fact import GRAPH
from pytest_torchtrace.facts.guards.fact import GUARDS, INPUTS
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
    # Once it is cut into other graphs, only its FLOPs are the same thing as before.
    is_recut: bool = False
    has_other_inputs: bool = False  # Its figures are only for the reader.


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
        alike = _alike(old, new, matched)
        if _cuts(old, was[entry]) == _cuts(new, now[entry]):
            # Both sides run as often as the old one did, so a test that calls more often costs no more.
            olds = [before[i] for i, _ in alike]
            news = [Part(after[j].cost, before[i].weight, j) for i, j in alike]
            if alike:
                yield Comparison(entry, olds, news)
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
            calls[facts.entry] += cost.runs if _is_start(facts) else 0
    parts = {}
    for entry, found in costs.items():
        count = calls[entry] or max(1, min(cost.runs for _, cost in found))
        parts[entry] = [Part(cost, max(cost.runs, 1) / count, index) for index, cost in found]
    return parts


def _is_start(facts: CompileFacts) -> bool:
    """Whether each call of the compiled function begins in such a compile."""
    return not facts.under and "break" not in facts.role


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


def _alike(old: Section, new: Section, matched: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """The pairs that the test gives the same inputs. After a break, the inputs are the function's own doing."""
    starts = [(i, j) for i, j in matched if _is_start(new.compiles[j])]
    changed = {(i, j): what_the_test_changed(old.compiles[i], new.compiles[j]) for i, j in matched}
    has_same_start = any(new.compiles[j][INPUTS] for _, j in starts) and not any(changed[pair] for pair in starts)
    arguments = {"*", *(name for _, j in starts for name in new.compiles[j].arguments.split(", "))}
    return [pair for pair in matched if not changed[pair] or (has_same_start and arguments.isdisjoint(changed[pair]))]


def what_the_test_changed(old: CompileFacts, new: CompileFacts) -> set[str]:
    """The variables whose sizes or values differ. A star stands for something that has no name."""
    was, now = old[COST], new[COST]
    if was is None or now is None:
        return set()
    if was.has_backward != now.has_backward or bool(old[ATEN]) != bool(new[ATEN]):
        return {"*"}
    old = in_new_names(old, new)
    sources = [name for name, kind in old[INPUTS].items() if not _same_tensor(kind, new[INPUTS].get(name, kind))]
    if any(_variable(name) != "self" for name in new[INPUTS]):
        # A model that has grown costs more on the same data, and that is the code's doing.
        sources = [name for name in sources if _variable(name) != "self"]
    arguments = set(new.arguments.split(", ")) - {"self"} - (set(was.defaults) & set(now.defaults))
    for table in ("values", "lengths"):
        before, after = (getattr(side[GUARDS], table, {}) for side in (old, new))
        differing = [name for name, value in before.items() if after.get(name, value) != value]
        differing += [name for name in before if name in new[INPUTS]]  # Such as a mask that was None.
        sources += [name for name in differing if _variable(name) in arguments]
    changed = set(map(_variable, sources))
    # A dynamic size is in no guard, and a project may have chosen not to store the inputs.
    if was.dynamic_sizes or now.dynamic_sizes or not (old[INPUTS] and new[INPUTS]):
        sizes = set(was.dynamic_sizes), set(now.dynamic_sizes)
        has_same_sizes = sizes[0] <= sizes[1] or sizes[1] <= sizes[0]
        if not has_same_sizes or (was.input_bytes != now.input_bytes and not (sizes[0] and sizes[0] == sizes[1])):
            changed.add("*")
    return changed


def _variable(source: str) -> str:
    return re.split(r"[.\[)]", source.removeprefix("len("))[0]


def _same_tensor(old: str, new: str) -> bool:
    """Where a size is dynamic, only the dtype is left to go by."""
    return old == new or ("?" in old + new and old.partition("[")[0] == new.partition("[")[0])


def _is_one_call_alike(old: Section, new: Section, entry: str) -> bool:
    """Whether both sides begin with one graph, for the same inputs, so that a call means the same on both."""
    starts = [[it for it in side.compiles if it.entry == entry and _is_start(it)] for side in (old, new)]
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
