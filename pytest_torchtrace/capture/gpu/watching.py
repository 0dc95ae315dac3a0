"""Log where the host and the device meet: reads, copies, stalls, and the recompile when an input changes sides."""

from __future__ import annotations

import gc
import sys
import weakref
from contextlib import ExitStack
from types import FrameType
from typing import Any

import msgspec
import torch

from pytest_torchtrace.capture.emit import emit
from pytest_torchtrace.capture.gpu import spelling
from pytest_torchtrace.capture.gpu.crossings import Crossing, GraphSides
from pytest_torchtrace.capture.gpu.host import HostTensors
from pytest_torchtrace.capture.gpu.ledger import GpuLedger
from pytest_torchtrace.capture.gpu.reads import Reads
from pytest_torchtrace.capture.gpu.transfers import Transfers, scope_at
from pytest_torchtrace.capture.patching import Original, hidden_from_dynamo, installing, when_imported
from pytest_torchtrace.capture.reporting import reported
from pytest_torchtrace.capture.run.ledger import HeardOp
from pytest_torchtrace.capture.run.observers import observers, running
from pytest_torchtrace.capture.stacks import callers, is_graph, is_users, module_of, place_of
from pytest_torchtrace.records.gpu_records import COMPILED_CALL, HOST_READ, MODULE_CALL, Copy, EventKind, HostRead
from pytest_torchtrace.trace.places import Place
from pytest_torchtrace.trace.sides import assertion_lines

# Their reads are the compiler's own, or of seeds, indices and ranks that stay on the CPU beside a GPU too.
_NOT_THE_PROGRAM = (
    *("torch._dynamo", "torch._inductor", "torch._functorch", "torch._subclasses", "_pytest"),
    *("torch.utils.data", "torch.distributed", "torch.random", "torch.nn.init", "torch.serialization"),
    "torch.jit._trace",
    "pytest_torchtrace",
)
# These are on the stack of any event.
_PASSING_ON = tuple(
    f"pytest_torchtrace.capture.{it}" for it in ("gpu", "run", "patching", "reporting", "stacks", "fake")
)
_COMPILING = ("torch._dynamo.convert_frame", "torch._inductor.compile_fx")


class Watcher:
    def __init__(self, undo: ExitStack) -> None:
        self._host = HostTensors()
        self._transfers = Transfers(self._host, self._hear_copy)
        self._announced: set[str] = set()  # The kinds of call that have been logged since the last event.
        self._sides: weakref.WeakKeyDictionary[Any, GraphSides] = weakref.WeakKeyDictionary()
        self._scalers: weakref.WeakSet[Any] = weakref.WeakSet()  # Those that are off only for want of a GPU.
        spelling.forget_files()
        with installing(undo, "host_syncs") as patches:
            Reads(self._hear_read).install(patches)
            self._transfers.install(patches)
            patches.wrap("is_initialized", self._hear_empty_cache)
            patches.wrap("GradScaler.__init__", self._learn_scaler)
            patches.wrap("GradScaler.step", self._hear_scaler)
            for listeners, listener in ((observers, self), (gc.callbacks, self._hear_collector)):
                listeners.append(listener)  # type: ignore[arg-type]
                patches.callback(listeners.remove, listener)  # type: ignore[arg-type]

        def hook_dynamo(dynamo: Any) -> None:
            with installing(undo, "host_syncs") as patches:
                patches.wrap("_callback_from_stance", self._enter_dynamo)
                patches.wrap("OutputGraph.call_user_compiler", self._read_graph)
                patches.wrap("OutputGraph.install_global_unsafe", self._watch_graph)

        when_imported(undo, "torch._dynamo", hook_dynamo)

    def forget_calls(self) -> None:
        self._announced.clear()

    def hear_op(self, op: HeardOp) -> bool:
        if op.scope.role == "work" and op.scope.module.path:
            self._announce(MODULE_CALL)
        return self._transfers.hear_op(op)

    def learn_module(self, module: Any) -> None:
        with reported("host_syncs"), torch._C.DisableTorchFunction():
            for tensor in self._host.learn_module(module):
                if (ledger := _gpu_ledger()) and (watch := ledger.memory.watch_of(tensor.untyped_storage())):
                    ledger.memory.empty(watch)

    def learn_optimizer(self, optimizer: Any) -> None:
        with reported("host_syncs"):
            self._host.learn_optimizer(optimizer)

    def _announce(self, call: str) -> None:
        if call not in self._announced:
            self._announced.add(call)
            emit(call, "")

    def _enter_dynamo(self, original: Original, callback: Any, /) -> Any:
        """Torch asks for the callback at each compiled call, and passes None where compilation is disabled."""
        if callback is not None:
            self._announce(COMPILED_CALL)
        return original(callback)

    def _read_graph(self, original: Original, output: Any, gm: Any, /, *args: Any) -> Any:
        if not output.export:
            for variable in list(output.side_effects.id_to_variable.values()):
                if issubclass(type(module := vars(variable).get("value")), torch.nn.Module):
                    self.learn_module(module)
            self._sides[output.tracing_context] = GraphSides(gm)
        return original(output, gm, *args)

    def _watch_graph(self, original: Original, output: Any, name: str, value: Any, /) -> Any:
        if name.startswith("__compiled_fn") and (sides := self._sides.pop(output.tracing_context, None)) is not None:
            value = sides.watched(value, self._host, self._hear_crossings, self._hear_recompile)
        return original(output, name, value)

    def _hear_crossings(self, crossings: list[Crossing]) -> None:
        for copy, place in crossings if self in observers else ():
            self._hear_copy(copy, place)

    def _hear_recompile(self, subject: str, place: Place | None) -> None:
        if self in observers:
            self._log("recompile", f"{subject} changes device, so the next call recompiles", place)

    def _hear_copy(self, copy: Copy, place: Place | None = None) -> None:
        if (ledger := _gpu_ledger()) is not None and ledger.is_in_a_call:
            ledger.clock.copy(copy.size)
        self._log("copy" if copy.blocks else "non-blocking copy", copy.what, place)

    def _hear_read(self, op: str, tensor: Any) -> None:
        # Only the meter can tell an optimizer's counters.
        is_unknown = not running and any(module_of(frame).startswith("torch.optim") for frame in callers())
        if self._host.name_of(tensor) is None and not is_unknown:
            self._log("read", op)

    @hidden_from_dynamo
    def _hear_collector(self, phase: str, info: dict[str, int]) -> None:
        """Python also collects everything by itself now and then, but on no line that says so."""
        if phase == "stop" and info["generation"] == 2 and (frame := sys._getframe().f_back) and is_users(frame):
            with reported("host_syncs"):
                if "collect" in map(spelling.name_of, spelling.calls_on(frame.f_code.co_filename, frame.f_lineno)):
                    self._log("stall", "the host stalls for gc.collect()")

    def _hear_empty_cache(self, original: Original, /) -> Any:
        """Without a GPU, all that `empty_cache` does is to ask this."""
        if any(frame.f_code.co_name == "empty_cache" for frame in callers()):
            self._log("stall", "the host stalls for empty_cache()")
        return original()

    def _learn_scaler(self, original: Original, scaler: Any, /, *args: Any, **kwargs: Any) -> None:
        original(scaler, *args, **kwargs)
        if (args[5] if len(args) > 5 else kwargs.get("enabled", True)) and not scaler.is_enabled():
            self._scalers.add(scaler)

    def _hear_scaler(self, original: Original, scaler: Any, /, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """It reads whether a gradient has overflowed, unless a fused optimizer looks at that on the GPU."""
        if scaler in self._scalers and not getattr(optimizer, "_step_supports_amp_scaling", False):
            self._log("read", "item")
        return original(scaler, optimizer, *args, **kwargs)

    def _log(self, kind: EventKind, op: str, place: Place | None = None) -> None:
        """Without a place, the event is on the line that the user's code is running."""
        is_in_a_step, in_graph = True, False
        if place is None:
            frame, in_graph = _reader()
            if frame is None:
                return
            scope = scope_at(frame)
            if scope is not None and scope.role == "set-up":  # Building a module is no part of the run.
                return
            is_in_a_step = any(it.f_code.co_name == "compile_wrapper" for it in callers()) or (
                scope is not None and scope.role == "work" and bool(scope.module.path)
            )
            place = place_of(frame)
        if kind != "non-blocking copy" and (ledger := _gpu_ledger()) is not None:
            ledger.clock.wait_for_gpu()
        self._announced.clear()
        event = HostRead(op, place.file, place.line, place.function, place.code, is_in_a_step, in_graph, kind)
        emit(HOST_READ, msgspec.to_builtins(event))


def _gpu_ledger() -> GpuLedger | None:
    return next((it for meter in running for it in meter.ledgers if isinstance(it, GpuLedger)), None)


def _reader() -> tuple[FrameType | None, bool]:
    """The user's innermost frame, and whether a graph reads. None for a read of torch's own, or of an assertion."""
    in_graph = False
    for frame in callers():
        module = module_of(frame)
        if is_users(frame) and not module.startswith("_pytest"):
            return (frame if in_graph or not _is_asserting(frame) else None), in_graph
        in_graph = in_graph or is_graph(frame)
        is_torchs_own = module.startswith(_NOT_THE_PROGRAM) and not module.startswith(_PASSING_ON)
        if module.startswith(_COMPILING) or (is_torchs_own and not in_graph):
            break
    return None, False


def _is_asserting(frame: FrameType) -> bool:
    """An assertion in the code under test waits for the GPU like any other read, so only a test's own is left out."""
    if _is_the_tests(frame) and frame.f_lineno in assertion_lines(frame.f_code.co_filename):
        return True
    # A function such as `assert_close` is the test's check too, unless the model calls it.
    askers = (it.f_back for it in callers() if it.f_back and it.f_code.co_name.lstrip("_").startswith("assert"))
    return any(_is_the_tests(asker) or not _is_in_a_model(asker) for asker in askers)


def _is_the_tests(frame: FrameType) -> bool:
    """The meter knows the test side. Inside a call, as in a test's hook, and in other threads, the name has to tell."""
    name = module_of(frame).rpartition(".")[2]
    if name.startswith(("test", "conftest")) or name.endswith("_test") or "@pytest_ar" in frame.f_globals:
        return True
    scope = scope_at(frame)
    return scope is not None and scope.caller is None


def _is_in_a_model(frame: FrameType) -> bool:
    scope = scope_at(frame)
    return scope is not None and bool(scope.entry or scope.module.path)
