"""Keep a program from being served the cache entry of a look-alike.

torch's keys cover what decides the results, which is less than what decides the trace. An entry carries the shape
guards of the program that wrote it, and kernels named after that program's ops: `x.t()` and `x.permute(1, 0)` are one
graph to Inductor. So the keys get a suffix. AOTAutograd's key for a graph with static shapes does not, so that traced
and untraced runs go on sharing those entries.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from pytest_torchtrace.capture.caches import replay, threads
from pytest_torchtrace.capture.patching import replace

_TRACED, _MEASURED, _UNSERVED = "_traced", "_measured", "_unserved"
_JOURNAL_FORMAT = "2"  # Entries outlive an upgrade of this package. Change it with what a journal holds.
_SOURCE_COMMENT = re.compile(r"^\s*# File: .*, code: (.*)$", re.MULTILINE)


def install(undo: ExitStack) -> None:
    from torch._functorch._aot_autograd import autograd_cache
    from torch._inductor import codecache

    fx_key, aot_key = codecache.compiled_fx_graph_hash, autograd_cache.autograd_cache_key
    candidates = autograd_cache.AOTAutogradCache.iterate_over_candidates
    fx_candidates = codecache.FxGraphCache.iterate_over_candidates

    def own_fx_key(gm: Any, *args: Any, **kwargs: Any) -> tuple[str, list[str]]:
        key, lines = fx_key(gm, *args, **kwargs)
        parts = [*_circumstances(), *_original_ops(gm)]
        return key + _digest(parts) + (_measured_suffix() if replay.is_measuring() else _TRACED), lines

    def own_aot_key(module: Any, inputs: Any, *args: Any, **kwargs: Any) -> tuple[str, list[str]]:
        key, lines = aot_key(module, inputs, *args, **kwargs)
        aliases = _aliases(inputs)
        if aliases and any(type(value).__name__ == "SymInt" for value in inputs):
            return key + _UNSERVED, lines  # A miss guards on whether such inputs overlap, and a hit does not.
        parts = [*_circumstances(), *aliases, *threads.key_parts(module)]
        return key + _digest(parts) if parts else key, lines

    def usable_candidates(local: bool, remote: Any, key: str) -> Iterator[Any]:
        if not key.endswith(_UNSERVED):
            yield from (candidate for candidate in candidates(local, remote, key) if _is_usable(candidate[0]))

    def usable_fx_candidates(*args: Any, **kwargs: Any) -> Iterator[Any]:
        found = fx_candidates(*args, **kwargs)
        return (candidate for candidate in found if not replay.is_measuring() or replay.has_journal(candidate[0]))

    replace(undo, codecache.FxGraphCache, "iterate_over_candidates", staticmethod(usable_fx_candidates))
    replace(undo, codecache, "compiled_fx_graph_hash", own_fx_key)
    replace(undo, autograd_cache, "autograd_cache_key", own_aot_key)
    replace(undo, autograd_cache.AOTAutogradCache, "iterate_over_candidates", staticmethod(usable_candidates))


def _digest(parts: list[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:12]


def _measured_suffix() -> str:
    """Names the sort of journal. AOTAutograd's entries hold whole keys of Inductor's, so they can be checked for it."""
    from torch._inductor import debug

    # While a GPU is being predicted, a stand-in withholds the CPU's estimates, and the journal lacks them.
    return _digest([_JOURNAL_FORMAT, debug.log_runtime_and_tensor_meta.__module__]) + _MEASURED


def _circumstances() -> list[str]:
    from torch._inductor.codecache import FxGraphCache

    # torch would load loops that were tiled for one vector width and build them for the other.
    parts = [capability] if (capability := os.environ.get("ATEN_CPU_CAPABILITY")) else []
    shape_env = FxGraphCache._get_shape_env()
    if shape_env is not None:
        parts += sorted(f"{symbol} in {bounds}" for symbol, bounds in shape_env.var_to_range.items())
        parts += sorted(str(guard.expr) for guard in shape_env.guards)
    return parts


def _aliases(inputs: Any) -> list[str]:
    """The inputs that share memory. If one of them is mutated, AOTAutograd builds another graph where they overlap."""
    import torch

    sharing: dict[int, list[tuple[int, object]]] = {}
    for index, value in enumerate(inputs):
        if isinstance(value, torch.Tensor) and value.layout == torch.strided and torch._C._has_storage(value):
            sharing.setdefault(value.untyped_storage()._cdata, []).append((index, value.storage_offset()))
    return [str(group) for group in sharing.values() if len(group) > 1]


def _original_ops(gm: Any) -> list[str]:
    graphs = [module.graph for module in gm.modules() if hasattr(module, "graph")] if gm is not None else []
    return [str(node.meta.get("original_aten")) for graph in graphs for node in graph.nodes]


def _is_usable(entry: Any) -> bool:
    """Whether an entry of AOTAutograd's cache would log what a fresh compile does."""
    parts = [part for part in (entry.compiled_fw, entry.compiled_bw) if part is not None]
    keys = [part.fx_graph_cache_info[0] for part in parts if hasattr(part, "fx_graph_cache_info")]
    if replay.is_measuring():
        return replay.has_journal(entry) and all(key.endswith(_measured_suffix()) for key in keys)
    return all(key.endswith((_TRACED, _MEASURED)) or _has_same_source(entry, key) for key in keys)


def _has_same_source(entry: Any, fx_key: str) -> bool:
    """An untraced run may have linked its entry to a look-alike's code. The source lines in both give it away."""
    from torch._inductor.codecache import FxGraphCache

    own = set(_SOURCE_COMMENT.findall(f"{entry.aot_forward_graph_str}\n{entry.aot_backward_graph_str}"))
    return all(
        own.issuperset(_SOURCE_COMMENT.findall(graph.inductor_post_grad_graph_str))
        for graph, *_ in FxGraphCache.iterate_over_candidates(True, None, fx_key)
    )
