"""Notice the outermost modules that a test calls eagerly, and give each one a copy."""

from __future__ import annotations

import functools
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import torch
import torch._dynamo
import torch._inductor.compile_fx  # Once here, and not in every copy.
from torch.fx._symbolic_trace import is_fx_symbolic_tracing

from pytest_torchtrace.capture.dynamo.frames import compiled_calls, is_module
from pytest_torchtrace.capture.hidden_compile.calls import Call, Modes, tensors_with_history
from pytest_torchtrace.capture.hidden_compile.copies import Copy, Followed
from pytest_torchtrace.capture.hidden_compile.describing import Describer, digest
from pytest_torchtrace.capture.hidden_compile.inside import Answer, Order
from pytest_torchtrace.capture.patching import Original, Patches, hidden_from_dynamo
from pytest_torchtrace.capture.run.frames import describe_call, locals_of
from pytest_torchtrace.capture.stacks import callers
from pytest_torchtrace.capture.unpatched import real
from pytest_torchtrace.facts.run.reading import run_of
from pytest_torchtrace.records import names
from pytest_torchtrace.records.record import NOTICE, Record, artifact, notice
from pytest_torchtrace.trace.run import Run
from pytest_torchtrace.trace.trace import Trace

MOST_MODELS = 16  # In one test. Each is a process.
ALWAYS_FOLLOWED = 8  # After these calls of a model, only one that is unlike all of them is made again.
MOST_CALLS = 32

_PASSED_OVER = (
    "--torchtrace-compile left out {model}: it follows `model(...)` in a test's body, and not `model.forward(...)`, "
    "another method, a fixture or a transform"
)
_MODULE_CALL = torch.nn.Module._wrapped_call_impl.__code__


def backends() -> list[str]:
    return list(torch.compiler.list_backends(exclude_tags=()))


class HiddenCompile:
    """One test's models: `watching` while it runs, `finish` if it passed, and `close` in any case."""

    def __init__(self) -> None:
        self._copies: list[Copy] = []
        self._notices: list[Record] = []
        self._compiled_by_test: dict[int, weakref.ref[Any]] = {}  # Each `Copy.model` among them, by its own id.
        self._called: set[str] = set()  # The classes of the outermost modules.
        self._callers: set[str] = set()  # The classes of the modules whose methods called those.
        self._in_place: Patches | None = None
        self._in_call = False
        self._thread = real.getpid(), threading.get_ident()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Module hooks would change what the test compiles by itself, so this takes the way of `Module.compile`."""
        with Patches("hidden_compile") as patches:
            patches.callback(self._switch, on=False)
            patches.wrap("_maybe_set_eval_frame", self._hide_from_dynamo)
            self._switch(on=True)
            yield

    def _hide_from_dynamo(self, set_callback: Original, callback: Any, /) -> Any:
        """Dynamo's guards would see us in torch's class, so we leave it while a compiled function runs."""
        self._switch(on=callback is None and torch._guards.CompileContext.try_get() is None)
        call = None if callback is None else next(compiled_calls(), None)
        if call is not None and (module := describe_call(call)[2]) is not None:
            reference = weakref.ref(module)  # Python gives out the same one each time.
            self._compiled_by_test[id(reference)] = reference
            self._called.add(type(module).__name__)
        return set_callback(callback)

    def _switch(self, *, on: bool) -> None:
        if on and self._in_place is None:
            self._in_place = Patches("hidden_compile")
            self._in_place.replace("Module._compiled_call_impl", self)
        elif not on and self._in_place is not None:
            self._in_place.close()
            self._in_place = None

    @hidden_from_dynamo
    def __get__(self, module: Any, owner: type) -> Any:
        if module is None or self._in_call or sys._getframe(1).f_code is not _MODULE_CALL:
            return None
        return functools.partial(self._call, module) if self._is_eager(module) else None

    def _is_eager(self, module: Any) -> bool:
        """False while anything traces or transforms the call, and when a checkpoint repeats it."""
        return (real.getpid(), threading.get_ident()) == self._thread and not (
            issubclass(type(module), torch._dynamo.OptimizedModule | torch.jit.ScriptModule)
            or torch.compiler.is_compiling()
            or torch.jit.is_tracing()
            or is_fx_symbolic_tracing()
            or torch.fx.experimental.proxy_tensor.get_proxy_mode() is not None
            or torch._C._functorch.peek_interpreter_stack() is not None
            or torch.autograd.forward_ad._current_level >= 0
            or torch._C._current_graph_task_id() != -1
            or any(frame.f_code.co_name == "compile_wrapper" for frame in callers())
        )

    def _call(self, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        self._in_call = True
        self._called.add(type(module).__name__)
        try:
            copy, followed = self._follow(module, Call(args, kwargs, Modes.current()))
            try:
                output = module._call_impl(*args, **kwargs)
            except BaseException:  # The test may expect it.
                if copy is not None:
                    self._forget_last_call(copy)
                raise
            if followed is not None:
                self._note_result(module, output, copy, followed)
            return output
        finally:
            self._in_call = False

    def _follow(self, model: Any, call: Call) -> tuple[Copy | None, Followed | None]:
        """The copy that got this call, if one did, and the call that stands for it."""
        try:
            owners = (locals_of(it).get("self") for it in callers() if it.f_code.co_varnames[:1] == ("self",))
            self._callers.update(type(owner).__name__ for owner in owners if is_module(owner))
            describer = Describer()
            followed = Followed(digest([describer.state_of(model), describer.describe(call)]))
            alike = [it for copy in self._copies for it in copy.calls if it.description == followed.description]
            copy = next((copy for copy in reversed(self._copies) if copy.model() is model), None)
            if copy is not None and len(copy.calls) >= (ALWAYS_FOLLOWED if alike else MOST_CALLS):
                return None, alike[-1] if alike else None
            if copy is not None and (packed := copy.packed(model, call, describer.contents)):
                followed.packed = packed
            elif len(self._copies) < MOST_MODELS:
                self._copies.append(copy := Copy(model, call, describer.code))
            else:
                if not alike:
                    self._notices.append(notice(f"only the first {MOST_MODELS} models of this test were compiled"))
                return None, alike[-1] if alike else None
            copy.calls.append(followed)
            return copy, followed
        except Exception as error:  # It must not fail the test's call.
            self._notices.append(_not_compiled(type(model).__name__, repr(error)))
            return None, None

    def _note_result(self, model: Any, output: object, copy: Copy | None, followed: Followed) -> None:
        """Keeps the state that a call has left, and listens for its backward pass."""
        try:
            if copy is not None:
                (describer := Describer()).state_of(model)
                copy.state = describer.contents
            with torch._C.DisableTorchFunction():
                for tensor in tensors_with_history(output):
                    # If the test changes a view in place, the backward pass goes through its base alone.
                    for node in filter(None, [tensor.grad_fn, tensor._is_view() and tensor._base.grad_fn]):
                        node.register_prehook(followed.note_backward)
        except Exception as error:  # It must not fail the test's call.
            self._notices.append(_not_compiled(type(model).__name__, repr(error)))

    def _forget_last_call(self, copy: Copy) -> None:
        copy.calls.pop()
        if not copy.calls:
            copy.close()
            self._copies.remove(copy)

    def finish(self, own: list[Record], answers: Path, announce: Callable[[str], None], **order: Any) -> list[Record]:
        """The records of all copies, and notices. `own` are the test's. A model that it compiles is left to it."""
        records: list[Record] = []
        keys = set()
        for copy in self._copies:
            if id(copy.model) in self._compiled_by_test:
                continue
            later_calls, backwards = [it.packed for it in copy.calls[1:]], [it.has_backward for it in copy.calls]
            try:
                with tempfile.TemporaryDirectory(prefix="torchtrace-") as scratch, closing(copy):
                    answer = copy.finish(Order(later_calls, backwards, Path(scratch), **order), answers, announce)
            except Exception as error:  # Such as a full disk. It would end pytest's run.
                answer = Answer(failure=repr(error))
            if answer.failure:
                records.append(_not_compiled(copy.name, answer.failure))
            elif answer.key not in keys:
                keys.add(answer.key)
                for record in (artifact(names.HIDDEN_COMPILE, copy.name), *answer.records):
                    record.process = f"{names.HIDDEN_PROCESS} {len(keys)}"
                    records.append(record)
        return records + self._notices + self._passed_over(own)

    def _passed_over(self, own: list[Record]) -> list[Record]:
        """A notice for each model that did eager work in the test's run, and whose call we never saw."""
        ops = (run_of(Trace(own)) or Run()).ops
        outermost = self._callers | {op.modules[0].type for op in ops if op.modules and not op.entry}
        return [notice(_PASSED_OVER.format(model=model)) for model in sorted(outermost - self._called)]

    def close(self) -> None:
        for copy in self._copies:
            copy.close()


def _not_compiled(model: str, reason: str) -> Record:
    message = f"--torchtrace-compile could not compile {model}: {reason}"
    return artifact(NOTICE, {"message": message, "hook": "hidden_compile"})
