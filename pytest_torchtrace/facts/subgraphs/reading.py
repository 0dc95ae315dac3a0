"""The bodies of higher-order ops: the state that each one touched, and how often a region was reused."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pytest_torchtrace.trace.compiles import Compile, per_compile
from pytest_torchtrace.trace.places import Place, innermost_user_place, places_in_traceback
from pytest_torchtrace.trace.trace import Trace

# One record for each compile that has higher-order ops. The reasons for misses have their own, since which of
# several failing guards Dynamo names depends on the order of a set.
SUBGRAPHS = "torchtrace_subgraphs"
REUSE_MISSES = "torchtrace_subgraph_misses"
REGION = "nested_compile_region"

# What Dynamo reads only to call a module or a function.
_PLUMBING = re.compile(
    r"\.__(?!closure__)\w+__|\._(\w+_hooks\w*|modules|parameters|buffers|compiled_call_impl)$|\.keys\(\)"
)


class SubgraphsUnavailable(RuntimeError):
    """The trace has higher-order ops, but not the sources that they touched."""


@dataclass(frozen=True)
class ReuseMiss:
    """Why one call of a region was traced again."""

    source: str  # "" where no single source is to blame.
    guard: str  # Dynamo's name for the guard, such as "EQUALS_MATCH"; "" where no guard was involved.
    detail: str
    place: Place | None = None

    def __str__(self) -> str:
        text = f"{self.source}: {self.detail}" if self.source else self.detail
        return f"{text} ({self.guard} guard)" if self.guard else text


@dataclass(frozen=True)
class Subgraph:
    """All the calls of one function as the body of one higher-order op, within one compile."""

    op: str  # "nested_compile_region", "cond", "checkpoint", ...
    name: str  # The function, such as "Block.forward".
    sources: tuple[str, ...]  # What its traces touched, sorted. Imports and builtins are left out.
    mutated: tuple[str, ...]  # Those of `sources` that were written to, inside the body or outside it.
    state: tuple[str, ...]  # Those of `sources` that hold data, and not code or the way to other sources.
    traced: int
    reused: int  # Only a region is ever reused.
    misses: tuple[ReuseMiss, ...]
    place: Place | None
    compile_id: str

    @property
    def is_region(self) -> bool:
        return self.op == REGION


@per_compile
def subgraphs_of(compile: Compile) -> list[Subgraph]:
    """In the order of their first calls."""
    return compile.derive("subgraphs", _subgraphs) or []


def _subgraphs(compile: Compile) -> list[Subgraph]:
    records, logged_misses = compile.artifacts(SUBGRAPHS), compile.artifacts(REUSE_MISSES)
    if not records:
        return []
    # Dynamo may start a frame again after it has finished tracing it. The last attempt is the one that counts.
    last = records[-1]
    try:
        misses = [miss for record in logged_misses[-1:] if record.attempt == last.attempt for miss in record.data]
        return [
            _subgraph(compile, body, [miss for miss in misses if miss["subgraph"] == index])
            for index, body in enumerate(last.data)
        ]
    except (KeyError, TypeError) as error:
        raise ValueError(f"{SUBGRAPHS} is not in the expected form ({error!r})") from None


def require_subgraphs(trace: Trace) -> None:
    """Refuse to answer "none" for a trace that has higher-order ops."""
    for compile in trace.compiles:
        nodes = compile.graph.nodes if compile.graph and compile.graph.subgraphs else ()
        if any("higher_order" in node.text for node in nodes) and not compile.artifacts(SUBGRAPHS):
            version = trace.torch_version
            if version and version < (2, 13):
                why = f"they need torch 2.13 or later, and this is torch {version[0]}.{version[1]}"
            elif compile.frame:
                why = "recording them failed on this torch; see the trace's notices"
            else:
                why = "they are in no record of torch's own, so the run must be traced by pytest-torchtrace"
            raise SubgraphsUnavailable(
                f"{compile.function} has higher-order ops, but their sources (Dynamo's traced_sources) "
                f"are not available: {why}"
            )


def _subgraph(compile: Compile, body: dict[str, Any], misses: list[dict[str, Any]]) -> Subgraph:
    def readable(sources: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted({compile.readable(source) for source in sources}))

    data = set(readable(body["sources"])) - set(readable(body["code"]))
    state = {source for source in data if not _PLUMBING.search(source)}
    state -= {source[: match.start()] for source in state for match in re.finditer(r"[.\[]", source)}
    return Subgraph(
        op=body["op"],
        name=body["name"],
        sources=readable(body["sources"]),
        mutated=readable(body["mutated"]),
        state=tuple(sorted(state)),
        traced=body["traced"],
        reused=body["reused"],
        misses=tuple(
            ReuseMiss(
                compile.readable(miss["source"]),
                miss["guard"],
                miss["detail"],
                innermost_user_place(places_in_traceback(miss["stack"])),
            )
            for miss in misses
        ),
        place=innermost_user_place(places_in_traceback(body["stack"])),
        compile_id=compile.id,
    )
