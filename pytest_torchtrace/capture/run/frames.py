"""Reading and marking the frames of running code, in ways that the code cannot notice."""

from __future__ import annotations

import dis
import enum
import inspect
import linecache
import re
import sys
from collections.abc import Callable, Iterable
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

import torch

from pytest_torchtrace.capture.cost.sizes import type_of
from pytest_torchtrace.capture.dynamo.frames import is_module
from pytest_torchtrace.capture.patching import hidden_from_dynamo
from pytest_torchtrace.capture.run.modules import type_name
from pytest_torchtrace.trace.places import is_framework
from pytest_torchtrace.trace.sides import TestSide

_OUR_REFERENCES = 3  # The frame's, that of our variable, and that of the call which counts them.
_MOST_INPUTS = 8
_TAKES_ANYTHING = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class File(enum.IntEnum):
    """Whose code a file holds."""

    TEST = enum.auto()
    USER = enum.auto()  # The code under test, and the libraries that it uses.
    FRAMEWORK = enum.auto()  # torch, Python and this plugin.
    GRAPH = enum.auto()  # What torch.fx generated.
    NOT_THE_RUN = enum.auto()
    IMPORT = enum.auto()
    RUNNER = enum.auto()  # It calls a test or the function of a child process, so what lies beyond is of no interest.


# These trace a program without running it, or fetch data at times that differ from run to run.
_NOT_THE_RUN = re.compile(
    r"/torch/(export/(_trace|exported_program)|_dynamo/convert_frame|fx/experimental/proxy_tensor|"
    r"_subclasses/meta_utils|_functorch/_aot_autograd/collect_metadata_analysis|distributed/tensor/_sharding_prop|"
    r"utils/data/_utils/(worker|pin_memory)|multiprocessing/reductions)\.py$"
)


@lru_cache(maxsize=4096)
def kind_of_file(file: str, test_side: TestSide) -> File:
    path = file.replace("\\", "/")
    if path.startswith(("<eval_with_key>", "fx_generated_")):
        return File.GRAPH
    if path.startswith("<frozen importlib"):
        return File.IMPORT
    if _NOT_THE_RUN.search(path):
        return File.NOT_THE_RUN
    if "/_pytest/" in path or path.endswith("/multiprocessing/process.py"):
        return File.RUNNER
    if file in test_side:
        return File.TEST
    # is_framework knows the parts of torch that compiles pass through, and a run can be in any.
    is_torchs = file.startswith(torch.__path__[0]) and not file[len(torch.__path__[0])].isidentifier()
    return File.FRAMEWORK if is_torchs or is_framework(file) or path.startswith("<") else File.USER


class Mark:
    """A note on a running frame, kept as the frame's trace function so that it ends with the frame.

    A table of frames would not do, since keeping a frame keeps its tensors.
    """

    __slots__ = ("_trace", "note", "writer")

    def __init__(self, frame: FrameType, writer: object, note: Any) -> None:
        self._trace: Any = frame.f_trace
        self.writer, self.note = writer, note
        frame.f_trace = self

    @hidden_from_dynamo
    def __call__(self, *event: Any) -> None:
        """Python calls it only while a debugger or a coverage tool traces."""
        if self._trace is not None:
            self._trace = self._trace(*event) or self._trace


class _Farewell(Mark):
    __slots__ = ()

    @hidden_from_dynamo
    def __del__(self) -> None:
        self.note()


def call_at_end(frame: FrameType, function: Callable[[], None]) -> None:
    """Has the function called when the frame is gone."""
    _Farewell(frame, None, function)


def locals_of(frame: FrameType) -> dict[str, Any]:
    """Nothing for a function that looks at its own locals, since a look of ours would add to what it has taken."""
    code = frame.f_code
    if not code.co_flags & inspect.CO_OPTIMIZED or ("locals" in code.co_names and _calls_locals(code)):
        return {}
    variables = frame.f_locals
    found = dict(variables)
    # Before Python 3.13 the frame keeps this copy, which would keep alive a tensor that the function deletes.
    if type(variables) is dict and sys.getrefcount(variables) <= _OUR_REFERENCES:
        variables.clear()
    return found


@lru_cache(maxsize=256)
def _calls_locals(code: CodeType) -> bool:
    """pytest puts the name into each test that it rewrites, and a look at the file is far quicker than `dis`."""
    source = "".join(linecache.getlines(code.co_filename))
    if source and "locals" not in source:
        return False
    return any(it.opname == "LOAD_GLOBAL" and it.argval == "locals" for it in dis.get_instructions(code))


def is_decorator(code: CodeType) -> bool:
    """Whether the function only passes its arguments on, so that its name says nothing."""
    if code.co_name == "__call__" and not is_framework(code.co_filename):  # It goes by the name of its class.
        return False
    return code.co_flags & _TAKES_ANYTHING == _TAKES_ANYTHING and code.co_argcount <= 1


def describe_call(frame: FrameType) -> tuple[str, str, Any]:
    """The name of the frame's callee, its inputs, and the module whose method it is."""
    code, variables = frame.f_code, locals_of(frame)
    count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags & _TAKES_ANYTHING).bit_count()
    given = [variables.get(name) for name in code.co_varnames[:count]]
    if code.co_name == "__call__" and code.co_flags & _TAKES_ANYTHING == _TAKES_ANYTHING:
        del given[code.co_argcount : -2]  # A wrapper's own options would tell it from the plain call that it wraps.
    name, owner = code.co_name, given[0] if code.co_varnames[:1] == ("self",) and given else None
    if name == "compile_wrapper":
        function = inspect.unwrap(variables["fn"])
        name, owner = getattr(function, "__name__", "__call__"), getattr(function, "__self__", None)
        owner = function if is_module(function) else owner
    elif owner is not None and not issubclass(type(owner), torch.Tensor):
        given = given[1:]
    if owner is not None and not issubclass(type(owner), torch.Tensor) and not inspect.ismodule(owner):
        kind = type_name(owner) if is_module(owner) else type(owner).__name__
        name = kind if name in ("_wrapped_call_impl", "__call__", "forward") else f"{kind}.{name}"
    return name, describe_inputs(given), owner if is_module(owner) else None


def describe_inputs(values: Iterable[Any]) -> str:
    """Such as `i64[2, 64], 8, 0.5, mean`. Long numbers and other text are left out: they may differ in every run."""
    words: list[str] = []
    _describe(values, words, depth=0)
    return ", ".join(words if len(words) <= _MOST_INPUTS else [*words[:_MOST_INPUTS], "..."])


def _describe(values: Iterable[Any], words: list[str], depth: int) -> None:
    for value in values:
        kind = type(value)
        if len(words) > _MOST_INPUTS:
            return
        if issubclass(kind, torch.Tensor):
            words.append(type_of(value))
        elif issubclass(kind, torch.nn.Module):
            words.append(type_name(value))
        elif issubclass(kind, enum.Enum):
            words.append(value._name_)
        elif _is_short_setting(value):
            words.append(str(value))
        elif depth < 3 and issubclass(kind, list | tuple | dict):
            _describe(dict.values(value) if issubclass(kind, dict) else value, words, depth + 1)


def _is_short_setting(value: Any) -> bool:
    """Whether it is such as people write by hand, unlike a time, an address or the result of arithmetic."""
    kind = type(value)
    if kind is int:
        return bool(abs(value) < 2**20)
    if kind is float:
        return bool(float(f"{value:.4g}") == value)
    return value is True or (kind is str and len(value) < 16 and value.isidentifier())
