"""Hear the copies between the host and the device in code that runs op by op.

On a CPU, `x.cpu()` and `x.to(y.device)` give `x` back and dispatch nothing, so those methods are heard themselves.
"""

from __future__ import annotations

import dis
import functools
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor

from pytest_torchtrace.capture.cost.op_by_op import OpKind
from pytest_torchtrace.capture.cost.sizes import bytes_of
from pytest_torchtrace.capture.gpu.host import PLAIN_TYPES, UNNAMED, HostTensors, alias_of
from pytest_torchtrace.capture.gpu.methods import HeardMethod
from pytest_torchtrace.capture.gpu.spelling import Side, calls_on, name_of, side_named
from pytest_torchtrace.capture.patching import Patches, hidden_from_dynamo
from pytest_torchtrace.capture.reporting import reported
from pytest_torchtrace.capture.run.ledger import HeardOp
from pytest_torchtrace.capture.run.observers import running, target_ledgers
from pytest_torchtrace.capture.run.scopes import Scope
from pytest_torchtrace.capture.stacks import is_graph, module_of
from pytest_torchtrace.records.gpu_records import Copy

_FROM_DATA = ("tensor", "as_tensor", "asarray")
_INDEXING = ("aten.index", "aten.index_put", "aten.index_put_", "aten._index_put_impl_")


class _Thread(threading.local):
    moving_to: Side | None = None


class Transfers:
    def __init__(self, host: HostTensors, report: Callable[[Copy], None]) -> None:
        self._host, self._report = host, report
        self._thread = _Thread()

    def install(self, patches: Patches) -> None:
        for name in ("to", "cpu", "type_as"):
            patches.replace(f"Tensor.{name}", HeardMethod(name, self._choose))

    def _choose(self, name: str, tensor: Any, frame: FrameType) -> Callable[..., Any] | None:
        """What has to hear this call, if it may move the tensor to the other side."""
        if type(tensor) not in PLAIN_TYPES:
            return None
        is_on_host = self._host.name_of(tensor) is not None
        may_go_to_host = name == "cpu" or (name == "to" and _side_named(frame, "to") == "host")
        may_move = name != "cpu" if is_on_host else may_go_to_host
        if not may_move or is_graph(frame) or module_of(frame).startswith("torch.") or torch.compiler.is_compiling():
            return None
        scope = scope_at(frame)
        if scope is None or scope.role == "ignored" or not tensor.is_cpu:
            return None
        is_literal = scope.caller is not None and may_go_to_host
        if name == "to" and is_literal == is_on_host:
            return None
        return functools.partial(self._move, tensor, scope.role == "work")

    @hidden_from_dynamo
    def _move(self, tensor: Any, is_work: bool, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        name = self._host.name_of(tensor)
        where = next(
            (it for it in (*args[:1], *kwargs.values()) if isinstance(it, str | torch.device | torch.Tensor)), None
        )
        if name is not None and (where is None or self._host.name_of(where) is not None):
            return method(*args, **kwargs)
        self._thread.moving_to = "host" if name is None else "device"
        try:
            result = method(*args, **kwargs)
            with reported("host_syncs"), torch._C.DisableTorchFunction():
                if result is tensor:
                    # A real copy keeps the two sides' memory apart, and there are no values for it to change.
                    is_copied = bool(target_ledgers) and type(tensor) is FakeTensor
                    result = tensor.clone() if is_copied else alias_of(tensor)
                if result is not tensor:
                    self._host.place(result, UNNAMED if name is None else None)
                if is_work:
                    blocks = not (kwargs.get("non_blocking") or any(it is True for it in args[1:3]))
                    self._report(Copy(name or UNNAMED, name is None, size_of(tensor), blocks))
            return result
        finally:
            self._thread.moving_to = None

    def hear_op(self, op: HeardOp) -> bool:
        """Follows an op's results to their side. True if the op would run on the host."""
        scope, kind, operands = op.scope, op.kind, op.operands
        if self._thread.moving_to is not None:
            return self._thread.moving_to == "host"
        if scope.graph is not None or scope.node is not None:  # `crossings` reads a graph.
            return False
        if not operands or ("device" in op.kwargs and kind.name != "aten._to_copy"):
            name = self._maker(op.frame, scope, kind, op.args, op.results) if op.results else None
        elif self._host:
            names = [self._host.name_of(tensor) for tensor in operands]
            name = None if None in names else names[0]
            if name is None and any(names) and scope.role == "work":
                self._hear_mixed(kind, op.args, operands, names)
        else:
            return False
        for tensor in op.results if name else ():
            self._host.place(tensor, name)
        return name is not None

    def _maker(self, frame: FrameType, scope: Scope, kind: OpKind, args: Any, results: list[Any]) -> str | None:
        """For an op that makes a tensor from nothing or from Python's data: the name, if that is on the host."""
        is_data, is_tests_own = kind.name == "aten.lift_fresh", scope.caller is None and scope.role == "work"
        side = _side_named(frame, *(_FROM_DATA if is_data else [kind.short_name]))
        if side == "host":
            return None if is_tests_own else UNNAMED
        if side is None and scope.is_optimizer and results[0].dim() == 0 and (is_data or kind.name == "aten.zeros"):
            return UNNAMED  # A counter.
        if not is_data:
            return None
        calls = set(map(name_of, calls_on(frame.f_code.co_filename, frame.f_lineno)))
        if "CALL" not in dis.opname[frame.f_code.co_code[frame.f_lasti]]:
            return "an index" if results[0].dim() else None  # As in `x[[0, 2]]`.
        if side == "device" or "new_tensor" in calls:
            if scope.role == "work" and results[0].numel():
                self._report(Copy("a new tensor's data", False, size_of(results[0]), True))
            return None
        # A test's own array is its input, unless the line goes on to move it.
        is_numpys = not args[0].untyped_storage().resizable() and (not is_tests_own or "to" in calls)
        return "an array" if is_numpys else None

    def _hear_mixed(self, kind: OpKind, args: Any, operands: list[Any], names: list[str | None]) -> None:
        """Any other op would refuse such operands on a GPU, so there they cannot be as we took them to be."""
        if kind.name == "aten.copy_":
            blocks = not any(args[2:])
            self._report(Copy(names[1] or UNNAMED, names[1] is None, size_of(operands[1]), blocks))
        elif kind.name in _INDEXING and names[0] is None:
            for index in args[1]:
                if (name := self._host.name_of(index)) is not None and index.dim():
                    self._report(Copy(name, False, size_of(index), True))


def scope_at(frame: FrameType) -> Scope | None:
    """None without the meter, and in a thread that it does not follow."""
    return running[0].scope_at(frame) if running else None


def size_of(tensor: Any) -> int:
    return bytes_of(tensor) or 0


def _side_named(frame: FrameType, *functions: str) -> Side | None:
    return side_named(frame.f_code.co_filename, frame.f_lineno, *functions)
