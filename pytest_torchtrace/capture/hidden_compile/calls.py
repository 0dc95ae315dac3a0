"""One call of a model: how it travels to the model's copy, and how the copy makes it again."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from pytest_torchtrace.capture.hidden_compile.describing import Describer, history_of


class Modes(NamedTuple):
    """The switches of torch that a test sets around a call."""

    has_grad: bool
    is_inference: bool
    autocast: Any  # Its dtype on the CPU, or None.
    default_dtype: Any

    @classmethod
    def current(cls) -> Modes:
        autocast = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
        return cls(torch.is_grad_enabled(), torch.is_inference_mode_enabled(), autocast, torch.get_default_dtype())

    @contextmanager
    def applied(self) -> Iterator[None]:
        torch.set_default_dtype(self.default_dtype)
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode(self.is_inference))
            stack.enter_context(torch.set_grad_enabled(self.has_grad))
            if self.autocast is not None:
                stack.enter_context(torch.autocast("cpu", self.autocast))
            yield


class Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    modes: Modes
    changes: Sequence[tuple[Any, str, Any]] = ()  # Module, attribute and value, of what changed since the last call.

    def make(self, function: Callable[..., Any], *, with_backward: bool) -> None:
        for module, name, value in self.changes:
            vars(module)[name] = value
        fresh: dict[int, Any] = {}  # `attention(x, x, x)` still gets one tensor.
        args, kwargs = tree_map_only(
            torch.Tensor,
            lambda tensor: fresh.setdefault(id(tensor), _without_history(tensor)),
            (self.args, self.kwargs),
        )
        with self.modes.applied():
            output = function(*args, **kwargs)
        if with_backward and (outputs := tensors_with_history(output)):
            torch.autograd.backward(outputs, [torch.ones_like(tensor) for tensor in outputs])


def tensors_with_history(value: object) -> list[Any]:
    describer = Describer()
    describer.describe(value)
    return [tensor for tensor in describer.tensors if history_of(tensor) is not None]


def _without_history(tensor: Any) -> Any:
    """The backward pass must end at the model's inputs."""
    return tensor if tensor.is_leaf else _as_result(tensor.detach())


def _as_result(tensor: Any) -> Any:
    """Like an op's result, it has a gradient and may be changed in place."""
    return _Unchanged.apply(tensor, torch.zeros((), requires_grad=True))


def _without_values(sizes: Any, strides: Any, dtype: Any, requires_grad: bool) -> Any:
    return torch.empty_strided(sizes, strides, dtype=dtype, requires_grad=requires_grad)


def _as_inference_tensor(pickled: bytes) -> Any:
    with torch.inference_mode():
        return pickle.loads(pickled)


class _Unchanged(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, tensor: Any, anchor: Any) -> Any:
        context.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[None, None]:
        return None, None


def pack(call: Call, shared: Mapping[int, Any]) -> bytes:
    """`shared` has the objects that the copy has too, by their ids. Raises if the call needs one that it lacks."""

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            if id(value) in shared:
                return id(value)
            if type(value) is object or issubclass(type(value), torch.nn.Module):
                raise pickle.PicklingError("Dynamo would tell a copy of it from the original")
            return None

        def reducer_override(self, value: Any) -> Any:
            if type(value) is FakeTensor:
                return _without_values, (value.shape, value.stride(), value.dtype, value.requires_grad)
            if type(value) is not torch.Tensor:
                return NotImplemented
            if value.is_inference():
                return _as_inference_tensor, (pickle.dumps(value),)
            return NotImplemented if value.is_leaf else (_as_result, (value.detach(),))

    file = io.BytesIO()
    with _disable_current_modes(), torch._C.DisableTorchFunction():
        Pickler(file).dump(call)
    return file.getvalue()


def unpack(packed: bytes, shared: Mapping[int, Any]) -> Call:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: Any) -> Any:
            return shared[key]

    call: Call = Unpickler(io.BytesIO(packed)).load()
    return call
