"""Naming the module that an op belongs to, whether it runs eagerly or in a graph."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from pytest_torchtrace.capture.cost.lines import ModuleStack
from pytest_torchtrace.trace.run import Module


class Node:
    """A place in a tree of modules. Two instances of one model share their nodes."""

    def __init__(self, parent: Node | None, name: str, type: str, *, is_root: bool) -> None:
        self._parent, self._name, self.type, self._is_root = parent, name, type, is_root
        self._children: dict[tuple[str, bool], Node] = {}

    def child(self, attribute: str, type: str = "") -> Node:
        if (attribute, False) not in self._children:
            name = attribute if self._is_root else f"{self._name}.{attribute}"
            self._children[attribute, False] = Node(self, name, type, is_root=False)
        child = self._children[attribute, False]
        child.type = type or child.type
        return child

    def root(self, type: str) -> Node:
        """For a module that is called here, and is no attribute of one that is."""
        if (type, True) not in self._children:
            self._children[type, True] = Node(self, type, type, is_root=True)
        return self._children[type, True]

    @cached_property
    def path(self) -> tuple[Module, ...]:
        """A container that only a graph has named has no known class, and is left out."""
        if self._parent is None:
            return ()
        return (*self._parent.path, Module(self._name, self.type)) if self.type else self._parent.path

    def follow(self, stack: ModuleStack) -> Node:
        """The module of a graph's node, when the graph runs in this module."""
        node = self
        words_so_far: tuple[str, ...] = ("self",) if self._parent else ("",)
        for words, type in stack:
            if words[: len(words_so_far)] == words_so_far:
                for word in words[len(words_so_far) :]:
                    node = node.child(word)
                node.type = node.type or type
            elif self._parent and words[0] == "self":
                node = self.follow(((words, type),))
            elif node is not self or type != self.type:
                node = self._known_by_ending(words, type) or node.root(type)
            words_so_far = words
        return node

    def _known_by_ending(self, words: tuple[str, ...], type: str) -> Node | None:
        """A graph may reach this module by another name than `self`, such as a decorator's `args[0]`."""
        for start in range(1, len(words)):
            node: Node | None = self
            for word in words[start:]:
                node = node and node._children.get((word, False))
            if node is not None and node.type == type:
                return node
        return None


class Modules:
    """The modules that a run has met."""

    def __init__(self, on_first_sight: Callable[[Any], None]) -> None:
        self.outside = Node(None, "", "", is_root=True)
        self._on_first_sight = on_first_sight
        self._known: dict[int, tuple[weakref.ref[Any], Node]] = {}

    def node_of(self, module: Any, caller: Node) -> Node:
        if self.known_node_of(module) is None:
            self._learn(module, caller.root(type_name(module)), set())
            self._on_first_sight(module)
        return self._known[id(module)][1]

    def known_node_of(self, module: Any) -> Node | None:
        """None until it has been called, or a module that holds it has."""
        known = self._known.get(id(module))
        return known[1] if known is not None and known[0]() is module else None

    def _learn(self, module: Any, node: Node, seen: set[int]) -> None:
        seen.add(id(module))
        self._known[id(module)] = weakref.ref(module), node
        for name, child in _members(module, "_modules"):
            if id(child) not in seen:
                self._learn(child, node if name == "_orig_mod" else node.child(name, type_name(child)), seen)


def type_name(module: Any) -> str:
    """A compiled module goes by the class of the module that was compiled."""
    return type(dict(_members(module, "_modules")).get("_orig_mod", module)).__name__


def state_of(module: Any) -> Iterator[tuple[Any, Any, bool]]:
    """A module's parameters and buffers, each with its owner and whether it is a parameter. No user's code runs."""
    waiting, seen = [module], {id(module)}
    for one in waiting:
        yield from ((one, tensor, True) for _, tensor in _members(one, "_parameters"))
        yield from ((one, tensor, False) for _, tensor in _members(one, "_buffers"))
        children = [child for _, child in _members(one, "_modules") if id(child) not in seen]
        seen.update(map(id, children))
        waiting += children


def _members(module: Any, table: str) -> list[tuple[str, Any]]:
    return [(name, member) for name, member in vars(module).get(table, {}).items() if member is not None]
