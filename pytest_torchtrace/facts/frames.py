"""For figures that are added up over a test, and that neither its recompiles nor its inputs should move."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from pytest_torchtrace.facts.fact import Section, Sides
from pytest_torchtrace.facts.guards.fact import INPUTS
from pytest_torchtrace.trace.compiles import Compile
from pytest_torchtrace.trace.tensors import parse_type

Shapes = dict[tuple[str, str], set[tuple[str, ...]]]


def total_over_frames(compiles: Iterable[Compile], figure: Callable[[Compile], int]) -> int:
    """Of the compiles of one frame the largest counts, since a recompile is a finding of its own."""
    largest: dict[Compile, int] = defaultdict(int)
    for compile in compiles:
        first = compile
        while first.previous is not None:
            first = first.previous
        largest[first] = max(largest[first], figure(compile))
    return sum(largest.values())


def input_shapes(section: Section) -> Shapes:
    """The shapes that each function's input was compiled for."""
    shapes: Shapes = defaultdict(set)
    for facts in section.compiles:
        for source, text in facts[INPUTS].items():
            if kind := parse_type(text):
                shapes[facts.function, source].add(tuple(kind.shape))
    return shapes


def is_resized(sides: Sides) -> bool:
    """Whether an input has other sizes. One with more or fewer dimensions is another input."""
    was, now = input_shapes(sides.old), input_shapes(sides.new)
    shared = (key for key in was.keys() & now.keys() if set(map(len, was[key])) == set(map(len, now[key])))
    return any(was[key] != now[key] for key in shared)


def subject_of(sides: Sides, compile: Compile | None) -> str:
    """The function to name in a finding. A stored total does not say whose it is."""
    if compile is not None:
        return compile.function
    entries = sides.new.entries
    return entries.pop() if len(entries) == 1 else "the compiled code"
