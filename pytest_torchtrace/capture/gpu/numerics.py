"""Where Triton's interpreter would give wrong numbers or none: bfloat16, fp8, and the functions of libdevice."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy
import torch
import triton.language as tl
from triton.runtime.interpreter import ReduceOps, ScanOps, TensorHandle, interpreter_builder, interpreter_semantic

from pytest_torchtrace.capture.patching import Patches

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
_NARROW_FLOATS = {
    "bf16": "bfloat16",
    "fp8e4nv": "float8_e4m3fn",
    "fp8e5": "float8_e5m2",
    "fp8e4b8": "float8_e4m3fnuz",
    "fp8e5b16": "float8_e5m2fnuz",
}


def install(patches: Patches) -> None:
    _compute_narrow_floats(patches)
    for module in filter(None, map(sys.modules.get, _LIBDEVICE_MODULES)):
        for name, value in list(vars(module).items()):
            if (replacement := runnable(value)) is not value:
                patches.callback(vars(module).update, {name: value})
                vars(module)[name] = replacement


def runnable(value: Any) -> Any:
    """For a function of libdevice, which is an empty stub outside the compiler, one that computes. Else the value."""
    if inspect.isfunction(value) and value.__module__ in _LIBDEVICE_MODULES:
        return functools.partial(_libdevice, value.__name__)
    return value


def _libdevice(name: str, *operands: Any) -> Any:
    if name not in _TORCH_NAMES:
        raise NotImplementedError(f"libdevice.{name} is not supported")
    tensors = [interpreter_semantic.to_tensor(operand) for operand in operands]
    result = getattr(torch, _TORCH_NAMES[name])(*(torch.from_numpy(numpy.array(t.handle.data)) for t in tensors))
    dtype = tl.int1 if result.dtype == torch.bool else tensors[0].dtype
    data = result.numpy() if dtype == tl.int1 else result.numpy().astype(tensors[0].handle.data.dtype)
    is_block = any(tensor.type.is_block() for tensor in tensors)
    return tl.tensor(TensorHandle(data, dtype), tl.block_type(dtype, list(data.shape)) if is_block else dtype)


def _compute_narrow_floats(patches: Patches) -> None:
    """The interpreter stores bfloat16 and fp8 in unsigned integers, and would add and compare those bit patterns."""
    builder = interpreter_builder
    for name in ("binary_op", "unary_op", "ternary_op", "create_fma"):
        patches.replace(f"interpreter_builder.{name}", _in_float32(getattr(builder, name)))
    dot = builder.create_dot
    patches.replace("interpreter_builder.create_dot", lambda *args: dot(*map(_widened, args)))
    plain_cast = builder.cast_impl
    for name in ("cast_impl", "create_fp_to_fp"):
        patches.replace(f"interpreter_builder.{name}", _casting(getattr(builder, name), plain_cast))
    if not hasattr(builder, "get_bf16"):  # Triton 3.5
        builder.get_bf16 = lambda value: _narrowed(builder.get_fp32(value), tl.bfloat16)
        patches.callback(delattr, builder, "get_bf16")
    # These hand the bits to numpy. Any other reduction or scan calls its combining function, and so the ops above.
    for owner, names in ((ReduceOps, ("sum", "min_max")), (ScanOps, ("cumsum", "cumprod"))):
        for name in names:
            patches.replace(f"{owner.__name__}.{name}", _reducing_in_float32(getattr(owner, name)))


def _in_float32(operation: Callable[..., Any]) -> Callable[..., Any]:
    def compute(*args: Any) -> Any:
        narrow = next(filter(_is_narrow, args), None)
        if narrow is None:
            return operation(*args)
        result = operation(*map(_widened, args))
        return result if result.data.dtype == bool else _narrowed(result, narrow.dtype.scalar)

    return compute


def _reducing_in_float32(operation: Callable[..., Any]) -> Callable[..., Any]:
    def compute(reduction: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if not _is_narrow(tensor.handle):
            return operation(reduction, tensor, *args, **kwargs)

        def narrow(result: Any) -> Any:
            return result.to(tensor.dtype) if result.dtype.is_floating() else result  # An index stays as it is.

        found = operation(reduction, tensor.to(tl.float32), *args, **kwargs)
        return [*map(narrow, found)] if isinstance(found, (list, tuple)) else narrow(found)

    return compute


def _casting(cast: Callable[..., Any], plain_cast: Callable[..., Any]) -> Callable[..., Any]:
    def convert(handle: Any, to: Any, *rounding: Any) -> Any:
        towards_zero = "RTZ" in str(rounding)
        if to.scalar.is_bf16() or to.scalar.is_fp8():
            return _narrowed(_widened(handle), to.scalar, towards_zero=towards_zero)
        if _is_narrow(handle) and not (towards_zero and to.scalar.is_fp16()):
            return plain_cast(_widened(handle), to)
        return cast(_widened(handle), to, *rounding)

    return convert


def _is_narrow(value: Any) -> bool:
    if not hasattr(value, "data"):
        return False
    # The result of a comparison keeps the type of its operands.
    return bool((value.dtype.scalar.is_bf16() or value.dtype.scalar.is_fp8()) and value.data.dtype != bool)


def _in_torch(dtype: Any) -> Any:
    if dtype.name not in _NARROW_FLOATS:
        raise NotImplementedError(f"{dtype.name} is not supported")
    return getattr(torch, _NARROW_FLOATS[dtype.name])


def _widened(value: Any) -> Any:
    if not _is_narrow(value):
        return value
    bits = torch.from_numpy(numpy.array(value.data))
    return type(value)(bits.view(_in_torch(value.dtype.scalar)).float().numpy(), tl.float32)


def _narrowed(handle: Any, to: Any, *, towards_zero: bool = False) -> Any:
    """Rounds to the nearest even, and saturates fp8. The interpreter's own cast cuts off, or drops the carry."""
    dtype = _in_torch(to)
    exact = torch.from_numpy(numpy.array(handle.data, dtype=numpy.float32))
    if to.is_fp8():
        exact = exact.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)
    rounded = exact.to(dtype)
    bits = rounded.view(torch.uint8 if to.is_fp8() else torch.uint16).numpy()
    if towards_zero:
        if str(dtype).endswith("fnuz"):  # The step from its least negative number would end on NaN.
            raise NotImplementedError(f"rounding {to.name} towards zero is not supported")
        bits -= (rounded.float().abs() > exact.abs()).numpy()
    return type(handle)(bits, to)
