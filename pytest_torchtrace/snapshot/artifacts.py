"""The canonical form of one artifact, for `assert_artifact`."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from pytest_torchtrace.facts.breaks.reading import breaks_of, parse_break
from pytest_torchtrace.facts.estimates.fact import canonical_estimates
from pytest_torchtrace.facts.graph.canonical import canonical_graph
from pytest_torchtrace.facts.guards.reading import guards_in, parse_guards
from pytest_torchtrace.facts.guards.stored import describe_guards, describe_inputs
from pytest_torchtrace.facts.kernels.canonical_code import canonical_ir, canonical_output_code
from pytest_torchtrace.facts.kernels.triton_ir import STAGES
from pytest_torchtrace.facts.recompiles.fact import reason_for
from pytest_torchtrace.facts.thunder.traces import canonical_thunder
from pytest_torchtrace.records import names
from pytest_torchtrace.records.record import Record
from pytest_torchtrace.snapshot.build import arguments_of
from pytest_torchtrace.snapshot.model import ArtifactEntry
from pytest_torchtrace.snapshot.versions import CURRENT
from pytest_torchtrace.trace.compiles import Compile
from pytest_torchtrace.trace.graphs import parse_graph
from pytest_torchtrace.trace.noise import without_noise
from pytest_torchtrace.trace.places import Place

Exclusions = Sequence[str | re.Pattern[str]]

ARTIFACT_FACTS = {name: CURRENT[name] for name in ("inputs", "guards", "graph")}
_OUTPUT_CODE = ("inductor_output_code", "torchtrace_predicted_code")
_COUNTERS_AND_LINES = ("describer_id", re.compile(r"stack'\]\[\d+\]\['(?:line|filename|loc)'\]$"))
# The other metrics are times, cache counts and settings of the machine.
_STABLE_METRICS = ("graph_op_count", "graph_node_count", "graph_input_count", "fail_type", "has_guarded_code")


@dataclass(frozen=True)
class CanonicalArtifact:
    entry: ArtifactEntry
    compile: Compile | None = None
    places: Sequence[Place | None] = ()


@dataclass(frozen=True)
class Form:
    torch_version: tuple[int, int] | None = None
    bodies: bool = False
    exclude: Exclusions = ()
    registered: Callable[[Record], object] = lambda record: None  # A project's own form, if it has one.


def canonical_artifact(record: Record, compile: Compile | None, form: Form) -> CanonicalArtifact | None:
    """None for a record that only repeats another. Raises ValueError for one that cannot be read."""

    def entry(kind: Any, content: object, places: Sequence[Place | None] = ()) -> CanonicalArtifact:
        function = compile.function if compile else ""
        arguments = arguments_of(compile) if compile and kind in ("graph", "guards") else ""
        content = _tidy(content) if isinstance(content, str) and kind != "json" else without(content, form.exclude)
        name = names.current_name(without_noise(record.name))
        return CanonicalArtifact(ArtifactEntry(name, kind, function, record.rank, arguments, content), compile, places)

    name, text = record.name, record.text
    if (own := form.registered(record)) is not None:
        return entry("text", own) if isinstance(own, str) else entry("json", _plain(own))
    if (thunder := canonical_thunder(record)) is not None:
        return entry("text", thunder)
    if name in names.GUARDS:
        guards = guards_in(record, compile) if compile else parse_guards(text)
        described = describe_guards(guards, compile)
        return entry("guards", _plain({"inputs": describe_inputs(guards), "guards": described}))
    if name == "recompile_reasons" and compile is not None:
        return entry("guards", _plain({"reason": reason_for(compile)})) if compile.is_recompile else None
    if name == "dynamo_graph_break_reason":
        if (found := parse_break(text)) is None:
            return None
        known = (one.function for one in (breaks_of(compile) if compile else ()) if one.site == found.site)
        return entry("text", f"in {next(known, found.function)}: {found.reason} {found.id}")
    if name in _OUTPUT_CODE:
        return entry("text", canonical_output_code(text, form.bodies))
    if name in STAGES:
        return entry("text", canonical_ir(name, text))
    if name in names.RUNTIME_ESTIMATES:
        return entry("estimates", canonical_estimates(record, form.torch_version))
    if record.kind in ("compilation_metrics", "bwd_compilation_metrics"):
        return entry("json", {key: record.fields.get(key) for key in _STABLE_METRICS})
    if re.match(r"\s*class \S+\(torch\.nn\.Module\):", text):
        graph = canonical_graph(parse_graph(text), compile)
        return entry("graph", graph.text, [compile.current_place(it) for it in graph.places] if compile else ())
    content: Any = without_noise(text)
    if record.fields.get("encoding") == "json" or text.lstrip().startswith(("{", "[")):
        with suppress(ValueError):  # Torch calls some plain text JSON.
            content = _quiet(json.loads(text))
    if record.payload is None:
        return entry("json", without(content, _COUNTERS_AND_LINES))
    if record.name == record.kind and record.fields:
        return entry(
            "json", {"metadata": _quiet(json.loads(json.dumps(record.fields, default=str))), "payload": content}
        )
    return entry("text" if isinstance(content, str) else "json", content)


def without(data: Any, exclude: Exclusions, path: str = "root") -> Any:
    """Drops what `exclude` names: a key at any depth, a path in deepdiff's notation, or a pattern for such paths."""

    def is_kept(key: object) -> bool:
        inner = f"{path}[{key!r}]"
        dotted = ".".join(re.findall(r"[^\[\]']+", inner)[1:])
        return not any(it in (key, inner, dotted) if isinstance(it, str) else it.search(inner) for it in exclude)

    if exclude and isinstance(data, dict):
        return {key: without(value, exclude, f"{path}[{key!r}]") for key, value in data.items() if is_kept(key)}
    if exclude and isinstance(data, list):
        return [without(item, exclude, f"{path}[{i}]") if is_kept(i) else None for i, item in enumerate(data)]
    return data


def _quiet(data: Any) -> Any:
    if isinstance(data, dict):
        quiet = {without_noise(key): _quiet(value) for key, value in sorted(data.items())}
        return quiet if len(quiet) == len(data) else {key: _quiet(value) for key, value in sorted(data.items())}
    if isinstance(data, list):
        return [_quiet(item) for item in data]
    return without_noise(data) if isinstance(data, str) else data


def _plain(data: object) -> Any:
    try:
        return json.loads(json.dumps(msgspec.to_builtins(data)))
    except TypeError as error:
        raise ValueError(f"a canonical form must be text or JSON data: {error}") from None


def _tidy(text: str) -> str:
    """In the shape that survives an editor: no tabs, and no blanks at the ends of lines or of the text."""
    return "\n".join(line.rstrip() for line in text.expandtabs(4).split("\n")).strip("\n") + "\n"
