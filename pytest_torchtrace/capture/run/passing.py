"""Passing an op on from inside a dispatch mode, so that it runs as it would have without one.

While a mode runs, torch switches off everything that comes before it in the dispatcher. That is right for the op
itself, which has been through all that. But it is wrong for the ops that its kernel calls in turn.
"""

from __future__ import annotations

import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

import torch
from torch import DispatchKey, Tensor
from torch._C import _dispatch_tls_set_dispatch_key_excluded as set_excluded

from pytest_torchtrace.capture.run.lifted_ops import LIFTED_OPS
from pytest_torchtrace.trace import op_kinds

_AUTOCAST = (DispatchKey.AutocastCPU, DispatchKey.AutocastCUDA)
_AUTOGRAD = (DispatchKey.AutogradFunctionality, DispatchKey.AutogradOther, DispatchKey.ADInplaceOrView)
_AUTOGRAD_KERNELS = ("Autograd", "AutogradCPU", "AutogradCUDA")
_PLAIN = (Tensor, torch.nn.Parameter)
_NUMBERS = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
_LAZY_VIEWS = (DispatchKey.Conjugate, DispatchKey.Negative)
_TRANSFORMS = (
    *("FuncTorchDynamicLayerFrontMode", "FuncTorchDynamicLayerBackMode", "FuncTorchGradWrapper", "FuncTorchBatched"),
    *("FuncTorchVmapMode", "Batched", "VmapMode", "ZeroTensor"),
)
_BACKENDS = torch._C._dispatch_keyset_full_after(DispatchKey.BackendSelect)
_FOR_ALL_BACKENDS = (DispatchKey.CompositeExplicitAutogradNonFunctional, DispatchKey.CompositeExplicitAutograd)
_has_torch_function = torch.overrides.has_torch_function
_has_function_mode = torch._C._is_torch_function_mode_enabled
_profiler = torch.autograd.profiler


class Route:
    """How one of torch's ops is passed on."""

    def __init__(self, op: Any) -> None:
        self._op, has = op, self._has
        name = op.name().removeprefix("aten::")
        is_composite = has("CompositeImplicitAutograd")
        # It arrives whole where autograd is off, as under inference_mode.
        self.comes_apart = (
            is_composite and name not in LIFTED_OPS and not has("CPU", "CUDA", "CompositeExplicitAutograd")
        )
        calls_other_ops = is_composite or op_kinds.needs_formula(str(op.overloadpacket))
        # A kernel for one of these keys switches it off itself.
        self._autocast = [key for key in _AUTOCAST if calls_other_ops and not has(key.name)]
        # Without an autograd kernel of its own, a custom op runs with autograd on, and may take a gradient itself.
        self._keeps_autograd = op.namespace != "aten" and not (is_composite or has(*_AUTOGRAD_KERNELS))
        is_custom = op.namespace != "aten" and calls_other_ops
        self._tracks_views = (is_composite or is_custom or op._schema.is_mutable) and not has("ADInplaceOrView")
        self._reopened = [*_LAZY_VIEWS]
        if is_custom:  # Its kernel may be any program, with a `vmap` or a `grad` of its own.
            self._reopened += map(torch._C._dispatch_key_parse, _TRANSFORMS)
        elif has("ZeroTensor") and not (op.is_view or has("CPU")):  # It hands on a zero tangent, which has no memory.
            self._reopened.append(DispatchKey.ZeroTensor)
        self._takes_lists = any("Tensor" in str(it.type) and "List" in str(it.type) for it in op._schema.arguments)
        takes_numbers = torch._C._should_allow_numbers_as_tensors(name.partition(".")[0])
        tensors = (
            index for index, it in enumerate(op._schema.arguments) if str(it.type) == "Tensor" and not it.kwarg_only
        )
        self._tensor_positions = () if takes_numbers else tuple(tensors)
        self._is_plain = not (self._autocast or self._tracks_views or self._keeps_autograd)

    def run(self, args: Any, kwargs: dict[str, Any], kernel: Callable[..., Any] | None = None) -> Any:
        """`kernel` runs in place of the op."""
        __tracebackhide__ = True
        for key in self._reopened:
            set_excluded(key, False)
        for position in self._tensor_positions:
            if type(args[position]) in _NUMBERS:
                args = _with_tensor_at(position, args)
        is_profiled = _profiler._is_profiler_enabled
        has_torch_function = (
            _has_torch_function(tensor_arguments(args) if self._takes_lists else args) or _has_function_mode()
        )
        if self._is_plain and kernel is None and not (is_profiled or has_torch_function):
            return self._op._op(*args, **kwargs)
        with ExitStack() as stack:
            if has_torch_function:  # It has seen the call already.
                stack.enter_context(torch._C.DisableTorchFunction())
            if self._tracks_views:
                stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(DispatchKey.ADInplaceOrView, False))
            autocast = [key for key in _autocast_keys_that_were_on() if key in self._autocast]
            for key in autocast:
                stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
            if kernel is not None:
                stack.callback(setattr, _in_composite, "autocast", _in_composite.autocast)
                _in_composite.autocast = autocast
                return kernel(*args, **kwargs)
            # The profiler and autograd have seen the op already, and would take a new call of it for a second one.
            if (is_profiled or self._keeps_autograd) and (next_key := self._next_key(args, kwargs)):
                for key in _that_were_on(_AUTOGRAD) if self._keeps_autograd else ():
                    stack.enter_context(torch._C._SetExcludeDispatchKeyGuard(key, False))
                return self._op._op_dk(next_key, *args, **kwargs)
            return self._op(*args, **kwargs)

    def _next_key(self, args: Any, kwargs: dict[str, Any]) -> Any:
        """That of the kernel which the dispatcher would call, if no mode is left and all tensors are plain."""
        tensors = tensor_arguments((*args, *kwargs.values()))
        if torch._C._len_torch_dispatch_stack() or not all(type(tensor) in _PLAIN for tensor in tensors):
            return None
        if self._has(DispatchKey.BackendSelect):
            return DispatchKey.BackendSelect
        backends = {(torch._C._dispatch_keys(tensor) & _BACKENDS).highestPriorityTypeId() for tensor in tensors}
        if backends not in ({DispatchKey.CPU}, {DispatchKey.CUDA}):
            return None
        return next(filter(self._has, (*backends, *_FOR_ALL_BACKENDS)), None)

    def _has(self, *keys: Any) -> bool:
        return any(torch._C._dispatch_has_kernel_for_dispatch_key(self._op.name(), key) for key in keys)


def _with_tensor_at(position: int, args: Any) -> Any:
    """A mode gets a number in place of a tensor that torch had wrapped around one, as in TorchScript's constants."""
    number, others = args[position], tensor_arguments(args)
    dtype = torch.result_type(others[0], number) if others else _NUMBERS[type(number)]
    return (*args[:position], torch.scalar_tensor(number, dtype=dtype, device="cpu"), *args[position + 1 :])


def tensor_arguments(args: Any) -> list[Any]:
    listed = (item for value in args for item in (value if type(value) is list else [value]))
    return [item for item in listed if isinstance(item, Tensor)]


class _InComposite(threading.local):
    autocast: list[Any] | None = None  # The keys that are on inside the composite op that is being taken apart.


_in_composite = _InComposite()


def _autocast_keys_that_were_on() -> list[Any]:
    return _that_were_on(_AUTOCAST) if _in_composite.autocast is None else _in_composite.autocast


def _that_were_on(candidates: Iterable[Any]) -> list[Any]:
    """The keys that were on when the program called the op."""
    with torch._C._RestorePythonTLSSnapshot():
        keys = [key for key in candidates if not torch._C._dispatch_tls_is_dispatch_key_excluded(key)]
    if not keys:
        return []
    # Another mode or a tensor subclass switches them off for what it calls, whether or not we are there.
    is_nested = any(it.f_code.co_name == "__torch_dispatch__" for it, _ in traceback.walk_stack(sys._getframe()))
    return [] if is_nested else keys
