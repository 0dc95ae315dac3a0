"""`--torchtrace-target`: the kernels that a GPU would get, on a machine without one.

Every stand-in for a GPU, and for the private parts of torch and Triton that ask for one, is in this package.
"""

from __future__ import annotations

from contextlib import ExitStack

from pytest_torchtrace.capture.emit import emit
from pytest_torchtrace.capture.gpu.forking import keep_autograd_forkable
from pytest_torchtrace.capture.gpu.targets import Target, resolve_target
from pytest_torchtrace.capture.patching import installing, when_imported
from pytest_torchtrace.records.gpu_records import RUNS_AS

__all__ = ["Target", "install", "install_for_imports", "resolve_target"]


def install_for_imports(undo: ExitStack) -> None:
    """What has to be done before any test begins."""

    def hook_torch(torch: object) -> None:
        from pytest_torchtrace.capture.gpu.autocast import note_dropped

        with installing(undo, "gpu_choices") as patches:
            note_dropped(patches)
            keep_autograd_forkable()

    when_imported(undo, "torch", hook_torch)


def install(undo: ExitStack, target: Target, *, is_fake: bool = False) -> None:
    def hook_triton(triton: object) -> None:
        from pytest_torchtrace.capture.gpu import launches

        launches.install(undo, target, triton)

    def hook_torch(torch: object) -> None:
        from pytest_torchtrace.capture.gpu import graphs
        from pytest_torchtrace.capture.gpu.choices import Choices

        choices = Choices(target)
        with installing(undo, "gpu_choices") as patches:
            choices.listen(patches)
            if is_fake:
                choices.apply()
                emit(RUNS_AS, target.name)
        graphs.install(undo, target, choices)

    when_imported(undo, "triton", hook_triton)
    when_imported(undo, "torch", hook_torch)
