"""Whether two compiles were given the same by their test. What the code itself makes or owns may differ."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from pytest_torchtrace.compare.renaming import in_new_names
from pytest_torchtrace.facts.aten import ATEN
from pytest_torchtrace.facts.cost.fact import COST, StoredCost
from pytest_torchtrace.facts.fact import CompileFacts, Section
from pytest_torchtrace.facts.guards.fact import GUARDS, INPUTS

_NAMELESS = "*"
_BOUND_BY_A_PARTIAL = ("fn.keywords[", "fn.args[")
_TABLES = ("values", "lengths")


def is_start(facts: CompileFacts) -> bool:
    """Whether each call of the compiled function begins in such a compile."""
    return not facts.under and "break" not in facts.role


def given_alike(old: Section, new: Section, matched: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """The pairs that the test gives the same inputs. After a break, most inputs are the function's own doing."""
    changed = {(i, j): what_the_test_changed(old.compiles[i], new.compiles[j]) for i, j in matched}
    starts = [(i, j) for i, j in matched if is_start(new.compiles[j])]
    is_same_call = any(new.compiles[j][INPUTS] for _, j in starts) and not any(changed[pair] for pair in starts)
    arguments = {_NAMELESS, *(name for _, j in starts for name in new.compiles[j].arguments.split(", "))}
    # An argument is the test's where a graph first reads it. Later on, its name may stand for anything.
    seen: set[str] = set()
    for i, j in sorted(matched, key=lambda pair: pair[1]):
        is_same_call &= not any(_variable(source) in arguments for source in changed[i, j] - seen)
        seen.update(new.compiles[j][INPUTS], *(getattr(new.compiles[j][GUARDS], table, ()) for table in _TABLES))
    return [pair for pair in matched if is_same_call or not changed[pair]]


def what_the_test_changed(old: CompileFacts, new: CompileFacts) -> set[str]:
    """The sources whose sizes or values differ."""
    was, now = old[COST], new[COST]
    if was is None or now is None:
        return set()
    if was.has_backward != now.has_backward or bool(old[ATEN]) != bool(new[ATEN]):
        return {_NAMELESS}
    old = in_new_names(old, new)
    owned = ("self", *now.owned)
    changed = {name for name, kind in old[INPUTS].items() if not _same_tensor(kind, new[INPUTS].get(name, kind))}
    if any(not _is_within(name, owned) for name in new[INPUTS]):
        # A model that has grown costs more on the same data, and that is the code's doing.
        changed = {name for name in changed if not _is_within(name, owned)}
    arguments = set(new.arguments.split(", ")) - (set(was.defaults) & set(now.defaults))
    for name in _other_values(old, new):
        if name.startswith(_BOUND_BY_A_PARTIAL) or (_variable(name) in arguments and not _is_within(name, owned)):
            changed.add(name)
    changed |= {name for name, member in now.enums.items() if was.enums.get(name, member) != member}
    if was.has_autocast != now.has_autocast:
        changed.add("autocast")
    # A dynamic size is in no guard, and a project may have chosen not to store the inputs.
    if (was.dynamic_sizes or now.dynamic_sizes or not (old[INPUTS] and new[INPUTS])) and _has_other_sizes(was, now):
        changed.add(_NAMELESS)
    return changed


def _other_values(old: CompileFacts, new: CompileFacts) -> Iterator[str]:
    for table in _TABLES:
        before, after = (getattr(side[GUARDS], table, {}) for side in (old, new))
        yield from (name for name, value in before.items() if after.get(name, value) != value)
        yield from (name for name in before if name in new[INPUTS])  # Such as a mask that was None.


def _has_other_sizes(was: StoredCost, now: StoredCost) -> bool:
    before, after = set(was.dynamic_sizes), set(now.dynamic_sizes)
    if not (before <= after or after <= before):
        return True
    return was.input_bytes != now.input_bytes and not (before and before == after)


def _variable(source: str) -> str:
    return re.split(r"[.\[)]", source.removeprefix("len("))[0]


def _is_within(source: str, owners: Sequence[str]) -> bool:
    path = source.removeprefix("len(") + "."
    return any(path.startswith((f"{owner}.", f"{owner}[", f"{owner})")) for owner in owners)


def _same_tensor(old: str, new: str) -> bool:
    """Where a size is dynamic, only the dtype is left to go by."""
    return old == new or ("?" in old + new and old.partition("[")[0] == new.partition("[")[0])
