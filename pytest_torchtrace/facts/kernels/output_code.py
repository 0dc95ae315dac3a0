"""Inductor's output code: the kernels that it defines, and the calls that it makes, in order."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field

from pytest_torchtrace.trace.graphs import Phase

_BACKWARD = re.compile(r"^# AOT ID: \[[^\]\n]*_backward'", re.MULTILINE)
_NOT_THE_PROGRAM = frozenset({"benchmark_compiled_module", "get_args", "benchmark_all_configs"})
_OUTSIDE = re.compile(r"extern_kernels\.(\w+)|(?:torch\.ops\.(\w+)|(aten|inductor_ops|_quantized))\.(\w+)(?:\.\w+)?")
_ORIGINAL_OPS = re.compile(r"# \w+(?: Sorted)? Source Nodes: .*Original ATen: \[(.*)\]")
_NODE = re.compile(r"^#   %(\w+) : .* = call_function", re.MULTILINE)
_WRITTEN = re.compile(r"\b(?:in_)?out_ptr\d+\b")
_CPP_PARAMETERS = re.compile(r'extern "C"[^(;{]*?\b(\w+)\(([^)]*)\)\s*\{')
_TRITON_DEF = re.compile(r"^def \w+\(.*?(?=^[^\s)#]|\Z)", re.MULTILINE | re.DOTALL)
# Before Triton 3.3 the specialisation was a descriptor, under two spellings; since then it is a dict by position.
_DIVISIBLE = re.compile(r"(?:divisible_by_16=|'tt\.divisibility': )\(([\d, ]*)\)|\((\d+),\): \[\['tt\.divisibility'")
_SHIM_CALL = re.compile(r"\baoti_torch_(?:cpu|cuda|xpu|mps)_(\w+?)(?:_out)?\(|findSchemaOrThrow\(\"(\w+)::(\w+)\"")


@dataclass(frozen=True)
class Definition:
    name: str
    language: str  # "cpp", "triton", or another of Inductor's back ends.
    source: str  # For Triton, the function alone.
    signature: dict[str, str] = field(default_factory=dict)
    constants: dict[str, object] = field(default_factory=dict)
    aligned: tuple[str, ...] = ()
    target: str = ""
    original_ops: tuple[str, ...] = ()
    hand_written: bool = False
    nodes: frozenset[str] = frozenset()  # Those of the ATen graph that went into it.
    module: str = ""  # For Triton, the text that Inductor loads.

    @property
    def writes(self) -> int:
        return sum(bool(_WRITTEN.fullmatch(name)) for name in self.signature)


@dataclass(frozen=True)
class OutputCode:
    phase: Phase
    definitions: dict[str, Definition]
    kernel_calls: tuple[str, ...]
    outside_calls: tuple[str, ...]
    statements: tuple[ast.stmt, ...] = ()  # The program's functions. Empty under `cpp_wrapper`, where it is C++.


def phase_of(text: str) -> Phase:
    return "backward" if _BACKWARD.search(text) else "forward"


def parse_output_code(text: str) -> OutputCode:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Kernel sources hold escapes that Python warns about.
            module = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ValueError(f"Inductor's output code is not valid Python: {error}") from None
    phase = phase_of(text)
    definitions = {found.name: found for found in _definitions(module, text.split("\n"))}
    if "CppWrapperCodeCache" in text:
        return _parse_cpp_wrapper(phase, text, definitions)
    functions = tuple(_functions(module.body))
    if not functions:
        raise ValueError("Inductor's output code has no function to call")
    values = (statement.value for function in functions for statement in simple_statements(function))
    nodes = [value for value in values if isinstance(value, ast.Call)]
    for node in nodes:
        if dotted(node.func).endswith(".run") and called_kernel(node) not in definitions:
            raise ValueError(f"Inductor's output code defines {called_kernel(node)} in a way that is not known")
    kernels = tuple(name for node in nodes if (name := called_kernel(node)) in definitions)
    outside = tuple(name for node in nodes if (name := called_op(node)))
    return OutputCode(phase, definitions, kernels, outside, functions)


def simple_statements(node: ast.AST) -> Iterator[ast.Assign | ast.Expr]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Assign | ast.Expr):
            yield child
        elif isinstance(child, ast.stmt):
            yield from simple_statements(child)


def called_kernel(call: ast.Call) -> str:
    """The name behind `name(...)` or `name.run(...)`."""
    return dotted(call.func).removesuffix(".run")


def called_op(call: ast.Call) -> str:
    """The library or custom op that this calls, without its overload; "" for any other call."""
    path = dotted(call.func)
    match = _OUTSIDE.fullmatch(path)
    if match:
        return match[1] or _qualified(match[2] or match[3], match[4])
    return "copy_" if path.endswith(".copy_") else ""


def dotted(node: ast.expr) -> str:
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else ""


def _qualified(namespace: str, name: str) -> str:
    return name if namespace == "aten" else f"{namespace}.{name}"


def _functions(body: list[ast.stmt]) -> Iterator[ast.FunctionDef]:
    for node in body:
        if isinstance(node, ast.ClassDef):
            yield from (method for method in _functions(node.body) if method.name == "call")
        elif isinstance(node, ast.FunctionDef) and node.name not in _NOT_THE_PROGRAM and not node.decorator_list:
            yield node


def _definitions(module: ast.Module, lines: list[str]) -> Iterator[Definition]:
    previous_end = 0
    for node in module.body:
        # From torch 2.16 a Triton kernel is code of the module, where it used to be a string.
        if isinstance(node, ast.FunctionDef) and node.decorator_list:
            start = node.decorator_list[0].lineno - 1
            source = "\n".join(lines[start : node.end_lineno])
            if source.startswith("@triton_heuristics."):
                yield _triton_definition(node.name, source, lines[previous_end:start])
                previous_end = node.end_lineno or start
        if not (isinstance(node, ast.Assign) and isinstance(node.value, ast.Call)):
            continue
        owner, _, language = dotted(node.value.func).partition(".")
        name = dotted(node.targets[0])
        if owner != "async_compile" or not name:
            continue
        texts = [arg.value for arg in node.value.args if isinstance(arg, ast.Constant) and isinstance(arg.value, str)]
        source = max(texts, key=len, default="")
        lines_above = lines[previous_end : node.lineno]
        previous_end = node.end_lineno or node.lineno
        if language == "triton":
            yield _triton_definition(name, source, lines_above)
        elif language.startswith("cpp"):
            entries = _CPP_PARAMETERS.findall(source)
            yield Definition(name, "cpp", source, _cpp_signature(entries[-1][1] if entries else ""))
        else:
            yield Definition(name, language, source, original_ops=_original_ops(lines_above))


def _original_ops(lines_above: list[str]) -> tuple[str, ...]:
    for line in reversed(lines_above):
        if match := _ORIGINAL_OPS.match(line):
            return tuple(sorted({op.strip().rpartition(".")[2] for op in match[1].split(",") if op.strip()}))
    return ()


def _cpp_signature(parameters: str) -> dict[str, str]:
    words = (parameter.replace("__restrict__", "").split() for parameter in parameters.split(","))
    return {parts[-1]: " ".join(parts[:-1]) for parts in words if parts}


def _triton_definition(name: str, source: str, lines_above: list[str]) -> Definition:
    start = _TRITON_DEF.search(source, max(source.find("@triton_heuristics."), 0))
    header, body = (source[: start.start()], start[0]) if start else ("", source)
    signature = {str(key): str(kind) for key, kind in _dict_after("'signature': ", header).items()}
    names = list(signature)
    positions = [int(n) for found in _DIVISIBLE.findall(header) for n in re.findall(r"\d+", " ".join(found))]
    device = re.search(r"DeviceProperties\(type='(\w+)'.*?\bcc='?(\w+)", header)
    return Definition(
        name,
        "triton",
        body.strip(),
        {key: kind for key, kind in signature.items() if kind != "constexpr"},
        {str(key): value for key, value in _dict_after("'constants': ", header).items()},
        tuple(names[position] for position in positions if position < len(names)),
        target_name(device[1], device[2]) if device else "",
        _original_ops(lines_above),
        nodes=frozenset(_NODE.findall("\n".join(lines_above))),
        hand_written="user_autotune" in header,
        module=source,
    )


def _dict_after(key: str, header: str) -> dict[object, object]:
    match = re.search(re.escape(key) + r"(\{[^{}]*\})", header)
    try:
        found = ast.literal_eval(match[1]) if match else {}
    except (SyntaxError, ValueError, TypeError):  # A hand-written kernel's constant can be any object.
        return {}
    return found if isinstance(found, dict) else {}


def target_name(backend: str, architecture: object) -> str:
    """Such as "sm90" or "gfx942". Empty for Triton's CPU back end."""
    return {"cuda": f"sm{architecture}", "hip": str(architecture), "cpu": ""}.get(backend, backend)


def _parse_cpp_wrapper(phase: Phase, text: str, definitions: dict[str, Definition]) -> OutputCode:
    """Under `cpp_wrapper` the program is C++, and the Triton kernels stand in a comment at the top."""
    for name, source in re.findall(r"^(\w+) = async_compile\.triton\('\w+', '''(.*?)'''", text, re.M | re.S):
        definitions.setdefault(name, _triton_definition(name, source, []))
    for name, parameters in _CPP_PARAMETERS.findall(text):
        if name.startswith("cpp_"):
            definitions[name] = Definition(name, "cpp", "", _cpp_signature(parameters))
    called = re.findall(r"^\s+(?:call_)?(\w+)\(.*\);$", text, re.MULTILINE)
    outside = tuple(shim or _qualified(namespace, op) for shim, namespace, op in _SHIM_CALL.findall(text))
    return OutputCode(phase, definitions, tuple(name for name in called if name in definitions), outside)
