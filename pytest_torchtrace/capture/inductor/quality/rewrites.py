"""What Inductor's passes have made of a graph: the patterns that they fused, and the updates that are in place.

Both are read from the graph that comes out. A count of matches would follow the caches, which skip some passes.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from pytest_torchtrace.capture.cost import flops
from pytest_torchtrace.capture.cost.lines import Lines, all_nodes
from pytest_torchtrace.capture.cost.sizes import bytes_of, type_of
from pytest_torchtrace.facts.quality.logged import ATTENTION, CodeReport, Site
from pytest_torchtrace.trace.op_kinds import short_name

# Passes bring in these namespaces' ops to tidy a graph up, and not to fuse it.
_PLAIN_NAMESPACES = ("aten", "prims", "inductor", "_c10d_functional", "fsdp")
_MATMULS = ("mm", "addmm", "bmm", "baddbmm")
_SOFTMAXES = ("_softmax", "_safe_softmax")
# Each returns a copy of its first operand with a part replaced.
_FUNCTIONAL_UPDATES = (
    "index_put", "_unsafe_index_put", "scatter", "scatter_add", "scatter_reduce", "slice_scatter", "select_scatter",
    "diagonal_scatter", "as_strided_scatter",
)  # fmt: skip


def ops_in(gm: Any) -> set[Any]:
    """An op that mutates is still an argument of the wrapper that hides this."""
    found = (it for node in all_nodes(gm) for it in (node.target, *node.args[:2]))
    return {op for op in found if isinstance(op, torch._ops.OpOverload)}


def add_patterns(report: CodeReport, gm: Any, lines: Lines, ops_before: set[Any] | None) -> None:
    for node in all_nodes(gm):
        if name := _pattern_name(node.target, ops_before):
            report.patterns.append(Site(name, lines.of(node)))
    if not report.is_backward:
        report.unfused_attention += [Site(ATTENTION, lines.of(node)) for node in _softmaxes_between_matmuls(gm)]


def _pattern_name(target: Any, ops_before: set[Any] | None) -> str:
    if getattr(target, "_inductor_lowering_function", False):
        # Many handlers are closures called `fn`, and the function that registers one says what it fuses.
        return str(target.__qualname__).partition(".")[0].removeprefix("_register_").strip("_")
    if not isinstance(target, torch._ops.OperatorBase):
        return ""
    name = _op_name(target)
    if name.startswith(("_scaled_dot_product", "flex_attention")):
        return "" if name.endswith("backward") else ATTENTION
    if isinstance(target, torch._ops.OpOverload) and ops_before is not None and target not in ops_before:
        return "" if target.namespace in _PLAIN_NAMESPACES else flops.name_of(target)
    return ""


def _softmaxes_between_matmuls(gm: Any) -> Iterator[Any]:
    scores: set[Any] = set()  # What follows from a matmul, with no other matmul in between.
    softmax_of: dict[Any, Any] = {}
    for node in all_nodes(gm):
        softmax = next((softmax_of[it] for it in node.all_input_nodes if it in softmax_of), None)
        if _op_name(node.target) in _MATMULS:
            scores.add(node)
            if softmax is not None:
                yield softmax
        elif softmax is not None:
            softmax_of[node] = softmax
        elif not scores.isdisjoint(node.all_input_nodes):
            scores.add(node)
            if _op_name(node.meta.get("original_aten")) in _SOFTMAXES:
                softmax_of[node] = node


def add_updates(report: CodeReport, gm: Any, lines: Lines) -> None:
    for node in all_nodes(gm):
        written_as = node.meta.get("original_aten")
        op = _op_name(written_as if isinstance(written_as, torch._ops.OpOverload) else node.target).rstrip("_")
        if _op_name(node.target) in _FUNCTIONAL_UPDATES:
            # Inductor fuses such an op with whatever computes its operand, and then nothing is copied.
            if _base(node.args[0]).op == "placeholder":
                report.copied_updates.append(_copy(op, node, node.args[0], lines))
            continue
        for tensor in _mutated_by(node):
            if _op_name(_base(tensor).target) == "clone":
                report.copied_updates.append(_copy(op, node, _base(tensor).args[0], lines))
            elif _op_name(node.target) != "copy_" or tensor.op != "placeholder":  # That writes back a whole input.
                report.updates_in_place.append(Site(op, lines.of(node)))


def _mutated_by(node: Any) -> list[Any]:
    if _op_name(node.target) == "triton_kernel_wrapper_mutation":
        # It does not say which operands it writes. The copies among them are those that Inductor made for it.
        operands = [it for it in node.all_input_nodes if isinstance(it.meta.get("val"), torch.Tensor)]
        return [it for it in operands if _op_name(_base(it).target) == "clone"] or operands[:1]
    if not isinstance(node.target, torch._ops.OpOverload):
        return []
    parameters = node.target._schema.arguments
    given = flops.arguments_of(node.target, node.args, node.kwargs)
    written = [given.get(it.name) for it in parameters if it.alias_info and it.alias_info.is_write]
    return [it for it in tree_leaves(written) if isinstance(it, torch.fx.Node)]


def _base(node: Any) -> Any:
    while getattr(node.target, "is_view", False):
        node = node.args[0]
    return node


def _copy(op: str, update: Any, tensor: Any, lines: Lines) -> Site:
    base = _base(tensor)
    # Inductor clones the flat storage of what it copies for a custom op.
    value = (base if _op_name(tensor.target) == "as_strided" else tensor).meta["val"]
    position = getattr(base.meta.get("desc"), "idx", None) if base.op == "placeholder" else None
    return Site(op, lines.of(update), size=bytes_of(value) or 0, detail=type_of(value), input=position)


def _op_name(target: Any) -> str:
    return short_name(flops.name_of(target)) if isinstance(target, torch._ops.OperatorBase) else ""
