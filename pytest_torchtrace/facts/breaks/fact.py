"""What a snapshot keeps of graph breaks, how they compare, and their limit."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from pytest_torchtrace.facts.breaks.reading import GraphBreak, breaks_of
from pytest_torchtrace.facts.fact import Live, Sides, Stored, SummaryFact
from pytest_torchtrace.facts.findings import Finding, Kind, plural
from pytest_torchtrace.facts.limits import Event, Limit, Measure, Scope, missing_record, require_readable
from pytest_torchtrace.records import names
from pytest_torchtrace.trace.compiles import Compile
from pytest_torchtrace.trace.noise import without_identities
from pytest_torchtrace.trace.places import before_comment, is_framework, is_installed

GRAPH_BREAK = Kind("graph-break", "a graph break came, went or moved", role="cut")
_DISABLED = re.compile(r"<(?:function|bound method) ([\w.<>]+) .*torch\.compiler\.disable")

_HINTS = {
    "gb0170": "use torch.where or torch.cond in place of a Python branch on a tensor's value",
    "gb0124": "keep the value a tensor, or set torch._dynamo.config.capture_scalar_outputs = True",
}
_LOGGING = "skip the call while compiling: if not torch.compiler.is_compiling(): ..."
_ASSERT = "pytest rewrites `assert` in test files into a branch; use torch._assert, or move the function to a module"


class Breaks(Stored, frozen=True):
    """The graph breaks of one kind in one function."""

    function: str
    reason: str
    id: str = ""
    under: str = ""
    # One for each break. The text is for the reader, and to tell which of several is new; only their number counts.
    at: tuple[str, ...] = ()

    @property
    def entry(self) -> str:
        return self.under or self.function

    @property
    def kind(self) -> str:
        return self.id or self.reason


class _Site(NamedTuple):
    breaks: Breaks
    position: int  # In `at`.


def is_accepted(found: GraphBreak, accepted: Iterable[str]) -> bool:
    # The break at a call of a disabled function is in the caller, but it is the callee that users know it by.
    functions = [found.function, *_DISABLED.findall(found.explanation)]
    names = {name for function in functions for name in (function, function.rpartition(".")[2])}
    return any(name in names or name.casefold() in (found.id, found.reason.casefold()) for name in accepted)


def _graph_breaks(scope: Scope) -> list[Measure]:
    distinct = {found.site: found for frame in scope.frames for found in breaks_of(frame)}
    events = [
        Event(f"{it.function}: {it.reason}{f' ({it.id})' if it.id else ''}", it.place, it.hint, it.function)
        for it in distinct.values()
        if not is_accepted(it, scope.accepted_breaks)
    ]
    unaccepted = " beyond the accepted ones" if scope.accepted_breaks else ""
    return [Measure(len(events), plural(len(events), "graph break") + unaccepted, events)]


class BreaksFact(SummaryFact[tuple[Breaks, ...]]):
    name = "breaks"
    key = "graph_breaks"
    stores = tuple[Breaks, ...]
    empty = ()
    kinds = (GRAPH_BREAK,)
    limits = (Limit("max_graph_breaks", _graph_breaks),)
    portable = True

    def check(self, compile: Compile) -> None:
        if breaks_of(compile):
            return
        require_readable(compile, names.BREAK)
        # One record can stand for several frames, so only the lack of them all proves that it was renamed.
        if names.BREAK in compile.shared.logged:
            return
        if compile.origin is not None and not breaks_of(compile.origin):
            raise missing_record(compile, names.BREAK, "resumes after a graph break")
        if compile.last(names.ENDS_IN_BREAK) or "Explanation:" in str(compile.metrics.get("restart_reasons")):
            raise missing_record(compile, names.BREAK, "stopped at a graph break")

    def read(self, live: Live) -> tuple[Breaks, ...]:
        return tuple(
            Breaks(function, found[0].reason, found[0].id, "" if entry == function else entry, tuple(map(_code, found)))
            for (entry, function, _), found in _grouped(live).items()
        )

    def compare(self, old: tuple[Breaks, ...], new: tuple[Breaks, ...], sides: Sides) -> Iterator[Finding]:
        before, after = {_key(entry): entry for entry in old}, {_key(entry): entry for entry in new}
        live = _grouped(sides.live) if sides.live else {}
        gone = [
            _Site(entry, position)
            for key, entry in before.items()
            for position in _new_positions(after[key].at if key in after else (), entry.at)
        ]
        come = [
            _Site(entry, position)
            for key, entry in after.items()
            for position in _new_positions(before[key].at if key in before else (), entry.at)
        ]

        def found(site: _Site) -> GraphBreak | None:
            return live[_key(site.breaks)][site.position] if _key(site.breaks) in live else None

        if sides.borrowed:  # Another torch may give the same break another id.
            _pair_off(gone, come, lambda was, now: _key(was)[:2] == _key(now)[:2])
        # The same break, under a function that has become the compiled one or has ceased to be.
        lasting = sides.old.entries & sides.new.entries
        _pair_off(gone, come, lambda was, now: _key(was)[1:] == _key(now)[1:] and not {was.entry, now.entry} <= lasting)
        for was, now in _pair_off(gone, come, lambda was, now: (was.entry, was.kind) == (now.entry, now.kind)):
            title = f"graph break moved from {was.breaks.function} to {now.breaks.function}: {describe(now.breaks)}"
            place = getattr(found(now), "place", None)
            yield GRAPH_BREAK.change(title, function=now.breaks.function, place=place)
        for entry, count in Counter(site.breaks for site in gone).items():
            title = f"graph break gone from {entry.function}: {describe(entry)}"
            yield GRAPH_BREAK.improvement(title, function=entry.function, count=count)
        yield from (_new_break(site.breaks, site.position, found(site)) for site in come)

    def cut_elsewhere(self, old: tuple[Breaks, ...], new: tuple[Breaks, ...]) -> set[str]:
        was, now = ({(_key(entry), len(entry.at)) for entry in side} for side in (old, new))
        return {key[0] for key, _ in was ^ now}

    def rename_functions(
        self, value: tuple[Breaks, ...], names: Mapping[str, str], entries: Mapping[str, str]
    ) -> tuple[Breaks, ...]:
        merged: dict[tuple[str, str, str], Breaks] = {}
        for old in value:
            function, entry = names.get(old.function, old.function), entries.get(old.entry, old.entry)
            new = replace(old, function=function, under="" if entry == function else entry)
            earlier = merged[_key(new)].at if _key(new) in merged else ()
            merged[_key(new)] = replace(new, at=earlier + new.at)
        return tuple(merged.values())


BREAKS = BreaksFact()


def _grouped(live: Live) -> dict[tuple[str, str, str], list[GraphBreak]]:
    groups: dict[tuple[str, str, str], dict[object, GraphBreak]] = defaultdict(dict)
    for compile in live.frames:
        for found in breaks_of(compile):
            groups[compile.entry, found.function, found.id or found.reason].setdefault(found.site, found)
    return {key: list(groups[key].values()) for key in sorted(groups)}


def _code(found: GraphBreak) -> str:
    code = before_comment(found.place.code) if found.place else ""
    return " ".join(without_identities(code).split())[:120]


def describe(entry: Breaks) -> str:
    reason = entry.reason if entry.reason[1:2].isupper() else entry.reason[:1].lower() + entry.reason[1:]
    return f"{reason} ({entry.id})" if entry.id else reason


def hint_for_break(found: GraphBreak) -> str:
    code, file = (found.place.code, found.place.file) if found.place else ("", "")
    if code.startswith("assert ") and re.search(r"test[^/\\]*$", file):
        return _ASSERT
    if found.id in _HINTS:
        return _HINTS[found.id]
    return _LOGGING if re.search(r"\b(?:print|warn\w*|info|debug)\(", code) else found.hint


def _key(entry: Breaks) -> tuple[str, str, str]:
    return entry.entry, entry.function, entry.kind


def _pair_off(
    gone: list[_Site], come: list[_Site], is_same: Callable[[Breaks, Breaks], bool]
) -> list[tuple[_Site, _Site]]:
    """Takes the breaks that only moved out of both lists. Those whose lines are most alike are paired first."""
    from rapidfuzz.distance import Indel

    def distance(pair: tuple[_Site, _Site]) -> float:
        return Indel.normalized_distance(*(site.breaks.at[site.position] for site in pair))

    pairs = []
    for was, now in sorted(((a, b) for a in gone for b in come if is_same(a.breaks, b.breaks)), key=distance):
        if was in gone and now in come:
            gone.remove(was)
            come.remove(now)
            pairs.append((was, now))
    return pairs


def _new_positions(accepted: Sequence[str], codes: Sequence[str]) -> list[int]:
    """Which breaks are the new ones: those left after each accepted one has claimed the line most like its own."""
    if len(codes) <= len(accepted):
        return []
    from rapidfuzz.distance import Indel

    left = list(range(len(codes)))
    for code in sorted(accepted, key=lambda code: code not in codes):
        left.remove(min(left, key=lambda position: Indel.distance(code, codes[position])))
    return left


def _new_break(entry: Breaks, position: int, found: GraphBreak | None) -> Finding:
    code, details = entry.at[position], []
    hint = hint_for_break(found) if found else _HINTS.get(entry.id, "")
    if found is None:
        if code:
            details.append(f"    {code}")
    else:
        if bool(found.explanation) and entry.id not in _HINTS:
            details.append(found.explanation)
        own = [it for it in found.stack if not is_framework(it.file) and not is_installed(it.file)]
        if own and found.place and is_installed(found.place.file):
            details.append(f"reached from {own[-1].function}: {own[-1].code}")
    title = f"new graph break in {entry.function}: {describe(entry)}"
    place = found.place if found else None
    return GRAPH_BREAK.regression(
        title, details=tuple(details), hint=hint, place=place, function=entry.function, portable=True
    )
