"""The work of the code that Inductor schedules, in which fusion counts.

It is read from the scheduler's nodes, since the generated code varies with the thread count and the vector width.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import sympy
import torch
from torch._inductor import dependencies, ir, scheduler
from torch._inductor.codegen.wrapper import KernelCallLine
from torch._inductor.virtualized import V
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from pytest_torchtrace.capture.cost import flops
from pytest_torchtrace.capture.cost.dynamic_sizes import size_of, smaller, with_formulas
from pytest_torchtrace.capture.cost.lines import Lines
from pytest_torchtrace.capture.cost.op_by_op import ranks_of, subgraphs_of, value_of
from pytest_torchtrace.capture.cost.sizes import product, size_hints
from pytest_torchtrace.trace import op_kinds
from pytest_torchtrace.trace.tensors import short_dtype
from pytest_torchtrace.trace.work import DEPENDS_ON_DATA, Step, Timeline, Work, costliest, unknown_step


def scheduled_work(graph: Any, lines: Lines, output_names: Iterable[str] = ()) -> Work:
    """`graph` is a `GraphLowering` that has generated its code. `output_names` are AOTAutograd's for its outputs."""
    with V.set_graph_handler(graph):
        work = _Schedule(graph, lines).work(output_names)
    hints = {
        str(symbol): int(value) for symbol, value in size_hints(graph.sizevars.shape_env).items() if symbol.is_integer
    }
    return with_formulas(work, hints)


class _Schedule:
    def __init__(self, graph: Any, lines: Lines) -> None:
        self._graph = graph
        self._lines = lines
        self._buffers = graph.scheduler.name_to_buf
        self._order = {node: index for index, node in enumerate(graph.module.graph.nodes)}
        self._timeline = Timeline("scheduled", is_backward=graph.is_backward)
        self._is_in_cpp_kernel = False
        self._done: set[str] = set()
        self._arithmetic: dict[Any, Step] = {}  # By node, until a library call takes the step for its own.
        self._kernels: list[list[tuple[Step, Any]]] = []  # The steps of each, with their operations.
        self._steps_of_kernel: dict[object, Step] = {}  # Those of the last one, by the program's op.

    def work(self, output_names: Iterable[str]) -> Work:
        for name in self._graph.graph_inputs:
            self._timeline.receive(name, name)
        self._add_flops()
        for node in self._graph.scheduler.nodes:
            if node.is_extern() and not isinstance(node, scheduler.FusedSchedulerNode):
                self._add_outside_call(node)
            elif not isinstance(node, scheduler.NopKernelSchedulerNode):
                self._add_kernel(node)
        self._timeline.work.steps[:0] = self._arithmetic.values()
        names = iter(output_names)
        for output in self._graph.graph_outputs:
            name = next(names, "output")
            if buffer := _buffer_name(output):
                self._timeline.hand_back(self._storage(buffer), name)
        self._note_inputs_and_outputs()
        self._name_kernels()
        return self._timeline.work

    def _note_inputs_and_outputs(self) -> None:
        work, tensors = self._timeline.work, self._timeline.tensors
        rows = {id(tensor): row for row, tensor in enumerate(work.tensors)}
        for position, node in enumerate(self._graph.module.graph.find_nodes(op="placeholder")):
            work.inputs.append(rows.get(id(tensors.get(node.target))))
            value = node.meta.get("val")
            for dimension, size in enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]:
                if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                    work.symbols.setdefault(size.node.expr.name, (position, dimension))
        for name in map(_buffer_name, self._graph.graph_outputs):
            work.outputs.append(rows.get(id(tensors.get(self._storage(name)))) if name else None)

    def _name_kernels(self) -> None:
        """The wrapper calls the kernels in the order of the schedule."""
        calls = [it.kernel_name for it in self._graph.wrapper_code.lines if isinstance(it, KernelCallLine)]
        if len(calls) == len(self._kernels):
            for name, steps in zip(calls, self._kernels, strict=True):
                fused = (self._step_of(node) for _, operation in steps for node in self._origins(operation))
                lines = dict.fromkeys((name, it.op, it.line) for it in fused if it.line is not None)
                self._timeline.work.fused += lines
                for step, _ in steps:
                    step.kernel = name

    def _add_flops(self) -> None:
        """Fusion does not change them, and the graph's nodes are what torch's formulas take."""
        for node in self._order:
            if node.op != "call_function":
                continue
            step = flops.decomposed_matmul(node, self._number)
            if step is None and _does_arithmetic(self._graph.module, node):
                args, kwargs = map_arg((node.args, node.kwargs), value_of)
                step = flops.flop_step(node.target, args, kwargs, value_of(node), self._number)
            if step is not None and (step.flops or step.unknown):
                step.line, step.module = self._lines.of(node), self._lines.module_of(node)
                self._arithmetic[node] = step

    def _add_outside_call(self, node: Any) -> None:
        call = node.node
        if isinstance(call, ir.MultiOutput):
            return  # It names one result of an earlier call.
        step = self._arithmetic.pop(self._node_of(call), None) or self._step(call)
        name = flops.name_of(call.op_overload) if getattr(call, "op_overload", None) else f"aten.{step.op}"
        operands = [it for it in call.inputs if isinstance(it, ir.IRNode) and it.has_tensor_output()]
        results = [buffer for output in node.get_outputs() for buffer in self._results(output)]
        self._is_in_cpp_kernel = False
        if subgraphs := subgraphs_in(call):
            if isinstance(call, ir.WhileLoop):
                step = unknown_step(op_kinds.LOOPS[0], op_kinds.RUNS_ITS_BODY, step.line)
            else:
                self._timeline.call(costliest(map(self._work_of_subgraph, subgraphs)))
        elif _launches(call, results):
            # A hand-written kernel is given its outputs among its operands.
            written = [] if isinstance(call, ir.UserDefinedTritonKernel) else results or operands[:1]
            op_kinds.count_launch(step, name, [*map(self._bytes, operands)], [*map(self._bytes, written)])
            if step.collective_bytes and (origin := getattr(call, "fx_node", None)) is not None:
                step.ranks = ranks_of(origin.target, *map_arg((origin.args, origin.kwargs), value_of))
        self._timeline.tick()
        for read in _accesses(node.read_writes.reads):
            self._timeline.use(self._storage(read.name))
        for result in results:
            step.shapes = step.shapes or self._type(result)
            self._allocate(result.get_name(), step)
        self._done.add(node.get_name())
        self._timeline.work.steps.append(step)

    def _work_of_subgraph(self, subgraph: Any) -> Work:
        with V.set_graph_handler(subgraph.graph):
            return _Schedule(subgraph.graph, self._lines).work(())

    def _results(self, buffer: Any) -> list[Any]:
        if isinstance(buffer.node.layout, ir.MultiOutputLayout):
            parts = [user.node for user in buffer.users if isinstance(getattr(user.node, "node", None), ir.MultiOutput)]
            return [result for part in parts for output in part.get_outputs() for result in self._results(output)]
        return [buffer.node] if isinstance(buffer.node.layout, ir.Layout) else []

    def _add_kernel(self, kernel: Any) -> None:
        # On a CPU, the loops between two outside calls make one C++ function, with all their buffers alive at once.
        is_cpp = kernel.get_device().type == "cpu" and not kernel.is_template()
        is_launch = not (is_cpp and self._is_in_cpp_kernel)
        self._is_in_cpp_kernel = is_cpp
        if is_launch:
            self._timeline.tick()
            self._kernels.append([])
            self._steps_of_kernel = {}
        parts = kernel.get_nodes()
        inside = {part.get_name() for part in parts}
        written = set(kernel.get_buffer_names())
        elements_read: dict[str, int] = defaultdict(int)
        seen = set()
        for index, part in enumerate(parts):
            step = self._step_of_loop(part)
            step.launches += is_launch and index == 0
            for read in _accesses(part.read_writes.reads):
                if read.name not in written and read not in seen:
                    seen.add(read)
                    self._timeline.use(self._storage(read.name))
                    # A loop's other dependencies only say that it must wait for a mutation, or for a size.
                    if isinstance(read, dependencies.MemoryDep) or part.is_template() or part.is_extern():
                        self._move(step, read, elements_read)
            for write in _accesses(part.read_writes.writes):
                if self._leaves_kernel(write.name, inside):
                    self._overwrite_an_operand(part, write.name)
                    self._allocate(write.name, step)
                    self._move(step, write, defaultdict(int))
            self._done.add(part.get_name())
            self._kernels[-1].append((step, part.node))

    def _step_of_loop(self, loop: Any) -> Step:
        """An op such as `softmax` becomes several loops. Those with the same result are one step, as it runs once."""
        step = self._step(loop.node)
        step.shapes = self._type(loop.get_outputs()[0].node)
        sources = getattr(self._node_of(loop.node), "meta", {}).get("from_node")
        key = (sources[0].name, step.op, step.line, step.shapes) if sources else loop
        if self._steps_of_kernel.setdefault(key, step) is step:
            self._timeline.work.steps.append(step)
        return self._steps_of_kernel[key]

    def _leaves_kernel(self, name: str, inside: set[str]) -> bool:
        buffer = self._buffers[name]
        users = {user.get_name() for user in buffer.users if not user.is_weak}
        return bool(users - inside or buffer.get_mutations() or buffer.get_aliases())

    def _move(self, step: Step, access: Any, elements_so_far: dict[str, int]) -> None:
        """A kernel moves the elements that it touches, and no element twice.

        Inductor's own count takes every buffer of a fused kernel whole, such as all of an embedding's table.
        """
        name = self._graph.scheduler.mutation_real_name.get(access.name, access.name)
        whole = self._number(self._graph.get_numel(name))
        is_indirect = isinstance(access, dependencies.MemoryDep) and access.is_indirect()
        touched = self._number(sympy.prod(access.size) if is_indirect else access.get_numel())
        if touched is None:
            step.unknown["bytes_moved"] = DEPENDS_ON_DATA
            return
        before = elements_so_far[access.name]
        elements_so_far[access.name] = before + touched if before else touched
        if whole is not None:
            touched = smaller(elements_so_far[access.name], whole) - (smaller(before, whole) if before else 0)
        step.bytes_moved += touched * self._graph.get_dtype(name).itemsize

    def _overwrite_an_operand(self, part: Any, name: str) -> None:
        """Inductor writes a result over an operand of its size that nothing else is going to read."""
        if self._storage(name) != name:
            return
        result = self._buffers[name].node
        for read in _accesses(part.read_writes.reads):
            operand = self._graph.scheduler.name_to_donated_buffer.get(read.name) or self._buffers.get(read.name)
            if operand is None or self._storage(read.name) != read.name or read.name not in self._timeline.tensors:
                continue
            tensor = self._timeline.tensors[read.name]
            waiting = [user for user in operand.users if user.get_name() not in self._done]
            is_last_use = len(waiting) == 1 and waiting[0].can_inplace and tensor.dies == self._timeline.work.ticks
            if not is_last_use or operand.node.get_dtype() != result.get_dtype():
                continue
            if self._bytes(operand.node) == self._bytes(result):
                tensor.dies -= 1
                return

    def _allocate(self, name: str, step: Step) -> None:
        storage = self._storage(name)
        if storage in self._buffers and isinstance(self._buffers[storage].node.layout, ir.Layout):
            buffer = self._buffers[storage].node
            self._timeline.allocate(storage, self._type(buffer), self._bytes(buffer), step)
        else:
            self._timeline.use(storage)

    def _storage(self, name: str) -> str:
        """The buffer that owns the memory. Another one may be a part of a `cat`, a view or an in-place update."""
        buffer = self._buffers.get(name)
        if buffer is None:
            return name
        owners = buffer.get_mutations() or buffer.get_aliases()
        if owners and isinstance(buffer.node, ir.MultiOutput):  # It names the call, which may name an operand.
            owners = buffer.node.inputs[0].get_inputs_that_alias_output()
        return self._storage(next(iter(owners))) if owners else name

    def _step(self, operation: Any) -> Step:
        node = self._node_of(operation)
        return Step("copy") if node is None or node.op != "call_function" else self._step_of(node)

    def _node_of(self, operation: Any) -> Any:
        """A loop is named after the last op that went into it."""
        return getattr(operation, "fx_node", None) or next(reversed(self._origins(operation)), None)

    def _origins(self, operation: Any) -> list[Any]:
        """The graph's nodes that went into it, in order. Views count only if there is nothing else."""
        origins = [node for node in operation.get_origins() if node in self._order and node.op == "call_function"]
        origins = [node for node in origins if not getattr(node.target, "is_view", False)] or origins
        return sorted(origins, key=self._order.__getitem__)

    def _step_of(self, node: Any) -> Step:
        name = op_kinds.short_name(flops.name_of(node.meta.get("original_aten") or node.target))
        return Step(name, line=self._lines.of(node), module=self._lines.module_of(node))

    def _bytes(self, tensor: Any) -> int | None:
        sizes = list(tensor.get_size())
        if (strides := tensor.maybe_get_stride()) is not None:
            sizes = [size for size, stride in zip(sizes, strides, strict=True) if stride != 0]
        return product([*map(self._number, sizes), tensor.get_dtype().itemsize])

    def _type(self, tensor: Any) -> str:
        if not tensor.has_tensor_output():
            return ""
        return short_dtype(str(tensor.get_dtype())) + op_kinds.shape_text(map(self._number, tensor.get_size()))

    def _number(self, size: Any) -> int | None:
        """The value that compiled a size, with its formula. None if it depends on data."""
        if isinstance(size, int | sympy.Integer):
            return int(size)
        sizevars = self._graph.sizevars
        size = size.node.expr if isinstance(size, torch.SymInt) else size
        size = sizevars.remove_precomputed_replacements(sizevars.simplify(size))
        value = sympy.sympify(size.xreplace(size_hints(sizevars.shape_env)))
        return size_of(size, int(value)) if value.is_number else None


def _accesses(found: Iterable[Any]) -> list[Any]:
    """A weak dependency only orders two nodes."""
    return [access for access in found if not isinstance(access, dependencies.WeakDep)]


def _does_arithmetic(gm: Any, node: Any) -> bool:
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return node.target.name().startswith("flex_attention") or not subgraphs_of(gm, node)
    return isinstance(node.target, torch._ops.OpOverload)


def _launches(call: Any, results: list[Any]) -> bool:
    """Asserts and views are outside calls too."""
    if getattr(getattr(call, "op_overload", None), "is_view", False):
        return False
    return bool(results or call.get_mutation_names() or getattr(call, "mutation_outputs", None))


def subgraphs_in(call: Any) -> list[Any]:
    """Such as the branches of a `cond`. The attributes that hold them differ between versions of torch."""
    found = tree_leaves([value for value in vars(call).values() if isinstance(value, ir.Subgraph | list | tuple)])
    return [subgraph for subgraph in found if isinstance(subgraph, ir.Subgraph)]


def _buffer_name(output: Any) -> str | None:
    return output.maybe_get_name() if isinstance(output, ir.IRNode) and output.has_tensor_output() else None
