"""Make a trace say the same whether torch's compile caches are cold, warm or off, without giving up their hits."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack

from pytest_torchtrace.capture.inductor import replay
from pytest_torchtrace.capture.inductor.caches import backward, shape_guards, threads
from pytest_torchtrace.capture.patching import installing, when_imported


def install(undo: ExitStack, test_token: str) -> None:
    """`test_token` goes into the key of whatever must not be served to a later test or run."""

    def profile_key(original: Callable[[], str | None], /) -> str | None:
        # With a job id, Dynamo remembers on disk which shapes varied, and a second run compiles less than the first.
        key = original()
        return None if key is None else f"{key}:{test_token}"

    def install_for_inductor(compile_fx: object) -> None:
        with installing(undo, "cache_keys") as patches:
            from pytest_torchtrace.capture.inductor.caches import keys

            keys.install(patches, test_token)
        with installing(undo, "cache_bypasses") as patches:
            from pytest_torchtrace.capture.inductor.caches import bypasses

            bypasses.install(patches)
        with installing(undo, "cache_replay") as patches:
            replay.install(patches)
        with installing(undo, "cpu_guards") as patches:
            shape_guards.install_for_inductor(patches)
        with installing(undo, "scatter_threads") as patches:
            threads.install(patches)

    with installing(undo, "backward") as patches:
        backward.install(patches)
    with installing(undo, "shape_guards") as patches:
        shape_guards.install(patches)
    with installing(undo, "shape_profiles") as patches:
        patches.wrap("get_cache_key", profile_key)
    # Importing Inductor takes a second, which a suite on another backend should not pay.
    when_imported(undo, "torch._inductor.compile_fx", install_for_inductor)
