"""Thunder's traces, taken from its backend. No release up to 0.2.6 logs them itself."""

from __future__ import annotations

import enum
import functools
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from torch._guards import CompileContext

from pytest_torchtrace.capture import listener
from pytest_torchtrace.capture.emit import emit
from pytest_torchtrace.capture.patching import Original, Patches
from pytest_torchtrace.facts.thunder.splits import COMPILE_DATA, SPLIT_GRAPH, SPLIT_REASONS

_TRANSFORM_STEPS = ("transform_traces_pre_prologue", "transform_trace_post_optimization")


def install(patches: Patches) -> None:
    """Thunder may be imported in mid-test, so look for it whenever Dynamo starts on a frame."""
    watching = False

    def start_frame(original: Original, /, *args: Any, **kwargs: Any) -> None:
        nonlocal watching
        if not watching and "thunder.dynamo.compiler" in sys.modules:
            watching = True
            patches.wrap("ThunderCompiler.__call__", functools.partial(_compile_graph, patches))
        original(*args, **kwargs)

    patches.wrap("OutputGraph.__init__", start_frame)


def _compile_graph(patches: Patches, original: Original, backend: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _names_logged() as logged:
        result = original(backend, *args, **kwargs)
    info, compile_id = backend.subgraph_infos[-1], CompileContext.current_compile_id()
    reasons = [
        {"reason_type": reason.reason_type.name, "info": reason.info, "exception": reason.exception}
        for reason in info.split_reasons or ()
    ]
    graph = info.split_graph_module.print_readable(print_output=False, include_stride=True, include_device=True)
    _emit_missing([(SPLIT_GRAPH, graph), (SPLIT_REASONS, reasons)], logged, compile_id)
    for module in info.thunder_compiled_fns or ():
        patches.wrap("ThunderModule.forward", functools.partial(_forward, module, compile_id, logged), on=module)
    return result


def _forward(
    module: Any, compile_id: Any, by_backend: set[str], original: Original, /, *args: Any, **kwargs: Any
) -> Any:
    """Thunder traces a part of the graph only when it is first called, after Dynamo's compile has ended."""
    stats = module._lc_cs
    misses = stats.cache_misses
    with _names_logged() as logged, _transform_results(module._lc_transforms) as transformed:
        result = original(*args, **kwargs)
    if stats.cache_misses != misses:
        artifacts = [*_traces(stats, transformed), (COMPILE_DATA, _compile_data(module))]
        _emit_missing(artifacts, logged | by_backend, compile_id)
    return result


def _emit_missing(artifacts: Sequence[tuple[str, object]], logged: set[str], compile_id: Any) -> None:
    for name, content in artifacts:
        if name not in logged:
            emit(name, content, compile_id=compile_id)


@contextmanager
def _names_logged() -> Iterator[set[str]]:
    """The artifacts that Thunder logs itself while the block runs."""
    names: set[str] = set()

    def note(metadata: Any, payload: Any) -> None:
        artifact = metadata.get("artifact")
        if isinstance(artifact, dict):
            names.add(str(artifact.get("name")))

    listener.listen(note)
    try:
        yield names
    finally:
        listener.stop_listening(note)


@contextmanager
def _transform_results(transforms: Sequence[Any]) -> Iterator[list[tuple[str, Any, Any]]]:
    """Each transform's name, input and result. A trace does not say which transform made it."""
    results: list[tuple[str, Any, Any]] = []

    def run(name: str, step: Original, trace: Any, /, *args: Any, **kwargs: Any) -> Any:
        results.append((name, trace, step(trace, *args, **kwargs)))
        return results[-1][2]

    with Patches("thunder") as patches:
        for transform in {id(transform): transform for transform in transforms}.values():
            for step in _TRANSFORM_STEPS:
                patches.wrap(f"Transform.{step}", functools.partial(run, type(transform).__name__), on=transform)
        yield results


def _traces(stats: Any, transformed: list[tuple[str, Any, Any]]) -> Iterator[tuple[str, str]]:
    """Each kind of trace from first to executed."""
    for position, (kind, first, last, traces) in enumerate(
        [
            ("prologue", "prologue", None, stats.last_prologue_traces),
            ("computation", "computation", "ex_computation", stats.last_traces),
            ("epilogue", "epilogue", None, stats.last_epilogue_traces),
            ("backward", "initial_backward", "ex_backward", stats.last_backward_traces),
        ]
    ):
        distinct = list({id(trace): trace for trace in traces or () if trace is not None}.values())
        made_by: dict[int, list[str]] = {}
        for name, before, after in transformed:
            if isinstance(after, tuple) and position < len(after):
                made_by.setdefault(id(after[position]), []).append(name)
            elif after is not before:
                made_by.setdefault(id(after), []).append(name)
        for index, trace in enumerate(distinct):
            text = str(trace)
            if index == 0:
                yield first, text
            for stage in made_by.get(id(trace)) or ([_pass_name(trace)] if index else []):
                yield f"{kind}_after_{stage}", text
        if last and distinct:
            yield last, str(distinct[-1])


def _pass_name(trace: Any) -> str:
    """`DeadCodeElimination`, for a trace "Constructed by Dead Code Elimination (took 0 milliseconds)"."""
    title = getattr(trace.get_provenance(), "pss", "").partition("(")[0]
    return "".join(word[0].upper() + word[1:] for word in re.findall(r"[^\W_]+", title)) or "UnnamedPass"


def _compile_data(module: Any) -> dict[str, Any]:
    data = module._lc_cd
    return {
        # The name of the ad hoc executor ends in an address.
        "executors": [re.sub(r"_\d{9,}$", "", str(executor.name)) for executor in data.executors_list],
        "transforms": list(dict.fromkeys(type(transform).__name__ for transform in module._lc_transforms)),
        "cache_option": _plain(data.cache_option),
        "sharp_edges": _plain(data.sharp_edges),
        "disable_torch_autograd_support": data.disable_torch_autograd_support,
        "compile_options": _plain(data.compile_options),
    }


def _plain(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, bool | int | float | str | None) else type(value).__name__
