"""Whether the ranks of a job agree, and the first point where the odd ones do not."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import msgspec

from pytest_torchtrace.facts import rank_steps
from pytest_torchtrace.facts.findings import Finding, Kind, merged_over_ranks
from pytest_torchtrace.facts.rank_steps import Role, Step, View
from pytest_torchtrace.facts.views import Compile, Trace
from pytest_torchtrace.trace.graph_order import world_size

RANK_WAIT = Kind("rank-wait", "a collective is never waited for")
RANK_KINDS = {
    "compiles": Kind("rank-compiles", "some ranks compile other functions"),
    "recompiles": Kind("rank-recompiles", "some ranks recompile where others do not"),
    "cache": Kind("rank-cache", "some ranks miss or bypass a cache"),
    "collectives": Kind("rank-collectives", "some ranks have other collectives"),
    "tensors": Kind("rank-tensors", "some ranks have other dtypes, shapes or strides"),
    "order": Kind("rank-order", "some ranks run their graphs in another order"),
}

ASPECTS = tuple(RANK_KINDS)

_Steps = list[tuple[Role | None, Step]]
_Compiles = Mapping[int, Mapping[Role, Compile]]


class Aspect(msgspec.Struct, frozen=True):
    name: str  # One of ASPECTS.
    groups: tuple[tuple[int, ...], ...]  # The ranks that agree, the usual ones first. Empty unless two can tell.
    unknown: tuple[int, ...] = ()  # The ranks whose records do not tell.


class RankReport(msgspec.Struct, frozen=True):
    ranks: tuple[int, ...]
    aspects: tuple[Aspect, ...]
    findings: tuple[Finding, ...]
    spread: tuple[rank_steps.Spread, ...]  # Of runtime estimates. It is never a finding.


@dataclass(frozen=True)
class _Difference:
    before: Step | None  # The last step that both sides took.
    expected: Step | None
    found: Step | None
    roles: tuple[Role | None, ...]


def compare_ranks(trace: Trace, ignore: Collection[str] = ()) -> list[Finding]:
    return list(rank_report(trace, ignore).findings)


def rank_report(trace: Trace, ignore: Collection[str] = ()) -> RankReport:
    """Raises ValueError if there is nothing to compare, so that agreement is never claimed without a look."""
    ignore = [ignore] if isinstance(ignore, str) else ignore
    if unknown := [name for name in ignore if name not in (*ASPECTS, "waits")]:
        raise ValueError(f"cannot ignore {unknown[0]!r}: the choices are {', '.join(ASPECTS)} and waits")
    # A rank that compiled nothing has logged nothing.
    silent = {rank: Trace([]) for rank in range(world_size(trace))}
    ranks = dict(sorted({**silent, **trace.ranks}.items()))
    compiles = {rank: rank_steps.roles(part) for rank, part in ranks.items()}
    findings = [] if "waits" in ignore else merged_over_ranks(_never_waited(compiles))
    if not findings and len(ranks) < 2:
        have = f"only rank {min(ranks)}" if ranks else "no rank"
        raise ValueError(f"the trace has {have}, and it takes two to compare")
    if not any(compiles.values()):
        raise ValueError(f"{name_ranks(ranks)} compiled nothing, so there is nothing to compare")

    version = trace.torch_version
    views: dict[str, Sequence[View]] = {
        "compiles": [rank_steps.first_compile],
        "recompiles": [lambda compile: rank_steps.recompile(compile, version)],
        "cache": [rank_steps.cache],
        "collectives": [rank_steps.collectives, rank_steps.schedule],
        "tensors": [rank_steps.guarded_tensors, rank_steps.graph_inputs, rank_steps.op_outputs],
    }
    aspects = []
    for name in (name for name in ASPECTS if name not in ignore):
        if name == "order":
            sequences = {rank: [steps] for rank, steps in rank_steps.runs(ranks, compiles).items() if steps}
        else:
            by_view = [_steps(view, compiles) for view in views[name]]
            sequences = {rank: [steps[rank] for steps in by_view] for rank in ranks}
        if name == "cache" and not any(steps for (steps,) in sequences.values()):
            sequences = {}
        groups = _groups(sequences, fewest_first=name == "recompiles") if len(sequences) > 1 else ()
        findings += filter(None, (_finding(name, groups[0], odd, sequences, compiles) for odd in groups[1:]))
        if name in ("collectives", "order"):
            groups, more = _split_by_process_group(name, groups, ranks, compiles)
            findings += more
        aspects.append(Aspect(name, groups, tuple(rank for rank in ranks if rank not in sequences)))
    return RankReport(tuple(ranks), tuple(aspects), tuple(findings), rank_steps.spread(ranks.values()))


def _split_by_process_group(
    aspect: str, groups: Sequence[tuple[int, ...]], traces: Mapping[int, Trace], compiles: _Compiles
) -> tuple[tuple[tuple[int, ...], ...], list[Finding]]:
    """Sub-groups differ by design, so only ranks that use the same process groups must use them in the same order."""
    split: list[tuple[int, ...]] = []
    findings: list[Finding] = []
    for agreeing in groups:
        peers: defaultdict[frozenset[str], dict[int, Trace]] = defaultdict(dict)
        for rank in agreeing:
            peers[frozenset(one.group for one in traces[rank].collectives)][rank] = traces[rank]
        odd_ones = []
        for own in (own for names, own in peers.items() if len(names) > 1 and len(own) > 1):
            if aspect == "order":
                steps = rank_steps.runs(own, compiles, by_group=True)
            else:
                steps = _steps(partial(rank_steps.collectives, by_group=True), {rank: compiles[rank] for rank in own})
            sequences = {rank: [steps[rank]] for rank in own}
            usual, *others = _groups(sequences, fewest_first=False)
            findings += filter(None, (_finding(aspect, usual, odd, sequences, compiles) for odd in others))
            odd_ones += others
        split += [tuple(rank for rank in agreeing if not any(rank in odd for odd in odd_ones)), *odd_ones]
    return tuple(split), findings


def name_ranks(ranks: Iterable[int]) -> str:
    """`rank 1`, `ranks 0 and 2`, `ranks 0-6 and 9`."""
    ordered = sorted(ranks)
    parts: list[str] = []
    for _, pairs in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        run = [str(rank) for _, rank in pairs]
        parts += [f"{run[0]}-{run[-1]}"] if len(run) > 3 else run
    listed = f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else parts[0]
    return f"rank{'s' * (len(ordered) > 1)} {listed}"


def _steps(view: View, compiles: _Compiles) -> dict[int, _Steps]:
    seen = {rank: {role: view(compile) for role, compile in own.items()} for rank, own in compiles.items()}
    known: defaultdict[Role, list[Sequence[Step]]] = defaultdict(list)
    for own in seen.values():
        for role, steps in own.items():
            if steps is not None:
                known[role].append(steps)
    # A rank that did not log this, as on a cache hit, goes with the majority: silence is no disagreement.
    usual = {}
    for role, versions in known.items():
        keys = [tuple(step.key for step in steps) for steps in versions]
        usual[role] = versions[keys.index(Counter(keys).most_common(1)[0][0])]
    return {
        rank: [
            (role, step) for role, steps in own.items() for step in (usual.get(role, ()) if steps is None else steps)
        ]
        for rank, own in seen.items()
    }


def _groups(sequences: Mapping[int, list[_Steps]], *, fewest_first: bool) -> tuple[tuple[int, ...], ...]:
    groups: defaultdict[object, list[int]] = defaultdict(list)
    for rank, views in sequences.items():
        groups[tuple(tuple(step.key for _, step in steps) for steps in views)].append(rank)
    ordered = sorted(groups.values(), key=lambda ranks: (-len(ranks), fewest_first * len(sequences[ranks[0]][0])))
    return tuple(map(tuple, ordered))


def _first_difference(expected: _Steps, found: _Steps) -> _Difference | None:
    ours, theirs = [step.key for _, step in expected], [step.key for _, step in found]
    if ours == theirs:
        return None
    at = next((at for at, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), min(len(ours), len(theirs)))
    balance = Counter(ours[at:])
    balance.subtract(theirs[at:])
    missing, extra = at < len(ours) and balance[ours[at]] > 0, at < len(theirs) and balance[theirs[at]] < 0
    wanted = expected[at] if missing or not extra else None
    got = found[at] if extra or not missing else None
    return _Difference(
        found[at - 1][1] if at else None,
        wanted[1] if wanted else None,
        got[1] if got else None,
        tuple(side[0] for side in (wanted, got) if side),
    )


def _finding(
    aspect: str,
    usual: tuple[int, ...],
    odd: tuple[int, ...],
    sequences: Mapping[int, list[_Steps]],
    compiles: _Compiles,
) -> Finding | None:
    """None where the difference only follows from another, or from chance."""
    pairs = list(zip(sequences[usual[0]], sequences[odd[0]], strict=True))
    difference, follows = None, False
    if aspect not in ("compiles", "recompiles"):
        # A compile that only one side has is a finding already, so look at those of both sides first.
        shared = {None, *(compiles[usual[0]].keys() & compiles[odd[0]].keys())}
        narrowed = ([[entry for entry in side if entry[0] in shared] for side in pair] for pair in pairs)
        difference = next(filter(None, (_first_difference(*pair) for pair in narrowed)), None)
        follows = difference is None
    difference = difference or next(filter(None, (_first_difference(*pair) for pair in pairs)))
    # The collectives of another function are what hangs the job, so they stand by themselves.
    if follows and (aspect != "collectives" or all(role and role[2] for role in difference.roles)):
        return None
    if aspect == "cache" and _raced_for_the_cache(compiles[usual[0]], compiles[odd[0]]):
        return None

    expected, found = difference.expected, difference.found
    steps = [step for step in (found, expected) if step]
    others, one = name_ranks(usual), len(usual) == 1
    if found is None:
        contrast = f"{others} {'has' if one else 'have'} it"
    elif expected is None:
        contrast = f"{others} {'does' if one else 'do'} not have it"
    else:
        contrast = f"there, {others} {'has' if one else 'have'} {expected.text}"
    details = [steps[0].detail, contrast, *(step.detail for step in steps[1:])]
    if difference.before and aspect in ("compiles", "collectives", "order"):
        details.append(f"they agree up to {difference.before.text}")
    return RANK_KINDS[aspect].regression(
        steps[0].text if found else f"missing {steps[0].text}",
        details=tuple(filter(None, details)),
        hint=steps[0].hint,
        place=steps[0].place,
        function=next((role[0] for role in difference.roles if role), ""),
        ranks=odd,
        portable=True,
    )


def _raced_for_the_cache(*ranks: Mapping[Role, Compile]) -> bool:
    """The ranks of a test share one machine's cache, where the slower one hits what the faster one has just stored."""
    bypassed = [{role for role, compile in own.items() if compile.cache == "bypass"} for own in ranks]
    return bypassed[0] == bypassed[1] and all(compile.frame for own in ranks for compile in own.values())


def _never_waited(compiles: _Compiles) -> Iterator[Finding]:
    for rank, own in compiles.items():
        for compile in own.values():
            pending = [(one.name, one.place) for one in compile.collectives if not one.waited]
            for name, place in pending or [(name, None) for name in _unwaited_in_schedule(compile)]:
                yield RANK_WAIT.regression(
                    f"{name} in {compile.function} is never waited for",
                    hint="pass its result to wait_tensor before the graph ends",
                    place=place or compile.place,
                    function=compile.function,
                    ranks=(rank,),
                    portable=True,
                )


def _unwaited_in_schedule(compile: Compile) -> list[str]:
    """A schedule does not say what each wait is for, so it is taken to be for the oldest collective."""
    unwaited = []
    for ops in rank_steps.schedules(compile):
        pending: list[str] = []
        for name in (rank_steps.short_op(op) for op in ops if "c10d_functional" in op):
            pending = pending[1:] if name.startswith("wait_tensor") else [*pending, name]
        unwaited += pending
    return unwaited
