"""A Triton driver for a GPU that is not there. Kernels are compiled for it, and run in the interpreter."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from pytest_torchtrace.capture.gpu.gpu_only import run_as_one_launch
from pytest_torchtrace.capture.gpu.targets import Target
from pytest_torchtrace.capture.patching import Patches
from pytest_torchtrace.capture.triton.triton_compiles import nvidia_resources

_THREADS_PER_BLOCK = 1024


class _Device(int):
    """Device 0 to the user's code, but a key of its own in Triton's memory caches."""

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)


class Driver:
    def __init__(self, target: Target, cache: str) -> None:
        from triton.backends.compiler import GPUTarget

        self.predicted_for = target.name
        self.predicted_target = GPUTarget(target.backend, target.architecture, target.warp_size)
        self.device = _Device(0)
        self._cache = cache
        self._resources: dict[bytes, tuple[int | None, int | None]] = {}
        properties = {
            "max_shared_mem": target.shared_bytes,
            "max_num_regs": target.registers_per_multiprocessor,
            "multiprocessor_count": target.multiprocessors,
            "max_threads_per_sm": target.threads_per_multiprocessor,
            "warpSize": target.warp_size,
        }
        self.utils = SimpleNamespace(get_device_properties=lambda device: properties, load_binary=self._load_binary)

    def activate(self, undo: ExitStack) -> None:
        from triton import knobs

        undo.enter_context(Patches("gpu_launches")).replace("driver._active", self)
        # Assigning to the knob would also set TRITON_CACHE_DIR, which torch prints and child processes inherit.
        settings = vars(knobs.cache)
        undo.callback(settings.update, dict(settings))
        undo.callback(settings.pop, "dir", None)
        settings["dir"] = self._cache

    def get_current_target(self) -> Any:
        return self.predicted_target

    def get_current_device(self) -> int:
        return self.device

    def get_current_stream(self, device: int | None = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        return torch.device("cpu")

    def launcher_cls(self, src: Any, metadata: Any) -> Callable[..., None]:
        from triton.runtime.cache import get_cache_manager

        from pytest_torchtrace.capture.gpu.interpreter import interpret

        ir = next(Path(get_cache_manager(metadata.hash).cache_dir).glob("*.ttir"), None)
        has_matmul = ir is None or "tt.dot" in ir.read_text(encoding="utf-8")

        def launch(x: int, y: int, z: int, stream: int, handle: Any, packed: Any, about: Any, *rest: Any) -> None:
            enter, leave, *arguments = rest
            if enter is not None:
                enter(about)
            run_as_one_launch(metadata.name, has_matmul, arguments, lambda: interpret(src, (x, y, z), arguments))
            if leave is not None:
                leave(about)

        return launch

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"Triton's driver has no {name} under --torchtrace-target, where kernels do not run on a GPU"
        )

    def _load_binary(self, name: str, binary: bytes, shared: int, device: int) -> tuple[Any, ...]:
        """No module, so that Triton has nothing to unload once this driver is gone. It then asks at every launch."""
        if binary not in self._resources:
            self._resources[binary] = nvidia_resources(binary) if self.predicted_target.backend == "cuda" else (0, 0)
        return None, None, *self._resources[binary], _THREADS_PER_BLOCK
