"""The source lines and the modules of a compile's ops.

A cached cost refers to them by their numbers in these tables, which are made from Dynamo's graph on every compile.
So it names today's lines, wherever the code has moved since the entry was written.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from typing import Any

from pytest_torchtrace.trace.places import Place, is_framework, places_in_traceback

# The modules around a node of a graph, outermost first: the words of each one's source, and its class.
ModuleStack = tuple[tuple[tuple[str, ...], str], ...]

_NO_NAMES = frozenset({"L", "G", "getattr", "_modules", "_orig_mod"})


class Lines:
    def __init__(self, gm: Any) -> None:
        self.places: list[Place] = []
        self._numbers: dict[tuple[str, int], int] = {}
        self._by_stack: dict[str, int | None] = {}
        callers: dict[Place, dict[Place, None]] = {}
        for *outer, place in filter(None, map(users_stack, dict.fromkeys(map(_stack_of, all_nodes(gm))))):
            if self._numbers.setdefault((place.file, place.line), len(self.places)) == len(self.places):
                self.places.append(place)
            callers.setdefault(self.places[self._numbers[place.file, place.line]], {}).update(dict.fromkeys(outer))
        self.stacks = [(*callers[place], place) for place in self.places]  # Each line after all that call it.
        self.modules: list[ModuleStack] = []
        self._module_numbers: dict[str, int] = {}
        self._module_of_line: dict[int | None, int | None] = {}  # None where its ops are in several.
        for node in all_nodes(gm):
            if (source := _module_source_of(node)) and source not in self._module_numbers:
                self._module_numbers[source] = len(self.modules)
                self.modules.append(module_stack_of(node))
            number = self._module_numbers.get(source)
            if self._module_of_line.setdefault(self.of(node), number) != number:
                self._module_of_line[self.of(node)] = None

    def module_of(self, node: Any) -> int | None:
        """Some of Inductor's passes keep a node's line and lose its module."""
        return self._module_numbers.get(_module_source_of(node), self._module_of_line.get(self.of(node)))

    def of(self, node: Any) -> int | None:
        """The line of a node in Dynamo's graph, or in any graph that was derived from it."""
        stack = _stack_of(node)
        if stack not in self._by_stack:
            numbers = (self._numbers.get((place.file, place.line)) for place in reversed(places_in_traceback(stack)))
            self._by_stack[stack] = next((number for number in numbers if number is not None), None)
        return self._by_stack[stack]

    def layout(self, gm: Any) -> str:
        """Which ops share a line or a module. Graphs that differ in this cannot share a cached cost."""
        return str([(self.of(node), self.module_of(node)) for node in all_nodes(gm)])


def users_stack(stack_trace: str) -> tuple[Place, ...]:
    """The frames of a node outside torch and Python, outermost first."""
    return tuple(place for place in places_in_traceback(stack_trace) if not is_framework(place.file))


def graph_modules(gm: Any) -> list[Any]:
    """The graph and those of its higher-order ops."""
    return [module for module in gm.modules() if isinstance(module, sys.modules["torch"].fx.GraphModule)]


def all_nodes(gm: Any) -> Iterator[Any]:
    """The nodes of a graph and of its subgraphs."""
    for module in graph_modules(gm):
        yield from module.graph.nodes


def _module_source_of(node: Any) -> str:
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    return " ".join(str(source) for source, _ in stack.values())


def module_stack_of(node: Any) -> ModuleStack:
    """From a node of any of the compiler's graphs. A node of a backward has the stack of its forward."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    found = []
    for source, kind in stack.values():
        words = tuple(word for word in re.findall(r"\w+", str(source)) if word not in _NO_NAMES)
        name = kind.rpartition(".")[2] if isinstance(kind, str) else kind.__name__
        if words and name != "OptimizedModule":
            found.append((words, name))
    return tuple(found)


def _stack_of(node: Any) -> str:
    return (node.op != "placeholder" and node.meta.get("stack_trace")) or ""
