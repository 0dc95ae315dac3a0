"""Which of a graph's C++ loops can be vectorised.

The generated code does not tell, since it follows the machine and `ATEN_CPU_CAPABILITY`. So Inductor is asked once
more about each loop, for vectors of one fixed width.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import sympy
from msgspec.structs import replace
from torch._inductor.codegen.cpp import VECTORIZABLE_DTYPES, CppScheduling, OuterLoopFusedSchedulerNode, TilingSelect
from torch._inductor.codegen.cpp_utils import _get_dtype_from_loopbodies
from torch._inductor.cpu_vec_isa import VecAVX2
from torch._inductor.scheduler import FusedSchedulerNode, SchedulerNode
from torch._inductor.virtualized import V

from pytest_torchtrace.capture.cost import flops
from pytest_torchtrace.capture.cost.lines import Lines
from pytest_torchtrace.capture.cost.scheduled import subgraphs_in
from pytest_torchtrace.capture.cost.sizes import size_hints
from pytest_torchtrace.capture.patching import Original
from pytest_torchtrace.facts.quality.logged import CodeReport, Site
from pytest_torchtrace.trace.op_kinds import short_name
from pytest_torchtrace.trace.tensors import short_dtype

_FUNCTIONS = "exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh asin acos atan atan2 erf erfc sigmoid"
# Roughly how many additions take as long. The bytes of loads and stores are in the cost.
_WEIGHTS = {
    **dict.fromkeys(("constant", "load", "store", "store_reduction"), 0),
    **dict.fromkeys(_FUNCTIONS.split(), 16),
    "pow": 100,
}
# Not a patch for the time of the question: another thread may be generating code for the real machine.
_is_asking = ContextVar("is_asking", default=False)


def pick_instruction_set(original: Original, /) -> Any:
    return VecAVX2() if _is_asking.get() else original()


def add_loops(report: CodeReport, graph: Any, lines: Lines) -> None:
    """`graph` is a `GraphLowering` that has generated its code."""
    order = {node: index for index, node in enumerate(graph.module.graph.nodes)}
    with V.set_graph_handler(graph):
        for parts in _cpp_loops(graph.scheduler):
            origins = [node for part in parts for node in part.node.get_origins() if node in order]
            origins.sort(key=order.__getitem__)
            is_vectorised = _can_be_vectorised(parts)
            site = _site(origins[::-1], lines) if is_vectorised else _scalar_site(parts, origins, lines)
            iterations = {part: _iterations(part, graph) for part in parts}
            operations = sum(iterations[part] * _operations(part) for part in parts)
            loops = report.vector_loops if is_vectorised else report.scalar_loops
            loops.append(replace(site, size=max(iterations.values()), operations=operations))
    for node in graph.scheduler.nodes:
        for subgraph in subgraphs_in(node.node) if node.node is not None else ():
            add_loops(report, subgraph.graph, lines)


def _cpp_loops(scheduler: Any) -> Iterator[list[Any]]:
    """The nodes of each loop nest. Those that only share their outer loops are vectorised each on its own."""
    for kernel in scheduler.nodes:
        if not isinstance(kernel, SchedulerNode | FusedSchedulerNode) or kernel.is_template():
            continue
        if isinstance(scheduler.get_backend(kernel.get_device()), CppScheduling):
            nests = kernel.get_outer_nodes() if isinstance(kernel, OuterLoopFusedSchedulerNode) else [kernel]
            yield from (list(nest.get_nodes()) for nest in nests if any(nest.group[1]))  # Else it has one element.


def _can_be_vectorised(parts: list[Any]) -> bool:
    before = _is_asking.set(True)
    try:
        with V.graph.sizevars.shape_env.suppress_guards():
            tiling = TilingSelect().select_tiling([part._body for part in parts], [part.group[1] for part in parts])
    finally:
        _is_asking.reset(before)
    return bool(tiling[0])


def _scalar_site(parts: list[Any], origins: list[Any], lines: Lines) -> Site:
    dtypes = set(_get_dtype_from_loopbodies([part._body for part in parts])) - {None, *VECTORIZABLE_DTYPES}
    if not dtypes:
        return _site(origins[::-1], lines, "too many of its reads and writes are not contiguous")

    def has_such_dtype(node: Any) -> bool:
        return any(getattr(it.meta.get("val"), "dtype", None) in dtypes for it in (node, *node.all_input_nodes))

    names = " and ".join(sorted(short_dtype(str(dtype)) for dtype in dtypes))
    return _site([*filter(has_such_dtype, origins), *origins], lines, f"C++ has no vector of {names}")


def _site(candidates: list[Any], lines: Lines, reason: str = "") -> Site:
    """A loop is named after the first candidate that is an op."""
    ops = (node for node in candidates if node.op == "call_function" and not getattr(node.target, "is_view", False))
    node = next(ops, None)
    if node is None:
        return Site("copy", detail=reason)
    return Site(short_name(flops.name_of(node.meta.get("original_aten") or node.target)), lines.of(node), detail=reason)


def _operations(part: Any) -> int:
    """What a node does in one iteration."""
    blocks = (part._body.root_block, *part._body.subblocks.values())
    calls = (node for block in blocks for node in block.graph.nodes if node.op == "call_method")
    return sum(_WEIGHTS.get(node.target, 1) for node in calls)


def _iterations(part: Any, graph: Any) -> int:
    """At the sizes that compiled it. It is 0 where it depends on data, which a snapshot then says."""
    lengths = [graph.sizevars.remove_precomputed_replacements(length) for length in part._body.var_ranges.values()]
    count = sympy.sympify(graph.sizevars.simplify(sympy.Mul(*lengths)).xreplace(size_hints(graph.sizevars.shape_env)))
    return int(count) if count.is_number else 0
