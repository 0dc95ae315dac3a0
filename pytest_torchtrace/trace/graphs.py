"""FX graphs, read from the Python that torch prints for them."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from pytest_torchtrace.trace.places import Place, original_name
from pytest_torchtrace.trace.tensors import TensorType, parse_type, split_commas

Phase = Literal["forward", "backward"]

COMMUNICATION = re.compile(r"(?:torch\.ops\.)?(?:_?c10d(?:_functional\w*)?|_dtensor|symm_mem)\.(\w+)")

_CLASS = re.compile(r"class (.+?)\(torch\.nn\.Module\):")
_PLACE = re.compile(r"# File: (.+?):(\d+)(?: in (.+?))?, code: ?(.*)")
_ASSIGNMENT = re.compile(r'(\w+)(?: ?: (?:"(.*?)"|[\w.]+))? = (.+)')
_DECLARATION = re.compile(r'(\w+)(?: ?: (?:"(.*?)"|[^=]+))?(?: = .*)?')
_DECLARATIONS = re.compile(r'(?:\w+: "[^"]*";? ?)+(?: +# .*)?')
_RELEASES = re.compile(r";  (?:\w+ = )+None$")
_TRAILING_COMMENT = re.compile(r"  # [^'\"]*$|(?<=,)  # .*$")
_CALLED_OP = re.compile(r"torch\.ops\.([\w.]+)\(")
_STRING_OR_REPR = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|(<[A-Za-z_](?:[^<>]|<[^<>]*>)*>)""")
_OPERATORS = {
    "Mult": "mul", "Div": "truediv", "FloorDiv": "floordiv", "MatMult": "matmul", "BitAnd": "and", "BitOr": "or",
    "BitXor": "xor", "USub": "neg", "UAdd": "pos", "NotEq": "ne", "LtE": "le", "GtE": "ge",
}  # fmt: skip
_DIGITS_TO_ONES = bytes.maketrans(b"0123456789", b"1" * 10)

Span = tuple[int, int]


@dataclass(frozen=True)
class Node:
    name: str
    text: str = ""  # The expression; for an in-place operator or an item assignment, the statement.
    annotation: str = ""
    place: Place | None = None

    @property
    def type(self) -> TensorType | None:
        return parse_type(self.annotation)

    @cached_property
    def expression(self) -> ast.AST:
        return parse_code(self.text)

    @property
    def op(self) -> str:
        """`aten.mm.default`, `torch.relu`, a method such as `sin`, or an operator such as `add`."""
        match = _CALLED_OP.match(self.text)
        return match[1] if match else self.outline.op

    @property
    def outline(self) -> Outline:
        """Parsing is most of the cost of a large graph, and its lines differ mostly in their numbers."""
        try:
            outline = _outline(self.text.encode().translate(_DIGITS_TO_ONES))
            if "1" not in outline.op:
                return outline
        except ValueError:  # Such as `0x10`, which needs its zero.
            pass
        return _outline(self.text.encode())

    @property
    def operands(self) -> tuple[str, ...]:
        """The names that it reads, in order. Those that no node defines are modules and builtins."""
        code = self.text.encode()
        return tuple([code[start:end].decode() for start, end in self.outline.names])


class Outline(NamedTuple):
    """What the text of a node is made of. A span counts bytes of UTF-8, as `ast` does."""

    op: str
    names: tuple[Span, ...]
    sides: tuple[Span, ...]  # The target and the value of a statement. An expression has none.


@lru_cache(maxsize=16384)
def _outline(code: bytes) -> Outline:
    tree = parse_code(code.decode())
    names = sorted(span_of(node) for node in ast.walk(tree) if isinstance(node, ast.Name))
    sides: tuple[Span, ...] = ()
    if isinstance(tree, ast.AugAssign):
        sides = span_of(tree.target), span_of(tree.value)
    elif isinstance(tree, ast.Assign):
        sides = span_of(tree.targets[0]), span_of(tree.value)
    return Outline(op_of(tree), tuple(names), sides)


def span_of(code: ast.expr) -> Span:
    return code.col_offset, code.end_col_offset or code.col_offset


@dataclass
class Graph:
    name: str
    inputs: list[Node] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    output: Node = field(default_factory=lambda: Node("return", "()"))
    subgraphs: dict[str, Graph] = field(default_factory=dict)
    compile_id: str | None = None

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.output.operands

    def walk(self) -> Iterator[Graph]:
        yield self
        for subgraph in self.subgraphs.values():
            yield from subgraph.walk()


def parse_code(text: str) -> ast.AST:
    """One expression or statement. Offsets in the result are those of `text`, in UTF-8."""
    try:
        return _parse(text)
    except ValueError:
        # Torch prints some arguments as reprs. A string of the same length keeps the offsets.
        return _parse(_STRING_OR_REPR.sub(lambda m: f"'{'?' * (len(m[1].encode()) - 2)}'" if m[1] else m[0], text))


def _parse(text: str) -> ast.AST:
    try:
        if "\\" in text:
            with warnings.catch_warnings(record=True):
                (statement,) = ast.parse(text).body
        else:
            (statement,) = ast.parse(text).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ValueError(f"not a line of a graph: {text[:80]!r}") from None
    return statement.value if isinstance(statement, ast.Expr) else statement


def op_of(code: ast.AST) -> str:
    if isinstance(code, ast.Call):
        parts, target = [], code.func
        while isinstance(target, ast.Attribute):
            parts.append(target.attr)
            target = target.value
        if isinstance(target, ast.Name) and (target.id == "torch" or not parts):
            return ".".join([target.id, *reversed(parts)]).removeprefix("torch.ops.")
        return parts[0] if parts else "call"
    if isinstance(code, ast.BinOp | ast.UnaryOp | ast.AugAssign | ast.Compare):
        kind = type(code.ops[0] if isinstance(code, ast.Compare) else code.op).__name__
        return ("i" if isinstance(code, ast.AugAssign) else "") + _OPERATORS.get(kind, kind.lower())
    if isinstance(code, ast.Attribute):
        return code.attr
    return {ast.Subscript: "getitem", ast.Assign: "setitem", ast.Name: "alias"}.get(type(code), "constant")


@lru_cache(maxsize=4096)
def short_op(op: str) -> str:
    """`mm` for `aten.mm.default`, and `linear` for `torch._C._nn.linear`."""
    parts = op.split(".")
    if parts[0] != "torch" and len(parts) == 3:
        return parts[1]
    return re.sub(r"^torch_\w+_ops_", "", parts[-1])


def parse_graph(text: str, name: str = "", compile_id: str | None = None) -> Graph:
    """Raises ValueError for text that is no graph."""
    root = Graph(name, compile_id=compile_id)
    open_graphs: list[tuple[int, Graph]] = []
    graph, place, declared, has_forward = root, None, dict[str, str](), False
    for indent, line in _logical_lines(text):
        if line.startswith("#"):
            if match := _PLACE.match(line):
                place = Place(match[1], int(match[2]), original_name(match[3] or ""), match[4].strip())
        elif match := _CLASS.match(line):
            while open_graphs and open_graphs[-1][0] >= indent:
                open_graphs.pop()
            if len(open_graphs) > 64:
                raise ValueError("the graph's subgraphs are nested more than 64 deep")
            if open_graphs:
                graph = open_graphs[-1][1].subgraphs[match[1]] = Graph(match[1], compile_id=compile_id)
            open_graphs.append((indent, graph))
        elif line.startswith("def forward("):
            has_forward, place = True, None
            parameters = split_commas(line[len("def forward(") : line.rindex(")")])
            graph.inputs = [_parameter(parameter) for parameter in parameters[1:]]
        elif line == "return" or line.startswith("return "):
            graph.output = Node("return", line[len("return ") :] or "()", place=place)
        elif has_forward and line != "pass":
            _add_statement(graph, _RELEASES.sub("", line), place, declared)
    if not has_forward:
        raise ValueError("the text has no `def forward(`")
    return root


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Stripped lines with their indentation. A signature or a return over several lines comes as one."""
    lines = iter(text.split("\n"))
    for raw in lines:
        line = raw.strip()
        if line.endswith(("(", "[")) and line.startswith(("def ", "return ")):
            parts = [line]
            for following in lines:
                parts.append(_TRAILING_COMMENT.sub("", following.rstrip()).strip())
                if parts[-1].startswith((")", "]")):
                    break
            line = parts[0] + " ".join(parts[1:-1]) + parts[-1]
        if line:
            yield len(raw) - len(raw.lstrip()), line


def _parameter(text: str) -> Node:
    match = _DECLARATION.fullmatch(text.lstrip("*"))
    if match is None:
        raise ValueError(f"not an input of a graph: {text[:80]!r}")
    return Node(match[1], annotation=match[2] or "")


def _add_statement(graph: Graph, line: str, place: Place | None, declared: dict[str, str]) -> None:
    if "fx_pytree.tree_flatten_spec(" in line:
        # A joint or exported graph takes trees and unpacks its real inputs here.
        names = re.findall(r"\w+", line.partition("=")[0])
        graph.inputs = [Node(name, annotation=declared.get(name, "")) for name in names]
    elif _DECLARATIONS.fullmatch(line):
        declared.update(re.findall(r'(\w+): "([^"]*)"', line))
    elif match := _ASSIGNMENT.fullmatch(line):
        graph.nodes.append(Node(match[1], match[3], match[2] or "", place))
    else:
        # `x += 1;  y: "f32[]" = x` and `x[0] = 1;  setitem = x`
        statement, separator, rest = line.rpartition(";  ")
        result = _ASSIGNMENT.fullmatch(rest) if separator else None
        node = Node(result[1], statement, result[2] or "", place) if result else Node("", line, place=place)
        parse_code(node.text)
        graph.nodes.append(node)
