"""The shape guards that the program itself needs, apart from those that its backend adds.

Inductor guards on sizes to choose between loop forms. A cache hit restores those guards in other words and without
their origin, and torch merges them into the program's own (`2 <= size <= 4096`), so they cannot be told apart later.
"""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

from pytest_torchtrace.capture.emit import emit, emit_notice
from pytest_torchtrace.capture.patching import replace

SHAPE_GUARDS = "torchtrace_shape_guards"


def install(undo: ExitStack) -> None:
    from torch._dynamo.output_graph import OutputGraph

    call_user_compiler = OutputGraph.call_user_compiler

    def log_then_compile(self: Any, *args: Any, **kwargs: Any) -> Any:
        if self.shape_env.var_to_range and not self.export:
            _log_guards(self.shape_env)
        return call_user_compiler(self, *args, **kwargs)

    replace(undo, OutputGraph, "call_user_compiler", log_then_compile)


def _log_guards(shape_env: Any) -> None:
    from torch.fx.experimental.symbolic_shapes import ConstraintViolationError

    fakes = shape_env.tracked_fakes or []
    try:
        (guards,) = shape_env.produce_guards_verbose(
            [tracked.fake for tracked in fakes],
            [tracked.source for tracked in fakes],
            input_contexts=[tracked.symbolic_context for tracked in fakes],
            langs=("verbose_python",),
        )
    except ConstraintViolationError:
        return  # Dynamo is about to raise the same error to the user.
    except Exception as error:
        emit_notice(f"The shape guards of a compile could not be told from its backend's: {error!r}")
    else:
        emit(SHAPE_GUARDS, list(guards.exprs))


def install_for_inductor(undo: ExitStack) -> None:
    """Two of Inductor's guards have limits that follow the CPU, so that one machine recompiles and another does not.

    Both only choose between loops that are right for every size. Graphs with static shapes are left as they are.
    """
    from torch._inductor import config
    from torch._inductor.codegen import cpp
    from torch._inductor.virtualized import V

    select_tiling, need_use_acc_helper = cpp.TilingSelect.select_tiling, cpp.CppKernel.need_use_acc_helper

    def select_without_guard(*args: Any, **kwargs: Any) -> Any:
        # A short 16-bit loop gets half a vector, and a guard that it stays below a whole one: 16 or 32 elements.
        with ExitStack() as stack:
            replace(stack, V.graph.sizevars, "check_lt", lambda *_: None)
            return select_tiling(*args, **kwargs)

    def need_on_any_thread_count(*args: Any, **kwargs: Any) -> Any:
        # torch 2.9 divides the length of a sum by the number of threads before it guards on it.
        if not V.graph.sizevars.shape_env.var_to_range:
            return need_use_acc_helper(*args, **kwargs)
        with config.patch({"cpp.dynamic_threads": True}):
            return need_use_acc_helper(*args, **kwargs)

    replace(undo, cpp.TilingSelect, "select_tiling", select_without_guard)
    replace(undo, cpp.CppKernel, "need_use_acc_helper", need_on_any_thread_count)
