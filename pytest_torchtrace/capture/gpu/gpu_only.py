"""The cost of what has no code for a CPU: a hand-written Triton kernel, and a graph that Inductor cannot build here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pytest_torchtrace.capture.cost.schedules import Schedule, schedule_of
from pytest_torchtrace.capture.cost.sizes import bytes_of, tensors_in
from pytest_torchtrace.capture.run.hooking import run_as_scheduled
from pytest_torchtrace.trace.work import NO_FORMULA, Step, Work


class GpuOnlyGraph:
    """Runs op by op and unheard, while the predicted schedule stands for it."""

    def __init__(self, request: Any) -> None:
        from pytest_torchtrace.capture.inductor.eager_graph import EagerGraph  # It imports Inductor.

        self._boxed_call = True  # On the instance, from where torch's wrappers copy it.
        self._run = EagerGraph(request.gm, request.inputs, is_backward=bool(request.options.get("is_backward")))

    def __call__(self, inputs: list[Any]) -> Any:
        __tracebackhide__ = True
        return run_as_scheduled(schedule_of(self), self._run, inputs)


def run_as_one_launch(name: str, has_matmul: bool, arguments: Sequence[Any], run: Callable[[], None]) -> None:
    """Each tensor that a kernel is given counts as moved once. How often its `tl.dot` runs is not known."""
    given = tensors_in([getattr(it, "base", it) for it in arguments])  # A descriptor wraps a tensor.
    tensors = list({id(it): it for it in given}.values())
    step = Step(name, bytes_moved=sum(bytes_of(it) or 0 for it in tensors), launches=1)
    if has_matmul:
        step.unknown["flops"] = NO_FORMULA
    run_as_scheduled(Schedule(Work("scheduled", [step]), None), lambda _: run(), tensors)
