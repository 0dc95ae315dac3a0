"""Two snapshots in; findings out. Rules and grouping come afterwards."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from pytest_torchtrace.compare.compiles import compare_compile, match
from pytest_torchtrace.compare.function_names import in_new_function_names
from pytest_torchtrace.compare.kinds import UNMEASURED, advise_update
from pytest_torchtrace.facts.catalog import COMPILE_FACTS, FACTS, LOSSES, STORED, SUMMARY_FACTS
from pytest_torchtrace.facts.fact import EditedLines, Section, Sides, Weighed
from pytest_torchtrace.facts.findings import PREDICTED, Finding, worst_first
from pytest_torchtrace.snapshot.build import Observed
from pytest_torchtrace.snapshot.model import Snapshot, StoredSection
from pytest_torchtrace.snapshot.versions import shared_versions


def compare(
    old: Snapshot,
    new: Observed,
    *,
    borrowed: bool = False,
    tolerance: Mapping[str, float] | None = None,
    same_tests: bool = False,
    edited: EditedLines | None = None,
    compiled_elsewhere: Mapping[str, str] | None = None,
) -> list[Finding]:
    """With `borrowed`, `old` is of another environment, and only regressions in facts that carry over are given.

    `Sides` explains the other arguments.
    """
    if old == new.snapshot:
        return []
    findings = []
    for rank, sides in _sides(old, new).items():
        sides = dataclasses.replace(
            sides,
            borrowed=borrowed,
            tolerance=tolerance or {},
            same_tests=same_tests,
            edited=edited,
            compiled_elsewhere=compiled_elsewhere or {},
        )
        found = _counted(without_false_gains(list(_compare_section(sides))))
        findings += found if rank is None else [replace(one, ranks=(rank,)) for one in found]
    if borrowed:
        findings = [one for one in findings if one.portable and one.severity == "regression"]
    return sorted(_across_ranks(findings), key=worst_first) + advise_update(old.needs_update, findings)


def weigh(old: Snapshot | None, new: Snapshot, *, same_tests: bool = False) -> list[Weighed]:
    """What the cost came to, for each group of ranks that agree."""
    by_rank = _sides(old or Snapshot(new.environment, new.facts), Observed(new))
    firsts = (by_rank[section.ranks[0] if section.ranks else None] for section in new.sections)
    renamed = (in_new_function_names(sides)[0] for sides in firsts)
    return [_weighed(dataclasses.replace(sides, same_tests=same_tests)) for sides in renamed]


def without_false_gains(findings: Sequence[Finding], beside: Sequence[Finding] = ()) -> list[Finding]:
    """Nothing is an improvement while time or memory rose, or while work has left the compiled code.

    `beside` are findings of the same test from another comparison, whose losses count too.
    """
    regressions = (found for found in (*findings, *beside) if found.severity == "regression")
    if not any(found.kind.removeprefix(PREDICTED) in LOSSES for found in regressions):
        return list(findings)
    return [replace(found, severity="change") if found.severity == "improvement" else found for found in findings]


def _sides(old: Snapshot, new: Observed) -> dict[int | None, Sides]:
    facts = {name: STORED[name] for name in shared_versions(old.facts, new.snapshot.facts)}
    before, after = _by_rank(old, facts), _by_rank(new.snapshot, facts)
    if len(before) == len(after) == 1:  # Two logs of one process each are meant to be compared, whatever their ranks.
        before = dict(zip(after, before.values(), strict=True))
    return {
        rank: Sides(before.get(rank, StoredSection()), after.get(rank, StoredSection()), new.live.get(rank), facts)
        for rank in {**after, **before}
    }


def _by_rank(snapshot: Snapshot, facts: Collection[str]) -> dict[int | None, Section]:
    """With only the facts that are compared."""
    sections: dict[int | None, Section] = {}
    for section in snapshot.sections:
        summary = section.summary.without(fact for fact in SUMMARY_FACTS if fact.name not in facts)
        compiles = (it.without(fact for fact in COMPILE_FACTS if fact.name not in facts) for it in section.compiles)
        sections |= dict.fromkeys(section.ranks or (None,), StoredSection((), summary, tuple(compiles)))
    return sections


def _weighed(sides: Sides) -> Weighed:
    return next(weighed for fact in FACTS if (weighed := fact.weigh(sides)) is not None)


def _compare_section(sides: Sides) -> Iterator[Finding]:
    if _is_blind(sides.old, sides) or _is_blind(sides.new, sides):
        yield from _newly_unmeasured(sides)
        return
    sides, renamings = in_new_function_names(sides)
    old, new = sides.old, sides.new
    weighed = _weighed(sides)
    yield from (*weighed.findings, *renamings)
    blind = {name for side in (old, new) for part in (side.summary, *side.compiles) for name in part.unmeasured}
    measured = [fact for fact in FACTS if fact.name not in STORED or fact.name in sides.facts.keys() - blind]
    for fact in (fact for fact in SUMMARY_FACTS if fact in measured and old.summary[fact] != new.summary[fact]):
        yield from fact.compare(old.summary[fact], new.summary[fact], sides)
    for each in measured:
        yield from each.compare_all(sides)
    sides = dataclasses.replace(sides, cost_note=weighed.note)
    for i, j in match(old.compiles, new.compiles):
        live = sides.live.compiles[j] if sides.live else None
        yield from compare_compile(old.compiles[i], new.compiles[j], live, sides)
    yield from _newly_unmeasured(sides)


def _is_blind(section: Section, sides: Sides) -> bool:
    """Whether a part of the trace is missing, so that not even its list of compiles says anything."""
    names = {fact.name for fact in SUMMARY_FACTS if fact.name in sides.facts}
    return bool(names) and names <= section.summary.unmeasured.keys()


def _newly_unmeasured(sides: Sides) -> Iterator[Finding]:
    """One finding for each reason, with the facts that it cost."""
    known = {name for part in (sides.old.summary, *sides.old.compiles) for name in part.unmeasured}
    if _is_blind(sides.old, sides):
        return
    by_reason: dict[str, dict[str, None]] = defaultdict(dict)
    for part in (sides.new.summary, *sides.new.compiles):
        for name in part.unmeasured:
            if name not in known:
                by_reason[part.unmeasured[name]][name] = None
    for reason, names in by_reason.items():
        portable = any(sides.facts[name].portable for name in names)
        subject = "this test" if _is_blind(sides.new, sides) else ", ".join(names)
        yield UNMEASURED.regression(f"{subject} could not be measured: {reason}", portable=portable)


def _identity(finding: Finding) -> tuple[object, ...]:
    return finding.severity, finding.kind, finding.title, finding.details, finding.place


def _counted(findings: Iterable[Finding]) -> list[Finding]:
    """Each recompile of a function repeats a change to it."""
    merged: dict[tuple[object, ...], Finding] = {}
    for found in findings:
        earlier = merged.get(_identity(found))
        merged[_identity(found)] = replace(earlier, count=earlier.count + found.count) if earlier else found
    return list(merged.values())


def _across_ranks(findings: Iterable[Finding]) -> list[Finding]:
    merged: dict[tuple[object, ...], Finding] = {}
    for found in findings:
        key = (*_identity(found), found.count, bool(found.ranks))
        merged[key] = (
            replace(merged[key], ranks=tuple(sorted(merged[key].ranks + found.ranks))) if key in merged else found
        )
    return list(merged.values())
