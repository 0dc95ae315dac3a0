"""Answer, from the target's table, what Inductor asks of a GPU. Nothing here is undone: see `forking`."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pytest_torchtrace.capture.gpu.gaps import Unpredictable
from pytest_torchtrace.capture.gpu.targets import Target

# Positions in c10::DeviceType, which are part of torch's ABI.
_CPU, _CUDA = 0, 1


def true_for_callers(ask: Callable[..., Any], *modules: str) -> Callable[..., Any]:
    """Others get the real answer, above all a module that imports this function now and keeps it."""

    @functools.wraps(ask)
    def answer(*args: Any, **kwargs: Any) -> Any:
        return sys._getframe(1).f_globals.get("__name__", "").startswith(modules) or ask(*args, **kwargs)

    vars(answer).update((name, getattr(ask, name)) for name in ("cache_clear", "cache_info") if hasattr(ask, name))
    return answer


def pretend_gpu(target: Target) -> None:
    _allow_fake_cuda_tensors()
    _describe_device(target)
    _describe_speed(target)


def _allow_fake_cuda_tensors() -> None:
    """Indexing and composite ops switch to their tensor's device, for which a CPU build has no guard at all.

    The guard for the CPU does nothing, like the one that a CUDA build installs when it finds no GPU.
    """
    import torch

    library = ctypes.CDLL(str(next(Path(torch.__file__).with_name("lib").glob("libc10.*"))))
    guards = (ctypes.c_void_p * (_CUDA + 1)).in_dll(library, "_ZN3c104impl26device_guard_impl_registryE")
    guards[_CUDA] = guards[_CPU]
    torch.cuda._lazy_init = lambda: None
    torch._subclasses.fake_tensor.init_gpu_context = _always(None)


def _describe_device(target: Target) -> None:
    import torch
    from torch._dynamo.device_interface import CudaInterface
    from torch._inductor.runtime import hints, triton_helpers
    from torch.utils import _triton

    capability = divmod(int(target.architecture), 10)
    properties = SimpleNamespace(
        name=target.name.upper(),
        gcnArchName=target.name.upper(),
        major=capability[0],
        minor=capability[1],
        multi_processor_count=target.multiprocessors,
        max_threads_per_multi_processor=target.threads_per_multiprocessor,
        max_threads_per_block=1024,
        regs_per_multiprocessor=target.registers_per_multiprocessor,
        shared_memory_per_block=48 * 1024,
        shared_memory_per_block_optin=target.shared_bytes,
        shared_memory_per_multiprocessor=target.shared_bytes + 1024,
        warp_size=target.warp_size,
    )
    answers = {
        "get_device_properties": properties,
        "get_device_capability": capability,
        "get_device_name": properties.name,
        "is_bf16_supported": capability >= (8, 0),
        "current_device": 0,
    }
    for name, answer in answers.items():
        for owner in (torch.cuda, CudaInterface, CudaInterface.Worker):
            if hasattr(owner, name):
                setattr(owner, name, _always(answer))
    # Those who ask in order to choose code. The others would go on to use the device.
    choosing = (
        "torch._inductor.utils",
        "torch._inductor.codegen",
        "torch._inductor.kernel",
        "torch._inductor.lowering",
    )
    torch.cuda.is_available = true_for_callers(_always(False), *choosing)
    torch.cuda.synchronize = _needs_timing
    _everywhere("has_triton", _always(True))
    triton_helpers.set_driver_to_gpu = _always(None)
    for memo in (hints.DeviceProperties.create, *vars(_triton).values(), *vars(torch._inductor.utils).values()):
        if isinstance(getattr(memo, "__func__", memo), functools._lru_cache_wrapper):
            memo.cache_clear()


def _describe_speed(target: Target) -> None:
    import torch
    from torch._inductor import comm_analysis

    def tflops(dtype: Any) -> float:
        if dtype is not None and dtype.itemsize <= 2:
            return target.tflops_16_bit
        is_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
        return target.tflops_16_bit / 2 if is_tf32 else target.tflops_32_bit

    _everywhere("get_device_tflops", tflops)
    _everywhere("get_gpu_dram_gbps", _always(target.memory_gb_per_s))
    kinds = comm_analysis.NVIDIA_GPU_TYPE  # Volta, Ampere, Hopper, and in later versions Blackwell.
    comm_analysis.get_gpu_type = _always(kinds(min(max(int(target.architecture) // 10 - 7, 0), max(kinds))))


def _everywhere(name: str, replacement: object) -> None:
    """Many of torch's modules import these functions by name."""
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("torch.") and name in getattr(module, "__dict__", ()):
            setattr(module, name, replacement)


def _always(answer: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: answer


def _needs_timing(*args: Any) -> None:
    raise Unpredictable("Inductor chooses this code by timing it on the GPU")
