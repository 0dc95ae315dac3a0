"""Log why a graph cannot be cached even while the caches are off, when torch does not look.

Nothing is read from or written to a cache that is off, and torch's counters stay as they would be.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._dynamo.utils import count_calls, counters
from torch._functorch._aot_autograd import autograd_cache
from torch._inductor import config, utils
from torch._inductor.codecache import FxGraphCache
from torch._inductor.virtualized import V

from pytest_torchtrace.capture.emit import emit
from pytest_torchtrace.capture.patching import Original, Patches

# torch's own reason when only Inductor's cache is off. It says nothing about the graph, so readers ignore it.
_SWITCHED_OFF = "FX graph cache is not enabled"


def install(patches: Patches) -> None:
    with _only_looking("inductor"):
        pass  # Were one of its hooks missing later, torch would go on to use a cache that is off.
    patches.wrap("should_use_local_autograd_cache", _should_try_to_load)
    patches.wrap("AOTAutogradCache.try_load", _load_or_look)
    patches.wrap("_compile_fx_inner", _look_then_compile)


def _inductor_cache_is_on() -> bool:
    return not config.force_disable_caches and bool(config.fx_graph_cache or utils.should_use_remote_fx_graph_cache())


@contextmanager
def _only_looking(counter: str) -> Iterator[None]:
    make_key, bypass = autograd_cache.autograd_cache_key, autograd_cache.BypassAOTAutogradCache

    def refuse(*args: Any, **kwargs: Any) -> None:
        make_key(*args, **kwargs)
        raise bypass(_SWITCHED_OFF)

    counted = counters[counter].copy()
    with Patches("cache_bypasses") as patches:
        patches.replace("autograd_cache_key", refuse)
        patches.replace("should_use_remote_fx_graph_cache", lambda: True)
        patches.force("strict_autograd_cache", False)
        # The key is thrown away, so skip the seconds spent on hashing torch's and triton's own files.
        patches.replace("torch_key", lambda: b"")
        patches.replace("CacheBase.get_system", dict)
        patches.replace("FxGraphCachePickler.debug_lines", lambda *_: [])
        try:
            yield
        finally:
            counters[counter].clear()
            counters[counter].update(counted)


def _should_try_to_load(is_local: Original, /) -> bool:
    # Under these, torch turns a bypass into an error. The first is torch 2.9's name.
    strict = torch._dynamo.config.caching_precompile or getattr(torch._dynamo.config, "strict_precompile", False)
    return bool(is_local() or not (strict or autograd_cache.should_use_remote_autograd_cache()))


def _load_or_look(try_load: Original, /, *args: Any, **kwargs: Any) -> Any:
    is_on = autograd_cache.should_use_local_autograd_cache() or autograd_cache.should_use_remote_autograd_cache()
    if is_on and (_inductor_cache_is_on() or torch._functorch.config.strict_autograd_cache):
        return try_load(*args, **kwargs)
    with _only_looking("aot_autograd"):
        result = try_load(*args, **kwargs)
    if is_on:
        counters["aot_autograd"]["autograd_cache_bypass"] += 1
    return result


def _look_then_compile(original: Original, gm: Any, inputs: Any, /, *args: Any, **kwargs: Any) -> Any:
    would_look = not (V.aot_compilation or torch._functorch.config.bundled_autograd_cache or kwargs.get("fx_wrapper"))
    if would_look and not _inductor_cache_is_on() and count_calls(gm.graph):
        prepare_key = FxGraphCache.prepare_key
        with _only_looking("inductor"):
            try:
                key, outcome = prepare_key(gm, inputs, kwargs, (), False)
            except Exception as error:  # With the cache on, this would have failed the compile.
                key, outcome = None, {"cache_state": "bypass", "cache_bypass_reason": str(error)}
        if key is None:
            emit("fx_graph_cache_bypass", outcome)
    return original(gm, inputs, *args, **kwargs)
