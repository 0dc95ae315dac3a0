"""Following a function that was renamed, moved to another class, wrapped, or compiled as part of another.

Where a name is gone, the ops of the graphs show where its code has gone.
"""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from pytest_torchtrace.facts.catalog import COMPILE_FACTS, SUMMARY_FACTS
from pytest_torchtrace.facts.fact import CompileFacts, Section, Sides
from pytest_torchtrace.facts.findings import Finding, Kind
from pytest_torchtrace.trace.compiles import first_user_place

RENAMED = Kind("renamed", "a compiled function has another name, or a wrapper around it came or went", role="cut")


def in_new_function_names(sides: Sides) -> tuple[Sides, list[Finding]]:
    """Calls the old side's functions as they are called now, and notes which are now cut into other graphs."""
    new = sides.new
    spellings = dict(_other_spellings(sides.old, new))
    old = _renamed(sides.old, spellings, spellings)
    entries = dict(_new_entries(old, new))
    functions = dict(_new_functions(old, new, entries))
    # Their work is now reached through other frames, so their compiles do not correspond.
    reframed = {successor for name, successor in entries.items() if _is_reframed(name, successor, old, new)}
    findings = []
    for name, successor in (functions | entries).items():
        title = f"{name} is now called {successor}"
        if successor in _functions(old) or (_method(name), _method(successor)) == ("__call__", "forward"):
            # The title is the same for every module that the wrapper was around, so they make one cause.
            details = (f"{successor} is compiled without it",)
            if name in entries and successor not in old.entries:
                findings.append(RENAMED.improvement(f"the wrapper {name} is gone", details=details, function=successor))
                continue
        if successor in reframed or _work(old.under(name)) - _work(new.under(successor)):
            title = f"{successor} is now compiled in place of {name}"
        findings.append(RENAMED.change(title, function=successor, place=first_user_place(sides.frames_of(successor))))
    old = _renamed(old, functions, entries)
    recut = reframed.union(*(fact.cut_elsewhere(old.summary[fact], new.summary[fact]) for fact in SUMMARY_FACTS))
    return dataclasses.replace(sides, old=old, recut=frozenset(recut)), findings


def _method(function: str) -> str:
    return function.rpartition(".")[2]


def _functions(section: Section) -> dict[str, str]:
    """For each function that has a compile, the one that was given to torch.compile and under which it runs."""
    return {facts.function: facts.entry for facts in reversed(section.compiles)}


def _work(compiles: Iterable[CompileFacts]) -> Counter[str]:
    """A recompile only repeats it."""
    firsts = (facts for facts in compiles if not facts.is_recompile)
    return Counter(op for facts in firsts for fact in COMPILE_FACTS for op in fact.work(facts[fact]))


def _other_spellings(old: Section, new: Section) -> Iterator[tuple[str, str]]:
    """A log that torch wrote alone has `forward` where our capture has `Net.forward`."""
    was, now = _functions(old).keys() | old.entries, _functions(new).keys() | new.entries
    come = sorted(now - was)
    for name in sorted(was - now):
        if twin := next((other for other in come if name.endswith(f".{other}") or other.endswith(f".{name}")), None):
            come.remove(twin)
            yield name, twin


def _new_entries(old: Section, new: Section) -> Iterator[tuple[str, str]]:
    """For each function that is no longer given to torch.compile, the new one that has most of its kinds of op."""
    come = {name: _work(new.under(name)) for name in sorted(new.entries - old.entries)}
    taken = set()
    for name in sorted(old.entries - new.entries):
        work = _work(old.under(name))
        ranks = {
            other: (((work - own) + (own - work)).total(), _method(name) != _method(other))
            for other, own in come.items()
            if (2 * len(work.keys() & own.keys()) >= len(work) if work else other not in taken)
        }
        if ranks:
            taken.add(successor := min(ranks, key=ranks.__getitem__))
            yield name, successor


def _new_functions(old: Section, new: Section, entries: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """For each function that has no compile any more, the one that has its place."""
    before, after = _functions(old), _functions(new)
    gone = sorted(before.keys() - after.keys())
    come = sorted(after.keys() - before.keys())
    for entry in sorted(old.entries):
        was, now = old.under(entry), new.under(entries.get(entry, entry))
        if not was or not now or was[0].function not in gone:
            continue
        # A module goes by its own class, and its `forward` by the class that defines it.
        if entry in entries or _method(was[0].function) == _method(now[0].function) == _method(entry):
            gone.remove(was[0].function)
            come = [name for name in come if name != now[0].function]
            yield was[0].function, now[0].function

    # A helper has compiles of its own only where a graph break cuts it, so only an exact twin is the same helper.
    for name in (name for name in gone if before[name] != name):
        work = _work(facts for facts in old.compiles if facts.function == name)
        helpers = (other for other in come if after[other] == entries.get(before[name], before[name]) != other)
        alike = (other for other in helpers if work == _work(it for it in new.compiles if it.function == other))
        if twin := next((other for other in alike if work or _method(other) == _method(name)), None):
            come.remove(twin)
            yield name, twin


def _is_reframed(name: str, successor: str, old: Section, new: Section) -> bool:
    """Whether a wrapper came or went, or torch.compile has moved to a caller or to a part."""
    was, now = old.under(name), new.under(successor)
    has_wrapper = successor in _functions(old) or name in _functions(new)
    is_call = (_method(name) == "__call__") != (_method(successor) == "__call__")
    has_other_arguments = was[0].arguments.count(",") != now[0].arguments.count(",")
    less, more = sorted(_work(side).total() for side in (was, now))
    return has_wrapper or is_call or has_other_arguments or more >= 2 * less > 0


def _renamed(old: Section, functions: Mapping[str, str], entries: Mapping[str, str]) -> Section:
    """`entries` renames what was given to torch.compile, and `functions` the frames that were compiled under it."""
    if not functions and not entries:
        return old
    summary = old.summary
    for fact in SUMMARY_FACTS:
        summary = summary.with_value(fact, fact.rename_functions(summary[fact], functions, entries))
    compiles = []
    for facts in old.compiles:
        function, entry = functions.get(facts.function, facts.function), entries.get(facts.entry, facts.entry)
        compiles.append(replace(facts, function=function, under="" if entry == function else entry))
    return replace(old, summary=summary, compiles=tuple(compiles))
