"""A test's whole run on both sides of a ref: how it is handed over, and how two are weighed."""

from __future__ import annotations

import hashlib
import json
import zlib
from collections.abc import Iterator, Mapping

import msgspec
import pytest
from msgspec.structs import replace

from pytest_torchtrace.facts.fact import Totals
from pytest_torchtrace.facts.findings import Finding
from pytest_torchtrace.facts.run.fact import describe_run
from pytest_torchtrace.facts.run.reading import compiles_by_itself, run_of
from pytest_torchtrace.facts.weighing.fact import compare_runs
from pytest_torchtrace.facts.weighing.matching import match_calls
from pytest_torchtrace.plugin.base import Base, PackedRuns
from pytest_torchtrace.plugin.state.traced import TracedTest
from pytest_torchtrace.trace.run import SUMMED, Call, Run
from pytest_torchtrace.trace.trace import Trace

Runs = Mapping[int | None, Run]  # By rank.
_ALIGNMENT = 64  # torch's allocator aligns every tensor to this many bytes, so a smaller difference is none.


def runs_of(trace: Trace) -> Runs:
    return {rank: run for rank, part in trace._by_rank.items() if (run := run_of(part)) and run.calls}


def packed(runs: Runs, folder: str, checkout: str) -> PackedRuns | None:
    """The runs of a test that ran in `folder`, with their places in the checkout."""
    if not runs:
        return None
    was, now = (json.dumps(path, ensure_ascii=False)[1:-1].encode() for path in (folder, checkout))
    return PackedRuns(figures_digest(runs), zlib.compress(msgspec.json.encode(list(runs.items())).replace(was, now), 1))


def figures_digest(runs: Runs) -> str:
    """The same for two runs that cost the same, call by call."""
    figures = [(rank, run.peak_bytes, [*map(_figures_of, run.calls)]) for rank, run in runs.items()]
    return hashlib.sha256(msgspec.msgpack.encode(figures)).hexdigest()[:20]


def _figures_of(call: Call) -> object:
    ops = [(op.flops, op.bytes_moved, op.launches, op.collective_bytes) for op in call.ops]
    return call.name, call.count, call.peak_bytes, call.kept_bytes, ops


def totals_of(runs: Runs, *, only_eager: bool = False) -> Totals:
    """Time adds up, and the highest peak counts."""
    ops = [op for run in runs.values() for call in run.calls for op in call.ops if not (only_eager and op.is_compiled)]
    totals: Totals = {measure: sum(getattr(op, measure) for op in ops) for measure in SUMMED}
    if only_eager:
        return totals
    totals["peak_bytes"] = max((run.peak_bytes for run in runs.values()), default=0)
    return totals | dict.fromkeys({measure for op in ops for measure in op.unknown} & totals.keys())


def weighed(old: Runs, new: Runs, test: TracedTest, base: Base) -> list[Finding]:
    """The findings about cost between the test's runs at the base and here."""
    settings = test.settings
    is_eager = not (compiles_by_itself(test.trace) and test.has_files)
    findings = []
    for rank, was, now, is_same_workload in _by_rank(old, new, test, base):
        found = compare_runs(
            was,
            now,
            tolerance=settings.eager_tolerance if is_eager else settings.tolerance or {},
            same_workload=is_same_workload,
            edited=base.edited_lines,
        )
        found = [it for it in found if not _is_within_a_block(it)]
        findings += found if rank is None else [replace(it, ranks=(rank,)) for it in found]
    return findings


def calls_left_out(old: Runs, new: Runs, test: TracedTest, base: Base) -> list[str] | None:
    """The calls that have no partner at the base, or None if no call has one."""
    left_out: list[str] = []
    has_partner = False
    for _, was, now, is_same_workload in _by_rank(old, new, test, base):
        matching = None if is_same_workload else match_calls(describe_run(was), describe_run(now), same_workload=False)
        left_out += matching.left_out if matching else ()
        has_partner |= matching is None or bool(matching.matches)
    return list(dict.fromkeys(left_out)) if has_partner else None


def _by_rank(old: Runs, new: Runs, test: TracedTest, base: Base) -> Iterator[tuple[int | None, Run, Run, bool]]:
    """Each rank with its two runs, and whether their workload is the same."""
    # A doctest is part of the source, so each side runs its own.
    own = base.result(test.item.nodeid).own_version or ("doctest" if isinstance(test.item, pytest.DoctestItem) else "")
    for rank in {**new, **old}:
        was, now = old.get(rank, Run()), new.get(rank, Run())
        is_same = _is_same_workload(was, now, own)
        yield rank, was if is_same else _with_new_names(was, now, base.removed_names), now, is_same


def _with_new_names(old: Run, new: Run, removed: set[str]) -> Run:
    """Follows the renaming of callees: the calls are the same in every other respect, and the old names are gone."""
    if [(it.inputs, it.count) for it in old.calls] != [(it.inputs, it.count) for it in new.calls]:
        return old
    pairs = zip(old.calls, new.calls, strict=True)
    renamed = {was.name: now for was, now in pairs if {*was.callee.split(".")} - {*now.callee.split(".")} <= removed}
    calls = []
    for call in old.calls:
        follows = tuple(renamed[it].name if it in renamed else it for it in call.follows)
        calls.append(replace(call, callee=renamed.get(call.name, call).callee, follows=follows))
    return replace(old, calls=tuple(calls))


def _is_same_workload(old: Run, new: Run, own_version: str) -> bool:
    """The base's own fixtures or helpers may have given the test other inputs."""
    if own_version in ("", "tests"):
        return not own_version
    was, now = ([(call.inputs, call.count) for call in run.calls] for run in (old, new))
    return old.set_up == new.set_up and was == now


def _is_within_a_block(found: Finding) -> bool:
    figure = found.figure
    return figure is not None and figure.measure == "peak_bytes" and abs(figure.new - figure.old) < _ALIGNMENT
