"""Code of the user's that decides what a graph compiles to, and that torch's cache keys leave out.

That is a custom op's backward, body and fake, a tensor subclass, a decomposition or a lowering. Such code can call
anything, so no hash would show every edit. A graph that depends on it is compiled afresh in each test.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch._inductor import decomposition, lowering
from torch._ops import OpOverload, OpOverloadPacket
from torch.utils._pytree import tree_leaves

from pytest_torchtrace.capture.cost.lines import all_nodes

_TORCHS_NAMESPACES = frozenset(
    {"aten", "prim", "prims", "higher_order", "inductor", "profiler", "streams", "_dtensor"}
    | {"c10d", "c10d_functional", "_c10d_functional", "_c10d_functional_autograd"}
    | {"quantized", "quantized_decomposed", "mkl", "mkldnn", "onednn"}
)
_TORCHS_PACKAGES = frozenset({"torch", "builtins", "operator", "_operator", "math"})


def affect_tracing(module: Any, inputs: Any, decompositions: Mapping[Any, Any] | None) -> bool:
    """Whether AOTAutograd runs such code when it traces this graph of Dynamo's."""
    if decompositions != decomposition.select_decomp_table():  # A backend of the user's, with its own.
        return True
    # Which of ATen's ops the graph comes down to is known only after tracing. Inductor's own cache still serves it.
    if any(_is_users(function) and not _is_users(op) for op, function in decomposition.select_decomp_table().items()):
        return True
    if any(isinstance(value, torch.Tensor) and _is_users(type(value)) for value in inputs):
        return True
    return any(_is_users(function) for node in all_nodes(module) for function in _called_by(node))


def affect_lowering(module: Any) -> bool:
    """Whether such code is going to lower an op of this ATen graph."""
    lowerings = _lowerings()
    ops = [op for node in all_nodes(module) for op in _called_by(node) if op in lowerings]
    return any(_is_users(op) or _is_users(lowerings[op]) for op in ops)


def custom_op_results(module: Any) -> Iterator[str]:
    """What Inductor takes from a custom op that it only calls: its tags, and the layout that its fake gives."""
    for node in all_nodes(module):
        for op in filter(_is_users, _called_by(node)):
            tensors = [value for value in tree_leaves(node.meta.get("val")) if isinstance(value, torch.Tensor)]
            layouts = [(t.dtype, t.shape, t.stride() if t.layout == torch.strided else t.layout) for t in tensors]
            yield f"{op} {getattr(op, 'tags', ())} {layouts}"


def rules_for_aten() -> list[str]:
    """Inductor's decompositions and lowerings of ATen's own ops, which shows one that is added, replaced or removed."""
    rules = []
    for kind, table in (("decomposition", decomposition.select_decomp_table()), ("lowering", _lowerings())):
        for op, function in table.items():
            if isinstance(op, OpOverload) and op.name().startswith("aten::"):
                rules.append(f"{kind} {op.name()} {_users_code(function) if _is_users(function) else ''}")
    return sorted(rules)


def _lowerings() -> dict[Any, Any]:
    """Without the fallbacks, which Inductor adds for an op that has no lowering when it first meets that op."""
    return {op: rule for op, rule in lowering.lowerings.items() if not hasattr(rule, "_is_fallback_handler")}


def _called_by(node: Any) -> list[Any]:
    """A higher-order op, such as `auto_functionalized`, has the op that it calls among its arguments."""
    if node.op != "call_function":
        return []
    return [node.target, *(argument for argument in node.args if isinstance(argument, OpOverload))]


def _is_users(function: Any) -> bool:
    if isinstance(function, OpOverloadPacket):
        return function._qualified_op_name.partition("::")[0] not in _TORCHS_NAMESPACES
    if isinstance(function, OpOverload):
        return function.namespace not in _TORCHS_NAMESPACES
    module = getattr(getattr(function, "func", function), "__module__", None) or "builtins"
    return module.partition(".")[0] not in _TORCHS_PACKAGES


def _users_code(function: Any) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return type(function).__name__
    constants = [constant for constant in code.co_consts if isinstance(constant, int | float | str)]
    return f"{code.co_code.hex()} {code.co_names} {constants}"
