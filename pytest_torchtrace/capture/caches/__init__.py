"""Make a trace say the same whether torch's compile caches are cold, warm or off, without giving up their hits."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack

from pytest_torchtrace.capture.caches import backward, bypasses, keys, replay, shape_guards, threads
from pytest_torchtrace.capture.caches.backward import EarlierCompiles
from pytest_torchtrace.capture.caches.replay import measure_everything
from pytest_torchtrace.capture.emit import emit_notice
from pytest_torchtrace.capture.patching import force_config, replace

__all__ = ["EarlierCompiles", "install", "measure_everything"]

_Features = dict[str, Callable[[ExitStack], None]]


def install(undo: ExitStack) -> None:
    features: _Features = {
        "Telling whether a backward pass ran": backward.install,
        "Telling Dynamo's shape guards from Inductor's": shape_guards.install,
        "Ignoring shapes learnt in earlier runs": _forget_profiles,
    }
    _install_each(undo, features)
    _install_with_inductor(undo)


def _install_each(undo: ExitStack, features: _Features) -> None:
    for name, feature in features.items():
        try:
            with ExitStack() as attempt:
                feature(attempt)
                undo.push(attempt.pop_all())
        except Exception as error:
            emit_notice(f"{name} is not available on this torch, so facts may vary with the cache's state: {error!r}")


def _forget_profiles(undo: ExitStack) -> None:
    """With a job id, Dynamo remembers on disk which shapes varied, and a second run compiles less than the first."""
    if os.environ.get("TORCH_COMPILE_JOB_ID"):
        from torch._dynamo import config

        force_config(undo, config, "automatic_dynamic_local_pgo", False)
        force_config(undo, config, "automatic_dynamic_remote_pgo", False)


def _install_with_inductor(undo: ExitStack) -> None:
    """Importing Inductor takes a second, which a suite on another backend should not pay."""
    from torch._functorch import aot_autograd

    features: _Features = {
        "Keeping look-alike graphs apart in the caches": keys.install,
        "Finding cache bypasses while the caches are off": bypasses.install,
        "Replaying artifacts on a cache hit": replay.install,
        "Keeping shape guards independent of the CPU": shape_guards.install_for_inductor,
        "Keeping kernels independent of the thread count": threads.install,
    }
    if "torch._inductor.compile_fx" in sys.modules:
        _install_each(undo, features)
        return

    # AOTAutograd asks this first, and only when it compiles for Inductor.
    def should_use_cache() -> bool:
        waiting.close()
        _install_each(undo, features)
        return bool(aot_autograd.should_use_local_autograd_cache())

    waiting = undo.enter_context(ExitStack())
    replace(waiting, aot_autograd, "should_use_local_autograd_cache", should_use_cache)
