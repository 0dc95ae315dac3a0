"""Switching the meter on and off, and the hooks for what its dispatch mode cannot hear or must not touch."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes

from pytest_torchtrace.capture.cost.op_by_op import OpKind
from pytest_torchtrace.capture.cost.schedules import Schedule, schedule_of
from pytest_torchtrace.capture.patching import Original, Patches, hidden_from_dynamo, installing, when_imported
from pytest_torchtrace.capture.run import garbage, lifted_ops, lifting, old_guards
from pytest_torchtrace.capture.run.ear import Ear
from pytest_torchtrace.capture.run.meter import RunMeter
from pytest_torchtrace.trace.sides import TestSide

_meter: RunMeter | None = None
_settings: tuple[TestSide, str] | None = None
_unused: RunMeter | None = None  # The last meter, if it heard nothing. It spares a test without ops a new one.


def start(test_side: TestSide, target: str, *, is_in_child: bool = False) -> None:
    global _meter, _settings
    stop()
    spare = _unused if _settings == (test_side, target) and not (target or is_in_child) else None
    _meter, _settings = spare or RunMeter(test_side, target, is_in_child=is_in_child), (test_side, target)
    old_guards.note_start()
    _meter.start()
    if is_in_child:
        _log_at_exit()


def stop() -> None:
    """What has not been logged is dropped."""
    global _meter, _unused
    if _meter is not None:
        _unused = _meter if _meter.is_unused else None
        _meter.stop()
        old_guards.note_stop()
        _meter = None


def has_news() -> bool:
    """Whether anything has run since the last `log`."""
    return _meter is not None and _meter.has_news


@hidden_from_dynamo
def log() -> None:
    if _meter is not None:
        if old_guards.may_have_missed_ops():
            for ledger in _meter.ledgers:
                ledger.unheard[old_guards.UNHEARD] = None
        _meter.log()


def install(undo: ExitStack, before_rank_changes: Callable[[], None]) -> None:
    """A record has the rank that its process has when it is logged."""

    def update_default_group(original: Original, group: Any, /) -> None:
        if group is None:
            before_rank_changes()
        original(group)

    with installing(undo, "run") as patches:
        lifted_ops.lift_composite_ops()
        patches.wrap("UntypedStorage.resize_", _resize_storage)
        patches.wrap("Tensor.__new__", _construct_tensor)
        patches.replace("_engine_run_backward", _with_lifted_nodes(torch.autograd._engine_run_backward))
        patches.wrap("Thread._bootstrap_inner", _watch_thread)
        if torch.distributed.is_available():
            patches.wrap("_update_default_pg", update_default_group)
        when_imported(patches, "concurrent.futures.thread", lambda _: patches.wrap("_WorkItem.run", _watch_task))
        when_imported(patches, "torch.utils.checkpoint", lambda _: _hook_checkpoints(patches))
        when_imported(patches, "torch._inductor.output_code", lambda _: _hook_inductor(patches))
        when_imported(patches, "torch._dynamo", lambda _: _hook_dynamo(patches))


def _hook_dynamo(patches: Patches) -> None:
    patches.replace("_disable_current_modes", _around_compile)
    if old_guards.GUARDS_SEE_MODES:
        old_guards.install(patches)


@contextmanager
def _around_compile() -> Iterator[None]:
    """Dynamo takes all modes off for each compile. A wrapper there would show in the stacks that it logs."""
    with _disable_current_modes() as modes, old_guards.compiling_without(modes), garbage.collecting_afterwards():
        yield


def _hook_checkpoints(patches: Patches) -> None:
    heard = hidden_from_dynamo(lifted_ops.recompute_with_the_mode, and_its_callees=False)

    def begin(original: Original, frame: Any, recompute: Any, /, *args: Any) -> None:
        original(frame, partial(heard, recompute), *args)

    patches.wrap("_CheckpointFrame.__init__", begin)


def _hook_inductor(patches: Patches) -> None:
    patches.wrap("CompiledFxGraph.__call__", _run_inductors_code)


def _run_inductors_code(original: Original, compiled: Any, inputs: Any, /) -> Any:
    __tracebackhide__ = True
    return run_as_scheduled(schedule_of(compiled), partial(original, compiled), inputs)


def run_as_scheduled(schedule: Schedule, run: Original, inputs: Any) -> Any:
    """Calls `run(inputs)` with the mode off, and enters the schedule in its place."""
    __tracebackhide__ = True
    meter, mode = _meter, lifting.take_off()
    try:
        if meter is None or not (isinstance(mode, Ear) and mode.listener is meter):
            if meter is not None and threading.get_ident() != meter.thread:
                meter.hear_another_thread(sys._getframe())
            return run(inputs)
        finish = meter.begin_schedule(schedule, inputs)
        outputs = run(inputs)
        finish(outputs)
        return outputs
    finally:
        lifting.put_on(mode)


def _resize_storage(original: Original, storage: Any, /, *args: Any, **kwargs: Any) -> Any:
    """FSDP frees and refills parameters in this way, which is no op."""
    result = original(storage, *args, **kwargs)
    if _meter is not None:
        _meter.hear_resize(storage)
    return result


def _construct_tensor(original: Original, kind: type, /, *args: Any, **kwargs: Any) -> Any:
    """Once a mode has seen a new tensor as a plain one, torch refuses to make it an instance of a subclass."""
    __tracebackhide__ = True
    return (
        original(kind, *args, **kwargs)
        if kind is torch.Tensor
        else lifting.without_the_mode(original, kind, *args, **kwargs)
    )


def _with_lifted_nodes(original: Original) -> Original:
    @hidden_from_dynamo
    def lift(roots: Any) -> list[Any]:
        compiled_autograd = sys.modules.get("torch._dynamo.compiled_autograd")
        is_compiled = compiled_autograd is not None and compiled_autograd.compiled_autograd_enabled
        if _meter is None or not _meter.has_heard_lifted_op or is_compiled:
            return []
        with torch._C.DisableTorchFunction():
            return lifted_ops.lift_nodes(roots, _meter.hear_node)

    def run_backward(roots: Any, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        handles = lift(roots)
        try:
            return original(roots, *args, **kwargs)
        finally:
            for handle in handles:
                handle.remove()

    # Unlike with `wrap`, Dynamo still sees the user's hooks that autograd calls.
    return hidden_from_dynamo(run_backward, and_its_callees=False)


class _Tripwire:
    """Listens in other threads. Their ops have no place on one timeline, so the run only says that it is partial."""

    def hear(self, frame: FrameType | None, kind: OpKind, *call: Any, is_free: bool) -> None:
        if _meter is not None and not getattr(kind.op, "is_view", False):
            _meter.hear_another_thread(frame)


_TRIPWIRE = Ear(_Tripwire())


def _watch_thread(original: Original, thread: Any, /) -> Any:
    """An executor's threads outlive the test, so those are watched task by task."""
    is_executors = getattr(getattr(thread, "_target", None), "__module__", "") == "concurrent.futures.thread"
    return original(thread) if is_executors else _watch_task(original, thread)


def _watch_task(original: Original, /, *args: Any) -> Any:
    lifting.put_on(_TRIPWIRE)
    try:
        return original(*args)
    finally:
        lifting.take_off()


def _log_at_exit() -> None:
    def exit_now(original: Original, /, status: int) -> None:
        log()
        original(status)

    atexit.register(stop)
    atexit.register(log)
    Patches("run").wrap("_exit", exit_now)


def _start_in_fork() -> None:
    if _meter is not None and _settings is not None:
        start(*_settings, is_in_child=True)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_in_fork)
