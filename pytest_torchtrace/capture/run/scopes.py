"""Where an op is, by Python's stack: in which call of the test's, on which line, and in which module.

The frames that begin something, such as a call or a module's forward, are marked with what holds inside them, and so
are those that run ops. So an op only looks at the few frames below the nearest mark, and mostly at just one.
"""

from __future__ import annotations

import inspect
import traceback
import weakref
from collections.abc import Callable
from functools import partial
from operator import itemgetter
from types import CodeType, FrameType
from typing import Any, Literal

import msgspec
import torch
from msgspec.structs import replace

from pytest_torchtrace.capture.cost.lines import ModuleStack, module_stack_of, users_stack
from pytest_torchtrace.capture.dynamo.frames import is_module
from pytest_torchtrace.capture.run.frames import (
    File,
    Mark,
    call_at_end,
    describe_call,
    is_decorator,
    kind_of_file,
    locals_of,
)
from pytest_torchtrace.capture.run.modules import Modules, Node
from pytest_torchtrace.trace.places import Place, original_name, real_path
from pytest_torchtrace.trace.sides import TestSide, assertion_lines

Line = tuple[str, int, str, "Line | None"]  # A file, the number of a line, its function, and the line that called that.
Stack = list[tuple[FrameType, File]]
GraphNode = tuple[tuple[Place, ...], ModuleStack]

# A call that reaches one of these leaves the test side for good, wherever the module or the function is defined.
_OTHER_CODE = frozenset({"_wrapped_call_impl", "compile_wrapper", "_engine_run_backward"})
_SETTING_UP = (
    *("/torch/nn/init.py", "/torch/testing/_creation.py", "/torch/serialization.py"),
    *("/torch/distributed/tensor/parallel/api.py", "/torch/distributed/_composable/contract.py"),  # Sharding.
)
_DISPATCHING = ("/torch/_ops.py", "/capture/run/lifted_ops.py")  # They only pass an op on, and begin no call.
_CHECKING = ("/torch/testing/_comparison.py", "/torch/_tensor_str.py")
_TEST, _USER, _FRAMEWORK, _GRAPH, _RUNNER = File.TEST, File.USER, File.FRAMEWORK, File.GRAPH, File.RUNNER
_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR  # It may go on elsewhere.
_ON_THE_TEST_SIDE = object()  # The note on a frame that is in no call.
_kind_in = itemgetter(1)
_described: weakref.WeakKeyDictionary[Any, GraphNode] = weakref.WeakKeyDictionary()


class Caller(msgspec.Struct, eq=False):
    """One step from the test side into other code."""

    callee: str
    inputs: str
    line: Line | None


class Scope(msgspec.Struct, frozen=True):
    module: Node
    caller: Caller | None = None  # None for an op that the test's own line runs.
    line: Line | None = None
    role: Literal["work", "set-up", "ignored"] = "work"
    entry: str = ""  # The compiled function that it is in.
    graph: Any = None  # The `GraphRun` that it is in.
    node: GraphNode | None = None  # The node of a torch.fx graph that runs it.
    is_optimizer: bool = False
    is_backward: bool = False
    is_below_autograd: bool = False  # Autograd itself runs it, and no Python code that autograd has called.


class Scopes:
    def __init__(
        self, test_side: TestSide, on_module: Callable[[Any], None], on_optimizer: Callable[[Any, bool], None]
    ) -> None:
        """The callbacks learn of each module and optimizer, whenever it may have new tensors.

        An optimizer comes with whether its step is about to begin.
        """
        self._test_side = test_side
        self._on_module, self._on_optimizer = on_module, on_optimizer
        self.modules = Modules(on_module)
        self.outside = Scope(self.modules.outside)
        self.on_outermost_end: Callable[[], None] | None = None
        self._files: dict[str, File] = {}
        self._assertions: dict[str, frozenset[int]] = {}
        self._graphs: dict[str, dict[int, GraphNode]] = {}
        self._methods: dict[int, tuple[CodeType, bool]] = {}
        self._outermost = 0
        self._entrances: dict[str, Callable[[Scope, FrameType], Scope | None]] = {
            "_wrapped_call_impl": self._enter_module,
            "compile_wrapper": self._enter_compiled_function,
            "run_compiled_graph": self._enter_graph,
            "run_node": self._enter_node,
            "_engine_run_backward": self._enter_backward,
            "wrapper": self._enter_optimizer,
            "__init__": self._enter_constructor,
            "_apply": self._enter_constructor,
        }

    @property
    def has_looked(self) -> bool:
        return bool(self._files)

    def locate(self, innermost: FrameType | None) -> Scope:
        stack: Stack = []
        frame, files = innermost, self._files
        while frame is not None:
            code, mark = frame.f_code, frame.f_trace
            file = code.co_filename
            kind = files.get(file) or files.setdefault(file, kind_of_file(file, self._test_side))
            if type(mark) is Mark and mark.writer is self:
                if (scope := mark.note) is not _ON_THE_TEST_SIDE:
                    if kind <= _USER:
                        scope = replace(scope, line=(file, frame.f_lineno, code.co_name, scope.line[3]))
                    return self._descend(scope, stack[::-1]) if stack else scope
                if not stack:
                    return self._on_the_tests_line((file, frame.f_lineno, code.co_name, None))
            if kind is _RUNNER:
                break
            stack.append((frame, kind))
            frame = frame.f_back
        stack.reverse()
        return self._from_the_test_side(stack)

    def locate_below(self, waiting: FrameType | None, innermost: FrameType | None) -> Scope:
        """For a thread that runs a backward, while the frame that asked for it waits in another."""
        frames = [frame for frame, _ in traceback.walk_stack(innermost)] if innermost else []
        kinds = [kind_of_file(frame.f_code.co_filename, self._test_side) for frame in frames]
        return self._descend(self.locate(waiting), list(zip(frames, kinds, strict=True))[::-1])

    def _descend(self, scope: Scope, stack: Stack, *, begins_call: bool = False) -> Scope:
        """Follows the stack inwards, and marks each frame that begins something."""
        entrances, innermost = self._entrances, stack[-1][0] if stack else None
        for frame, kind in stack:
            code = frame.f_code
            enter = entrances.get(code.co_name)
            is_marked = begins_call or (frame is innermost and not code.co_flags & _RESUMABLE)
            if kind is _FRAMEWORK and enter is None and not is_marked:
                continue
            if scope.role != "work":
                break
            if kind is _GRAPH:
                scope, is_marked = replace(scope, node=self._node_in(frame)), begins_call
            elif kind > _GRAPH:
                return _beside_the_run(scope, kind)
            elif enter is not None and (inner := enter(scope, frame)) is not None:
                scope, is_marked = inner, True
            if kind <= _USER:
                line = code.co_filename, frame.f_lineno, code.co_name, _without_recursion(scope.line)
                scope = replace(scope, line=line, node=None, is_below_autograd=False)
            if is_marked:
                Mark(frame, self, scope)
            begins_call = False
        return scope

    def _from_the_test_side(self, stack: Stack) -> Scope:
        """The call begins below the last test-side frame that is not itself inside other code."""
        if self.on_outermost_end is not None:
            self._mark_outermost(stack, self.on_outermost_end)
        kinds = list(map(_kind_in, stack))
        last = kinds.index(_TEST) if _TEST in kinds else -1
        is_torchs = True
        for index in range(max(last, 0), len(stack)):
            frame, kind = stack[index]
            if kind is _USER or kind > _GRAPH or frame.f_code.co_name in _OTHER_CODE or self._is_modules(frame):
                is_torchs = False
                break
            if kind is _TEST:
                last = index
        if last < 0:
            if is_torchs:  # No code of the user's is running.
                return replace(self.outside, role="ignored")
            line, below = None, stack[index:]
        else:
            frame = stack[last][0]
            line, below = (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name, None), stack[last + 1 :]
            if not below:
                if not frame.f_code.co_flags & _RESUMABLE:
                    Mark(frame, self, _ON_THE_TEST_SIDE)
                return self._on_the_tests_line(line)
        scope = replace(self.outside, line=line)
        files = [frame.f_code.co_filename.replace("\\", "/") for frame, _ in below]
        checker = next((frame for (frame, _), file in zip(below, files, strict=True) if file.endswith(_CHECKING)), None)
        if is_torchs and (checker or self._is_assertion(line)):
            scope = replace(scope, role="ignored")
            if checker:  # Its further ops need not look this far.
                Mark(checker, self, scope)
            return scope
        if is_torchs and any(file.endswith(_SETTING_UP) for file in files):
            return replace(scope, role="set-up")
        if all(file.endswith(_DISPATCHING) for file in files):
            return scope
        return self._begin_call(scope, below)

    def _on_the_tests_line(self, line: Line) -> Scope:
        return Scope(self.outside.module, None, line, "ignored" if self._is_assertion(line) else "work")

    def _begin_call(self, scope: Scope, stack: Stack) -> Scope:
        first = stack[0][0]
        for _, kind in stack:
            if kind > _GRAPH:  # No frame is marked, since the call's own ops are still to come.
                return _beside_the_run(scope, kind)
        named = (it for it, _ in stack if it.f_code.co_name in _OTHER_CODE or not is_decorator(it.f_code))
        callee, inputs, module = describe_call(next(named, first))
        scope = replace(scope, caller=Caller(callee, inputs, scope.line))
        if module is not None and not callee.endswith(".__init__"):
            scope = replace(scope, module=self.modules.node_of(module, scope.module))
        return self._descend(scope, stack, begins_call=True)

    def _is_modules(self, frame: FrameType) -> bool:
        """Whether the frame runs a method of a module."""
        code = frame.f_code
        if id(code) not in self._methods:
            self._methods[id(code)] = (
                code,
                code.co_varnames[:1] == ("self",) and is_module(locals_of(frame).get("self")),
            )
        return self._methods[id(code)][1]

    def _is_assertion(self, line: Line | None) -> bool:
        if line is None:
            return False
        if (lines := self._assertions.get(line[0])) is None:
            lines = self._assertions[line[0]] = assertion_lines(line[0])
        return line[1] in lines

    def _mark_outermost(self, stack: Stack, on_end: Callable[[], None]) -> None:
        """A pool's worker has to log its run whenever its function returns, since it may get no other chance."""
        frame = next((frame for frame, kind in stack if kind <= _USER), None)
        if frame is not None and id(frame) != self._outermost:
            self._outermost = id(frame)
            call_at_end(frame, partial(setattr, self, "_outermost", 0))
            call_at_end(frame, on_end)

    def _enter_module(self, scope: Scope, frame: FrameType) -> Scope | None:
        module = locals_of(frame)["self"]
        if (scope.entry or scope.is_backward) and isinstance(module, torch.fx.GraphModule):  # The compiler made it.
            return None
        return replace(scope, module=self.modules.node_of(module, scope.module), node=None, is_optimizer=False)

    def _enter_compiled_function(self, scope: Scope, frame: FrameType) -> Scope:
        return replace(scope, entry=scope.entry or describe_call(frame)[0])

    def _enter_graph(self, scope: Scope, frame: FrameType) -> Scope:
        return replace(scope, graph=locals_of(frame).get("graph_run"))

    def _enter_node(self, scope: Scope, frame: FrameType) -> Scope | None:
        node = locals_of(frame).get("n")  # As torch.fx's interpreter calls it.
        return replace(scope, node=_describe_node(node)) if isinstance(node, torch.fx.Node) else None

    def _enter_backward(self, scope: Scope, frame: FrameType) -> Scope:
        return replace(scope, is_backward=True, is_below_autograd=True, node=None)

    def _enter_optimizer(self, scope: Scope, frame: FrameType) -> Scope | None:
        if frame.f_globals.get("__name__") != "torch.optim.optimizer" or scope.is_optimizer:
            return None
        optimizer = locals_of(frame).get("self")
        if not isinstance(optimizer, torch.optim.Optimizer):
            return None
        self._on_optimizer(optimizer, True)
        call_at_end(frame, partial(self._on_optimizer, optimizer, False))
        return replace(scope, is_optimizer=True)

    def _enter_constructor(self, scope: Scope, frame: FrameType) -> Scope | None:
        """Building a module, or moving it with `to`, is set-up. Within another module's forward it is work."""
        if not is_module(module := locals_of(frame).get("self")):
            return None
        if any(it.f_code.co_name == "_wrapped_call_impl" for it, _ in traceback.walk_stack(frame)):
            return None
        call_at_end(frame, partial(self._on_module, module))
        return replace(scope, role="set-up")

    def _node_in(self, frame: FrameType) -> GraphNode | None:
        """torch.fx knows which node each line of its generated code runs."""
        file = frame.f_code.co_filename
        if file not in self._graphs:
            module: Any = locals_of(frame).get("self")
            nodes = list(module.graph.nodes) if hasattr(module, "_lineno_map") else []
            numbers = (getattr(module, "_lineno_map", None) or {}).items()
            start = frame.f_code.co_firstlineno
            self._graphs[file] = {start + line: _describe_node(nodes[it]) for line, it in numbers if it is not None}
        return self._graphs[file].get(frame.f_lineno)


def _beside_the_run(scope: Scope, kind: File) -> Scope:
    return replace(scope, role="set-up" if kind is File.IMPORT else "ignored")


def _without_recursion(line: Line | None) -> Line | None:
    """The line's outermost place among its own callers. Otherwise each call of a recursion would need its own rows."""
    outer = line
    while line and outer and (outer := outer[3]):
        if outer[1] == line[1] and outer[0] == line[0]:
            return outer
    return line


def line_below(line: Line | None, stack: tuple[Place, ...]) -> Line | None:
    """The line of a graph's node, which has this stack, in a graph that was called from `line`."""
    if line and stack and (real_path(line[0]), original_name(line[2])) == (stack[0].file, stack[0].function):
        line = line[3]  # Dynamo's copy of the function calls the graph, from a line that means nothing.
    for place in stack:
        line = place.file, place.line, place.function, line
    return line


def _describe_node(node: Any) -> GraphNode:
    if node not in _described:
        _described[node] = users_stack(node.meta.get("stack_trace") or ""), module_stack_of(node)
    return _described[node]
