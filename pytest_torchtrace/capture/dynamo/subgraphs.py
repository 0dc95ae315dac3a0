"""Record what Dynamo learns, and never logs, while it traces the body of a higher-order op."""

from __future__ import annotations

import importlib
import inspect
import re
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._dynamo.output_graph import SubgraphTracer

from pytest_torchtrace.capture.dynamo.reuse_misses import SIDE_EFFECT, Miss, MissLog
from pytest_torchtrace.capture.emit import emit
from pytest_torchtrace.capture.patching import Original, Patches
from pytest_torchtrace.capture.versions import running_torch
from pytest_torchtrace.facts.subgraphs.reading import REGION, REUSE_MISSES, SUBGRAPHS

_OPS = {
    "invoke_subgraph": REGION,
    "tag_activation_checkpoint": "checkpoint",
    "wrap_activation_checkpoint": "checkpoint",
}
_BODIES = "_torchtrace_bodies"
_NOT_THE_USERS = re.compile(r"G\['__import_|G\['__builtins_dict__|__import__\(")


@dataclass(frozen=True)
class _Trace:
    tracer: Any  # It fills as Dynamo goes on.
    arguments: frozenset[Any]  # The sources of what the body was called with.


@dataclass
class _Body:
    op: str
    name: str
    stack: str
    traces: list[_Trace] = field(default_factory=list)
    reused: int = 0
    misses: list[Miss] = field(default_factory=list)
    obstacles: list[Miss] = field(default_factory=list)  # Why its latest trace could not be kept for reuse.


def install(patches: Patches) -> None:
    # torch 2.9 has neither traced_sources nor reuse. `require_subgraphs` says so when they are asked for.
    if running_torch() < (2, 13) and "traced_sources" not in SubgraphTracer.__init__.__code__.co_names:
        return
    recorder = _Recorder(MissLog(importlib.import_module("torch._dynamo.variables.invoke_subgraph").hc_log))
    patches.wrap("get_hop_args", recorder.start_body)
    patches.wrap("OutputGraph.compile_subgraph", recorder.finish_frame)
    patches.wrap("InvokeSubgraphHigherOrderVariable._call_function", recorder.call_region)
    patches.wrap("is_reusable", recorder.log.is_reusable)
    patches.replace("hc_log", recorder.log)


class _Recorder:
    """Dynamo makes a new `OutputGraph` for each attempt at a frame, so that is where the attempt's bodies are kept."""

    def __init__(self, log: MissLog) -> None:
        self.log = log

    def start_body(self, original: Original, tx: Any, function: Any, tracer: Any, /, *args: Any, **kwargs: Any) -> Any:
        target = tracer.source_target
        op = getattr(target, "__name__", None) or str(target or tracer.description)
        arguments = frozenset(_argument_sources([args, kwargs]))
        self._body(tx, _OPS.get(op, op), function).traces.append(_Trace(tracer, arguments))
        return original(tx, function, tracer, *args, **kwargs)

    def call_region(self, original: Original, variable: Any, tx: Any, args: Any, kwargs: Any, /) -> Any:
        body = self._body(tx, REGION, args[0])
        traces = len(body.traces)
        with self.log.one_call() as call:
            result = original(variable, tx, args, kwargs)
        if len(body.traces) == traces:
            body.reused += 1
            return result
        if traces:
            unexplained = Miss(detail="no earlier trace matched, and Dynamo gave no reason")
            body.misses += call.mismatches[:1] or body.obstacles or [unexplained]
        body.obstacles = [named for miss in call.obstacles for named in _with_source(miss, body, tx.output)]
        return result

    def finish_frame(self, original: Original, output: Any, /, *args: Any, **kwargs: Any) -> Any:
        bodies = [body for body in vars(output).pop(_BODIES, {}).values() if body.traces]
        if bodies:
            emit(SUBGRAPHS, [_describe(body, output) for body in bodies])
        misses = [{"subgraph": at, **vars(miss)} for at, body in enumerate(bodies) for miss in body.misses]
        if misses:
            emit(REUSE_MISSES, misses)
        return original(output, *args, **kwargs)

    def _body(self, tx: Any, op: str, function: Any) -> _Body:
        bodies: dict[tuple[str, Any], _Body] = vars(tx.output).setdefault(_BODIES, {})
        key, name = _identify(function)
        if (op, key) not in bodies:
            stack = traceback.format_list(tx.output.tracing_context.extract_stack())
            bodies[op, key] = _Body(op, name, "".join(stack))
        return bodies[op, key]


def _with_source(miss: Miss, body: _Body, output: Any) -> list[Miss]:
    """Dynamo says that a region has a side effect, but not on what."""
    if miss.detail != SIDE_EFFECT:
        return [miss]
    touched = body.traces[-1].tracer.traced_sources
    written = sorted(_name(source) for source in touched if source in output.side_effects.mutated_sources)
    return [Miss(name, detail="the region writes to it", stack=miss.stack) for name in written] or [miss]


def _identify(variable: Any) -> tuple[Any, str]:
    """What makes two calls the same body, and its name for a reader."""
    variable = variable.realize()
    if hasattr(variable, "func"):  # A functools.partial.
        return _identify(variable.func)
    value = getattr(variable, "value", None)
    if isinstance(value, torch.nn.Module):
        return type(value), f"{type(value).__name__}.forward"
    owner = getattr(getattr(variable, "obj", None), "value", None)
    if hasattr(variable, "get_code"):
        code = variable.get_code()
        if owner is not None:
            return (type(owner), code), f"{type(owner).__name__}.{code.co_name}"
        # Python 3.10 has no co_qualname, so only a real function knows its class.
        name = getattr(getattr(variable, "fn", None), "__qualname__", code.co_name).rpartition("<locals>.")[2]
        return (code.co_filename, code), name
    name = getattr(value, "__name__", type(variable if value is None else value).__name__)
    return name, name


def _describe(body: _Body, output: Any) -> dict[str, Any]:
    touched = {source for trace in body.traces for source in _touched(trace) if source is not None}
    named = {name: source for source in touched if (name := _name(source)) and not _NOT_THE_USERS.search(name)}
    mutated = {*output.side_effects.mutated_sources, *_written_tensors(output.root_tracer)}
    return {
        "op": body.op,
        "name": body.name,
        "traced": len(body.traces),
        "reused": body.reused,
        "sources": sorted(named),
        "mutated": sorted(name for name, source in named.items() if source in mutated),
        "code": sorted(name for name, source in named.items() if _holds_code(source, output)),
        "stack": body.stack,
    }


def _argument_sources(value: Any) -> Iterator[Any]:
    """Reads only what is stored: asking a lazy variable for more would add its guards."""
    if not isinstance(value, (list, tuple, dict)):
        fields = vars(value.unwrap()) if hasattr(type(value), "unwrap") else {}
        yield fields.get("source")
        value = fields.get("items")
    if isinstance(value, (list, tuple, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _argument_sources(item)


def _touched(trace: _Trace) -> set[Any]:
    """`traced_sources` lacks a tensor that Dynamo had read before the body, which still has to lift it as an input."""
    lifted = {_input_source(proxy) for proxy in trace.tracer.lifted_freevars}
    return {*trace.tracer.traced_sources, *(lifted - trace.arguments)}


def _input_source(proxy: Any) -> Any:
    """The source of a tensor that is an input of the frame, through any enclosing bodies. Else None."""
    while proxy is not None and proxy.tracer.parent is not None:
        lifted = proxy.tracer.lifted_freevars.items()
        proxy = next((outer for outer, inner in lifted if inner.node is proxy.node), None)
    return None if proxy is None else _tensor_source(proxy.node)


def _tensor_source(node: Any) -> Any:
    argument = node.meta.get("grapharg")
    is_tensor = getattr(argument, "is_tensor", False) and not argument.pass_arg_as_tensor
    return argument.source if is_tensor else None


def _written_tensors(root: Any) -> set[Any]:
    """Dynamo's side effects hold only Python's writes, and not those of an op such as `add_`."""
    inputs = [node for node in root.graph.nodes if node.op == "placeholder"]
    return {_tensor_source(inputs[at]) for at in root.has_input_mutation().mutated_input_indices}


def _name(source: Any) -> str:
    try:
        return str(source.name)
    except NotImplementedError:  # Dynamo's temporaries have no name.
        return ""


def _holds_code(source: Any, output: Any) -> bool:
    try:
        value = output.resolve_source_value(source)
    except Exception:  # A cell's contents, or an attribute that the frame itself added.
        return False
    operators = (torch._ops.OperatorBase, torch._ops.OpOverloadPacket)
    return inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value) or isinstance(value, operators)
