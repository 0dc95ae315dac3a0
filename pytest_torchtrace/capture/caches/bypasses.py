"""Log why a graph cannot be cached even while the caches are off, when torch does not look.

Nothing is read from or written to a cache that is off, and torch's counters stay as they would be.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from pytest_torchtrace.capture.emit import emit
from pytest_torchtrace.capture.patching import force_config, replace

# torch's own reason when only Inductor's cache is off. It says nothing about the graph, so readers ignore it.
_SWITCHED_OFF = "FX graph cache is not enabled"


def install(undo: ExitStack) -> None:
    _install_for_aot_autograd(undo)
    _install_for_inductor(undo)


def _inductor_cache_is_on() -> bool:
    from torch._inductor import config, utils

    return not config.force_disable_caches and bool(config.fx_graph_cache or utils.should_use_remote_fx_graph_cache())


@contextmanager
def _only_looking(counter: str) -> Iterator[ExitStack]:
    from torch._dynamo.utils import counters
    from torch._inductor import codecache

    counted = counters[counter].copy()
    with ExitStack() as stack:
        # The key is thrown away, so skip the seconds spent on hashing torch's and triton's own files.
        replace(stack, codecache, "torch_key", lambda: b"")
        replace(stack, codecache.CacheBase, "get_system", staticmethod(dict))
        replace(stack, codecache.FxGraphCachePickler, "debug_lines", lambda *_: [])
        try:
            yield stack
        finally:
            counters[counter].clear()
            counters[counter].update(counted)


def _install_for_aot_autograd(undo: ExitStack) -> None:
    from torch._functorch import aot_autograd, config
    from torch._functorch._aot_autograd import autograd_cache

    try_load = autograd_cache.AOTAutogradCache.try_load

    def load_or_look(*args: Any, **kwargs: Any) -> Any:
        is_on = autograd_cache.should_use_local_autograd_cache() or autograd_cache.should_use_remote_autograd_cache()
        if is_on and (_inductor_cache_is_on() or config.strict_autograd_cache):
            return try_load(*args, **kwargs)

        make_key = autograd_cache.autograd_cache_key

        def refuse(*args: Any, **kwargs: Any) -> None:
            make_key(*args, **kwargs)
            raise autograd_cache.BypassAOTAutogradCache(_SWITCHED_OFF)

        with _only_looking("aot_autograd") as stack:
            replace(stack, autograd_cache, "autograd_cache_key", refuse)
            replace(stack, autograd_cache, "should_use_remote_fx_graph_cache", lambda: True)
            force_config(stack, config, "strict_autograd_cache", False)
            result = try_load(*args, **kwargs)
        if is_on:
            from torch._dynamo.utils import counters

            counters["aot_autograd"]["autograd_cache_bypass"] += 1
        return result

    def should_try_to_load() -> bool:
        from torch._dynamo import config as dynamo

        # Under these, torch turns a bypass into an error. The first is torch 2.9's name.
        strict = dynamo.caching_precompile or getattr(dynamo, "strict_precompile", False)
        is_local = autograd_cache.should_use_local_autograd_cache()
        return bool(is_local or not (strict or autograd_cache.should_use_remote_autograd_cache()))

    replace(undo, aot_autograd, "should_use_local_autograd_cache", should_try_to_load)
    replace(undo, autograd_cache.AOTAutogradCache, "try_load", staticmethod(load_or_look))


def _install_for_inductor(undo: ExitStack) -> None:
    from torch._functorch import config as functorch
    from torch._inductor import codecache, compile_fx
    from torch._inductor.virtualized import V

    compile_inner = compile_fx._compile_fx_inner

    def look_then_compile(gm: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        would_look = not (V.aot_compilation or functorch.bundled_autograd_cache or kwargs.get("fx_wrapper"))
        if would_look and not _inductor_cache_is_on() and compile_fx.dynamo_utils.count_calls(gm.graph):
            with _only_looking("inductor"):
                try:
                    key, outcome = codecache.FxGraphCache.prepare_key(gm, inputs, kwargs, (), False)
                except Exception as error:  # With the cache on, this would have failed the compile.
                    key, outcome = None, {"cache_state": "bypass", "cache_bypass_reason": str(error)}
            if key is None:
                emit("fx_graph_cache_bypass", outcome)
        return compile_inner(gm, inputs, *args, **kwargs)

    replace(undo, compile_fx, "_compile_fx_inner", look_then_compile)
