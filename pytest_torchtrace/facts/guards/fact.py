"""How two compiles' inputs and guards compare."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from pytest_torchtrace.facts.fact import CompileFact, Pair
from pytest_torchtrace.facts.findings import Diff, Finding
from pytest_torchtrace.facts.guards.across_cuts import known_guards, known_inputs
from pytest_torchtrace.facts.guards.findings import (
    GUARD,
    GUARD_SET,
    INPUT,
    INPUT_SET,
    NEW_IDENTITY_GUARD,
    NEW_VALUE_GUARD,
    SHAPE_GUARD,
    SPECIALISED,
    STATE,
    Entry,
    grouped,
    place_of,
)
from pytest_torchtrace.facts.guards.limits import GUARD_LIMITS
from pytest_torchtrace.facts.guards.reading import DYNAMIC, Guard, guards_of, require_guards, unset_variables
from pytest_torchtrace.facts.guards.shapes import compare_shapes
from pytest_torchtrace.facts.guards.stored import (
    ALTERNATIVES,
    Guards,
    describe_guards,
    describe_inputs,
    describe_tensor,
    generic_source,
    merge_shapes,
)
from pytest_torchtrace.facts.guards.subjects import OWNERS
from pytest_torchtrace.facts.guards.tables import TABLES, compare_table
from pytest_torchtrace.facts.run.fact import took_in_eager_work
from pytest_torchtrace.trace.compiles import Compile
from pytest_torchtrace.trace.places import Place, innermost_user_place
from pytest_torchtrace.trace.sources import rename_roots, roots_in
from pytest_torchtrace.trace.tensors import parse_type

_SPECIALISED = "every other size will compile again; take the size from the input, not from a fixed-size value"
_NOW_DYNAMIC = "if the code did not change: mark_dynamic on a tensor that tests share outlives the test that called it"


class InputsFact(CompileFact[dict[str, str]]):
    name = key = "inputs"
    stores = dict[str, str]
    empty = {}
    kinds = (SPECIALISED, INPUT, INPUT_SET)
    portable = True

    def check(self, compile: Compile) -> None:
        require_guards(compile)

    def read(self, compile: Compile) -> dict[str, str]:
        return describe_inputs(guards_of(compile))

    def compare(self, old: dict[str, str], new: dict[str, str], pair: Pair) -> Iterator[Finding]:
        changed, hint = [], ""
        diff = Diff("guards", *(tuple(f"{source}: {kind}" for source, kind in side.items()) for side in (old, new)))
        for source in (source for source in new if source in old and old[source] != new[source]):
            was, now = _first_unshared(old[source], new[source]), _first_unshared(new[source], old[source])
            guard = _live_input(pair.live, source, now)
            name = guard.source if guard else source
            # A compile for fixed sizes may have come in front of the dynamic one, which is still there.
            if any(facts[self] == old for facts in pair.siblings):
                continue
            pinned = _pinned(was, now)
            for dim, size in pinned:
                yield SPECIALISED.regression(
                    f"{pair.function}: dimension {dim} of {name} is specialised to {size}",
                    details=(f"{name} is {now}, was {was}",),
                    hint=_SPECIALISED,
                    place=_specialised_at(pair.live, guard, dim) or place_of(guard, pair.live),
                    portable=True,
                    sources=(name,),
                )
            if not pinned:
                changed.append(Entry(f"input {name} is {now}, was {was}", name, guard))
                hint = _NOW_DYNAMIC if _pinned(now, was) else hint
        if changed:
            yield replace(grouped(INPUT, "change", changed, pair), hint=hint, diff=diff)
        others = []
        for source in (source for source in new if source not in old):
            guard = _live_input(pair.live, source)
            name = guard.source if guard else source
            others.append(Entry(f"new input {name}: {new[source]}", name, guard))
        others += [Entry(f"{source} is no longer an input", source) for source in old if source not in new]
        if others:
            yield replace(grouped(INPUT_SET, "change", others, pair), diff=diff)

    def across_cuts(self, pair: Pair) -> dict[str, str]:
        if pair.new.role != "first compile" or pair.new.under or took_in_eager_work(pair.sides):
            return pair.new[self]
        later = [it[self] for it in pair.old_parts if it.function != pair.old.function or "break" in it.role]
        return known_inputs(pair.old[self], pair.new[self], later)

    def features(self, value: dict[str, str]) -> list[str]:
        return sorted(value.values())

    def mentions(self, value: dict[str, str]) -> Iterable[tuple[str, str]]:
        return value.items()

    def rename_variables(self, value: dict[str, str], names: Mapping[str, str]) -> dict[str, str]:
        return _renamed(value, names)


class GuardsFact(CompileFact[Guards | None]):
    name = key = "guards"
    version = 3
    stores = Guards | None
    kinds = (NEW_VALUE_GUARD, NEW_IDENTITY_GUARD, GUARD, GUARD_SET, SHAPE_GUARD, STATE)
    limits = GUARD_LIMITS
    hooks = ("shape_guards", "guard_owners")
    portable = True

    def relies_on_hooks(self, compile: Compile) -> bool:
        lacks_owners = bool(guards_of(compile)) and compile.last(OWNERS) is None
        return bool(compile.symbols) or lacks_owners

    def check(self, compile: Compile) -> None:
        require_guards(compile)

    def read(self, compile: Compile) -> Guards | None:
        return describe_guards(guards_of(compile), compile)

    def compare(self, old: Guards | None, new: Guards | None, pair: Pair) -> list[Finding]:
        old, new = old or Guards(), new or Guards()
        live = guards_of(pair.live) + unset_variables(pair.live) if pair.live else []
        findings = [found for table in TABLES for found in compare_table(table, old, new, pair, live)]
        findings += compare_shapes(old, new, pair, live, pair.old[INPUTS])
        if old.state != new.state:
            now, was = (", ".join(side.state) or "the default state" for side in (new, old))
            findings.append(grouped(STATE, "change", [Entry(f"compiled under {now}, was {was}")], pair))
        diff = Diff("guards", _lines(old), _lines(new))
        return [replace(found, diff=diff) for found in findings]

    def across_cuts(self, pair: Pair) -> Guards | None:
        new, parts = pair.new[self], [guards for facts in pair.old_parts if (guards := facts[self])]
        if new is None or not parts:  # It ran eagerly, so all that it has now is new.
            return new
        return known_guards(pair.old[self] or Guards(), new, parts, all_shapes=took_in_eager_work(pair.sides))

    def features(self, value: Guards | None) -> list[str]:
        return sorted(value.values.values()) if value else []

    def mentions(self, value: Guards | None) -> Iterator[tuple[str, str]]:
        for table in TABLES if value else ():
            yield from getattr(value, table).items()
        for condition in value.shapes if value else ():
            yield from ((root, "") for root in roots_in(condition))
            yield "", condition

    def rename_variables(self, value: Guards | None, names: Mapping[str, str]) -> Guards | None:
        if value is None:
            return None
        shapes = merge_shapes(rename_roots(condition, names) for condition in value.shapes)
        numbers = tuple(sorted(rename_roots(source, names) for source in value.dynamic_numbers))
        tables = {table: _renamed(getattr(value, table), names) for table in TABLES}
        return replace(value, shapes=shapes, dynamic_numbers=numbers, **tables)


INPUTS = InputsFact()
GUARDS = GuardsFact()


def _renamed(table: Mapping[str, str], names: Mapping[str, str]) -> dict[str, str]:
    return {rename_roots(source, names): value for source, value in table.items()}


def _first_unshared(kinds: str, others: str) -> str:
    """Layers that share a source list each of their tensors' types."""
    own = kinds.split(ALTERNATIVES)
    return next((kind for kind in own if kind not in others.split(ALTERNATIVES)), own[0])


def _pinned(was: str, now: str) -> list[tuple[int, str]]:
    before, after = parse_type(was), parse_type(now)
    if before is None or after is None or len(before.shape) != len(after.shape):
        return []
    return [(dim, size) for dim, size in enumerate(after.shape) if before.shape[dim] == DYNAMIC != size]


def _live_input(live: Compile | None, source: str, tensor: str = "") -> Guard | None:
    last = source.rpartition(".")[2].partition("[")[0] if "." in source else ""
    found = [
        guard
        for guard in (guards_of(live) if live else ())
        if guard.category == "tensor" and (last in guard.raw_source or "(" in source or "keys(" in guard.raw_source)
        if generic_source(guard) == source
    ]
    exact = (guard for guard in found if guard.tensor and describe_tensor(guard.tensor) == tensor)
    return next(exact, found[0] if found else None)


def _specialised_at(live: Compile | None, guard: Guard | None, dim: int) -> Place | None:
    if live is None or guard is None:
        return None
    for record in live.artifacts("symbolic_shape_specialization"):
        if f"{guard.raw_source}.size()[{dim}]" in (record.fields.get("sources") or ()):
            return innermost_user_place(live.resolve(record.fields.get("user_stack") or ()))
    return None


def _lines(guards: Guards) -> tuple[str, ...]:
    tables = (
        f"{TABLES[name][1]} {source}: {value}" for name in TABLES for source, value in getattr(guards, name).items()
    )
    return (*tables, *(f"shape {condition}" for condition in guards.shapes), *(f"state {it}" for it in guards.state))
