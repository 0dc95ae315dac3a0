"""Kernels: those in Inductor's output code, those predicted for a GPU, and hand-written Triton kernels."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pytest_torchtrace.facts.kernels import triton_ir
from pytest_torchtrace.facts.kernels.kernel_names import fused_ops
from pytest_torchtrace.facts.kernels.output_code import Definition, OutputCode, parse_output_code
from pytest_torchtrace.facts.kernels.triton_builds import (
    BUILD,
    PREDICTED_CODE,
    Built,
    NotPredicted,
    builds_in,
    not_predicted_in,
)
from pytest_torchtrace.trace.compiles import Compile, per_compile
from pytest_torchtrace.trace.graphs import Phase
from pytest_torchtrace.trace.places import Place
from pytest_torchtrace.trace.sequences import group_by
from pytest_torchtrace.trace.trace import Trace


@dataclass(frozen=True)
class Kernel:
    """A kernel. What only Triton's compiler knows is None or empty for C++ kernels and in torch's own logs."""

    name: str
    language: str = "triton"
    generated: bool = False  # Inductor wrote it.
    predicted: str = ""  # The name of the GPU, if this is a prediction for one.
    phase: Phase | None = None
    fuses: tuple[str, ...] = ()
    calls: int = 1  # The places in the output code that launch it.
    writes: int = 0  # The buffers that a generated kernel writes.
    compile_id: str | None = None
    rank: int | None = None
    process: str = ""
    place: Place | None = None
    target: str = ""
    signature: Mapping[str, str] = field(default_factory=dict, repr=False)
    constants: Mapping[str, Any] = field(default_factory=dict, repr=False)
    aligned: tuple[str, ...] = field(default=(), repr=False)
    grid: tuple[int, ...] | None = None
    warps: int | None = None
    stages: int | None = None
    autotuned: bool = False  # This configuration is one of several that an autotuner chooses from.
    seconds: float | None = None
    cache_hit: bool | None = None
    registers: int | None = None
    spills: int | None = None  # In 32-bit words, like Triton's `n_spills`.
    shared_bytes: int | None = None
    stack: tuple[Place, ...] = field(default=(), repr=False)
    source: str = field(default="", repr=False)
    nodes: frozenset[str] = field(default=frozenset(), repr=False)  # Those of the ATen graph that it computes.
    ir: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)

    @property
    def op_counts(self) -> dict[str, int]:
        return triton_ir.count_ops(self.ir)

    @property
    def load_widths(self) -> dict[int, int]:
        """Loads from global memory, counted by their width in bits."""
        return triton_ir.access_widths(self.ir)[0]

    @property
    def store_widths(self) -> dict[int, int]:
        return triton_ir.access_widths(self.ir)[1]

    @property
    def tensor_core_ops(self) -> dict[str, int]:
        return triton_ir.tensor_core_ops(self.ir)


@dataclass(frozen=True)
class Program:
    """What Inductor made of one graph."""

    phase: Phase
    kernels: tuple[Kernel, ...]
    outside_calls: tuple[str, ...]


def programs_of(compile: Compile, *, predicted: bool = False) -> list[Program]:
    """Backward code counts only if it ran: a cache hit or a dynamic shape also brings it to a forward-only test."""
    name = PREDICTED_CODE if predicted else "inductor_output_code"
    records = [record for record in compile.records if record.name == name]
    builds = builds_in(compile.records) if records else []
    programs = []
    for record in records:
        code = parse_output_code(record.text)
        if code.phase == "forward" or compile.backward_ran:
            programs.append(_program(code, compile, builds, str(record.fields.get("predicted", ""))))
    return programs


@per_compile
def kernels_of(compile: Compile) -> list[Kernel]:
    return [kernel for program in compile.derive("kernels", programs_of) or () for kernel in program.kernels]


def not_predicted_of(compile: Compile) -> list[NotPredicted]:
    return [gap for gap in not_predicted_in(compile.records) if gap.phase == "forward" or compile.backward_ran]


def prediction_gaps(trace: Trace) -> list[NotPredicted]:
    """The graphs and kernels that are missing from the prediction, so that no count of it is complete."""
    graphs = [gap for compile in trace.compiles for gap in not_predicted_of(compile) if not gap.kernel]
    return graphs + [gap for gap in not_predicted_in(trace.records) if gap.kernel]


def standalone_kernels(trace: Trace) -> list[Kernel]:
    """The Triton kernels that are in the output code of none of this trace's compiles."""
    processes = trace._grouped[1]
    builds = builds_in(trace.records, processes[0].problems if processes else None)
    if not builds:
        return []
    owned = {id(record) for compile in trace.compiles for record in compile.records if record.name == BUILD}
    return [built_kernel(built) for built in builds if not (built.build.generated and id(built.record) in owned)]


def all_kernels(trace: Trace) -> list[Kernel]:
    kernels: list[Kernel] = []
    for compile in trace.compiles:
        kernels += kernels_of(compile)
        programs = compile.derive("predicted kernels", lambda one: programs_of(one, predicted=True)) or ()
        kernels += (kernel for program in programs for kernel in program.kernels)
    return kernels + standalone_kernels(trace)


def built_kernel(built: Built) -> Kernel:
    shared = {entry.name for entry in dataclasses.fields(Kernel)} & set(built.build.__struct_fields__)
    record = built.record
    return Kernel(
        **{name: getattr(built.build, name) for name in shared},
        fuses=fused_ops(built.build.name) if built.build.generated else (),
        compile_id=record.compile_id,
        rank=record.rank,
        process=record.process,
        ir=built.ir,
    )


def _program(code: OutputCode, compile: Compile, builds: list[Built], predicted: str) -> Program:
    calls = Counter(code.kernel_calls)
    builds = [built for built in builds if built.build.predicted == predicted]
    by_source = group_by(builds, lambda built: _statements(built.build.source))
    by_name = group_by(builds, lambda built: built.build.name)  # Torch 2.16 renames a kernel's helpers in its code.
    kernels = tuple(
        dataclasses.replace(
            _defined_kernel(definition, by_source[_statements(definition.source)] or by_name[definition.name]),
            name=definition.name,
            generated=not definition.hand_written,
            predicted=predicted,
            phase=code.phase,
            fuses=definition.original_ops or fused_ops(definition.name),
            nodes=definition.nodes,
            calls=calls[definition.name],
            writes=0 if definition.hand_written else definition.writes,
            compile_id=compile.id,
            rank=compile.rank,
            process=compile.process,
            place=compile.place,
        )
        for definition in code.definitions.values()
        # The candidates of a `multi_kernel` are defined, but only their chooser is called.
        if calls[definition.name]
    )
    return Program(code.phase, kernels, code.outside_calls)


def _statements(source: str) -> str:
    """Triton's copy of a function and the one in the output code end at different comments."""
    return "\n".join(line for line in map(str.strip, source.splitlines()) if line and not line.startswith("#"))


def _defined_kernel(definition: Definition, builds: list[Built]) -> Kernel:
    matching = [
        built
        for built in builds
        if all(definition.signature.get(name, kind) == kind for name, kind in built.build.signature.items())
        and all(built.build.constants.get(name, value) == value for name, value in definition.constants.items())
    ]
    if matching:
        launched = [built for built in matching if built.build.grid]
        return built_kernel((launched or matching)[0])
    return Kernel(
        definition.name,
        definition.language,
        target=definition.target,
        signature=definition.signature,
        constants=definition.constants,
        aligned=definition.aligned,
        source=definition.source,
    )
