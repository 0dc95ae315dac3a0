"""Places a small graph from left to right, in layers. Graphviz would do it better, but is not a pip install away."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from pytest_torchtrace.report.changed_graph import Part, State, Vertex
from pytest_torchtrace.report.escaping import one_line, shortened

_LETTER = 7.3  # Pixels, of a 12px monospace font.
_MOST_LETTERS = 36
_HEIGHT = 42
_LANE = 8  # The height that an edge takes in a layer that it only passes.
_GAP_X, _GAP_Y, _MARGIN = 44, 14, 6


@dataclass(frozen=True)
class Box:
    vertex: Vertex
    label: str
    note: str
    x: int
    y: int
    width: int
    height: int = _HEIGHT


@dataclass(frozen=True)
class Drawing:
    width: int
    height: int
    boxes: list[Box]
    paths: list[tuple[str, State]]


def lay_out(part: Part) -> Drawing:
    count = len(part.vertices)
    depths = _depths(part)
    # An edge that skips layers gets a slot in each, so that it runs around the boxes instead of through them.
    chains: list[list[int]] = []
    for source, target, _ in part.edges:
        passed = range(depths[source] + 1, depths[target])
        chains.append([source, *range(len(depths), len(depths) + len(passed)), target])
        depths += passed
    layers = [[slot for slot, depth in enumerate(depths) if depth == layer] for layer in range(max(depths) + 1)]
    heights = [_HEIGHT if slot < count else _LANE for slot in range(len(depths))]
    centres = _centres(layers, chains, heights)

    texts = [(_label(vertex.label), shortened(one_line(vertex.note), _MOST_LETTERS)) for vertex in part.vertices]
    letters = [
        max((len(text) for slot in layer if slot < count for text in texts[slot]), default=0) for layer in layers
    ]
    widths = [round(max(most, 5) * _LETTER) + 20 for most in letters]
    lefts = [_MARGIN + sum(widths[:layer]) + layer * _GAP_X for layer in range(len(layers))]

    paths = []
    for chain, (_, _, state) in zip(chains, part.edges, strict=True):
        steps = [f"M{lefts[depths[chain[0]]] + widths[depths[chain[0]]]} {centres[chain[0]]}"]
        for a, b in pairwise(chain):
            left = lefts[depths[b]]
            steps.append(
                f"C{left - _GAP_X // 2} {centres[a]} {left - _GAP_X // 2} {centres[b]} {left - 7} {centres[b]}"
            )
            steps.append(f"H{left - 1 if b < count else left + widths[depths[b]]}")
        paths.append(("".join(steps), state))
    boxes = [
        Box(vertex, *texts[slot], lefts[depths[slot]], centres[slot] - _HEIGHT // 2, widths[depths[slot]])
        for slot, vertex in enumerate(part.vertices)
    ]
    bottom = max(centre + heights[slot] // 2 for slot, centre in centres.items())
    return Drawing(lefts[-1] + widths[-1] + _MARGIN, bottom + _MARGIN, boxes, paths)


def _label(name: str) -> str:
    """The end of a dotted name says the most."""
    name = one_line(name)
    return name if len(name) <= _MOST_LETTERS else "…" + name[1 - _MOST_LETTERS :]


def _depths(part: Part) -> list[int]:
    depths = [0] * len(part.vertices)
    for source, target, _ in sorted(part.edges):
        depths[target] = max(depths[target], depths[source] + 1)
    # Each vertex then moves up to its first consumer, so that a weight stands beside the op that reads it.
    for vertex in reversed(range(len(depths))):
        consumers = [depths[target] for source, target, _ in part.edges if source == vertex]
        depths[vertex] = min(consumers, default=depths[vertex] + 1) - 1
    return depths


def _centres(layers: list[list[int]], chains: list[list[int]], heights: list[int]) -> dict[int, int]:
    """Sweeps to and fro, and pulls each slot towards the mean of its neighbours."""
    before: dict[int, list[int]] = defaultdict(list)
    after: dict[int, list[int]] = defaultdict(list)
    for a, b in (step for chain in chains for step in pairwise(chain)):
        before[b].append(a)
        after[a].append(b)
    centres = {slot: float(row * (_HEIGHT + _GAP_Y)) for layer in layers for row, slot in enumerate(layer)}
    for neighbours, ordered in ((before, layers), (after, layers[::-1]), (before, layers)):
        for layer in filter(None, ordered):
            wanted = {slot: fmean(centres[other] for other in neighbours[slot] or [slot]) for slot in layer}
            layer.sort(key=wanted.__getitem__)
            centres[layer[0]] = wanted[layer[0]]
            for above, slot in pairwise(layer):
                centres[slot] = max(wanted[slot], centres[above] + (heights[above] + heights[slot]) / 2 + _GAP_Y)
            shift = fmean(centres[slot] - wanted[slot] for slot in layer)
            for slot in layer:
                centres[slot] -= shift
    top = min(centre - heights[slot] / 2 for slot, centre in centres.items())
    return {slot: round(centre - top) + _MARGIN for slot, centre in centres.items()}
