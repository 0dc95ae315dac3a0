"""Whether a compiled backward pass ran, and whose it is.

torch's own records cannot tell. A forward-only test is given backward code on a cache hit or under dynamic shapes, and
a training test logs nothing from its backward pass on a hit.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from pytest_torchtrace.capture.caches import replay
from pytest_torchtrace.capture.emit import emit
from pytest_torchtrace.capture.patching import replace

BACKWARD = "torchtrace_backward"


class EarlierCompiles:
    """Recognises the lazy backward of a compile that began before one listener did. It logs under its old id."""

    def __init__(self) -> None:
        self._earlier: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()

    def is_logging(self) -> bool:
        """Whether the record that this thread is logging belongs to such a compile. Ask for every record."""
        import torch

        context = torch._guards.CompileContext.try_get()
        if context is None:
            return False
        if context not in self._earlier:
            # A new compile logs before it starts to trace. A lazy backward restores both contexts at once.
            self._earlier[context] = (
                torch._guards.TracingContext.try_get() is not None
                and torch._C._current_graph_task_id() != -1
                and getattr(context.compile_id, "compiled_autograd_id", None) is None
            )
        return self._earlier[context]


def install(undo: ExitStack) -> None:
    from torch._functorch._aot_autograd.runtime_wrappers import RuntimeWrapper
    from torch._guards import CompileContext

    post_compile = RuntimeWrapper.post_compile
    # The compiled function outlives this capture. It must then neither log nor keep the records alive.
    announcers: dict[object, Callable[[], None]] = {}
    undo.callback(announcers.clear)

    def watched_post_compile(self: Any, compiled_fn: Any, aot_config: Any, **kwargs: Any) -> Any:
        is_users = getattr(aot_config, "enable_log", True)  # Inductor traces its patterns through here too, unlogged.
        held_back = replay.end_of_aot_compile() if is_users else []
        if is_users and self.trace_joint:
            compile_id, function = CompileContext.current_compile_id(), getattr(compiled_fn, "__self__", None)

            def announce() -> None:
                emit(BACKWARD, {}, compile_id=compile_id)
                replay.log(held_back, compile_id)

            if hasattr(function, "_backward_impl"):
                _before_first_backward(function, announcers, announce)
            else:
                announce()  # Better to report a backward that may not run than to be blind to one that does.
        return post_compile(self, compiled_fn, aot_config, **kwargs)

    replace(undo, RuntimeWrapper, "post_compile", watched_post_compile)


def _before_first_backward(
    function: Any, announcers: dict[object, Callable[[], None]], announce: Callable[[], None]
) -> None:
    import torch
    from torch._dynamo.eval_frame import skip_code

    original, token = function._backward_impl, object()
    announcers[token] = torch._dynamo.disable(announce)

    def backward_impl(*args: Any) -> Any:
        function._backward_impl = staticmethod(original)
        if token in announcers:
            announcers.pop(token)()
        return original(*args)

    # When backward() is called from a compiled function, Dynamo would compile this frame as if it were the user's.
    skip_code(backward_impl.__code__)
    function._backward_impl = staticmethod(backward_impl)
