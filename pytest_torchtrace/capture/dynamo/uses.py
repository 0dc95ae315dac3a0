"""How compiled functions are used: with which backend, on how many modules, and under which stance.

Torch logs none of this. Without it, a call that now runs eagerly looks like a recompile that was cured.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Mapping
from types import MethodType
from typing import Any

import torch
from torch._dynamo import eval_frame

from pytest_torchtrace.capture.dynamo.frames import compiled_calls, is_module, name_of, unwrap
from pytest_torchtrace.capture.emit import emit
from pytest_torchtrace.capture.patching import Original, Patches
from pytest_torchtrace.records import names

_EAGER_STANCES = ("force_eager", "eager_on_recompile", "eager_then_compile")
_MOST_MODULES = 256


def install(patches: Patches) -> None:
    calls = _Calls()

    def callback_from_stance(original: Original, /, *args: Any, **kwargs: Any) -> Any:
        """Dynamo calls this at the start of each compiled function and of each disabled one."""
        frame = sys._getframe(1)
        while frame.f_globals is not vars(eval_frame) and frame.f_back:
            frame = frame.f_back
        if frame.f_code.co_name == "compile_wrapper":
            calls.note_compiled(frame.f_locals)
        return original(*args, **kwargs)

    patches.wrap("_callback_from_stance", callback_from_stance)
    patches.wrap("OutputGraph.call_user_compiler", _call_backend)
    # Hooks go in during the first compile, when its call has already begun.
    for frame in compiled_calls():
        calls.note_compiled(frame.f_locals)


class _Calls:
    """Logs only what is new, so that a training loop does not fill the trace."""

    def __init__(self) -> None:
        self._modules: dict[tuple[object, int], weakref.ref[Any]] = {}
        self._seen: set[object] = set()

    def note_compiled(self, variables: Mapping[str, Any]) -> None:
        function, stance = variables["fn"], eval_frame._stance.stance
        if stance in _EAGER_STANCES and (name := name_of(unwrap(function)[0]), stance) not in self._seen:
            self._seen.add((name, stance))
            emit(names.USE, {"function": name, "stance": stance})
        module = _module_of(function, variables["args"])
        if module is None or len(self._modules) >= _MOST_MODULES:
            return
        key = getattr(function, "__code__", None), id(module)
        if key not in self._modules or self._modules[key]() is not module:
            self._modules[key] = weakref.ref(module)
            emit(names.USE, {"function": name_of(unwrap(function)[0]), "modules": 1})


def _module_of(function: Any, arguments: tuple[Any, ...]) -> Any:
    """The module that is called, or else the first that the function is given."""
    if type(function) is MethodType:
        owner = function.__self__
    elif getattr(getattr(function, "__code__", None), "co_name", "") == "inner":  # Around one of torch's own modules.
        owner = unwrap(function)[0]
    else:
        owner = function
    return next((value for value in (owner, *arguments[:4]) if is_module(value)), None)


def _call_backend(original: Original, /, output: Any, *args: Any, **kwargs: Any) -> Any:
    if not output.export:
        call = next(compiled_calls(), None)
        keywords = list(call.f_locals["kwargs"]) if call else []
        emit(names.BACKEND, describe_backend(output.compiler_fn) | {"keywords": keywords})
    return original(output, *args, **kwargs)


def describe_backend(backend: Any) -> dict[str, object]:
    wrappers = (torch._TorchCompileInductorWrapper, torch._TorchCompileWrapper)
    while type(backend) not in wrappers:
        # DDP's optimizer hands each part of the graph to the real backend.
        behind_ddp = getattr(getattr(backend, "__self__", None), "backend_compile_fn", None)
        inner = behind_ddp or getattr(backend, "__dict__", {}).get("_torchdynamo_orig_backend")
        if inner is None:
            return {"name": _name_of_backend(backend)}
        backend = inner
    if type(backend) is torch._TorchCompileInductorWrapper:
        mode, options = _mode_among(backend.config)
        name = backend.compiler_name
    else:
        mode, options = backend.kwargs.get("mode", ""), backend.kwargs.get("options", {})
        # For a backend without a name, torch takes its repr.
        name = backend.compiler_name if backend.compiler_name.isidentifier() else _name_of_backend(backend.compiler_fn)
    # Other values, such as a folder or a pass, may differ from run to run.
    shown = [f"{key}={value}" if type(value) in (bool, int) else str(key) for key, value in options.items()]
    return {"name": name, "mode": str(mode), "options": sorted(shown)}


def _name_of_backend(backend: Any) -> str:
    function = backend.func if isinstance(backend, functools.partial) else backend
    return str(getattr(function, "__name__", type(function).__name__))


def _mode_among(options: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The mode and the other options. Inductor's wrapper keeps only the options that a mode stands for."""
    from torch._inductor import list_mode_options

    modes = {mode: own for mode, own in list_mode_options().items() if own and own.items() <= options.items()}
    mode = max(modes, key=lambda mode: len(modes[mode]), default="")
    return mode, {key: value for key, value in options.items() if key not in modes.get(mode, ())}
