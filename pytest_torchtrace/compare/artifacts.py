"""Findings between two snapshots of one artifact."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from pytest_torchtrace.compare.compiles import compare_compile
from pytest_torchtrace.compare.kinds import ARTIFACT_DIFFERS
from pytest_torchtrace.facts.catalog import COMPARE_ARTIFACTS, STORED
from pytest_torchtrace.facts.fact import CompileFacts, Section, Sides
from pytest_torchtrace.facts.findings import Diff, Finding, plural
from pytest_torchtrace.snapshot.artifacts import ARTIFACT_FACTS, CanonicalArtifact, Exclusions, without
from pytest_torchtrace.snapshot.model import ArtifactEntry, ArtifactSnapshot, StoredCompile
from pytest_torchtrace.snapshot.versions import Versions, shared_versions
from pytest_torchtrace.trace.sequences import opcodes


def compare_artifact_snapshots(old: ArtifactSnapshot, new: ArtifactSnapshot) -> list[Finding]:
    return compare_artifacts(
        old.records, [CanonicalArtifact(entry) for entry in new.records], versions=shared_versions(old.facts, new.facts)
    )


def compare_artifacts(
    old: Sequence[ArtifactEntry],
    new: Sequence[CanonicalArtifact],
    *,
    rel: float | None = None,
    exclude: Exclusions = (),
    versions: Versions = ARTIFACT_FACTS,
) -> list[Finding]:
    """Records are matched in order within their name, function and rank. Raises ValueError for a damaged entry."""
    findings = []
    for key in dict.fromkeys(map(_key, (*old, *(one.entry for one in new)))):
        was = [replace(it, content=without(it.content, exclude)) for it in old if _key(it) == key]
        now = [it for it in new if _key(it.entry) == key]
        name, function, rank = key
        subject, found = f"{name} of {function}" if function else name, []
        if len(was) != len(now):
            found.append(ARTIFACT_DIFFERS.change(f"{subject}: {plural(len(now), 'record')}, was {len(was)}"))
        else:
            found += [one for pair in zip(was, now, strict=True) for one in _compare(subject, *pair, rel, versions)]
        place = now[0].compile.place if now and now[0].compile else None
        ranks = () if rank is None else (rank,)
        findings += [replace(one, function=function, ranks=ranks, place=one.place or place) for one in found]
    return findings


def _key(entry: ArtifactEntry) -> tuple[str, str, int | None]:
    return entry.name, entry.function, entry.rank


def _compare(
    subject: str, old: ArtifactEntry, new: CanonicalArtifact, rel: float | None, versions: Versions
) -> list[Finding]:
    was, now, form = old.content, new.entry.content, new.entry.form
    if old.form != form:
        return [ARTIFACT_DIFFERS.change(f"{subject} is now {form}, was {old.form}")]
    if _as_json(was) == _as_json(now):
        return []
    if form in COMPARE_ARTIFACTS:
        return [replace(one, title=f"{subject}: {one.title}") for one in COMPARE_ARTIFACTS[form](was, now, rel)]
    if form == "text":
        return _compare_text(subject, str(was), now)
    if form == "json":
        return _compare_data(subject, was, now, rel)
    if form == "guards" and "reason" in now:
        return _compare_data(subject, _unnamed(was), _unnamed(now), rel)
    before, after = _as_facts(subject, old), _as_facts(subject, new.entry)
    sides = Sides(Section(compiles=(before,)), Section(compiles=(after,)), None, {it: STORED[it] for it in versions})
    return list(compare_compile(before, after, new.compile, sides, new.places))


def _as_facts(subject: str, entry: ArtifactEntry) -> CompileFacts:
    """A graph or guards, as the part of a compile that they are, so that a renaming is seen through here too."""
    content = entry.content if isinstance(entry.content, dict) else {"graph": entry.content}
    own = {"function": subject, "role": "first compile", "arguments": entry.arguments}
    return msgspec.convert({**content, **own}, StoredCompile)


def _unnamed(data: Any) -> Any:
    return json.loads(re.sub(r'("source": ")\w+', r"\1<variable>", json.dumps(data)))


def _compare_text(subject: str, old: str, new: str) -> list[Finding]:
    was, now = (tuple(line.rstrip() for line in text.strip("\n").split("\n")) for text in (old, new))
    details: list[str] = []
    for tag, before, after in opcodes(was, now):
        if tag != "equal":
            details += [f"- {was[index].strip()}" for index in before] + [f"+ {now[index].strip()}" for index in after]
    if not details:
        return []
    title = f"{subject} differs in {plural(len(details), 'line')}"
    return [ARTIFACT_DIFFERS.change(title, details=tuple(details), diff=Diff("text", was, now))]


def _compare_data(subject: str, old: Any, new: Any, rel: float | None) -> list[Finding]:
    from pytest_torchtrace.compare.keyed_data import differences  # deepdiff imports NumPy, which few runs need.

    details = differences(old, new, rel)
    if not details:
        return []
    diff = Diff("text", tuple(_as_json(old).split("\n")), tuple(_as_json(new).split("\n")))
    return [ARTIFACT_DIFFERS.change(f"{subject} differs", details=tuple(details), diff=diff)]


def _as_json(data: Any) -> str:
    return json.dumps(data, indent=1, default=str)
