"""Describe values as far as Dynamo's guards look at them: all but the contents of tensors."""

from __future__ import annotations

import enum
import functools
import hashlib
from collections import deque
from contextlib import suppress
from itertools import islice
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

_PLAIN = (type(None), int, float, complex, str, bytes, range, slice, enum.Enum, torch.dtype, torch.device)
_DEEPEST = 8  # An attribute such as a logger leads to half of the process.
_MOST_ITEMS = 1000

State = dict[tuple[str, str], object]  # By the path of a module and the name of its attribute.


def digest(description: object) -> str:
    return hashlib.sha256(repr(description).encode(errors="backslashreplace")).hexdigest()


class Describer:
    """Gives equal descriptions to values that are alike, in any process, and collects what it meets on the way."""

    def __init__(self) -> None:
        self.tensors: list[Any] = []
        self.code: dict[int, Any] = {}  # Modules, classes and functions, by their ids.
        self.contents: State = {}  # Like `state_of`, but it also tells if a tensor has been written to.
        self._numbers: dict[int, tuple[int, object]] = {}  # It holds each value, so that no other gets its id.

    def state_of(self, model: Any) -> State:
        """The description of each attribute of each module."""
        modules = dict(model.named_modules())
        self.code.update({id(module): module for module in modules.values()})
        self._numbers.update({id(module): (number, module) for number, module in enumerate(modules.values())})
        state: State = {}
        for path, module in modules.items():
            state[path, "__class__"] = self.contents[path, "__class__"] = self.describe(type(module))
            for name, value in vars(module).items():
                # Hooks are kept under numbers that count on through the whole process.
                is_hooks = name.endswith("_hooks") and isinstance(value, dict)
                known = len(self.tensors)
                state[path, name] = self.describe(list(value.values()) if is_hooks else value)
                self.contents[path, name] = state[path, name], [_version(it) for it in self.tensors[known:]]
        return state

    def describe(self, value: Any, depth: int = 0) -> object:
        kind = type(value)  # Not isinstance, which would run the user's `__class__`.
        if issubclass(kind, _PLAIN):
            return repr(value)
        if issubclass(kind, dict | list | tuple | set | frozenset | deque) and depth < _DEEPEST:
            return kind.__name__, len(value), self._items(value, depth + 1)
        if issubclass(kind, type | FunctionType | torch.nn.Module):
            self.code[id(value)] = value
        if issubclass(kind, type | ModuleType | BuiltinFunctionType):
            return value.__name__
        if id(value) in self._numbers:
            return self._numbers[id(value)][0]
        self._numbers[id(value)] = len(self._numbers), value
        if issubclass(kind, torch.Tensor):
            self.tensors.append(value)
            return kind.__name__, _metadata(value), self._items(vars(value), depth + 1)
        return kind.__name__, self._items(_parts(value), depth + 1) if depth < _DEEPEST else None

    def _items(self, values: Any, depth: int) -> list[object]:
        if isinstance(values, dict):
            pairs = list(islice(dict.items(values), _MOST_ITEMS))
            return [(self.describe(key, depth), self.describe(value, depth)) for key, value in pairs]
        items = [self.describe(value, depth) for value in list(islice(values, _MOST_ITEMS))]
        return sorted(items, key=repr) if isinstance(values, set | frozenset) else items


def _metadata(tensor: Any) -> object:
    with torch._C.DisableTorchFunction():
        sizes = None if tensor.is_nested else tuple(tensor.size())  # A lazy parameter has no `shape`.
        strides = tensor.stride() if sizes and tensor.layout == torch.strided else None
        return tensor.dtype, tensor.device, tensor.layout, sizes, strides, tensor.requires_grad, tensor.is_inference()


def history_of(tensor: Any) -> Any:
    """Its `grad_fn`, or None. torch raises for some views whose base has been changed in place."""
    with suppress(RuntimeError), torch._C.DisableTorchFunction():
        return tensor.grad_fn
    return None


def _version(tensor: Any) -> object:
    """An optimizer's steps do not count. A tensor with a history is never the same, since a backward uses it up."""
    with torch._C.DisableTorchFunction():
        if issubclass(type(tensor), torch.nn.Parameter) or tensor.is_inference():
            return None
        return tensor._version if history_of(tensor) is None else object()


def _parts(value: Any) -> Any:
    """What an object holds. Only its own storage is read, since a property could have effects."""
    kind = type(value)
    if kind is FunctionType:
        cells = [cell.cell_contents for cell in value.__closure__ or () if "empty>" not in repr(cell)]
        return [value.__code__.co_filename, value.__code__.co_firstlineno, value.__defaults__, *cells]
    if kind is MethodType:
        return [value.__func__, value.__self__]
    if kind is functools.partial:
        return [value.func, value.args, value.keywords]
    if kind.__module__ == "numpy" and hasattr(value, "shape"):
        return [str(value.dtype), value.shape or repr(value)]
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return [getattr(value, name, None) for name in getattr(kind, "__slots__", ()) if name != "__weakref__"]
