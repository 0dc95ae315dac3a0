"""Trace a graph of real tensors once more, in a copy of the process, with the choices that a GPU would make.

Autocast and attention's kernel are settled while AOTAutograd traces, so the graph that the CPU runs no longer tells.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from pytest_torchtrace.capture.cost.lines import all_nodes
from pytest_torchtrace.capture.dynamo.uses import describe_backend
from pytest_torchtrace.capture.emit import emit_notice
from pytest_torchtrace.capture.gpu.choices import ATTENDS, Choices
from pytest_torchtrace.capture.gpu.forking import forked
from pytest_torchtrace.capture.gpu.gaps import Unpredictable
from pytest_torchtrace.capture.gpu.generating import Prediction
from pytest_torchtrace.capture.patching import Original, Patches
from pytest_torchtrace.capture.versions import running_torch

GraphKey = tuple[object, bool]  # Inductor's number for a graph, and whether it is the backward.


class Retracer:
    def __init__(self, choices: Choices) -> None:
        self.is_in_the_copy = False
        self.predictions: dict[GraphKey, Prediction] = {}
        self._choices = choices
        self._wait: Callable[[], dict[GraphKey, Prediction]] | None = None

    @property
    def autocast(self) -> Any:
        """The dtype of the autocast around the compiled call, which real tensors do not show."""
        return self._choices.autocast.dtype

    def is_needed(self, output: Any, gm: Any) -> bool:
        """`output` is Dynamo's `OutputGraph`. A backend of the user's own must not be run twice."""
        if self._choices.is_applied or describe_backend(output.compiler_fn)["name"] != "inductor":
            return False
        return self.autocast is not None or any(map(_is_a_choice, all_nodes(gm)))

    def start(self, stack: ExitStack, compile: Callable[[], object]) -> None:
        """In the copy, `compile` has to fill `predictions`."""

        def retrace(folder: Path) -> dict[GraphKey, Prediction]:
            self.is_in_the_copy, self.predictions = True, {}
            torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
            dtype = self.autocast
            self._choices.apply()
            with Patches("gpu_prediction") as contexts:
                if running_torch() < (2, 13):
                    contexts.wrap("create_aot_state", _with_backward_at_once)
                else:
                    contexts.force("force_non_lazy_backward_lowering", True)
                if dtype is not None:
                    contexts.enter_context(torch.autocast("cuda", dtype))
                compile()
            return self.predictions

        self._wait = stack.enter_context(forked(retrace))
        stack.callback(self._forget)

    def covers(self, key: GraphKey) -> bool:
        return self._wait is not None or key in self.predictions

    def result(self, key: GraphKey) -> Prediction | None:
        """Waits for the copy, if that has not been done. None if the graph could not be predicted there."""
        if self._wait is not None:
            wait, self._wait = self._wait, None
            try:
                self.predictions |= wait()
            except Unpredictable as error:
                emit_notice(f"a prediction follows the CPU's autocast and attention, since the GPU's failed: {error}")
        return self.predictions.pop(key, None)

    def _forget(self) -> None:
        self._wait = None


def _with_backward_at_once(original: Original, /, *args: Any) -> Any:
    config = next(value for value in args if hasattr(value, "force_non_lazy_backward_lowering"))
    config.force_non_lazy_backward_lowering = True
    return original(*args)


def _is_a_choice(node: Any) -> bool:
    is_autocast = node.target is torch.amp._enter_autocast and node.args[0] == "cuda" and node.args[2]
    return is_autocast or ATTENDS in node.meta
