"""`--torchtrace-target`: the kernels that a GPU would get, on a machine without one.

Every stand-in for a GPU, and for the private parts of torch and Triton that ask for one, is in this package.
"""

from __future__ import annotations

import functools
from contextlib import ExitStack

from pytest_torchtrace.capture.gpu import graphs, launches
from pytest_torchtrace.capture.gpu.targets import Target, resolve_target
from pytest_torchtrace.capture.patching import when_imported

__all__ = ["Target", "install", "resolve_target"]


def install(undo: ExitStack, target: Target) -> None:
    when_imported(undo, "triton", functools.partial(launches.install, undo, target))
    graphs.install(undo, target)
