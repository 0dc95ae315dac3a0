"""The work of Dynamo's graph, for backends that make no ATen graph of it.

None of the user's code runs once more for this. The forward's ops were heard while Dynamo traced, and the backward's
come from the autograd graph that its fake tensors are left with.
"""

from __future__ import annotations

import bisect
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import groupby
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from pytest_torchtrace.capture.cost import flops
from pytest_torchtrace.capture.cost.fake_backward import autograd_nodes, fake_backward, runs_users_code
from pytest_torchtrace.capture.cost.lines import Lines
from pytest_torchtrace.capture.cost.listening import Call, Heard, heard_in
from pytest_torchtrace.capture.cost.op_by_op import add_op, subgraphs_of
from pytest_torchtrace.capture.cost.sizes import bytes_of, storage_of, tensors_in
from pytest_torchtrace.trace import op_kinds
from pytest_torchtrace.trace.work import Inputs, Timeline, Work, costliest, unknown_step

_BRANCHES = ("cond", "switch")
_DROPOUTS = (torch.nn.functional.dropout, torch.dropout)


@dataclass(eq=False)
class _Checkpoint:
    inputs: list[Any]
    is_selective: bool


@dataclass
class _Node:
    line: int | None
    heard: Heard
    checkpoint: _Checkpoint | None = None
    control_flow: str = ""  # Such as "cond".
    branches: list[DynamoGraph] = field(default_factory=list)
    is_dropout: bool = False

    def add(self, timeline: Timeline, call: Call) -> None:
        # Dropout that is off returns its input. Only on fake tensors does it make a copy.
        if self.is_dropout and call.op is torch.ops.aten.clone.default and len(self.heard.calls) == 1:
            timeline.alias(storage_of(call.result), storage_of(call.args[0]))
        else:
            add_op(timeline, *call, self.line)


class DynamoGraph:
    """Holds fake tensors only, and none of the graph's nodes, which refer to the user's tensors."""

    def __init__(self, gm: Any, lines: Lines) -> None:
        """Must be made before the backend runs, which may rewrite `gm`."""
        self._nodes = list(_flattened(gm, lines, None))
        self._inputs = _examples(gm.graph.find_nodes(op="placeholder"))
        self._outputs = _examples(gm.graph.find_nodes(op="output")[0].all_input_nodes)

    def inputs(self) -> Inputs:
        parameters = [it for it in self._inputs if isinstance(it, torch.nn.Parameter)]
        parameter_bytes = sum(bytes_of(tensor) or 0 for tensor in tensors_in(parameters))
        all_bytes = sum(bytes_of(tensor) or 0 for tensor in tensors_in(self._inputs))
        return Inputs(all_bytes - parameter_bytes, parameter_bytes)

    @property
    def has_backward(self) -> bool:
        return any(output.grad_fn is not None for output in self._outputs)

    def forward(self) -> Work:
        timeline = Timeline("ops")
        for node in self._nodes:
            if node.control_flow in _BRANCHES:
                timeline.call(costliest(branch.forward() for branch in node.branches))
            elif node.control_flow:
                timeline.work.steps.append(unknown_step(node.control_flow, op_kinds.RUNS_ITS_BODY, node.line))
            for call in node.heard.calls:
                node.add(timeline, call)
        for tensor in tensors_in(self._outputs):
            timeline.hand_back(storage_of(tensor), "output")
        for storage, name in self._saved.items():
            timeline.hand_back(storage, name)
        return timeline.work

    def backward(self) -> Work:
        is_selective = any(node.checkpoint and node.checkpoint.is_selective for node in self._nodes)
        if is_selective or any(node.control_flow for node in self._nodes) or runs_users_code(self._outputs):
            return _unknown_backward("has parts that only AOTAutograd can trace")
        try:
            calls, gradients = fake_backward(self._outputs, self._inputs)
        except Exception:  # Some derivatives need the values of tensors.
            return _unknown_backward("cannot run on fake tensors")
        timeline, recomputed = Timeline("ops", is_backward=True), set()
        for number, group in groupby(calls, key=lambda pair: pair[0]):
            node, own_calls = self._maker_of(number), [call for _, call in group]
            if node.checkpoint and node.checkpoint not in recomputed:
                recomputed.add(node.checkpoint)
                self._recompute(timeline, node.checkpoint)
            for call in own_calls:
                add_op(timeline, *call, node.line)
            # A derivative is one C++ expression, whose temporaries live until it ends. Gradients are added up later.
            for tensor in tensors_in([call.args for call in own_calls if call.op is not torch.ops.aten.add.Tensor]):
                timeline.use(storage_of(tensor))
        for tensor in tensors_in(gradients):
            timeline.hand_back(storage_of(tensor), "gradient")
        for storage, name in self._saved.items():
            if storage in timeline.tensors and timeline.tensors[storage].is_input:
                timeline.tensors[storage].names.append(name)
        return timeline.work

    def _recompute(self, timeline: Timeline, checkpoint: _Checkpoint) -> None:
        """A checkpoint runs its body again, up to the last tensor that the backward needs."""
        needed = {storage_of(tensor) for maker, tensor in self._kept if maker.checkpoint is checkpoint}
        calls = [(call, node) for node in self._nodes if node.checkpoint is checkpoint for call in node.heard.calls]
        last = max((index for index, (call, _) in enumerate(calls) if _makes_any(call, needed)), default=-1)
        for call, node in calls[: last + 1]:
            node.add(timeline, call)

    @cached_property
    def _kept(self) -> list[tuple[_Node, Any]]:
        """The tensors that autograd keeps for the backward, each with the node that it is kept for."""
        found = []
        for node in sorted(autograd_nodes(self._outputs), key=lambda node: node._sequence_nr()):
            tensors = tensors_in([_saved_in(node, name) for name in _saved_attributes(node.__class__)])
            found += [(self._maker_of(node._sequence_nr()), tensor) for tensor in tensors]
        return found

    @cached_property
    def _saved(self) -> dict[int, str]:
        """A name for each storage that stays alive for the backward. A checkpoint keeps only its inputs."""
        tensors = tensors_in([maker.checkpoint.inputs if maker.checkpoint else kept for maker, kept in self._kept])
        return {storage: f"saved{index}" for index, storage in enumerate(dict.fromkeys(map(storage_of, tensors)))}

    @cached_property
    def _by_number(self) -> list[_Node]:
        return sorted(self._nodes, key=lambda node: node.heard.first_autograd_node)

    def _maker_of(self, autograd_number: int) -> _Node:
        index = bisect.bisect_right(self._by_number, autograd_number, key=lambda node: node.heard.first_autograd_node)
        return self._by_number[index - 1] if index else _Node(None, Heard([], -1))


def _flattened(gm: Any, lines: Lines, checkpoint: _Checkpoint | None) -> Iterator[_Node]:
    for node in gm.graph.nodes:
        name = op_kinds.short_name(flops.name_of(node.target))
        subgraphs = subgraphs_of(gm, node) if isinstance(node.target, torch._ops.HigherOrderOperator) else []
        if subgraphs and (name in _BRANCHES or name in op_kinds.LOOPS):
            branches = [DynamoGraph(subgraph, lines) for subgraph in subgraphs]
            yield _Node(lines.of(node), Heard([], -1), checkpoint, name, branches)
        elif subgraphs and name != "flex_attention":
            # The first subgraph is the body, which Dynamo ran on the caller's own fake tensors.
            inner = checkpoint
            if name.endswith("activation_checkpoint") and checkpoint is None:
                inner = _Checkpoint(_examples(node.all_input_nodes), "_checkpoint_context_fn" in subgraphs[0].meta)
            yield from _flattened(subgraphs[0], lines, inner)
        elif node in heard_in:
            yield _Node(lines.of(node), heard_in[node], checkpoint, is_dropout=node.target in _DROPOUTS)


def _examples(nodes: Any) -> list[Any]:
    values = tree_leaves([node.meta.get("example_value") for node in nodes])
    return [value for value in values if isinstance(value, torch.Tensor)]


def _makes_any(call: Call, storages: set[int]) -> bool:
    made = {storage_of(tensor) for tensor in tensors_in(call.result)} - set(map(storage_of, tensors_in(call.args)))
    return not made.isdisjoint(storages)


def _unknown_backward(reason: str) -> Work:
    return Work("ops", [unknown_step("the backward", reason)], is_backward=True)


def _saved_in(node: Any, name: str) -> Any:
    if hasattr(torch._C._autograd.SavedTensor, "data"):
        return [saved.data for saved in tree_leaves(getattr(node, name)) if saved is not None]
    try:  # torch 2.9 can only unpack them, which fails for a tensor that has since been changed in place.
        return getattr(node, "saved_tensors" if hasattr(node, "_forward_cls") else name.removeprefix("_raw"))
    except RuntimeError:
        return []


@cache
def _saved_attributes(kind: Any) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]
