"""What a snapshot keeps of the bodies of higher-order ops."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from pytest_torchtrace.trace.compiles import Compile

_INDEX = re.compile(r"(?<!args)\[\d+\]")


class SubgraphFacts(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    op: str
    name: str
    traced: int = 0  # Kept for regions only, like `reused`.
    reused: int = 0
    sources: tuple[str, ...] = ()
    mutated: tuple[str, ...] = ()


def describe_subgraphs(compile: Compile) -> tuple[SubgraphFacts, ...]:
    return tuple(
        SubgraphFacts(
            op=body.op,
            name=body.name,
            traced=body.traced if body.is_region else 0,
            reused=body.reused,
            sources=_any_index(body.state),
            mutated=_any_index(body.mutated),
        )
        for body in compile.subgraphs
    )


def rename_subgraphs(facts: Iterable[SubgraphFacts], rename: Callable[[str], str]) -> tuple[SubgraphFacts, ...]:
    """The same facts with `rename` applied to each source."""
    return tuple(
        msgspec.structs.replace(
            body, sources=tuple(sorted(map(rename, body.sources))), mutated=tuple(sorted(map(rename, body.mutated)))
        )
        for body in facts
    )


def any_index(source: str) -> str:
    """`self.layers[*].weight`, so that a body's sources do not grow with the number of layers."""
    return _INDEX.sub("[*]", source)


def _any_index(sources: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(map(any_index, sources))))
