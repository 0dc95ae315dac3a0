"""Hear each read of a tensor's value. On a GPU, such a read waits for all the queued work.

The listeners are kernels in torch's dispatcher, which pass each call on. They also hear the outside calls of
Inductor's code, and other threads, which the meter does not.
"""

from __future__ import annotations

import dis
import linecache
import re
import threading
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any

import torch

from pytest_torchtrace.capture.gpu.composites import aten_library
from pytest_torchtrace.capture.gpu.methods import HeardMethod
from pytest_torchtrace.capture.patching import Original, Patches, hidden_from_dynamo
from pytest_torchtrace.capture.reporting import reported
from pytest_torchtrace.capture.stacks import callers, in_graph, is_graph, is_users, module_of

# ATen's name for each read, and the user's.
_READS = {
    "_local_scalar_dense": "item",
    "equal": "equal",
    "allclose": "allclose",
    "nonzero": "a mask or nonzero",
    "masked_select": "masked_select",
    "_unique2": "unique",
    "unique_dim": "unique",
    "unique_consecutive": "unique_consecutive",
    "bincount": "bincount",
    "repeat_interleave.Tensor": "repeat_interleave",
    "_linalg_check_errors": "a check of a linalg result",
}
# What a CPU kernel reads for itself passes no key of autograd's, so this is heard there, except in inference mode.
_HEARD_AT_AUTOGRAD = ("_local_scalar_dense",)
_READS_IN_SOURCE = re.compile(r"\b(item|bool|int|float|complex|range|any|all|min|max)\b")


class _Thread(threading.local):
    is_inside_read = False


class Reads:
    def __init__(self, hear: Callable[[str, Any], None]) -> None:
        """`hear` gets the user's name for a read, and the tensor."""
        self._hear = hear
        self._thread = _Thread()

    def install(self, patches: Patches) -> None:
        library = aten_library(patches)
        for name in _READS:
            keys = ["BackendSelect", "AutogradCPU", "AutogradCUDA"] if name in _HEARD_AT_AUTOGRAD else ["BackendSelect"]
            for key in keys:
                library.impl(name, self._kernel(name, key), key, with_keyset=True)
        patches.wrap("_str", self._print)
        for name in ("tolist", "numpy"):
            patches.replace(
                f"Tensor.{name}", HeardMethod(name, lambda _, tensor, frame: partial(self._read_all, tensor))
            )

    @hidden_from_dynamo
    def _read_all(self, tensor: Any, method: Original, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        if not self._thread.is_inside_read:
            with reported("host_syncs"):
                self._hear("tolist or numpy", tensor)
        return method(*args, **kwargs)

    def _print(self, original: Original, tensor: Any, /, **options: Any) -> Any:
        """Only the first of its many reads has anything to wait for."""
        was_inside, self._thread.is_inside_read = self._thread.is_inside_read, True
        try:
            if not was_inside and not tensor.is_meta and not torch._subclasses.fake_tensor.is_fake(tensor):
                self._hear("printing", tensor)
            return original(tensor, **options)
        finally:
            self._thread.is_inside_read = was_inside

    def _kernel(self, name: str, key: str) -> Callable[..., Any]:
        packet, _, overload = name.partition(".")
        op = getattr(getattr(torch.ops.aten, packet), overload or "default")
        earlier = None if key == "BackendSelect" else torch.library.get_kernel(op, key)
        below = torch._C._dispatch_keyset_full_after(torch.DispatchKey.BackendSelect)

        is_last_chance = earlier is None and name in _HEARD_AT_AUTOGRAD

        @hidden_from_dynamo
        def listen(keys: Any, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            was_inside, self._thread.is_inside_read = self._thread.is_inside_read, True
            try:
                if not isinstance(tensor, torch.Tensor):  # A Python number, which torch had wrapped for the call.
                    return tensor if name == "_local_scalar_dense" else op(torch.tensor(tensor), *args, **kwargs)
                if not was_inside and (not is_last_chance or torch.is_inference_mode_enabled()):
                    with reported("host_syncs"):
                        if kwargs.get("output_size") is None and not _is_the_cpus_own(name, tensor, is_last_chance):
                            self._hear(_READS[name], tensor)
                if earlier is not None:
                    return earlier.call_boxed(keys, tensor, *args, **kwargs)
                with torch._C.DisableTorchFunction():
                    return op.redispatch(keys & below, tensor, *args, **kwargs)
            finally:
                self._thread.is_inside_read = was_inside

        return listen


def _is_the_cpus_own(name: str, tensor: Any, may_be_a_kernels: bool) -> bool:
    """Whether a GPU would not make this read."""
    frame = next((it for it in callers() if is_users(it) or module_of(it).startswith("torch.optim")), None)
    if name != "_local_scalar_dense" or frame is None:
        return False
    if (may_be_a_kernels or _is_python_float(tensor)) and in_graph():
        return True
    if torch._C._is_tracing():  # `torch.jit.trace` turns sizes into tensors, which stay on the host.
        return True
    frame = next((it for it in callers() if it is frame or is_graph(it)), frame)  # A graph has lines of its own.
    code = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    # `one_hot` checks its classes on the CPU only.
    return (may_be_a_kernels or "one_hot" in code) and not _spells_a_read(frame, code)


def _is_python_float(tensor: Any) -> bool:
    """Dynamo hands one to a graph as such a tensor, which stays on the CPU."""
    with torch._C.DisableTorchFunction():
        return bool(tensor.dim() == 0 and tensor.dtype == torch.float64)


def _spells_a_read(frame: FrameType, code: str) -> bool:
    """A test of truth is one. A call or an assignment to an element is one only if its line says so."""
    instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
    return not ("CALL" in instruction or instruction.startswith("STORE_")) or bool(_READS_IN_SOURCE.search(code))
