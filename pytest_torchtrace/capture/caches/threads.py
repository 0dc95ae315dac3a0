"""Inductor generates a summing scatter itself on one thread and calls ATen on several. Tests get the second."""

from __future__ import annotations

import re
from contextlib import ExitStack
from typing import Any

from pytest_torchtrace.capture.patching import replace

# With the ops whose backward is such a scatter.
_SCATTERS = re.compile(r"scatter|gather|take_along|index_reduce")


def install(undo: ExitStack) -> None:
    from torch._inductor import config, decomposition, lowering

    use_fallback = lowering.use_scatter_fallback

    def as_on_several_threads(*args: Any, **kwargs: Any) -> Any:
        with config.patch({"cpp.dynamic_threads": True}):
            return use_fallback(*args, **kwargs)

    for module in (lowering, decomposition):
        replace(undo, module, "use_scatter_fallback", as_on_several_threads)


def key_parts(module: Any) -> list[str]:
    """An entry that an untraced run wrote for such a graph may hold the other choice."""
    nodes = getattr(getattr(module, "graph", None), "nodes", ())
    return ["scatter"] * any(_SCATTERS.search(str(node.target)) for node in nodes if node.op != "placeholder")
