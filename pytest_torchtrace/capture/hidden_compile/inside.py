"""What a model's copy does: wait for the end of the test, rehearse the calls eagerly, and make them compiled."""

from __future__ import annotations

import contextvars
import gc
import os
import random
import signal
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from multiprocessing.connection import Connection
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import torch
from torch._guards import active_fake_mode

from pytest_torchtrace.capture import isolation, listener
from pytest_torchtrace.capture.hidden_compile import sealing
from pytest_torchtrace.capture.hidden_compile.calls import Call, tensors_with_history, unpack
from pytest_torchtrace.capture.hidden_compile.describing import Describer, digest
from pytest_torchtrace.capture.inductor import no_build
from pytest_torchtrace.capture.patching import Original, Patches, when_imported
from pytest_torchtrace.capture.processes import child
from pytest_torchtrace.capture.run import hooking
from pytest_torchtrace.capture.session import Capture
from pytest_torchtrace.capture.unpatched import unpatched
from pytest_torchtrace.records.record import Record
from pytest_torchtrace.trace.places import is_framework
from pytest_torchtrace.trace.sides import TestSide


class Order(NamedTuple):
    """What the copy is told when the test has passed."""

    later_calls: list[bytes]
    backwards: list[bool]  # For each call, the first included: whether the test ran its backward pass.
    scratch: Path
    backend: str
    seconds: float
    build_is_off: bool
    capture_options: dict[str, Any]


class Answer(NamedTuple):
    key: str = ""
    records: tuple[Record, ...] = ()
    failure: str = ""  # Ends the sentence "Net could not be compiled: ...".


def serve(connection: Connection, model: Any, first: Call, shared: Mapping[int, Any], random_state: Any) -> NoReturn:
    """Answers once with the key and then, if asked, with the records. A return would let a second pytest run on."""
    try:
        gc.freeze()  # The test's garbage may have finalizers, such as one that removes a temporary folder.
        with unpatched():
            sealing.let_go(keep=connection.fileno())
        if child.ToParents.current is not None:  # The records go back in the answer.
            listener.stop_listening(child.ToParents.current)
        os.environ.pop(child.VARIABLE, None)
        order: Order = connection.recv()
        with unpatched():
            sealing.seal(order.scratch)
        calls = _Calls(model, first, dict(shared), order, random_state)
        if (rehearsal := os.fork()) == 0:  # So that the compile starts from the state that the test had.
            connection.send(calls.answer(calls.rehearse))
        elif os.waitpid(rehearsal, 0)[1] == 0 and connection.recv():
            connection.send(calls.answer(calls.compile))
        os._exit(0)
    finally:
        os._exit(1)


class _Calls:
    def __init__(self, model: Any, first: Call, shared: Mapping[int, Any], order: Order, random_state: Any) -> None:
        self._model, self._first, self._shared, self._order = model, first, shared, order
        self._random_state = random_state  # Python seeds a fork anew.
        self._fake_mode = active_fake_mode()

    def answer(self, work: Callable[[], Answer]) -> Answer:
        """A new thread has none of the test's frames or modes, and no pool of OpenMP's threads that the fork lost."""
        signal.alarm(int(self._order.seconds) + 10)  # In case that pytest is killed meanwhile.
        random.setstate(self._random_state)
        try:
            return ThreadPoolExecutor(1).submit(contextvars.copy_context().run, work).result()
        except Exception as error:  # The model's own errors have been caught.
            return Answer(failure=f"the plugin failed, which is a bug in it ({_brief(error)})")

    def _make(self, function: Callable[..., Any]) -> None:
        for tensor in tensors_with_history([self._first, self._model]):  # What made these is no part of the model.
            tensor.grad_fn.register_prehook(lambda gradients: (None,) * len(gradients))
        with self._fake_mode or nullcontext():
            later = [unpack(packed, self._shared) for packed in self._order.later_calls]
            for call, with_backward in zip((self._first, *later), self._order.backwards, strict=True):
                self._model.zero_grad()
                call.make(function, with_backward=with_backward)

    def rehearse(self) -> Answer:
        """The key holds all that the calls were given, and the path that the values of their tensors led them along."""
        hooking.stop()  # The meter's own code would be part of the path.
        describer = Describer()
        configs = [it.config.get_config_copy() for it in (torch._dynamo, torch._functorch, torch._inductor)]
        given = describer.state_of(self._model), describer.describe([self._first, *configs]), _global_switches()
        path = _Path()
        sys._getframe().f_trace_opcodes = True  # Python 3.12 traces none unless a frame asks beforehand.
        sys.settrace(path.note_step)
        try:
            with path:
                self._make(self._model)
        except BaseException as error:
            return Answer(failure=f"its call cannot be repeated in a copy of the process ({_brief(error)})")
        finally:
            sys.settrace(None)
        options = self._order.backwards, self._order.capture_options
        return Answer(key=digest([given, options, sorted(path.steps), path.ops]))

    def compile(self) -> Answer:
        with unpatched():  # Only the model runs under the test's patches.
            isolation.reset_dynamo()
            isolation.forget_first_uses()
            if not self._order.build_is_off:
                no_build.install(ExitStack())
            capture = Capture(**self._order.capture_options)
            capture.start()
            _keep_patches_from_the_backend()
        target = Capture._active[0].target
        # No file is on the test side here, so each call of the model, and each backward pass, is one call of the run.
        hooking.start(TestSide(str(self._order.scratch), patterns=()), target.name if target else "")
        # The calls go on after an error, or its cure would seem to add their cost. torch allows one of these options.
        try:
            with torch._dynamo.config.patch(suppress_errors=not torch._dynamo.config.fail_on_recompile_limit_hit):
                self._make(torch.compile(self._model, backend=self._order.backend))
        except torch._dynamo.exc.TorchDynamoException as error:
            if not any(record.fields.get("fail_type") for record in capture.records):
                return Answer(failure=_brief(error))
        except BaseException as error:
            return Answer(failure=f"the compiled call raised {_brief(error)}")
        with unpatched():
            capture.stop()
        return Answer(records=tuple(Record(it.metadata, it.payload, time=it.time) for it in capture.records))


def _keep_patches_from_the_backend() -> None:
    """Inductor reads and writes files, which it cannot do on a file system that the test has faked."""

    def without_patches(original: Original, /, *args: Any, **kwargs: Any) -> Any:
        with unpatched():
            return original(*args, **kwargs)

    patches = Patches("hidden_compile")
    patches.wrap("OutputGraph.call_user_compiler", without_patches)
    when_imported(patches, "torch._inductor.compile_fx", lambda _: patches.wrap("_compile_fx_inner", without_patches))


class _Path(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """The instructions that ran, and each function of torch with its arguments and result, as of `item`."""

    def __init__(self) -> None:
        super().__init__()
        self.steps: set[tuple[str, int, int]] = set()
        self.ops = ""

    def note_step(self, frame: FrameType, event: str, argument: object) -> Any:
        if is_framework(frame.f_code.co_filename):
            return None
        frame.f_trace_opcodes = True  # A line can have branches too.
        self.steps.add((frame.f_code.co_filename, frame.f_lineno or 0, frame.f_lasti))
        return self.note_step

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        self.ops = digest([self.ops, getattr(function, "__name__", ""), Describer().describe([args, kwargs, result])])
        return result


def _global_switches() -> object:
    attention = torch.backends.cuda.flash_sdp_enabled(), torch.backends.cuda.math_sdp_enabled()
    return attention, torch.are_deterministic_algorithms_enabled(), torch.backends.mha.get_fastpath_enabled()


def _brief(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:200]}"
