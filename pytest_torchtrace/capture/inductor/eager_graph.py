"""Run an ATen graph op by op, in place of the code that Inductor generated for it."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch._guards import active_fake_mode
from torch._inductor import inductor_prims
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP, SymExprPrinter
from torch.utils._python_dispatch import _disable_current_modes

_Strides = tuple[str, ...] | None  # Python expressions in the graph's size symbols.


class EagerGraph:
    """Takes and returns tensors with the strides of Inductor's code, since the guards of later graphs see them."""

    def __init__(self, gm: Any, example_inputs: Sequence[Any], *, is_backward: bool) -> None:
        """Must be made before Inductor lowers `gm`, which rewrites it."""
        self.output_strides: Sequence[_Strides] = ()
        self._module = _runnable_copy(gm)
        self._symbols = _symbol_places(example_inputs)
        # The forward hands over what it saved in Inductor's layout; ops such as as_strided need the traced one.
        placeholders = gm.graph.find_nodes(op="placeholder") if is_backward else ()
        self._input_strides = [_strides_of(node.meta.get("val")) for node in placeholders]

    def __call__(self, inputs: list[Any]) -> list[Any]:
        fake_mode = active_fake_mode()  # Under fake=True, what the graph allocates must be fake too.
        # Generated code is invisible to modes and to autograd: it bumps no version counter, and its views have no base.
        with (
            _disable_current_modes(),
            fake_mode or nullcontext(),
            torch.no_grad(),
            torch._C._DisableAutocast(),
            torch._C.DisableTorchFunction(),
            torch._C._AutoDispatchBelowADInplaceOrView(),
        ):
            arguments = list(inputs)
            inputs.clear()  # The caller expects the list to be emptied.
            sizes = {name: _read(arguments[index], *place) for name, (index, *place) in self._symbols.items()}
            for index, strides in enumerate(self._input_strides):
                if index not in self._module.mutated_inputs:
                    arguments[index] = _with_strides(arguments[index], strides, sizes)
            return self._in_inductors_layout(list(self._module.forward(*arguments)), arguments, sizes)

    def _in_inductors_layout(self, outputs: list[Any], arguments: list[Any], sizes: dict[str, int]) -> list[Any]:
        distinct = {id(output): output for output in outputs}
        owners = Counter(_storage(value) for value in [*distinct.values(), *arguments])
        moved: dict[tuple[int, _Strides], Any] = {}
        for index, (output, strides) in enumerate(zip(outputs, self.output_strides, strict=False)):
            # A copy would cut the tie to an input, or to another output.
            if owners[_storage(output)] == 1:
                if (id(output), strides) not in moved:
                    moved[id(output), strides] = _with_strides(output, strides, sizes)
                outputs[index] = moved[id(output), strides]
        return outputs


def _runnable_copy(gm: Any) -> Any:
    replacements = {
        # A real kernel may choose other strides than the fake one that was traced. Inductor does the same.
        torch.ops.aten.view.default: torch.ops.aten.reshape.default,
        inductor_prims.random: _random,
        inductor_prims.randint: _randint,
    }
    graph = copy.deepcopy(gm.graph)
    for node in graph.nodes:
        node.meta = {}
        if node.op == "call_function":
            node.target = replacements.get(node.target, node.target)
    module = torch.fx.GraphModule(gm, graph)
    for name, child in list(module.named_children()):
        if isinstance(child, torch.fx.GraphModule):
            setattr(module, name, _runnable_copy(child))
    module.mutated_inputs = {
        index
        for index, node in enumerate(graph.find_nodes(op="placeholder"))
        if any(user.args[:1] == (node,) and _mutates(user.target) for user in node.users)
    }
    return module


def _mutates(op: Any) -> bool:
    return bool(getattr(getattr(op, "_schema", None), "is_mutable", False))


# torch's eager forms of these ignore the seed. A backward pass that recomputes a dropout mask must get the same one.
def _random(size: Sequence[int], seed: Any, mode: str, **_: object) -> Any:
    return getattr(torch, mode)(size, generator=_generator(seed), device=seed.device, dtype=torch.float32)


def _randint(low: int, high: int, size: Sequence[int], seed: Any) -> Any:
    return torch.randint(low, high, size, generator=_generator(seed), device=seed.device)


def _generator(seed: Any) -> Any:
    return None if is_fake(seed) else torch.Generator(seed.device).manual_seed(int(seed))


def _symbol_places(example_inputs: Sequence[Any]) -> dict[str, tuple[int, str, int]]:
    """For each size symbol, the input that gives its value: the number itself, or a tensor's size or stride."""
    places: dict[str, tuple[int, str, int]] = {}
    for index, example in enumerate(example_inputs):
        values = [("", 0, example)]
        if _is_strided(example):
            values = [(what, *pair) for what in ("size", "stride") for pair in enumerate(getattr(example, what)())]
        for what, dimension, value in values:
            if isinstance(value, torch.SymInt) and value.node.expr.is_Symbol:
                places.setdefault(value.node.expr.name, (index, what, dimension))
    return places


def _read(argument: Any, what: Any, dimension: Any) -> Any:
    return getattr(argument, what)(dimension) if what else argument


def _strides_of(example: Any) -> _Strides:
    if not _is_strided(example):
        return None
    printer = SymExprPrinter()
    return tuple(str(step) if isinstance(step, int) else printer.doprint(step.node.expr) for step in example.stride())


def _is_strided(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested


def _storage(value: Any) -> int | None:
    return int(value.untyped_storage()._cdata) if _is_strided(value) else None


def _with_strides(value: Any, strides: _Strides, sizes: dict[str, int]) -> Any:
    if strides is None or not _is_strided(value) or len(strides) != value.dim():
        return value
    try:
        wanted = tuple(int(step if step.isdigit() else eval(step, dict(SYMPY_INTERP), sizes)) for step in strides)
    except NameError:  # A size that depends on data. Inductor promises nothing about such strides either.
        return value
    if wanted == value.stride():
        return value
    if all(size < 2 or old == new for size, old, new in zip(value.shape, value.stride(), wanted, strict=True)):
        return value.as_strided(value.shape, wanted)
    result = torch.empty_strided(value.shape, wanted, dtype=value.dtype, device=value.device)
    written = tuple(slice(0, 1) if step == 0 else slice(None) for step in wanted)
    result[written].copy_(value[written])
    return result
