"""Passing an op on from inside a dispatch mode, so that it runs as it would have without one.

While a mode runs, torch switches off everything that comes before it in the dispatcher. That is right for the op
itself, which has been through all that. But it is wrong for the ops that its kernel calls in turn.
"""

from __future__ import annotations

import builtins
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from types import FunctionType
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
_Excluding, _VIEW_TRACKING = torch._C._SetExcludeDispatchKeyGuard, DispatchKey.ADInplaceOrView
_profiler = torch.autograd.profiler


def _call_here(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    __tracebackhide__ = True
    return function(*args, **kwargs)


# On torch 2.16 a kernel's warning comes from the frame that passed its op on. Python's filters go by the name of that
# frame's module, so this function has globals of its own, where the ear puts the name of the module that ran the op.
CALLERS_GLOBALS: dict[str, Any] = {"__builtins__": builtins}
_call = FunctionType(_call_here.__code__, CALLERS_GLOBALS)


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
        autocast = self._autocast and [key for key in _autocast_keys_that_were_on() if key in self._autocast]
        if kernel is None and not (is_profiled or has_torch_function or autocast or self._keeps_autograd):
            if not self._tracks_views:
                return _call(self._op._op, args, kwargs)
            with _Excluding(_VIEW_TRACKING, False):
                return _call(self._op._op, args, kwargs)
        with ExitStack() as stack:
            if has_torch_function:  # It has seen the call already.
                stack.enter_context(torch._C.DisableTorchFunction())
            if self._tracks_views:
                stack.enter_context(_Excluding(_VIEW_TRACKING, False))
            for key in autocast:
                stack.enter_context(_Excluding(key, False))
            if kernel is not None:
                stack.callback(setattr, _in_composite, "autocast", _in_composite.autocast)
                _in_composite.autocast = autocast
                return _call(kernel, args, kwargs)
            # The profiler and autograd have seen the op already, and would take a new call of it for a second one.
            if (is_profiled or self._keeps_autograd) and (next_key := self._next_key(args, kwargs)):
                for key in _that_were_on(_AUTOGRAD) if self._keeps_autograd else ():
                    stack.enter_context(_Excluding(key, False))
                return _call(self._op._op_dk, (next_key, *args), kwargs)
            return _call(self._op._op, args, kwargs)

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
