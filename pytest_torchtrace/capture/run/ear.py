"""The dispatch mode that hears each op. torch takes it off while it compiles, and puts it back for whatever runs."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import FrameType, FunctionType
from typing import Any, Protocol

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass_type

from pytest_torchtrace.capture.cost.op_by_op import OpKind, kind_of
from pytest_torchtrace.capture.patching import hidden_from_dynamo
from pytest_torchtrace.capture.run.lifted_ops import lift_forward_derivatives, unwrapped
from pytest_torchtrace.capture.run.lifting import Mode, put_on, take_off
from pytest_torchtrace.capture.run.passing import CALLERS_GLOBALS, Route, tensor_arguments

_COMPOSITE = torch.DispatchKey.CompositeImplicitAutograd
_JIT_TRACER = torch._C._dispatch_key_parse("Tracer")
_TRACERS = (torch._C._TorchDispatchModeKey.PROXY, torch._C._TorchDispatchModeKey.FUNCTIONAL)
_DisableTorchFunction, _modes_below_us = torch._C.DisableTorchFunction, torch._C._len_torch_dispatch_stack
_compilers = torch._guards._TLS  # `TracingContext.try_get()` reads it in five times as long.
_jit_tracing_state = torch._C._get_tracing_state
_Function = FunctionType | functools.partial | torch.fx.GraphModule


class Listener(Protocol):
    def hear(
        self, frame: FrameType | None, kind: OpKind, args: Any, kwargs: dict[str, Any], result: Any, *, is_free: bool
    ) -> None:
        """Called after an op has run. It never raises. `is_free` says that the op's work was heard by itself."""


class Ear(Mode):
    def __init__(self, listener: Listener) -> None:
        super().__init__()
        self.listener = listener

    def dispatch(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        __tracebackhide__ = True
        kwargs = kwargs or {}
        kind, route = _known.get(id(op)) or _learn(op)
        if kind is None or _is_tracing():
            if _jit_tracing_state() is not None:  # It records a convolution by the op that this one calls.
                torch._C._dispatch_tls_set_dispatch_key_excluded(_JIT_TRACER, False)
            return op(*args, **kwargs)
        if types and any(map(is_traceable_wrapper_subclass_type, types)):
            return NotImplemented  # The subclass goes first, and we hear what it does with the tensors that it holds.
        try:
            frame = sys._getframe(1)
            CALLERS_GLOBALS["__name__"] = frame.f_globals.get("__name__", "<string>")
        except ValueError:  # One of autograd's own threads.
            frame = None
        is_free = False
        if route is None:
            result, is_free = self._run_higher_order(op, args, kwargs)
        elif route.comes_apart and all(map(_is_dense, tensor_arguments(args))):
            return route.run(args, kwargs, functools.partial(self._heard, op._op_dk, _COMPOSITE))
        else:
            result = route.run(args, kwargs)
        self.listener.hear(frame, kind, args, kwargs, result, is_free=is_free)
        return result

    def run_whole(self, op: Any, args: Any, kwargs: dict[str, Any], run: Callable[[], Any]) -> Any:
        __tracebackhide__ = True
        result = run()
        if not _is_tracing():
            with _DisableTorchFunction():
                operands, results = unwrapped(args), unwrapped(result)
                self.listener.hear(sys._getframe(2), kind_of(op), operands, kwargs, results, is_free=False)
        return result

    def _run_higher_order(self, op: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, bool]:
        """An op such as `cond` refuses to run under a mode, so the mode is on only in the functions that it calls."""
        __tracebackhide__ = True
        is_real = not torch._C._len_torch_dispatch_stack() and not op.name().startswith("flex_attention")
        if not (is_real and any(isinstance(value, _Function) for value in args)):
            return op(*args, **kwargs), False
        return op(*(_Heard(self, it) if isinstance(it, _Function) else it for it in args), **kwargs), True

    def _heard(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        put_on(self)
        try:
            return function(*args, **kwargs)
        finally:
            take_off()


# Within the class, torch would wrap it in a way that imports Dynamo, which a test that never compiles should not pay.
Ear.__torch_dispatch__ = hidden_from_dynamo(Ear.dispatch)


class _Heard:
    """A function that runs with the mode on."""

    def __init__(self, ear: Ear, function: Callable[..., Any]) -> None:
        self._ear, self._function = ear, function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        return self._ear._heard(self._function, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)


_known: dict[int, tuple[OpKind | None, Route | None]] = {}


def _learn(op: Any) -> tuple[OpKind | None, Route | None]:
    """An op has no kind if it only asks about a tensor or marks a place, and no route if it is of a higher order."""
    kind = kind_of(op)  # It keeps the op, and so its id.
    if kind.name == "aten.is_same_size":  # It is how a mode learns that a tensor gets a tangent.
        lift_forward_derivatives()
    if isinstance(op, torch._ops.HigherOrderOperator):
        _known[id(op)] = kind, None
    elif op.namespace in ("prim", "profiler") or not torch._C._dispatch_has_kernel(op.name()):
        _known[id(op)] = None, None
    else:
        _known[id(op)] = kind, Route(op)
    return _known[id(op)]


def _is_tracing() -> bool:
    # `jit.trace` pauses while an op of the program runs. At other times it would record our look at a tensor's shape.
    if _compilers.__dict__.get("tracing_context") is not None or _jit_tracing_state() is not None:
        return True
    return bool(_modes_below_us()) and any(map(torch._C._get_dispatch_mode, _TRACERS))


def _is_dense(tensor: Any) -> bool:
    """Other tensors may have kernels of their own for a composite op."""
    is_ordinary = type(tensor) in (torch.Tensor, torch.nn.Parameter) or torch._subclasses.fake_tensor.is_fake(tensor)
    return is_ordinary and tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)
