"""What one rank did, as sequences of steps that can be set against another rank's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from pytest_torchtrace.compare.hints import hint_for
from pytest_torchtrace.snapshot.estimates import op_name
from pytest_torchtrace.trace.compiles import Compile
from pytest_torchtrace.trace.estimates import ARTIFACT, parse_estimates
from pytest_torchtrace.trace.graph_order import graph_order
from pytest_torchtrace.trace.noise import without_noise
from pytest_torchtrace.trace.places import Place
from pytest_torchtrace.trace.records import Record
from pytest_torchtrace.trace.trace import Trace

# A compile's function, which of that function's frames it is, and which compile of that frame. Unlike torch's ids, it
# does not shift when one rank compiles something more.
Role = tuple[str, int, int]


@dataclass(frozen=True)
class Step:
    key: object  # What must be equal.
    text: str
    place: Place | None = None
    detail: str = ""
    hint: str = ""


# A compile's steps, or None where its records do not tell.
View = Callable[[Compile], Sequence[Step] | None]


def roles(trace: Trace) -> dict[Role, Compile]:
    found: dict[Compile, Role] = {}
    frames: Counter[str] = Counter()
    for compile in trace.frames:
        earlier = compile.previous
        while earlier is not None and earlier.function != compile.function:
            earlier = earlier.previous
        if compile.is_recompile and earlier is not None and earlier in found:
            function, frame, number = found[earlier]
            found[compile] = function, frame, number + 1
        else:
            frames[compile.function] += 1
            found[compile] = compile.function, frames[compile.function], 0
    return {role: compile for compile, role in found.items()}


def first_compile(compile: Compile) -> list[Step]:
    if compile.is_recompile:
        return []
    text = f"{'the rest of ' if compile.resumed else ''}{compile.function}"
    if compile.outcome in ("skipped", "error"):
        text += " (which falls back to eager)"
    elif compile.graph_breaks:
        text += f" (up to a graph break: {compile.graph_breaks[0].reason})"
    place = compile.graph_breaks[0].place if compile.graph_breaks else compile.place
    return [Step(text, f"a compile of {text}", place, compile.error)]


def recompile(compile: Compile, torch_version: tuple[int, int] | None) -> list[Step]:
    cause = compile.cause
    if cause is None:
        return []
    what = "a refusal at the recompile limit" if compile.outcome == "limit" else "a recompile"
    # The values are left out: ranks with batches of their own sizes still recompile together.
    key = compile.function, what, cause.kind, cause.source
    hint = hint_for(cause, torch_version)
    return [Step(key, f"{what} of {compile.function}", cause.place or compile.place, str(cause), hint)]


def cache(compile: Compile) -> list[Step]:
    if compile.cache is None:
        return []
    text = f"a cache {compile.cache} for {compile.function}"
    return [Step(text, text, compile.place, "; ".join(compile.cache_bypasses))]


def collectives(compile: Compile) -> list[Step]:
    steps = []
    for one in compile.collectives:
        text = f"{one.name} of {one.dtype}[{', '.join(one.shape)}]" if one.dtype else one.name
        where = f"the backward of {compile.function}" if one.phase == "backward" else compile.function
        steps.append(Step(text, f"{text} in {where}", one.place or compile.place))
    return steps


def schedules(compile: Compile) -> list[list[str]]:
    """The ops of each graph in the order that Inductor gave them, waits included. A cache hit logs none."""

    def parse(record: Record) -> list[str]:
        ops = record.data
        if not isinstance(ops, list):
            raise ValueError("it is not a list of ops")
        return [str(op) for op in ops]

    parsed = (compile.read(record, parse) for record in compile.artifacts("inductor_collective_schedule"))
    return [ops for ops in parsed if ops is not None]


def short_op(op: str) -> str:
    """`torch.ops._c10d_functional.all_reduce_.default` is `all_reduce`."""
    parts = op.removeprefix("torch.ops.").split(".")
    return parts[min(1, len(parts) - 1)].removesuffix("_out").rstrip("_")


def schedule(compile: Compile) -> list[Step] | None:
    logged = schedules(compile)
    if len(logged) != max(len({one.phase for one in compile.collectives}), 1):
        return None
    places = {one.name.rstrip("_"): one.place for one in reversed(compile.collectives)}
    where = f"in Inductor's schedule for {compile.function}"
    names = [short_op(op) for ops in logged for op in ops]
    return [Step(name, f"{name} {where}", places.get(name) or compile.place) for name in names]


def guarded_tensors(compile: Compile) -> list[Step] | None:
    steps = []
    for guard in compile.guards:
        if (tensor := guard.tensor) is not None:
            grad = ", requiring grad" if tensor.requires_grad else ""
            text = (
                f"{without_noise(guard.source)} of {compile.function} as {tensor.dtype}[{', '.join(tensor.shape)}] "
                f"with stride ({', '.join(tensor.stride)}) on {tensor.device}{grad}"
            )
            steps.append(Step(text, text, guard.place or compile.place))
    return sorted(steps, key=lambda step: step.text) if compile.guards else None


def graph_inputs(compile: Compile) -> list[Step] | None:
    if compile.graph is None:
        return None
    types = [str(node.type) for node in compile.graph.inputs if node.type is not None]
    return [Step(text, f"an input {text} to the graph of {compile.function}", compile.place) for text in types]


def op_outputs(compile: Compile) -> list[Step] | None:
    graphs = [compile.read(record, lambda it: parse_estimates(it, None)) for record in compile.artifacts(ARTIFACT)]
    if not graphs or None in graphs or (compile.aten_backward is not None and len(graphs) == 1):
        return None
    return [
        Step(output, f"{output} with stride {output.stride} from {op_name(op.name)} in {compile.function}")
        for ops in graphs
        for op in ops or ()
        for output in op.outputs
        if output.dtype  # A wait has an output without a type in some versions, and none in others.
    ]


def runs(trace: Trace, compiles: dict[Role, Compile]) -> Iterator[tuple[Role | None, Step]]:
    role_of = {compile: role for role, compile in compiles.items()}
    for graph in graph_order(trace) or ():
        if isinstance(graph, str):
            yield None, Step(graph, f"a run of {graph}")
        else:
            function, frame, _ = role_of[graph]
            text = f"a run of {'the rest of ' if graph.resumed else ''}{function}"
            yield (function, frame, 0), Step((function, frame), text, graph.place)
