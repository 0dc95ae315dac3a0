"""Matching the compiles of a function, and comparing each pair."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from pytest_torchtrace.compare.renaming import in_new_names
from pytest_torchtrace.facts.catalog import COMPILE_FACTS
from pytest_torchtrace.facts.fact import CompileFacts, Pair, Sides
from pytest_torchtrace.facts.findings import Finding
from pytest_torchtrace.trace.compiles import Compile
from pytest_torchtrace.trace.places import Place

_MOST_CANDIDATES = 32


def match(old: Sequence[CompileFacts], new: Sequence[CompileFacts]) -> list[tuple[int, int]]:
    """Pairs compiles of one function and role by likeness, never by id or position."""
    waiting: dict[tuple[str, str], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, facts in enumerate(old):
        waiting[facts.function, facts.role][repr(facts)].append(index)
    pairs, unmatched = [], defaultdict(list)
    for index, facts in enumerate(new):
        if twins := waiting[facts.function, facts.role].get(repr(facts)):
            pairs.append((twins.pop(0), index))
        else:
            unmatched[facts.function, facts.role].append(index)
    for key, news in unmatched.items():
        olds = sorted(index for twins in waiting[key].values() for index in twins)
        candidates = [
            (i, j, abs(a - b)) for a, i in enumerate(olds) for b, j in enumerate(news) if abs(a - b) < _MOST_CANDIDATES
        ]
        if len(candidates) > 1:
            features = {
                (side, i): _features(facts[i]) for side, facts, ids in ((0, old, olds), (1, new, news)) for i in ids
            }
            candidates.sort(key=lambda it: (-_likeness(features[0, it[0]], features[1, it[1]]), it[2]))
        taken: set[tuple[int, int]] = set()
        for i, j, _ in candidates:
            if taken.isdisjoint({(0, i), (1, j)}):
                taken |= {(0, i), (1, j)}
                pairs.append((i, j))
    return sorted(pairs, key=lambda pair: pair[1])


def _features(facts: CompileFacts) -> list[str]:
    return [facts.under, *(feature for fact in COMPILE_FACTS for feature in fact.features(facts[fact]))]


def _likeness(one: list[str], other: list[str]) -> float:
    from rapidfuzz.distance import Indel

    return Indel.normalized_similarity(one, other)


def compare_compile(
    old: CompileFacts, new: CompileFacts, live: Compile | None, sides: Sides, places: Sequence[Place | None] = ()
) -> Iterator[Finding]:
    if old == new:
        return
    keywords = {name for fact in COMPILE_FACTS for name in fact.given_by_keyword(live)} if live else set()
    pair = Pair(in_new_names(old, new, keywords), new, live, sides, places)
    facts = [
        it for it in COMPILE_FACTS if it.name in sides.facts.keys() - old.unmeasured.keys() - new.unmeasured.keys()
    ]
    for fact in facts:
        comparable = (
            pair.old.with_value(fact, fact.across_cuts(pair)) if new.entry in sides.recut else fact.without_chance(pair)
        )
        pair = dataclasses.replace(pair, old=comparable)
    for fact in (fact for fact in facts if pair.old[fact] != new[fact]):
        for found in fact.compare(pair.old[fact], new[fact], pair):
            yield replace(found, function=found.function or new.function)
