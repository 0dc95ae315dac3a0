"""Have Inductor generate a graph's GPU code, and Triton compile it. Only for a copy of the process."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily

from pytest_torchtrace.capture.gpu.cuda_graph_plan import Plan, Planner
from pytest_torchtrace.capture.gpu.driver import Driver
from pytest_torchtrace.capture.gpu.gaps import Unpredictable, reason_for
from pytest_torchtrace.capture.gpu.moving import move_to_gpu
from pytest_torchtrace.capture.gpu.roofline import Clock
from pytest_torchtrace.capture.gpu.stand_ins import pretend_cudnn, pretend_gpu
from pytest_torchtrace.capture.gpu.targets import Target
from pytest_torchtrace.capture.patching import Patches
from pytest_torchtrace.capture.triton.triton_compiles import describe, read_stages
from pytest_torchtrace.capture.triton.triton_inductor import inductor_grid
from pytest_torchtrace.facts.kernels.output_code import Definition, parse_output_code
from pytest_torchtrace.facts.kernels.triton_builds import Build
from pytest_torchtrace.trace.work import Work, unknown_step

_SETTINGS = {
    "compile_threads": 1,
    "cpp_wrapper": False,
    "cpp.vec_isa_ok": True,
    "trace.enabled": False,
    "triton.autotune_at_compile_time": False,
    "autotune_local_cache": False,
    "autotune_remote_cache": False,
    "bundled_autotune_remote_cache": False,
    "use_static_cuda_launcher": False,
}


@dataclass(frozen=True)
class Request:
    gm: Any
    inputs: Any
    options: dict[str, Any]
    target: Target
    wants_cuda_graphs: bool
    is_tuned_by_timing: bool  # Then its kernels cannot be predicted. Whether CUDA graphs are used still can.
    is_retraced: bool


@dataclass
class Prediction:
    code: str = ""
    kernels: list[tuple[Build, dict[str, str]]] = field(default_factory=list)
    estimates: dict[str, Any] = field(default_factory=dict)  # By the name under which this torch logs them.
    work: Work | None = None
    cuda_graphs: Plan | None = None
    why_no_plan: str = ""


class _Generated(BaseException):
    """Leaves Inductor at the point where it would load the code. It would wrap an `Exception`."""


def generate(request: Request, folder: Path) -> Prediction:
    from torch._inductor import config

    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
    patches = Patches("gpu_prediction")  # They end with the process.
    patches.enter_context(unset_fake_temporarily())
    patches.enter_context(config.patch({name: value for name, value in _SETTINGS.items() if name in config._config}))
    if request.is_tuned_by_timing:
        patches.enter_context(config.patch(max_autotune=False, max_autotune_gemm=False))
    Driver(request.target, str(folder / "triton")).activate(patches)
    pretend_gpu(patches, request.target)
    pretend_cudnn(patches)
    prediction = _run_inductor(patches, request)
    for definition in parse_output_code(prediction.code).definitions.values():
        if definition.language == "triton" and not request.is_tuned_by_timing:
            prediction.kernels.append(_compile(patches, definition, request.target))
    if prediction.work and prediction.kernels and not any("tt.dot" in ir["ttir"] for _, ir in prediction.kernels):
        for step in prediction.work.steps:
            if step.op.startswith("triton_kernel_wrapper"):  # Without a matmul it has no FLOPs, like any pointwise op.
                step.unknown.pop("flops", None)
    return prediction


def _run_inductor(patches: Patches, request: Request) -> Prediction:
    from torch._inductor import compile_fx, debug
    from torch._inductor.codegen.wrapper import PythonWrapperCodegen
    from torch._inductor.utils import BoxedBool

    from pytest_torchtrace.capture.cost.hooking import output_names

    prediction = Prediction()
    names = output_names(request.gm)  # Before Inductor's passes rename them.
    planners: list[Planner] = []

    def keep_estimates(kind: str, metadata_fn: Any, payload_fn: Any) -> None:
        prediction.estimates[metadata_fn()["name"]] = payload_fn()

    def generate_without_loading(graph: Any) -> Any:
        prediction.code = graph.codegen()[0].value
        with Patches("gpu_prediction") as while_logging:
            while_logging.replace("trace_structured", keep_estimates)
            debug.log_runtime_and_tensor_meta(graph.count_bytes()[2])
        try:
            prediction.work = _work(graph, names, request)
        except Exception as error:
            prediction.work = unknown_work(request, f"could not be costed: {reason_for(error)}")
        if not request.wants_cuda_graphs:
            raise _Generated
        planners.append(Planner(graph))
        return planners[0].loaded_module()

    patches.replace("GraphLowering.compile_to_module", generate_without_loading)
    # Torch 2.16 would merge the kernels into one module, and each has to be loaded by itself.
    if hasattr(PythonWrapperCodegen, "defines_triton_kernels_as_code"):
        patches.replace("PythonWrapperCodegen.defines_triton_kernels_as_code", lambda wrapper: False)
    inputs = move_to_gpu(patches, request.gm, request.inputs)
    options = {"static_input_idxs": (), "is_backward": False, "is_inference": False, **request.options}
    options.update(cudagraphs=BoxedBool(request.wants_cuda_graphs), cpp_wrapper=False, fx_wrapper=False)
    to_check = compile_fx.get_input_idxs_to_check(inputs, options["static_input_idxs"])
    try:
        compiled = compile_fx._InProcessFxCompile().codegen_and_compile(request.gm, inputs, to_check, options)
        if planners:
            prediction.cuda_graphs = planners[0].plan(compiled, inputs, options)
    except _Generated:
        pass
    except Exception as error:
        if not planners:
            raise
        prediction.why_no_plan = reason_for(error)
    if not prediction.code:
        raise Unpredictable("this torch generates its code in a way that is not known")
    return prediction


def _work(graph: Any, names: list[str], request: Request) -> Work | None:
    """None outside torch.compile, where nothing is costed."""
    from pytest_torchtrace.capture.cost.hooking import current_lines
    from pytest_torchtrace.capture.cost.scheduled import scheduled_work

    if (lines := current_lines()) is None:
        return None
    work, clock = scheduled_work(graph, lines, names), Clock(request.target)
    clock.run(work.steps, in_cuda_graph=request.wants_cuda_graphs)
    return msgspec.structs.replace(
        work, predicted=request.target.name, estimated_ms=clock.take_ms(), is_retraced=request.is_retraced
    )


def unknown_work(request: Request, why: str) -> Work:
    is_backward = bool(request.options.get("is_backward"))
    return Work("scheduled", [unknown_step("a graph", why)], is_backward=is_backward, predicted=request.target.name)


def _compile(patches: Patches, definition: Definition, target: Target) -> tuple[Build, dict[str, str]]:
    """Where Inductor would time several configurations, the first stands for the kernel."""
    from torch._inductor.codecache import PyCodeCache
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    module = PyCodeCache.load(definition.module)
    tuner = next(value for value in vars(module).values() if isinstance(value, CachingAutotuner))
    heard: dict[str, Any] = {}
    patches.replace("compilation.listener", heard.update)
    config = tuner.configs[0]
    tuner._precompile_config(config)
    build, ir = describe(tuner.fn, heard["src"], heard["metadata"], read_stages(heard["metadata_group"]))
    sizes = {name: int(size) for name, size in re.findall(r"^    (\w+numel) = (\d+)$", definition.source, re.MULTILINE)}
    build = msgspec.structs.replace(
        build,
        grid=inductor_grid(tuner, config, sizes),
        seconds=heard["times"].total / 1e6,
        autotuned=len(tuner.configs) > 1,
        generated=True,
        predicted=target.name,
        pid=os.getppid(),
    )
    return build, ir
