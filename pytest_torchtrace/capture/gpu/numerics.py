"""Where Triton's interpreter would give wrong numbers or none: bfloat16, and the functions of libdevice."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from pytest_torchtrace.capture.patching import replace

_LIBDEVICE_MODULES = tuple(f"triton.language.extra{vendor}.libdevice" for vendor in ("", ".cuda", ".hip"))
_SAME_IN_TORCH = (
    "abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2 expm1 floor fmod hypot "
    "isinf isnan lgamma log log10 log1p log2 nextafter pow rsqrt signbit sin sinh sqrt tan tanh trunc"
)
_TORCH_NAMES = {name: name for name in _SAME_IN_TORCH.split()} | {
    "rint": "round",
    "nearbyint": "round",
    "div_rn": "div",
    "fast_dividef": "div",
    "fast_expf": "exp",
    "fast_logf": "log",
    "fast_tanhf": "tanh",
}


def install(undo: ExitStack) -> None:
    _compute_bfloat16(undo)
    for module in filter(None, map(sys.modules.get, _LIBDEVICE_MODULES)):
        for name, value in list(vars(module).items()):
            if (replacement := runnable(value)) is not value:
                replace(undo, module, name, replacement)


def runnable(value: Any) -> Any:
    """For a function of libdevice, which is an empty stub outside the compiler, one that computes. Else the value."""
    if inspect.isfunction(value) and value.__module__ in _LIBDEVICE_MODULES:
        return functools.partial(_libdevice, value.__name__)
    return value


def _libdevice(name: str, *operands: Any) -> Any:
    import numpy
    import torch
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle, interpreter_semantic

    if name not in _TORCH_NAMES:
        raise NotImplementedError(f"libdevice.{name} is not supported")
    tensors = [interpreter_semantic.to_tensor(operand) for operand in operands]
    result = getattr(torch, _TORCH_NAMES[name])(*(torch.from_numpy(numpy.array(t.handle.data)) for t in tensors))
    dtype = tl.int1 if result.dtype == torch.bool else tensors[0].dtype
    data = result.numpy() if dtype == tl.int1 else result.numpy().astype(tensors[0].handle.data.dtype)
    is_block = any(tensor.type.is_block() for tensor in tensors)
    return tl.tensor(TensorHandle(data, dtype), tl.block_type(dtype, list(data.shape)) if is_block else dtype)


def _compute_bfloat16(undo: ExitStack) -> None:
    """The interpreter stores bfloat16 in uint16, and would add those bit patterns as integers."""
    import triton.language as tl
    from triton.runtime import interpreter

    builder = interpreter.interpreter_builder
    for name in ("binary_op", "unary_op", "ternary_op", "create_fma"):
        replace(undo, builder, name, _in_float32(getattr(builder, name)))
    dot, add_up = builder.create_dot, interpreter.ReduceOps.sum
    replace(undo, builder, "create_dot", lambda *args: dot(*map(_widened, args)))
    for name in ("cast_impl", "create_fp_to_fp"):
        replace(undo, builder, name, _casting(getattr(builder, name)))
    if not hasattr(builder, "get_bf16"):  # Triton 3.5
        builder.get_bf16 = lambda value: _narrowed(builder.get_fp32(value))
        undo.callback(delattr, builder, "get_bf16")

    def sum_in_float32(reduction: Any, tensor: Any) -> Any:
        if tensor.dtype != tl.bfloat16:
            return add_up(reduction, tensor)
        return add_up(reduction, tensor.to(tl.float32)).to(tl.bfloat16)

    replace(undo, interpreter.ReduceOps, "sum", sum_in_float32)


def _in_float32(operation: Callable[..., Any]) -> Callable[..., Any]:
    def compute(*args: Any) -> Any:
        if not any(map(_is_bfloat16, args)):
            return operation(*args)
        result = operation(*map(_widened, args))
        return result if result.data.dtype == bool else _narrowed(result)

    return compute


def _casting(cast: Callable[..., Any]) -> Callable[..., Any]:
    def convert(handle: Any, to: Any, *rounding: Any) -> Any:
        import triton.language as tl

        if _is_bfloat16(handle):
            handle = _widened(handle)
            if to.scalar == tl.float32:
                return handle
        if to.scalar != tl.bfloat16 or "RTZ" in str(rounding):
            return cast(handle, to, *rounding)
        return _narrowed(cast(handle, tl.float32, *rounding) if handle.dtype.scalar.is_fp8() else handle)

    return convert


def _is_bfloat16(value: Any) -> bool:
    # The result of a comparison keeps the type of its operands.
    return hasattr(value, "data") and value.dtype.scalar.is_bf16() and value.data.dtype != bool


def _widened(value: Any) -> Any:
    import numpy
    import triton.language as tl

    if not _is_bfloat16(value):
        return value
    return type(value)((value.data.astype(numpy.uint32) << 16).view(numpy.float32), tl.float32)


def _narrowed(handle: Any) -> Any:
    """Rounds to the nearest, as a GPU does. The interpreter's own cast cuts off."""
    import numpy
    import torch
    import triton.language as tl

    rounded = torch.from_numpy(numpy.array(handle.data, dtype=numpy.float32)).bfloat16()
    return type(handle)(rounded.view(torch.uint16).numpy(), tl.bfloat16)
