"""CUDA's autocast, for tensors that are on the CPU."""

from __future__ import annotations

import re
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from pytest_torchtrace.capture.gpu.composites import aten_library
from pytest_torchtrace.capture.patching import Original, Patches, hidden_from_dynamo

_KEY = "AutocastCPU"
_TWIN = {"cpu": "cuda", "cuda": "cpu"}
# The CPU's own ops for what cuDNN does in 16 bits.
_KEPT = ("aten::mkldnn_rnn_layer", "aten::_native_multi_head_attention")
_LISTS = re.compile(r"#define AT_FORALL_(LOWER_PRECISION_FP|FP32|FP32_SET_OPT_DTYPE|PROMOTE)\(_\)((?:.*\\\n)*.*)")
_ENTRY = re.compile(r"_\((\w+)(?:, (\w+))?\)")
_dropped: weakref.WeakSet[Any] = weakref.WeakSet()  # The contexts that torch disabled for want of a GPU.


def note_dropped(patches: Patches) -> None:
    """Has to be in place when a context is made, which for a decorator is on import."""

    def create(original: Original, context: Any, /, *args: Any, **kwargs: Any) -> None:
        original(context, *args, **kwargs)
        is_asked = args[2] if len(args) > 2 else kwargs.get("enabled", True)
        if context.device == "cuda" and is_asked and not torch.cuda.is_available():
            _dropped.add(context)

    patches.wrap("autocast.__init__", create)


def _enable_dropped(is_enabled: bool) -> None:
    for context in _dropped:
        context._enabled = is_enabled


class _Thread(threading.local):
    def __init__(self) -> None:
        self.asked: list[Any] = []  # For each open `autocast("cuda")`, its dtype, or None if it is a disabling one.
        self.saved: list[tuple[bool, Any]] = []


class Autocast:
    """Hears what `torch.autocast("cuda")` asks for, which torch drops where there is no GPU. `apply` grants it."""

    def __init__(self) -> None:
        self._thread = _Thread()
        self._is_applied = False

    def listen(self, patches: Patches) -> None:
        patches.wrap("autocast.__init__", self._create)
        note_dropped(patches)
        patches.wrap("autocast.__enter__", self._enter)
        patches.wrap("autocast.__exit__", self._exit)

    @property
    def dtype(self) -> Any:
        """The dtype in which a GPU would run a matmul now, or None outside autocast."""
        return self._thread.asked[-1] if self._thread.asked else None

    def apply(self, patches: Patches) -> None:
        """From now on "cuda" and "cpu" name one switch, since `x.device.type` is "cpu", and CUDA's lists hold."""
        self._is_applied = True
        _enable_dropped(True)
        patches.callback(_enable_dropped, False)
        library = aten_library(patches)
        on_the_cpu = set(torch._C._dispatch_get_registrations_for_dispatch_key(_KEY))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # That a kernel is overridden.
            for name in on_the_cpu - {*cuda_policies(), *_KEPT}:
                library.impl(name, torch.library.fallthrough_kernel, _KEY)
            for name, policy in cuda_policies().items():
                # Where the CPU lowers the precision too, its kernel stays, which casts a weight only once.
                if policy != "LOWER_PRECISION_FP" or name not in on_the_cpu:
                    library.impl(name, _kernel(name, policy), _KEY)

    def _create(
        self,
        original: Original,
        context: Any,
        /,
        device_type: Any,
        dtype: Any = None,
        enabled: Any = True,
        cache_enabled: Any = None,
    ) -> None:
        if device_type == "cuda" and self._is_applied:
            original(context, "cpu", dtype or torch.get_autocast_dtype("cuda"), enabled, cache_enabled)
            context.device = "cuda"
        else:
            original(context, device_type, dtype, enabled, cache_enabled)

    def _enter(self, original: Original, context: Any, /) -> Any:
        if context.device == "cuda":
            self._thread.asked.append(context.fast_dtype if context in _dropped else None)
        if self._is_applied and (twin := _TWIN.get(context.device)):
            self._thread.saved.append(_switch(twin, context._enabled, context.fast_dtype))
        return original(context)

    def _exit(self, original: Original, context: Any, /, *error: Any) -> Any:
        if context.device == "cuda" and self._thread.asked:
            self._thread.asked.pop()
        if self._thread.saved and (twin := _TWIN.get(context.device)):
            _switch(twin, *self._thread.saved.pop())
        return original(context, *error)


def _switch(device: str, is_on: bool, dtype: Any) -> tuple[bool, Any]:
    """Returns the state before."""
    before = torch.is_autocast_enabled(device), torch.get_autocast_dtype(device)
    torch.set_autocast_enabled(device, is_on)
    torch.set_autocast_dtype(device, dtype)
    return before


@cache
def cuda_policies() -> dict[str, str]:
    """What CUDA's autocast does to each op, such as "FP32" for "aten::exp". Every build of torch has this header."""
    header = Path(torch.__file__).with_name("include") / "ATen" / "autocast_mode.h"
    policies = {
        f"aten::{op}.{overload}".rstrip("."): policy
        for policy, entries in _LISTS.findall(header.read_text(encoding="utf-8"))
        for op, overload in _ENTRY.findall(entries)
    }
    if "aten::mm" not in policies:
        raise AttributeError(f"{header.name} no longer lists the ops of autocast")
    return policies


def _kernel(name: str, policy: str) -> Callable[..., Any]:
    packet, _, overload = name.removeprefix("aten::").partition(".")
    op = getattr(getattr(torch.ops.aten, packet), overload or "default")
    own_key = torch.DispatchKeySet(torch.DispatchKey.AutocastCPU)

    @hidden_from_dynamo
    def cast_and_call(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with torch._C._ExcludeDispatchKeyGuard(own_key), torch._C.DisableTorchFunction():
            if policy == "FP32_SET_OPT_DTYPE":
                has_dtype = any(isinstance(it, torch.dtype) for it in (*args, *kwargs.values()))
                if _is_castable(args[0]) and not has_dtype:
                    kwargs["dtype"] = torch.float32
                return op(*args, **kwargs)
            is_wide = policy == "FP32" or (policy == "PROMOTE" and torch.float32 in _dtypes((args, kwargs)))
            dtype = torch.float32 if is_wide else torch.get_autocast_dtype("cpu")
            args, kwargs = tree_map_only(_is_castable, lambda tensor: tensor.to(dtype), (args, kwargs))
            return op(*args, **kwargs)

    return cast_and_call


def _is_castable(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and value.dtype != torch.float64


def _dtypes(values: Any) -> Iterator[Any]:
    return (value.dtype for value in tree_leaves(values) if _is_castable(value))
