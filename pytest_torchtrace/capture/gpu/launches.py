"""Send launches of hand-written kernels on CPU tensors to the stand-in driver."""

from __future__ import annotations

import functools
import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from pytest_torchtrace.capture.gpu.driver import Driver
from pytest_torchtrace.capture.gpu.gaps import report_gap
from pytest_torchtrace.capture.gpu.targets import Target
from pytest_torchtrace.capture.patching import hidden_from_dynamo, replace, when_imported
from pytest_torchtrace.capture.triton_records import compile_candidate

INTERPRETER_IS_ON = (
    "TRITON_INTERPRET is set, so Triton compiles nothing. Unset it: the target runs the interpreter itself"
)


def install(undo: ExitStack, target: Target, triton: Any) -> None:
    driver = Driver(target, undo.enter_context(tempfile.TemporaryDirectory(prefix="torchtrace-")))
    # Code that asks the driver about the device needs one all the time, but a real GPU keeps its own.
    has_gpu = _has_gpu()
    if not has_gpu:
        driver.activate(undo)
    jit, tuner = triton.runtime.JITFunction, triton.runtime.Autotuner
    run, bench = jit.run, tuner._bench
    touched: dict[int, Any] = {}

    @contextmanager
    def standing_in() -> Iterator[None]:
        with ExitStack() as stack:
            if has_gpu:
                driver.activate(stack)
            yield

    @hidden_from_dynamo
    def predicted_run(function: Any, *args: Any, **kwargs: Any) -> Any:
        if has_gpu and not _on_cpu(*args, *kwargs.values()):
            return run(function, *args, **kwargs)
        if id(function) not in touched:
            touched[id(function)] = function
            undo.callback(function.device_caches.pop, driver.device, None)
        with standing_in():
            return run(function, *args, **kwargs)

    def untimed(self: Any, *args: Any, config: Any, **kwargs: Any) -> Any:
        """Every candidate that fits the GPU is as fast as any other, so the first one runs."""
        if has_gpu and not _on_cpu(*args, *kwargs.values()):
            return bench(self, *args, config=config, **kwargs)
        if id(self) not in touched:
            touched[id(self)] = self
            replace(undo, self, "cache", dict(self.cache))
        try:
            with standing_in():
                compile_candidate(self, config, args, kwargs)._init_handles()
        except _rejections():
            return [math.inf] * 3
        return [1.0] * 3

    replace(undo, jit, "run", predicted_run)
    replace(undo, tuner, "_bench", untimed)
    undo.callback(triton.compiler.compiler.max_shared_mem.cache_clear)
    if triton.knobs.runtime.interpret:
        when_imported(undo, "triton.runtime.interpreter", functools.partial(_report_interpreted, undo, target))


def _has_gpu() -> bool:
    import torch

    return bool(torch.cuda.is_available())


def _on_cpu(*arguments: Any) -> bool:
    tensors = [getattr(argument, "base", argument) for argument in arguments]  # A descriptor wraps its tensor.
    return {tensor.device.type for tensor in tensors if hasattr(tensor, "untyped_storage")} == {"cpu"}


def _rejections() -> tuple[type[Exception], ...]:
    """What Triton's autotuner takes for a candidate that cannot run."""
    from triton.compiler.errors import CompileTimeAssertionFailure
    from triton.runtime.errors import OutOfResources, PTXASError

    return CompileTimeAssertionFailure, OutOfResources, PTXASError


def _report_interpreted(undo: ExitStack, target: Target, interpreter: Any) -> None:
    run: Callable[..., Any] = interpreter.InterpretedFunction.run
    reported = set()

    @hidden_from_dynamo
    def reported_run(function: Any, *args: Any, **kwargs: Any) -> Any:
        name = function.fn.__name__
        if name not in reported:
            reported.add(name)
            report_gap(target, name, INTERPRETER_IS_ON, kernel=name)
        return run(function, *args, **kwargs)

    replace(undo, interpreter.InterpretedFunction, "run", reported_run)
