"""Answer, from the target's table, what Inductor asks of a GPU. Nothing here is undone: see `forking`."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch._prims_common import suggest_memory_format

from pytest_torchtrace.capture.gpu.gaps import Unpredictable
from pytest_torchtrace.capture.gpu.targets import Target
from pytest_torchtrace.capture.patching import Patches

# Positions in c10::DeviceType, which are part of torch's ABI.
_CPU, _CUDA = 0, 1
# These ask whether there is a GPU in order to choose code. The others would go on to use the device.
_CHOOSING = tuple(f"torch._inductor.{name}" for name in ("utils", "codegen", "kernel", "lowering"))


def true_for_callers(ask: Callable[..., Any], *modules: str) -> Callable[..., Any]:
    """Others get the real answer, above all a module that imports this function now and keeps it."""

    @functools.wraps(ask)
    def answer(*args: Any, **kwargs: Any) -> Any:
        return sys._getframe(1).f_globals.get("__name__", "").startswith(modules) or ask(*args, **kwargs)

    vars(answer).update((name, getattr(ask, name)) for name in ("cache_clear", "cache_info") if hasattr(ask, name))
    return answer


def pretend_gpu(patches: Patches, target: Target) -> None:
    _allow_fake_cuda_tensors(patches)
    _describe_device(patches, target)
    _describe_speed(patches, target)


def pretend_cudnn(patches: Patches) -> None:
    """cuDNN keeps a convolution channels-last. A build without it falls back to a kernel that does not."""

    def layout(input: Any, weight: Any, backend: Any) -> Any:
        if input.dtype == torch.float64:
            return torch.contiguous_format
        of_input = suggest_memory_format(input)
        return suggest_memory_format(weight) if of_input == torch.contiguous_format else of_input

    if torch.backends.cudnn.enabled:
        patches.replace("_conv_determine_backend_memory_format", layout)


def _allow_fake_cuda_tensors(patches: Patches) -> None:
    """Indexing and composite ops switch to their tensor's device, for which a CPU build has no guard at all.

    The guard for the CPU does nothing, like the one that a CUDA build installs when it finds no GPU.
    """
    library = ctypes.CDLL(str(next(Path(torch.__file__).with_name("lib").glob("libc10.*"))))
    guards = (ctypes.c_void_p * (_CUDA + 1)).in_dll(library, "_ZN3c104impl26device_guard_impl_registryE")
    guards[_CUDA] = guards[_CPU]
    patches.replace("_lazy_init", _always(None))
    patches.replace("init_gpu_context", _always(None))


def _describe_device(patches: Patches, target: Target) -> None:
    from torch._dynamo.device_interface import CudaInterface
    from torch._inductor.runtime import hints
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
                patches.replace(name, _always(answer), on=owner)
    patches.replace("hip", None)  # A ROCm build takes every CUDA device for AMD's.
    patches.replace("is_available", true_for_callers(_always(False), *_CHOOSING))
    patches.replace("synchronize", _needs_timing)
    patches.replace("set_driver_to_gpu", _always(None))
    _everywhere(patches, "has_triton", _always(True))
    for memo in (hints.DeviceProperties.create, *vars(_triton).values(), *vars(torch._inductor.utils).values()):
        if isinstance(getattr(memo, "__func__", memo), functools._lru_cache_wrapper):
            memo.cache_clear()


def _describe_speed(patches: Patches, target: Target) -> None:
    from torch._inductor import comm_analysis

    def tflops(dtype: Any) -> float:
        is_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
        return target.tflops(4 if dtype is None else dtype.itemsize, is_tf32=is_tf32)

    _everywhere(patches, "get_device_tflops", tflops)
    _everywhere(patches, "get_gpu_dram_gbps", _always(target.memory_gb_per_s))
    kinds = comm_analysis.NVIDIA_GPU_TYPE  # Volta, Ampere, Hopper, and in later versions Blackwell.
    generation = min(max(int(target.architecture) // 10 - 7, 0), max(kinds))
    patches.replace("get_gpu_type", _always(kinds(generation)))


def _everywhere(patches: Patches, name: str, replacement: object) -> None:
    """Many of torch's modules import these functions by name."""
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("torch.") and name in getattr(module, "__dict__", ()):
            patches.replace(name, replacement, on=module)


def _always(answer: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: answer


def _needs_timing(*args: Any) -> None:
    raise Unpredictable("Inductor chooses this code by timing it on the GPU")
