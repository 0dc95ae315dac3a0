"""What a file's functions assign, read from its source. Constructors and the top level run once, and are left out."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from pytest_torchtrace.trace.places import Place

_CONSTRUCTORS = ("__init__", "__new__", "__post_init__", "__init_subclass__", "__setstate__", "model_post_init")
_RESIZERS = ("append", "appendleft", "extend", "insert", "add", "pop", "popleft", "remove", "discard", "clear")
_OWN = ("self", "cls", "type(self)", "self.__class__")

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Scope = _Function | ast.ClassDef


@dataclass(frozen=True)
class Assignment:
    """`receiver.name[key] = ...`, or a call such as `receiver.name.append(...)`."""

    name: str
    receiver: str  # As code. "" for a variable.
    keys: tuple[object, ...]  # None for a key that is no constant.
    resizes: bool
    is_augmented: bool
    declared: str  # "global" or "nonlocal", for a variable that other functions see.
    own_class: str  # The qualified name of the class, where the receiver is its `self` or `cls`.
    outermost: str  # The name of the outermost function around it.
    lines: range  # Of that function.
    place: Place


def assignments_in(file: str) -> list[Assignment] | None:
    """None where the file cannot be read."""
    source = "".join(linecache.getlines(file))
    return _parse(file, source) if source else None


@lru_cache(maxsize=64)
def _parse(file: str, source: str) -> list[Assignment] | None:
    try:
        tree = compile(source, file, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
        nodes = list(_walk(tree, ()))
    except (SyntaxError, ValueError, RecursionError, Warning):
        return None
    declared: dict[tuple[ast.AST, str], str] = {}
    used_later = set()
    called = {node.func for node, _ in nodes if isinstance(node, ast.Call)}
    for node, scopes in nodes:
        if scopes and isinstance(node, ast.Global | ast.Nonlocal):
            declared.update({(scopes[-1], name): type(node).__name__.lower() for name in node.names})
        elif isinstance(node, ast.Attribute) and not (node in called and scopes and _name(scopes[-1]) in _CONSTRUCTORS):
            used_later.add(node.attr)
    # A private method that only constructors call is part of them. One that they hand on, as a hook, runs later.
    helpers = {it.attr for it, _ in nodes if isinstance(it, ast.Attribute) and it.attr.startswith("_")} - used_later
    found, lines = [], source.split("\n")
    assigned: set[tuple[ast.AST, str]] = set()
    shared: set[tuple[ast.AST, str]] = set()  # Variables that have a value, and that an inner function reads.
    for node, scopes in nodes:
        functions = [scope for scope in scopes if not isinstance(scope, ast.ClassDef)]
        if not functions or isinstance(scopes[-1], ast.ClassDef):
            continue
        function = _name(functions[-1])
        if isinstance(node, ast.Name):
            shared |= assigned & {(outer, node.id) for outer in functions[:-1]}
        for target, resizes in _targets(node):
            name, receiver, keys = _split(target)
            scope = declared.get((functions[-1], name), "")
            if not (receiver or keys or resizes or scope):
                assigned.add((functions[-1], name))
                scope = "nonlocal" if (functions[-1], name) in shared else ""
            if not name or not (receiver or keys or resizes or scope):
                continue
            # A constructor runs once for its own object only. It may count the instances in a global.
            if receiver.partition(".")[0] in _OWN and (function in _CONSTRUCTORS or function in helpers):
                continue
            if function in _CONSTRUCTORS and not scope:
                continue
            if receiver and isinstance(node, ast.Assign) and _is_built_by(functions[-1], receiver, node):
                continue
            line = getattr(node, "lineno", 1)
            assignment = Assignment(
                name=name,
                receiver=receiver,
                keys=keys,
                resizes=resizes,
                is_augmented=isinstance(node, ast.AugAssign),
                declared=scope,
                own_class=_class_around(scopes) if receiver in _OWN else "",
                outermost=_name(functions[0]),
                lines=range(functions[0].lineno, (functions[0].end_lineno or line) + 1),
                place=Place(file, line, function, "".join(lines[line - 1 : line]).strip()),
            )
            found.append(assignment)
    return found


def _is_built_by(function: _Function, receiver: str, assignment: ast.Assign) -> bool:
    """A factory makes an object, fills it in and returns it. It is a constructor by another name."""
    variable = receiver.partition(".")[0]
    if isinstance(function, ast.Lambda) or variable in (it.arg for it in function.args.args):
        return False
    made = (it for it in function.body if isinstance(it, ast.Assign) and isinstance(it.value, ast.Call))
    if not any(getattr(it.targets[0], "id", "") == variable for it in made):
        return False
    last = function.body[-1]
    loops = (it for it in ast.walk(function) if isinstance(it, ast.For | ast.While))
    is_returned = isinstance(last, ast.Return) and getattr(last.value, "id", "") == variable
    return is_returned and not any(assignment in ast.walk(loop) for loop in loops)


def _walk(node: ast.AST, scopes: tuple[_Scope, ...]) -> Iterator[tuple[ast.AST, tuple[_Scope, ...]]]:
    """Each node, with the classes and functions around it."""
    for child in ast.iter_child_nodes(node):
        yield child, scopes
        yield from _walk(child, (*scopes, child) if isinstance(child, _Scope) else scopes)


def _name(scope: _Scope) -> str:
    return "<lambda>" if isinstance(scope, ast.Lambda) else scope.name


def _class_around(scopes: tuple[_Scope, ...]) -> str:
    """As `__qualname__` has it."""
    names = [_name(it) if isinstance(it, ast.ClassDef) else f"{_name(it)}.<locals>" for it in scopes]
    while names and names[-1].endswith(".<locals>"):
        names.pop()
    return ".".join(names)


def _targets(node: ast.AST) -> Iterator[tuple[ast.expr, bool]]:
    """What a statement or a call writes to, and whether it changes its length."""
    if isinstance(node, ast.Assign):
        stored = (part for target in node.targets for part in ast.walk(target) if isinstance(part, ast.expr))
        yield from ((part, False) for part in stored if isinstance(getattr(part, "ctx", None), ast.Store))
    elif isinstance(node, ast.AugAssign | ast.For) or (isinstance(node, ast.AnnAssign) and node.value):
        yield node.target, False
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _RESIZERS:
        yield node.func.value, True
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "update":
        keys: list[ast.expr] = [ast.Constant(it.arg) for it in node.keywords if it.arg]
        keys += (key for it in node.args if isinstance(it, ast.Dict) for key in it.keys if key)
        yield from ((ast.Subscript(node.func.value, key), False) for key in keys)
    elif isinstance(node, ast.Call) and getattr(node.func, "id", "") == "setattr" and len(node.args) == 3:
        receiver, name, _ = node.args
        if isinstance(name, ast.Constant):
            yield ast.Attribute(receiver, str(name.value)), False


def _split(target: ast.expr) -> tuple[str, str, tuple[object, ...]]:
    keys: list[object] = []
    while isinstance(target, ast.Subscript):
        keys.insert(0, target.slice.value if isinstance(target.slice, ast.Constant) else None)
        target = target.value
    if isinstance(target, ast.Attribute):
        return target.attr, ast.unparse(target.value), tuple(keys)
    return getattr(target, "id", ""), "", tuple(keys)
