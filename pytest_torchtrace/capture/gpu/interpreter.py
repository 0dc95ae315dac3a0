"""Run a `@triton.jit` kernel in Triton's interpreter, in a process that also compiles kernels.

The interpreter expects to be switched on before Triton is imported. It rewires `triton.language`, in some versions
for good, and adds names to the kernel's module. Here all of that lasts for one launch.
"""

from __future__ import annotations

import functools
import inspect
import threading
import types
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy
import triton.language as tl
from triton.runtime import JITFunction, interpreter

from pytest_torchtrace.capture.gpu import numerics
from pytest_torchtrace.capture.patching import Patches

_one_at_a_time = threading.RLock()


def interpret(src: Any, grid: tuple[int, int, int], arguments: Sequence[Any]) -> None:
    kernel = getattr(src, "fn", None)
    if kernel is None or kernel.is_gluon():
        raise RuntimeError(f"{src.name} was compiled but not run: Triton's interpreter only runs @triton.jit kernels")
    bound = dict(zip(kernel.arg_names, arguments, strict=True))
    if any(type(value).__name__ == "FakeTensor" for value in arguments):
        return  # Under fake=True there are no values to compute.
    for name, value in bound.items():
        if getattr(value, "is_meta", False):
            raise RuntimeError(f"{src.name} was compiled but not run: {name} holds no data")
    call = inspect.BoundArguments(kernel.signature, bound)
    rewritten = functools.cache(_rewrite)
    # A GPU overflows and divides by zero in silence, above all in lanes that are masked off.
    with _one_at_a_time, Patches("gpu_interpreter") as patches, numpy.errstate(all="ignore"):
        _keep_language(patches)
        _call_device_functions(patches, rewritten)
        numerics.install(patches)
        try:
            interpreter.GridExecutor(rewritten(kernel.fn), kernel.arg_names, grid)(*call.args, **call.kwargs)
        except Exception as error:
            raise RuntimeError(
                f"{src.name} compiled for the target, but Triton's interpreter could not run it, "
                f"so its outputs are not written: {error}"
            ) from error


def _rewrite(function: Any) -> Any:
    """The interpreter's form of a function, with a copy of its globals that also holds its closure."""
    scope = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
    scope = {name: numerics.runnable(value) for name, value in scope.items()}
    # The interpreter rewires only the modules that it finds among the kernel's globals.
    scope.update(__torchtrace_language=tl, __torchtrace_core=tl.core)
    copy = types.FunctionType(function.__code__, scope, function.__name__, function.__defaults__, function.__closure__)
    copy.__qualname__ = "<interpreted>"  # Triton keeps a registry of kernels by this name.
    return interpreter.FunctionRewriter(copy).rewrite_ast()


def _keep_language(undo: ExitStack) -> None:
    for owner in (tl, tl.core, tl.math, tl.tensor, tl.dtype, tl.condition, tl.core.tensor_descriptor_base, JITFunction):
        undo.callback(_restore, owner, dict(vars(owner)))


def _restore(owner: Any, saved: dict[str, Any]) -> None:
    for name, value in list(vars(owner).items()):
        if name not in saved:
            if not isinstance(value, types.ModuleType):
                delattr(owner, name)
        elif value is not saved[name]:
            setattr(owner, name, saved[name])


def _call_device_functions(patches: Patches, rewritten: Callable[[Any], Any]) -> None:
    """`tl.sum`, `x.sum()` and the user's helpers are JIT functions, which refuse to be called from Python."""

    def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return rewritten(function.fn)(*args, **kwargs)

    def bind(function: Any, tensor: Any, owner: Any = None) -> Any:
        return function if tensor is None else functools.partial(function, tensor)

    patches.replace("JITFunction.__call__", call)
    JITFunction.__get__ = bind  # `_keep_language` removes it again.

    patch_tensor = interpreter._patch_lang_tensor

    def patch_with_index(*args: Any) -> None:
        patch_tensor(*args)
        # Triton 3.5 calls int() on an array of one element, which numpy refuses from 2.4 on.
        tl.tensor.__index__ = lambda tensor: int(tensor.handle.data.item())

    patches.replace("_patch_lang_tensor", patch_with_index)
