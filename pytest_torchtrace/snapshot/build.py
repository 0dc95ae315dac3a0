"""From a trace to its snapshot."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from pytest_torchtrace.facts.catalog import STORED
from pytest_torchtrace.facts.cost.reading import PredictedTrace
from pytest_torchtrace.facts.fact import CompileFact, Fact, Live, Role, SummaryFact, require_measurable
from pytest_torchtrace.facts.guards.reading import guards_of
from pytest_torchtrace.facts.guards.stored import describe_inputs
from pytest_torchtrace.facts.kernels.stored import PredictedFacts, architecture, describe_predicted, describe_triton
from pytest_torchtrace.facts.limits import Unmeasured
from pytest_torchtrace.records import names
from pytest_torchtrace.records.gpu_records import RUNS_AS
from pytest_torchtrace.snapshot.environment import Environment
from pytest_torchtrace.snapshot.model import PredictedSnapshot, Snapshot, StoredCompile, StoredSection, StoredSummary
from pytest_torchtrace.snapshot.versions import CURRENT, Versions, predicted_versions
from pytest_torchtrace.trace.compiles import Compile
from pytest_torchtrace.trace.noise import without_noise
from pytest_torchtrace.trace.sequences import group_by
from pytest_torchtrace.trace.trace import Trace

_ROLES: dict[tuple[bool, bool], Role] = {
    (False, False): "first compile",
    (False, True): "recompile",
    (True, False): "after a graph break",
    (True, True): "recompile after a graph break",
}


@dataclass(frozen=True)
class Observed:
    snapshot: Snapshot
    live: dict[int | None, Live] = field(default_factory=dict)  # By rank.


def build(trace: Trace, environment: str, versions: Versions = CURRENT, *, predicted: str = "") -> Observed:
    """`versions` names the facts to read."""
    facts = [STORED[name] for name in versions]
    failed_hooks = trace.failed_hooks
    test_source = "".join(record.text for record in trace.artifacts(names.TEST_SOURCE)[-1:])
    live = {rank: _live(part, predicted, test_source) for rank, part in trace._by_rank.items()}
    sections = {rank: _section(part, facts, failed_hooks) for rank, part in live.items()}
    own = sections.pop(None, StoredSection())
    active = [rank for rank, section in sections.items() if rank is not None and section != StoredSection()]
    agreeing = group_by(active, lambda rank: repr(sections[rank]))
    ranks = tuple(msgspec.structs.replace(sections[group[0]], ranks=tuple(group)) for group in agreeing.values())
    return Observed(Snapshot(environment, dict(versions), own.summary, own.compiles, ranks), live)


def build_prediction(trace: Trace, environment: Environment, versions: Versions = CURRENT) -> Observed:
    versions, target = predicted_versions(versions), environment.architecture
    in_sections = {name: version for name, version in versions.items() if name != "kernels"}
    observed = build(PredictedTrace(list(trace.records)), str(environment), in_sections, predicted=target)
    kernels = describe_predicted(trace) if "kernels" in versions else None
    fields: dict[str, Any] = msgspec.structs.asdict(observed.snapshot) | {"facts": dict(versions)}
    return Observed(PredictedSnapshot(**fields, predicted=kernels or PredictedFacts(target)), observed.live)


def environment_of(trace: Trace, torch: tuple[int, int]) -> Environment:
    if gpu := next((record.text for record in trace.records if record.name == RUNS_AS), ""):
        return Environment(torch, f"cpu_as_{gpu}")  # Its graphs have a GPU's dtypes and ops.
    described = (record.fields.get("device") for record in trace.records if record.kind == "describe_tensor")
    devices = {match[1] for device in described if (match := re.match(r"(?:device\(type=')?([a-z]+)", str(device)))}
    code_for = architecture(trace)
    return Environment(torch, min(devices - {"cpu", "meta"}, default="cuda" if code_for else "cpu"), code_for)


def _live(trace: Trace, predicted: str, test_source: str) -> Live:
    frames = [compile for compile in _in_stable_order(trace.frames) if _counts(compile)]
    return Live(trace, frames, [compile for compile in frames if compile.outcome != "limit"], predicted, test_source)


def _section(live: Live, facts: Sequence[Fact[Any]], failed_hooks: Mapping[str, str]) -> StoredSection:
    def read(scope: type, subject: Live | Compile, compiles: Sequence[Compile]) -> dict[str, Any]:
        values: dict[str, Any] = {"unmeasured": {}}
        for fact in facts:
            if isinstance(fact, scope):
                try:
                    require_measurable(fact, compiles, failed_hooks)
                    values[fact.key] = fact.read(subject)  # type: ignore[attr-defined]
                except (Unmeasured, ValueError) as error:
                    values["unmeasured"][fact.name] = without_noise(str(error))
        return values

    compiles = tuple(
        StoredCompile(
            function=compile.function,
            role=_ROLES[compile.resumed, compile.is_recompile],
            under="" if compile.entry == compile.function else compile.entry,
            arguments=arguments_of(compile),
            **read(CompileFact, compile, [compile]),
        )
        for compile in live.compiles
    )
    return StoredSection((), StoredSummary(**read(SummaryFact, live, live.trace.frames)), compiles)


def _in_stable_order(frames: Sequence[Compile]) -> list[Compile]:
    """Children that run side by side are heard in any order."""
    processes = group_by(frames, lambda compile: compile.process)
    own = processes.pop("", [])
    others = list(processes.values())
    if len(others) > 1:
        others.sort(key=lambda group: [(one.function, *describe_inputs(guards_of(one)).values()) for one in group])
    return own + [compile for group in others for compile in group]


def arguments_of(compile: Compile) -> str:
    arguments = (str(name) for name in compile.frame.get("arguments", ()))
    # The values on the stack at a break are arguments too, and their number depends on the Python version.
    return ", ".join(name for name in arguments if name.isidentifier() and not name.startswith("__"))


def _counts(compile: Compile) -> bool:
    """Which empty frames Dynamo sees depends on the Python version: before 3.12 a comprehension is one."""
    return compile.outcome != "empty" or (compile.function == compile.entry and not compile.resumed)


def has_compiled(trace: Trace) -> bool:
    """Whether a snapshot of the trace would hold anything."""
    return _has_frames_or_kernels(trace) or bool(trace.artifacts(names.EXPORT))


def only_exports(trace: Trace) -> bool:
    """Release 0.1 recorded no file for such a test."""
    return has_compiled(trace) and not _has_frames_or_kernels(trace)


def _has_frames_or_kernels(trace: Trace) -> bool:
    return any(map(_counts, trace.frames)) or describe_triton(trace) is not None
