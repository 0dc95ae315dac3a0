"""Give each compile a meter, and fill it from the best source: Inductor, AOTAutograd's graphs, or a heard run."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import msgspec
import torch
from torch._functorch._aot_autograd.schemas import SerializableAOTDispatchCompiler
from torch._guards import CompileContext, TracingContext

from pytest_torchtrace.capture.cost import flops, runs
from pytest_torchtrace.capture.cost.lines import Lines
from pytest_torchtrace.capture.cost.meters import Meter
from pytest_torchtrace.capture.cost.op_by_op import aten_work, outputs_of
from pytest_torchtrace.capture.cost.schedules import Schedule, keep_schedule
from pytest_torchtrace.capture.cost.sizes import bytes_of, size_hints, tensors_in
from pytest_torchtrace.capture.patching import installing, when_imported
from pytest_torchtrace.capture.reporting import reported
from pytest_torchtrace.trace.work import Basis, Inputs, Work, unknown_step

_CACHED = "_torchtrace_work"  # On Inductor's compiled graph, as JSON, so that it goes into the caches with it.
_CACHED_FORMAT = "cost 5"  # Entries outlive an upgrade of this package. Change it with the way of measuring.


@dataclass
class _Compile:
    meter: Meter
    basis: Basis | None = None  # Set once a graph has gone to AOTAutograd.
    autograd_function: Any = None
    schedule: Schedule | None = None  # Of the graph that Inductor compiled last.


# By tracing context, which torch restores when it compiles a backward later.
_compiles: weakref.WeakKeyDictionary[Any, _Compile] = weakref.WeakKeyDictionary()
_output_names: weakref.WeakKeyDictionary[Any, list[str]] = weakref.WeakKeyDictionary()


def install(undo: ExitStack) -> None:
    def hook_inductor(compile_fx: object) -> None:
        with installing(undo, "cost") as patches:
            patches.wrap("fx_codegen_and_compile", _note_output_names)
            patches.wrap("CompiledFxGraph.__init__", _measure_schedule)
            patches.wrap("CompiledFxGraph.post_compile", _log_schedule)

    with installing(undo, "cost") as patches:
        patches.wrap("OutputGraph.call_user_compiler", _call_backend)
        patches.wrap("OutputGraph.install_global_unsafe", _install_graph)
        patches.wrap("aot_module_simplified", _compile_with_aot_autograd)
        patches.wrap("RuntimeWrapper.post_compile", _note_autograd_function)
    # Importing Inductor takes a second, which a suite on another backend should not pay.
    when_imported(undo, "torch._inductor.compile_fx", hook_inductor)


def current_lines() -> Lines | None:
    """The lines of the compile that is in progress. None outside torch.compile."""
    compile = _current()
    return compile.meter.lines if compile else None


def add_predicted(work: Work, gpu_only: object = None) -> None:
    """Keep the work of a GPU's kernels beside the CPU's, for the compile that is in progress.

    `gpu_only` is the graph, if it has no code for the CPU. This work is then its own too.
    """
    if (compile := _current()) is not None:
        compile.meter.add(work)
        if gpu_only is not None:
            compile.schedule = Schedule(work, compile.meter.lines)
            keep_schedule(gpu_only, compile.schedule)
        if compile.schedule is not None and compile.schedule.predicted is None:
            if work.is_retraced:  # It runs on the inputs of the CPU's graph.
                work = msgspec.structs.replace(work, inputs=[], symbols=compile.schedule.work.symbols)
            compile.schedule.predicted = Schedule(work, compile.meter.lines)


def key_parts(gm: Any) -> list[str]:
    """What a cached cost depends on, beyond what is in torch's cache keys."""
    compile = _current()
    if compile is None:
        return ["no cost"]
    shape_env = TracingContext.get().fake_mode.shape_env
    hints = sorted(f"{symbol} = {value}" for symbol, value in size_hints(shape_env).items() if symbol.is_integer)
    return [_CACHED_FORMAT, compile.meter.lines.layout(gm), *hints, *flops.users_formulas()]


def _current() -> _Compile | None:
    context = TracingContext.try_get()
    return _compiles.get(context) if context is not None else None


def _call_backend(original: Callable[..., Any], /, output: Any, gm: Any, *args: Any, **kwargs: Any) -> Any:
    if output.export or output.tracing_context in _compiles:  # A graph is compiled again for each specialisation.
        return original(output, gm, *args, **kwargs)
    has_rank = torch.distributed.is_available() and torch.distributed.is_initialized()
    meter = Meter(Lines(gm), CompileContext.current_compile_id(), _inputs_of(gm), has_rank=has_rank)
    compile = _compiles[output.tracing_context] = _Compile(meter)
    result = original(output, gm, *args, **kwargs)
    # With a cache of its own, another backend than Inductor may never show its ATen graphs.
    meter.is_heard = compile.basis is None or (compile.basis == "ops" and meter.is_empty)
    if meter.is_heard:
        meter.add(Work("ops", [unknown_step("the graph", "was not heard to run")]))
    elif meter.is_empty:  # Inductor passes over a graph without ops.
        meter.add(Work("scheduled"))
    return result


def _inputs_of(gm: Any) -> Inputs:
    examples = [node.meta.get("example_value") for node in gm.graph.find_nodes(op="placeholder")]
    parameters = [example for example in examples if isinstance(example, torch.nn.Parameter)]
    all_bytes, parameter_bytes = (sum(bytes_of(it) or 0 for it in tensors_in(some)) for some in (examples, parameters))
    return Inputs(all_bytes - parameter_bytes, parameter_bytes)


def _install_graph(original: Callable[..., Any], /, output: Any, name: str, value: Any) -> Any:
    compile = _compiles.get(output.tracing_context)
    if compile is not None and name.startswith("__compiled_fn"):
        if compile.autograd_function is not None:
            runs.count_backward_of(compile.autograd_function, compile.meter)
            compile.autograd_function = None  # It holds the tracing context, which could then never be freed.
        value = runs.counted(value, compile.meter)
    return original(output, name, value)


def _note_autograd_function(original: Callable[..., Any], /, wrapper: Any, fn: Any, config: Any, **kwargs: Any) -> Any:
    compile = _current()
    # Inductor traces its patterns through here too, unlogged.
    if compile is not None and compile.basis is not None and wrapper.trace_joint and config.enable_log:
        compile.autograd_function = fn.__self__
    return original(wrapper, fn, config, **kwargs)


def _compile_with_aot_autograd(original: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    return original(*args, **_with_measuring_compilers(options))


def _with_measuring_compilers(options: dict[str, Any]) -> dict[str, Any]:
    compile = _current()
    if compile is None:
        return options
    if isinstance(options.get("fw_compiler"), SerializableAOTDispatchCompiler):
        compile.basis = "scheduled"
        return options
    compile.basis = "ops"
    compilers = {name: options[name] for name in ("fw_compiler", "bw_compiler", "inference_compiler")}
    return options | {name: _measuring(it, compile.meter, name == "bw_compiler") for name, it in compilers.items()}


def _measuring(compiler: Callable[..., Any], meter: Meter, is_backward: bool) -> Callable[..., Any]:
    from torch._dynamo import disable
    from torch._dynamo.eval_frame import skip_code

    def measure(gm: Any) -> None:
        with reported("cost"):
            meter.add(aten_work(gm, meter.lines, is_backward=is_backward))

    def measure_and_compile(gm: Any, *args: Any, **kwargs: Any) -> Any:
        disable(measure)(gm)
        return compiler(gm, *args, **kwargs)

    skip_code(measure_and_compile.__code__)
    return measure_and_compile


def output_names(gm: Any) -> list[str]:
    """The backward knows the saved tensors by these names, which Inductor's passes may change."""
    return [node.name if node else "" for node in outputs_of(gm)]


def _note_output_names(original: Callable[..., Any], /, gm: Any, *args: Any, **kwargs: Any) -> Any:
    _output_names[gm] = output_names(gm)
    return original(gm, *args, **kwargs)


def _measure_schedule(original: Callable[..., Any], /, compiled: Any, fn: Any, graph: Any, *args: Any) -> None:
    from pytest_torchtrace.capture.cost.scheduled import scheduled_work

    original(compiled, fn, graph, *args)
    if (lines := current_lines()) is not None:
        work = scheduled_work(graph, lines, _output_names.get(graph.module) or output_names(graph.module))
        setattr(compiled, _CACHED, msgspec.json.encode(work))


def _log_schedule(original: Callable[..., Any], /, compiled: Any, *args: Any, **kwargs: Any) -> Any:
    """torch calls this both for a graph that it has compiled and for one that it has loaded from a cache."""
    result = original(compiled, *args, **kwargs)
    compile = _current()
    if compile is not None and compile.basis != "ops":
        compile.basis = "scheduled"
        if hasattr(compiled, _CACHED):
            work = msgspec.json.decode(getattr(compiled, _CACHED), type=Work)
        else:
            steps = [unknown_step("Inductor's code", "was not measured when it was generated")]
            work = Work("scheduled", steps, is_backward=bool(compiled.fx_kwargs.get("is_backward")))
        compile.meter.add(work)
        compile.schedule = Schedule(work, compile.meter.lines)
        keep_schedule(compiled, compile.schedule)
    return result
