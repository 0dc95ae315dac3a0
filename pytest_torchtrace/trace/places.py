"""Places in source code, and which of them are the user's."""

from __future__ import annotations

import ast
import glob
import importlib.util
import linecache
import os
import re
from collections.abc import Iterable
from functools import lru_cache
from os import readlink
from os.path import isabs, join, normpath, split
from pathlib import Path

import msgspec

# Torch shortens its own paths in some records, so its top-level folders count too.
_TORCH = re.compile(
    r"(^|/)torch/(?!.*/test_[^/]*$)(_\w+|amp|ao|autograd|backends|compiler|cuda|distributed|distributions|export|func|"
    r"functional|fx|jit|library|masked|nested|nn|optim|overrides|random|sparse|testing|utils)(/|\.py$)"
    r"|^(_dynamo|_inductor|_functorch|_higher_order_ops|_subclasses|_library|_refs|_decomp|_prims\w*|nn/modules|"
    r"nn/parallel|nn/utils|nn/attention|ao/nn|fx/experimental)/|^(_ops|_tensor|_compile|nn/functional|utils/_\w+)\.py$"
)
_PYTHON = re.compile(r"^<frozen |^<eval_with_key>|(^|/)[Ll]ib/(python3\.\d+t?/)(?!site-packages|dist-packages)")
# The parts of this package that can be on a test's stack. Installed as editable, they are not in site-packages.
_PLUGIN = re.compile(r"(^|/)pytest_torchtrace/(capture|plugin)/")
_CODE = re.compile(r"""(?:[^#'"]+|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|['"])*""")
_IN_COMMENT = re.compile(r"(?:^|# )((?:(?!# ).)+?):(\d+) in ([^\s()]+)")
_FRAME = re.compile(r'File "(.+)", line (\d+), in (.+)(?:\n {4}(?!File ")(.*))?')
_RESUMED = re.compile(r"(?:torch_dynamo_resume_in_)+(.+?)(?:_at_\d+)+")


class Place(msgspec.Struct, frozen=True, omit_defaults=True):
    """A line of source code. `code` is its text, where the trace has it. `file` is its `real_path`."""

    file: str
    line: int
    function: str = ""
    code: str = ""

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "file", real_path(self.file))

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    @property
    def qualified_function(self) -> str:
        """With its class, if the file is at hand. One file can have many a `forward`."""
        return self.function and (function_around(self.file, self.line, self.function) or self.function)


@lru_cache(maxsize=4096)
def real_path(path: str) -> str:
    """The one name of a file that Python may have found through `..` or a link. A relative path stays as it is.

    So does an installed file, which may be a link into a package manager's cache. `os.path.realpath` will not do,
    since this runs within tests, and it calls functions that they often mock, such as `os.path.join`.
    """
    folder, name = split(path)
    if not isabs(path) or folder == path or is_installed(path):
        return path
    path = normpath(join(real_path(folder), name))
    try:
        return real_path(join(split(path)[0], readlink(path).removeprefix("\\\\?\\")))
    except (OSError, ValueError, RecursionError):
        return path


@lru_cache(maxsize=4096)
def is_framework(file: str) -> bool:
    """Whether the file belongs to torch, to Python itself or to this plugin."""
    file = file.replace("\\", "/")
    return bool(_TORCH.search(file) or _PYTHON.search(file) or _PLUGIN.search(file))


def is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


def innermost_user_place(stack: Iterable[Place]) -> Place | None:
    """The last frame outside torch, Python and the plugin, of a stack that starts with the outermost."""
    return next((place for place in reversed(list(stack)) if not is_framework(place.file)), None)


def places_in_traceback(text: str) -> list[Place]:
    """The frames of a printed traceback, outermost first."""
    frames = _FRAME.findall(text)
    return [Place(file, int(line), original_name(function), code.strip()) for file, line, function, code in frames]


def before_comment(line: str) -> str:
    return _CODE.match(line)[0]  # type: ignore[index]  # The pattern matches the empty string.


def place_in_comment(comment: str) -> Place | None:
    """Reads `y = f(x)  # model.py:12 in forward`, as torch writes it behind a guard."""
    match = _IN_COMMENT.search(comment)
    if match is None or match[1].startswith("("):
        return None
    return Place(match[1].strip(), int(match[2]), original_name(match[3]), comment[: match.start()].strip())


@lru_cache(maxsize=1024)
def uncut_on_disk(file: str) -> str:
    """The file of this machine whose path torch would cut down to `file`, or else `file` as it is."""
    if is_framework(file) or isabs(file):
        return file
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        return file
    *folders, root = Path(torch.origin).parent.parents
    # Where the two paths share only the root, torch takes the first letter too.
    candidates = [*(str(folder / file) for folder in folders), *sorted(glob.glob(f"{root}?{glob.escape(file)}"))]
    return next(filter(os.path.isfile, candidates), file)


def original_name(function: str) -> str:
    """The function that a frame resumed after a graph break belongs to."""
    match = _RESUMED.fullmatch(function)
    return match[1] if match else function


def function_around(file: str, line: int, name: str) -> str:
    """`Net.forward`. Read from the source, since code objects have no qualified name before Python 3.11."""
    around = [entry for entry in functions_of(file) if entry[0] <= line <= entry[1]]
    return next((entry[2] for entry in reversed(around) if not name or entry[2].rpartition(".")[2] == name), "")


def functions_of(file: str) -> list[tuple[int, int, str]]:
    """The first line, the last line and the name of each function, such as `Net.forward`."""
    return _functions_in("".join(linecache.getlines(file)))


@lru_cache(maxsize=64)
def _functions_in(source: str) -> list[tuple[int, int, str]]:
    found = []

    def visit(node: ast.AST, owner: str) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
                first = min(part.lineno for part in (child, *child.decorator_list))
                found.append((first, child.end_lineno or first, owner + child.name))
                visit(child, "")
            elif not isinstance(child, ast.expr):
                visit(child, f"{child.name}." if isinstance(child, ast.ClassDef) else owner)

    try:
        visit(compile(source, "<source>", "exec", ast.PyCF_ONLY_AST, dont_inherit=True), "")
    except (SyntaxError, ValueError, RecursionError, Warning):
        return []
    return found
