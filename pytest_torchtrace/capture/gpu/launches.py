"""Send launches of hand-written kernels on CPU tensors to the stand-in driver."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from pytest_torchtrace.capture.gpu.driver import Driver
from pytest_torchtrace.capture.gpu.gaps import INTERPRETER_IS_ON, report_gap
from pytest_torchtrace.capture.gpu.targets import Target
from pytest_torchtrace.capture.patching import Patches, hidden_from_dynamo, installing, when_imported
from pytest_torchtrace.capture.triton.triton_records import compile_candidate


def install(undo: ExitStack, target: Target, triton: Any) -> None:
    with installing(undo, "gpu_launches") as patches:
        launches = _Launches(patches, target)
        patches.wrap("JITFunction.run", launches.run)
        # Not guarded: an error in the user's kernel must reach them as Triton raised it.
        patches.replace("Autotuner._bench", launches.untimed(triton.runtime.Autotuner._bench))
        patches.callback(triton.compiler.compiler.max_shared_mem.cache_clear)
        if triton.knobs.runtime.interpret:
            when_imported(
                patches,
                "triton.runtime.interpreter",
                lambda _: patches.wrap("InterpretedFunction.run", launches.report_interpreted),
            )


class _Launches:
    def __init__(self, patches: Patches, target: Target) -> None:
        self._patches = patches
        self._target = target
        self._driver = Driver(target, patches.enter_context(tempfile.TemporaryDirectory(prefix="torchtrace-")))
        self._touched: dict[int, Any] = {}  # Keeps each object alive, so that its id stays its own.
        # Code that asks the driver about the device needs one all the time, but a real GPU keeps its own.
        self._has_gpu = torch.cuda.is_available()
        if not self._has_gpu:
            self._driver.activate(patches)

    def run(self, original: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_for_real_gpu(args, kwargs):
            return original(function, *args, **kwargs)
        if self._is_first_use(function):
            self._patches.callback(function.device_caches.pop, self._driver.device, None)
        with self._standing_in():
            return original(function, *args, **kwargs)

    def untimed(self, bench: Callable[..., Any]) -> Callable[..., Any]:
        """Every candidate that fits the GPU is as fast as any other, so the first one runs."""
        from triton.compiler.errors import CompileTimeAssertionFailure
        from triton.runtime.errors import OutOfResources, PTXASError

        @hidden_from_dynamo
        def time_candidate(tuner: Any, /, *args: Any, config: Any, **kwargs: Any) -> Any:
            if self._is_for_real_gpu(args, kwargs):
                return bench(tuner, *args, config=config, **kwargs)
            if self._is_first_use(tuner):
                self._patches.replace("Autotuner.cache", dict(tuner.cache), on=tuner)
            try:
                with self._standing_in():
                    compile_candidate(tuner, config, args, kwargs)._init_handles()
            except (CompileTimeAssertionFailure, OutOfResources, PTXASError):  # As Triton's autotuner does.
                return [math.inf] * 3
            return [1.0] * 3

        return time_candidate

    def report_interpreted(self, original: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_first_use(function):
            report_gap(self._target, function.fn.__name__, INTERPRETER_IS_ON, kernel=function.fn.__name__)
        return original(function, *args, **kwargs)

    def _is_first_use(self, value: object) -> bool:
        is_first = id(value) not in self._touched
        self._touched[id(value)] = value
        return is_first

    def _is_for_real_gpu(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        tensors = (getattr(value, "base", value) for value in (*args, *kwargs.values()))  # A descriptor wraps one.
        return self._has_gpu and {it.device.type for it in tensors if hasattr(it, "untyped_storage")} != {"cpu"}

    @contextmanager
    def _standing_in(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._has_gpu:
                self._driver.activate(stack)
            yield
