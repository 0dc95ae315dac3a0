"""What a snapshot keeps of each function's recompiles and fallbacks, and how they compare."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from pytest_torchtrace.facts.breaks.reading import breaks_of, error_of, place_of_failure
from pytest_torchtrace.facts.fact import Live, Sides, Stored, SummaryFact
from pytest_torchtrace.facts.findings import Figure, Finding, Kind, plural, ratio
from pytest_torchtrace.facts.guards.fact import GUARDS, INPUTS
from pytest_torchtrace.facts.limits import missing_record
from pytest_torchtrace.facts.recompiles.causes import cause_of
from pytest_torchtrace.facts.recompiles.hints import hint_for
from pytest_torchtrace.facts.recompiles.limits import COMPILE_LIMITS
from pytest_torchtrace.records import names
from pytest_torchtrace.trace.arithmetic import rounded
from pytest_torchtrace.trace.compiles import Compile, first_user_place
from pytest_torchtrace.trace.noise import without_identities
from pytest_torchtrace.trace.places import is_framework
from pytest_torchtrace.trace.sequences import group_by, without_partner
from pytest_torchtrace.trace.sources import without_paths

RECOMPILE = Kind("recompile", "a function is compiled again more or less often")
RECOMPILE_LIMIT = Kind("recompile-limit", "a function hits the recompile limit, or no longer does", role="cut")
RECOMPILE_REASON = Kind("recompile-reason", "as many recompiles, for another reason", role="effect")
ERROR = Kind("error", "a function fails to compile and runs eagerly, or no longer does", role="cut")
SKIPPED = Kind("skipped", "Dynamo skips a function, or no longer does", role="cut")

_SUPPRESSED = "to see the traceback, call it under torch.compile with torch._dynamo.config.suppress_errors off"


class Reason(Stored, frozen=True):
    """The guard whose failure caused a recompile."""

    kind: str
    source: str = ""
    detail: str = ""


class Function(Stored, frozen=True):
    compiles: int
    under: str = ""  # The function that was given to torch.compile, where that is another one.
    recompiles: tuple[Reason, ...] = ()
    recompile_limit: Reason | None = None
    skipped: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()


class RecompilesFact(SummaryFact[dict[str, Function]]):
    name = "recompiles"
    key = "functions"
    version = 2
    stores = dict[str, Function]
    empty = {}
    kinds = (RECOMPILE, RECOMPILE_LIMIT, RECOMPILE_REASON, ERROR, SKIPPED)
    limits = COMPILE_LIMITS
    portable = True

    def check(self, compile: Compile) -> None:
        # Without both records, a refusal at the limit and a fallback look like nothing at all.
        if compile.start is None and compile.metrics.get("has_guarded_code") and compile.last(*names.GUARDS):
            raise missing_record(compile, "dynamo_start", "was compiled")
        if compile.end is None and compile.previous and compile.previous.end is None and compile.previous.start:
            raise missing_record(compile, "compilation_metrics", "was compiled again")

    def read(self, live: Live) -> dict[str, Function]:
        groups = group_by(live.frames, lambda compile: compile.function)
        return {name: _describe(name, groups[name]) for name in sorted(groups)}

    def compare(self, old: dict[str, Function], new: dict[str, Function], sides: Sides) -> Iterator[Finding]:
        for name, function in new.items():
            before = old.get(name, Function(0))
            if _have_only_moved(name, old, new, sides):
                before = replace(before, recompiles=function.recompiles)
            yield from (replace(found, function=name) for found in _compare_function(name, before, function, sides))

    def cut_elsewhere(self, old: dict[str, Function], new: dict[str, Function]) -> set[str]:
        shared = ((name, old[name], now) for name, now in new.items() if name in old)
        return {
            now.under or name for name, was, now in shared if (was.errors, was.skipped) != (now.errors, now.skipped)
        }

    def rename_functions(
        self, value: dict[str, Function], names: Mapping[str, str], entries: Mapping[str, str]
    ) -> dict[str, Function]:
        """Several functions may now have one name, and then their recompiles and fallbacks add up."""
        merged: dict[str, Function] = {}
        for old_name, function in value.items():
            name, entry = names.get(old_name, old_name), function.under or old_name
            entry, other = entries.get(entry, entry), merged.get(name, Function(0))
            # Two classes that come to share one `forward` are one frame to Dynamo, so the second is now a recompile.
            is_second = name in merged and not any(it.under for key, it in value.items() if names.get(key, key) == name)
            merged[name] = Function(
                compiles=function.compiles + other.compiles,
                under="" if entry == name else entry,
                recompiles=function.recompiles + other.recompiles + (Reason("unknown"),) * is_second,
                recompile_limit=function.recompile_limit or other.recompile_limit,
                skipped=function.skipped + other.skipped,
                errors=function.errors + other.errors,
            )
        return merged


RECOMPILES = RecompilesFact()


def _describe(name: str, frames: Sequence[Compile]) -> Function:
    compiles = [one for one in frames if one.outcome != "limit"]
    return Function(
        compiles=len(compiles),
        under="" if any(one.entry == name for one in frames) else min(one.entry for one in frames),
        recompiles=tuple(reason_for(one) for one in compiles if one.is_recompile),
        recompile_limit=next((reason_for(one) for one in frames if one.outcome == "limit"), None),
        skipped=tuple(sorted(error_of(one) for one in frames if one.outcome == "skipped")),
        errors=tuple(sorted(error_of(one) for one in frames if one.outcome == "error")),
    )


def reason_for(compile: Compile) -> Reason:
    cause = cause_of(compile)
    if cause is None:
        return Reason("unknown")
    return Reason(cause.kind, cause.source, rounded(without_identities(without_paths(cause.detail))))


def _have_only_moved(name: str, old: Mapping[str, Function], new: Mapping[str, Function], sides: Sides) -> bool:
    """A call that compiled one frame again before a new break compiles each of its parts again after it."""
    entry = new[name].under or name
    if entry not in sides.recut:
        return False
    if name in old and (old[name].skipped or old[name].errors) and new[name].compiles <= old[name].compiles:
        return True  # What ran eagerly could not recompile, and now takes no more compiles than falling back did.
    was, now = ([it.recompiles for key, it in side.items() if (it.under or key) == entry] for side in (old, new))
    old_kinds, new_kinds = ({reason.kind for reasons in side for reason in reasons} for side in (was, now))
    before, after = (
        sum(facts.role == "recompile" for facts in side.compiles if facts.function == name)
        for side in (sides.old, sides.new)
    )
    if len(new[name].recompiles) < len(old.get(name, Function(0)).recompiles):
        return old_kinds == new_kinds and after >= before
    return new_kinds <= old_kinds and after <= max(map(len, was), default=0)


def _has_other_inputs(name: str, sides: Sides) -> bool:
    """Torch logs the first guard that failed, in the order of the variables' names, so alone it proves nothing."""
    was, now = (
        sorted(
            sorted((*INPUTS.features(it[INPUTS]), *GUARDS.features(it[GUARDS])))
            for it in side.compiles
            if it.function == name
        )
        for side in (sides.old, sides.new)
    )
    return was != now


def _compare_function(name: str, old: Function, new: Function, sides: Sides) -> Iterator[Finding]:
    frames, version = sides.frames_of(name), sides.live.trace.torch_version if sides.live else None
    figure = Figure("recompiles", len(old.recompiles), len(new.recompiles))
    size = ratio(figure.old + 1, figure.new + 1)
    more = len(new.recompiles) - len(old.recompiles)
    recompiles = f"recompiles {plural(len(new.recompiles), 'time')}, was {len(old.recompiles)}"
    if new.recompile_limit and not old.recompile_limit:
        refusals = [one for one in frames if one.outcome == "limit"]
        title = f"{name} hit the recompile limit and now runs eagerly"
        yield _with_causes(RECOMPILE_LIMIT, title, [new.recompile_limit], refusals, version, f"it {recompiles}")
    elif more > 0:
        added = _added(old.recompiles, new.recompiles)
        recompiled = [one for one in frames if one.is_recompile and one.outcome != "limit"]
        compiles = [one for one, reason in zip(recompiled, new.recompiles, strict=False) if reason in added]
        yield replace(
            _with_causes(RECOMPILE, f"{name} {recompiles}", added, compiles, version), figure=figure, size=size
        )
    elif more < 0:
        yield RECOMPILE.improvement(f"{name} {recompiles}", figure=figure, size=size)
    elif (added := _added(old.recompiles, new.recompiles)) and _has_other_inputs(name, sides):
        gone = _added(new.recompiles, old.recompiles)
        details = (f"now  {_text(added[0])}", f"was  {_text(gone[0])}")
        title = f"{name} recompiles for another reason"
        yield RECOMPILE_REASON.change(
            title, details=details, place=first_user_place(frames), sources=(added[0].source,)
        )
    if old.recompile_limit and not new.recompile_limit:
        yield RECOMPILE_LIMIT.improvement(f"{name} no longer hits the recompile limit")
    yield from _fallbacks(name, ERROR, old.errors, new.errors, frames)
    yield from _fallbacks(name, SKIPPED, old.skipped, new.skipped, frames)


def _added(old: Sequence[Reason], new: Sequence[Reason]) -> list[Reason]:
    """A variable may have been renamed and a layer moved, so a reason goes by its kind and the rest of its source."""
    return without_partner(old, new, lambda it: it, lambda it: (it.kind, re.sub(r"^\w+|\d+", "", it.source)))


def _text(reason: Reason) -> str:
    return ": ".join(filter(None, (reason.source, reason.detail)))


def _with_causes(
    kind: Kind,
    title: str,
    reasons: Sequence[Reason],
    compiles: Sequence[Compile],
    version: tuple[int, int] | None,
    *more: str,
) -> Finding:
    causes = [cause for cause in map(cause_of, compiles) if cause]
    texts: dict[tuple[str, str], list[str]] = {}
    for cause in causes:
        texts.setdefault((cause.kind, cause.source), []).append(str(cause))
    for reason in () if causes else reasons:
        texts.setdefault((reason.kind, reason.source), []).append(_text(reason))
    details = [
        alike[0] + (f" (and {len(alike) - 1} more like it)" if len(alike) > 1 else "") for alike in texts.values()
    ]
    place = next(
        (it.place for it in causes if it.place and not is_framework(it.place.file)), first_user_place(compiles)
    )
    hint = hint_for(causes[0], version) if causes else ""
    sources = tuple(dict.fromkeys(source for _, source in texts if source))
    return kind.regression(title, details=(*details, *more), hint=hint, place=place, portable=True, sources=sources)


def _fallbacks(
    name: str, kind: Kind, old: Sequence[str], new: Sequence[str], frames: Sequence[Compile]
) -> Iterator[Finding]:
    what = "fails to compile" if kind == ERROR else "is skipped by Dynamo"
    added = tuple(Counter(new) - Counter(old))
    fallen = [one for one in frames if one.outcome == kind]
    place = next((found.place for one in fallen for found in breaks_of(one)), None)
    raised_at = (it for it in map(place_of_failure, fallen) if it and not is_framework(it.file))
    place = place or next(raised_at, None) or first_user_place(fallen)
    if len(new) > len(old):
        hint = _SUPPRESSED if kind == ERROR else "a graph break in a loop or a try block drops the whole frame"
        yield kind.regression(f"{name} {what} and runs eagerly", details=added, hint=hint, place=place, portable=True)
    elif len(new) < len(old):
        yield kind.improvement(f"{name} no longer falls back to eager")
    elif {reason.partition(":")[0] for reason in old} != {reason.partition(":")[0] for reason in new}:
        yield kind.change(f"{name} {what} for another reason", details=added, place=place)
