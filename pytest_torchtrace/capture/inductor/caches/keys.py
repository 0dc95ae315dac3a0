"""Keep a program from being served the cache entry of a look-alike, or of its own earlier version.

torch's keys cover less than what decides the trace. An entry carries the shape guards of the program that wrote it,
kernels named after that program's ops (`x.t()` and `x.permute(1, 0)` are one graph to Inductor), and the work of the
code in `extensions.py`. So a key becomes `TORCHS_KEY_digest_test`, where `test` is "any" unless the entry is for one
test only. Its logged components stay torch's. Traced and untraced runs share no entry, though they share built kernels.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

import torch
from torch._inductor import debug
from torch._inductor.codecache import FxGraphCache

from pytest_torchtrace.capture.cost import hooking as cost
from pytest_torchtrace.capture.cost.lines import all_nodes
from pytest_torchtrace.capture.inductor import replay
from pytest_torchtrace.capture.inductor.caches import extensions
from pytest_torchtrace.capture.patching import Original, Patches
from pytest_torchtrace.capture.reporting import reported
from pytest_torchtrace.facts.quality.logged import CACHED_FORMAT

_TRACED, _MEASURED, _UNSERVED, _ANY_TEST = "traced", "measured", "unserved", "any"
_JOURNAL_FORMAT = "2"  # Entries outlive an upgrade of this package. Change it with what a journal holds.

# False while an entry is loaded by name, as `CompiledArtifact.load` does. Nothing could be compiled in its place.
_can_compile = ContextVar("can_compile", default=False)


def install(patches: Patches, test_token: str) -> None:
    def fx_key(original: Original, gm: Any, /, *args: Any, **kwargs: Any) -> tuple[str, list[str]]:
        key, components = original(gm, *args, **kwargs)
        original_ops = [str(node.meta.get("original_aten")) for node in all_nodes(gm)]
        parts = [*_circumstances(), *original_ops, *extensions.custom_op_results(gm), *cost.key_parts(gm)]
        test = test_token if extensions.affect_lowering(gm) else _ANY_TEST
        journal = _measured() if replay.is_measuring() else _TRACED
        return f"{key}_{_digest(parts)}_{test}_{journal}", components

    def aot_key(original: Original, module: Any, inputs: Any, config: Any, /, *args: Any, **kwargs: Any) -> Any:
        key, components = original(module, inputs, config, *args, **kwargs)
        aliases = _aliases(inputs)
        test = test_token if extensions.affect_tracing(module, inputs, config.decompositions) else _ANY_TEST
        if aliases and any(type(value).__name__ == "SymInt" for value in inputs):
            test = _UNSERVED  # A miss guards on whether such inputs overlap, and a hit does not.
        return f"{key}_{_digest([*_circumstances(), *aliases, *cost.key_parts(module)])}_{test}", components

    def try_load(original: Original, /, *args: Any, **kwargs: Any) -> Any:
        before = _can_compile.set(True)
        try:
            return original(*args, **kwargs)
        finally:
            _can_compile.reset(before)

    def aot_candidates(original: Original, local: bool, remote: Any, key: str, /) -> Iterable[Any]:
        if not _can_compile.get():
            return original(local, remote, key)  # type: ignore[no-any-return]
        if key.endswith(_UNSERVED):
            return []
        usable = []
        with reported("cache_keys"):  # Unlike the guard, this turns a fault into a miss.
            usable = [found for found in original(local, remote, key) if _is_usable(found[0], test_token)]
        return usable

    def fx_candidates(original: Original, local: bool, remote: Any, key: str, /) -> Iterable[Any]:
        candidates = original(local, remote, key)
        return [found for found in candidates if not key.endswith(_MEASURED) or replay.has_journal(found[0])]

    patches.wrap("compiled_fx_graph_hash", fx_key)
    patches.wrap("autograd_cache_key", aot_key)
    patches.wrap("AOTAutogradCache.try_load", try_load)
    patches.wrap("AOTAutogradCache.iterate_over_candidates", aot_candidates)
    patches.wrap("FxGraphCache.iterate_over_candidates", fx_candidates)


def _digest(parts: list[str]) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:12]


def _measured() -> str:
    """Names the sort of journal. While a GPU is being predicted, one lacks the CPU's estimates."""
    estimates: Any = debug.log_runtime_and_tensor_meta
    return _digest([_JOURNAL_FORMAT, estimates.__module__, *getattr(estimates, "torchtrace_features", ())]) + _MEASURED


def _circumstances() -> list[str]:
    # torch would load loops that were tiled for one vector width and build them for the other.
    parts = [os.environ.get("ATEN_CPU_CAPABILITY", ""), CACHED_FORMAT, *extensions.rules_for_aten()]
    shape_env = FxGraphCache._get_shape_env()
    if shape_env is not None:
        parts += sorted(f"{symbol} in {bounds}" for symbol, bounds in shape_env.var_to_range.items())
        parts += sorted(str(guard.expr) for guard in shape_env.guards)
    return parts


def _aliases(inputs: Any) -> list[str]:
    """The inputs that share memory. If one of them is mutated, AOTAutograd builds another graph where they overlap."""
    sharing: dict[int, list[tuple[int, object]]] = {}
    for index, value in enumerate(inputs):
        if isinstance(value, torch.Tensor) and value.layout == torch.strided and torch._C._has_storage(value):
            sharing.setdefault(value.untyped_storage()._cdata, []).append((index, value.storage_offset()))
    return [str(group) for group in sharing.values() if len(group) > 1]


def _is_usable(entry: Any, test_token: str) -> bool:
    """Whether an entry of AOTAutograd's would log what a fresh compile does. It holds the keys of Inductor's code."""
    parts = (entry.compiled_fw, entry.compiled_bw)
    keys = [part.fx_graph_cache_info[0] for part in parts if hasattr(part, "fx_graph_cache_info")]
    if not all(key.split("_")[2] in (_ANY_TEST, test_token) for key in keys):
        return False
    return not replay.is_measuring() or (replay.has_journal(entry) and all(key.endswith(_measured()) for key in keys))
