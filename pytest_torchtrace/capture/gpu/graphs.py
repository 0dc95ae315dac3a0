"""Predict each graph that reaches Inductor, beside its real compile."""

from __future__ import annotations

import functools
import importlib
import json
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from torch._guards import CompileContext

from pytest_torchtrace.capture.cost.lines import all_nodes
from pytest_torchtrace.capture.emit import emit_notice
from pytest_torchtrace.capture.gpu.branches import Branches
from pytest_torchtrace.capture.gpu.choices import Choices
from pytest_torchtrace.capture.gpu.cuda_graph_plan import Plan
from pytest_torchtrace.capture.gpu.cuda_graph_runs import CudaGraphRuns
from pytest_torchtrace.capture.gpu.forking import forked
from pytest_torchtrace.capture.gpu.gaps import INTERPRETER_IS_ON, Unpredictable, report_gap
from pytest_torchtrace.capture.gpu.generating import Prediction, Request, generate, unknown_work
from pytest_torchtrace.capture.gpu.gpu_only import GpuOnlyGraph
from pytest_torchtrace.capture.gpu.ledger import GpuLedger
from pytest_torchtrace.capture.gpu.retracing import GraphKey, Retracer
from pytest_torchtrace.capture.gpu.stand_ins import true_for_callers
from pytest_torchtrace.capture.gpu.targets import Target
from pytest_torchtrace.capture.patching import installing, when_imported
from pytest_torchtrace.capture.run.observers import target_ledgers
from pytest_torchtrace.capture.triton.triton_compiles import emit_build, emit_labelled
from pytest_torchtrace.facts.kernels.triton_builds import PREDICTED_CODE
from pytest_torchtrace.trace.places import is_framework, original_name, places_in_traceback

_TIMING = "max-autotune chooses the kernel of a matmul or convolution by timing it on the GPU"
_TUNED_BY_TIMING = ("mm", "addmm", "bmm", "baddbmm", "convolution", "_int_mm", "_scaled_mm")


def install(undo: ExitStack, target: Target, choices: Choices) -> None:
    cuda_graphs, branches = CudaGraphRuns(), Branches(target.name)
    undo.callback(cuda_graphs.stop)
    target_ledgers[target.name] = functools.partial(GpuLedger, target, choices, cuda_graphs, branches)
    undo.callback(target_ledgers.clear)
    predictor = _Predictor(undo, target, choices, cuda_graphs, branches)
    when_imported(undo, "torch._inductor.compile_fx", predictor.hook_inductor)
    when_imported(undo, "torch._dynamo", predictor.hook_dynamo)


class _Predictor:
    def __init__(
        self, undo: ExitStack, target: Target, choices: Choices, cuda_graphs: CudaGraphRuns, branches: Branches
    ) -> None:
        self._undo, self._target, self._choices, self._retracer = undo, target, choices, Retracer(choices)
        self._known: dict[object, Prediction] = {}  # Equal blocks that are compiled one by one are predicted once.
        self._graphs = 0
        self._functions: dict[object, str] = {}
        self._cuda_graphs, self._branches = cuda_graphs, branches

    def hook_dynamo(self, dynamo: Any) -> None:
        with installing(self._undo, "gpu_prediction") as patches:
            from torch.utils._triton import has_triton

            # A hit in these caches would never reach Inductor. Its own cache comes after our hook, and stays on.
            patches.force("enable_autograd_cache", False)
            patches.force("enable_remote_autograd_cache", False)
            # Dynamo takes a kernel for a kernel only where it has seen a GPU.
            patches.replace("has_triton", true_for_callers(has_triton, "torch._dynamo.variables.builder"))
            patches.wrap("OutputGraph.call_user_compiler", self._call_backend)

    def hook_inductor(self, compile_fx: Any) -> None:
        with installing(self._undo, "gpu_prediction") as patches:
            patches.wrap("log_runtime_and_tensor_meta", _log_unless_zero)
            patches.wrap("_compile_fx_inner", self._compile)

    def _call_backend(self, original: Callable[..., Any], output: Any, gm: Any, /, *args: Any) -> Any:
        code = output.root_tx.f_code
        if not is_framework(code.co_filename):
            self._functions[CompileContext.current_compile_id()] = original_name(code.co_name)
        for stack in dict.fromkeys(node.stack_trace for node in all_nodes(gm)):
            for place in places_in_traceback(stack or ""):
                self._branches.note(place.file, place.line)
        before = self._graphs
        with ExitStack() as stack:
            if self._retracer.is_needed(output, gm) and not _obstacle(self._target):
                _warm_up()
                self._retracer.start(stack, lambda: original(output, gm, *args))
            compiled = original(output, gm, *args)
        if self._graphs == before:
            emit_notice(f"nothing is predicted for {self._target.name} where the backend is not Inductor")
        return compiled

    def _compile(self, original: Callable[..., Any], gm: Any, inputs: Any, /, *args: Any, **options: Any) -> Any:
        from torch._dynamo.utils import count_calls
        from torch._inductor.virtualized import V

        from pytest_torchtrace.capture.cost.hooking import add_predicted

        self._graphs += 1
        devices = {value.device.type for value in inputs if hasattr(value, "untyped_storage")}
        if devices - {"cpu"} or V.aot_compilation or count_calls(gm.graph) == 0:
            return original(gm, inputs, *args, **options)
        request = Request(
            gm,
            inputs,
            options,
            self._target,
            wants_cuda_graphs=self._cuda_graphs.are_wanted(options),
            is_tuned_by_timing=_is_tuned_by_timing(gm),
            is_retraced=self._retracer.is_in_the_copy,
        )
        with ExitStack() as stack:
            wait = self._start(stack, request)
            if self._retracer.is_in_the_copy:
                with suppress(Unpredictable):  # The first process will meet the same obstacle, and report it.
                    self._retracer.predictions[_key_of(request)] = wait()
                return GpuOnlyGraph(request)
            is_gpu_only = _calls(gm, self._has_no_code_for_a_cpu)
            compiled = GpuOnlyGraph(request) if is_gpu_only else original(gm, inputs, *args, **options)
            try:
                prediction, gap = wait(), _TIMING if request.is_tuned_by_timing else ""
            except Unpredictable as error:
                prediction, gap = Prediction(), str(error)
        if gap:
            self._report_gap(request, gap)
        else:
            self._emit(prediction)
        if (work := unknown_work(request, "cannot be predicted") if gap else prediction.work) is not None:
            add_predicted(work, compiled if is_gpu_only else None)
        if not request.wants_cuda_graphs:
            return compiled
        plan = prediction.cuda_graphs or Plan(unknown=prediction.why_no_plan or gap)
        return self._cuda_graphs.follow(compiled, plan, options, CompileContext.current_compile_id())

    def _has_no_code_for_a_cpu(self, op: str) -> bool:
        """Flex attention has some, but not for the form that it is given where it follows the GPU."""
        return op.startswith("triton_kernel_wrapper") or (op.startswith("flex_attention") and self._choices.is_applied)

    def _start(self, stack: ExitStack, request: Request) -> Callable[[], Prediction]:
        """Returns the function that waits for the prediction, or raises `Unpredictable`."""
        key, content = _key_of(request), _content_of(request, self._retracer.autocast)
        if content in self._known:
            return lambda: self._known[content]
        if not self._retracer.is_in_the_copy and self._retracer.covers(key):
            prediction = self._retracer.result(key)
            wait = _fork(stack, request) if prediction is None else lambda: prediction
        else:
            wait = _fork(stack, request)
        return wait if content is None else lambda: self._known.setdefault(content, wait())

    def _report_gap(self, request: Request, reason: str) -> None:
        phase = "backward" if request.options.get("is_backward") else "forward"
        subject = f"the {phase} graph of {self._functions.get(CompileContext.current_compile_id(), 'a module')}"
        report_gap(self._target, subject, reason, phase=phase)

    def _emit(self, prediction: Prediction) -> None:
        name = self._target.name
        emit_labelled(PREDICTED_CODE, prediction.code, "string", predicted=name)
        for build, ir in prediction.kernels:
            emit_build(build, ir)
        for artifact, content in prediction.estimates.items():
            emit_labelled(artifact, json.dumps(content), "json", predicted=name)


def _log_unless_zero(original: Callable[..., Any], estimates: Any, /) -> None:
    """The predicted estimates take the place of the CPU's."""
    from torch._inductor.virtualized import V

    if set(V.graph.device_types) - {"cpu"}:
        original(estimates)


def _key_of(request: Request) -> GraphKey:
    return request.options.get("graph_id"), bool(request.options.get("is_backward"))


def _content_of(request: Request, autocast: object) -> object:
    """All that a prediction depends on, by the key of Inductor's cache. None for a graph that it would not cache."""
    from torch._inductor import codecache

    try:
        codecache.FxGraphCache._check_can_cache(request.gm)
        key, _ = codecache.compiled_fx_graph_hash(request.gm, request.inputs, request.options, ())
    except codecache.BypassFxGraphCache:
        return None
    return key, request.wants_cuda_graphs, autocast


def _fork(stack: ExitStack, request: Request) -> Callable[[], Prediction]:
    is_pointless = request.is_tuned_by_timing and not request.wants_cuda_graphs
    reason = _obstacle(request.target) or (_TIMING if is_pointless else "")
    if not reason:
        try:
            _warm_up()
            return stack.enter_context(forked(functools.partial(generate, request)))
        except (OSError, ImportError) as error:
            reason = str(error)

    def refuse() -> Prediction:
        raise Unpredictable(reason)

    return refuse


def _obstacle(target: Target) -> str:
    from triton import knobs

    if target.backend != "cuda":
        return "Inductor's code can be predicted for NVIDIA GPUs only"
    if knobs.runtime.interpret:
        return INTERPRETER_IS_ON
    return "" if hasattr(os, "fork") else "this platform has no fork()"


def _is_tuned_by_timing(gm: Any) -> bool:
    from torch._inductor import config

    return bool(config.max_autotune or config.max_autotune_gemm) and _calls(gm, lambda name: name in _TUNED_BY_TIMING)


def _warm_up() -> None:
    """Work that does not depend on the target is done here once, and not in every copy of the process."""
    for module in ("codegen.triton", "codegen.cuda_combined_scheduling", "runtime.triton_heuristics", "scheduler"):
        importlib.import_module(f"torch._inductor.{module}")
    importlib.import_module("pytest_torchtrace.capture.cost.scheduled")
    importlib.import_module("triton.compiler.code_generator")
    importlib.import_module("triton.runtime.cache").triton_key()
    importlib.import_module("torch._inductor.codecache").torch_key()


def _calls(gm: Any, wanted: Callable[[str], bool]) -> bool:
    nodes = (node for node in all_nodes(gm) if node.op == "call_function")
    return any(wanted(getattr(node.target, "__name__", "").partition(".")[0]) for node in nodes)
