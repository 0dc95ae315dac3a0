"""Why a function was compiled again."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from pytest_torchtrace.facts.guards.reading import guards_of
from pytest_torchtrace.facts.recompiles.checks import Check, parse_check, with_locals
from pytest_torchtrace.facts.recompiles.evidence import Evidence, first_difference
from pytest_torchtrace.facts.recompiles.explanations import Cause as Cause
from pytest_torchtrace.facts.recompiles.explanations import explain
from pytest_torchtrace.facts.recompiles.reasons import Reason, bare_check, parse_reasons
from pytest_torchtrace.trace.compiles import Compile, per_compile
from pytest_torchtrace.trace.places import Place, innermost_user_place, is_framework

_GLOBAL_FORMS = ("state", "modes", "ambient")
# What stands for the source where a check has none.
_SUBJECTS = {**dict.fromkeys(_GLOBAL_FORMS, "global state"), "backend": "backend", "marking": "an input"}
# Each comparison reads all the guards of a compile. torch's own default keeps 8 compiles of a frame.
_NEIGHBOURS = 8


@per_compile
def cause_of(compile: Compile) -> Cause | None:
    """The cause of a recompile, or of a refusal at the recompile limit."""
    if not compile.is_recompile:
        return None
    unreadable = Cause("unknown", "unknown", None, None, "the records of this compile are damaged", compile.place)
    return compile.read(compile.records[0], lambda _: _find_cause(compile)) or unreadable


def _find_cause(compile: Compile) -> Cause:
    earlier = {old.id: old for old in reversed(_earlier(compile))}
    reasons = [reason for record in compile.artifacts("recompile_reasons") for reason in parse_reasons(record.text)]
    new = Evidence(compile)
    if not reasons:
        return _infer(new)
    reason = _most_relevant(reasons[:_NEIGHBOURS], earlier, new)
    old = Evidence(earlier.get(reason.compile_id, compile.previous))
    if not reason.check:
        # torch 2.9 gives an empty reason when every guard passed, which leaves only the backend to differ.
        return _cause(Check("backend"), old, new, inferred=True)
    check = parse_check(reason.check)
    if check.form == "freed":
        check = _guard_on_freed_object(check, old)
    return _cause(check, old, new, place=innermost_user_place(reason.stack))


def saved_by_inlining(compile: Compile) -> bool:
    """Whether the compile repeats an earlier one in all but the identity of modules that were not inlined."""
    if not compile.is_recompile or not any(guard.inline_candidate for guard in guards_of(compile)):
        return False
    cause = cause_of(compile)
    if cause is None or cause.variant != "module":
        return False
    twin = _without_module_identity(compile)
    return any(_without_module_identity(old) == twin for old in _earlier(compile))


def _without_module_identity(compile: Compile) -> object:
    # The parameters of such a module have no guards, so only the graph shows that two modules differ in size.
    guards = {
        (guard.source, guard.type if guard.inline_candidate else bare_check(guard.code)) for guard in guards_of(compile)
    }
    checked = {(source, text) for source, text in guards if "__builtins_dict__" not in text}
    nodes = compile.graph.nodes if compile.graph else ()
    return checked, [node.type for node in nodes]


def _earlier(compile: Compile) -> list[Compile]:
    """The frame's earlier compiles that left guards behind, the newest first."""
    found = []
    old = compile.previous
    while old is not None:
        if guards_of(old):
            found.append(old)
        old = old.previous
    return found


def _most_relevant(reasons: list[Reason], earlier: dict[str, Compile], new: Evidence) -> Reason:
    """The reason of the cached compile that came closest to serving the call."""
    if len(reasons) == 1:
        return reasons[0]
    checks = {reason: parse_check(reason.check) for reason in reasons}
    if not new.guards or any(reason.compile_id not in earlier for reason in reasons):
        # With nothing to compare, as at the limit, blame what most of the cached compiles failed on.
        votes = Counter(check.source for check in checks.values())
        return max(reasons, key=lambda reason: votes[checks[reason].source])

    def distance(reason: Reason) -> tuple[int, bool]:
        # Global state is checked first, so its failure says nothing about how well the rest matched.
        is_global = checks[reason].form in _GLOBAL_FORMS
        return Evidence(earlier[reason.compile_id]).distance(new) + is_global, is_global

    return min(reasons, key=distance)


def _guard_on_freed_object(check: Check, old: Evidence) -> Check:
    """Whether the old object was freed yet is up to the garbage collector, so both cases must read the same."""
    if check.source.startswith("type(") and check.source.endswith(")"):
        return Check("type", source=check.source[5:-1])
    # A module's children are freed with it, and torch names whichever went first.
    for guard in old.guards:
        if guard.inline_candidate and f"{check.source}.".startswith(f"{bare_check(guard.raw_source)}."):
            return Check("identity", source=bare_check(guard.raw_source))
    kinds = {guard.kind for guard in old.guards_on(check.source)}
    return Check("type" if kinds == {"TYPE_MATCH"} else "identity", source=check.source)


def _infer(new: Evidence) -> Cause:
    candidates = [Evidence(old) for old in _earlier(new.compile)[:_NEIGHBOURS]] if new.compile else []
    old = min(candidates, key=new.distance, default=Evidence(None))
    check = first_difference(old, new)
    return _cause(check or Check("unknown"), old, new, inferred=check is not None)


def _cause(check: Check, old: Evidence, new: Evidence, *, place: Place | None = None, inferred: bool = False) -> Cause:
    found = explain(check, old, new)
    named = old.compile if old.compile and not new.guards else new.compile
    assert named is not None and new.compile is not None
    source = found.source or check.source
    guards = old.guards_behind(check) + old.guards_on(source) + new.guards_on(source)
    places = (named.full_path(guard.place) for guard in guards if guard.place)
    place = found.place or place or next((at for at in places if not is_framework(at.file)), None)
    place = place or new.compile.place or named.place
    cause = replace(
        found,
        source=named.readable(with_locals(source)) if source else _SUBJECTS.get(check.form, "unknown"),
        place=place,
        inferred=inferred,
        index=check.index,
        guard=found.guard and named.readable(with_locals(found.guard)),
    )
    if secret := next((guard for guard in guards if guard.is_secret), None):
        return replace(cause, source=secret.source, old=None, new=None, detail="value changed")
    return cause
