"""Turns the data of an earlier release's snapshot into today's form.

Each step raises the version of one fact. What a file never held stays "not recorded". Where a value cannot be migrated,
`needs_update` says so, and a comparison that finds a difference passes that on.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from pytest_torchtrace.facts.guards.stored import ALTERNATIVES, EQUALS, table_of
from pytest_torchtrace.trace.sources import without_paths

Data = dict[str, Any]

_FORMAT_1_FACTS = "recompiles breaks triton cache inputs guards subgraphs splits collectives aten saved kernels graph"
_FORMAT_1 = "it was recorded with other random numbers, and without some guards"
_OTHER_SEEDS = "it was recorded with other random numbers"
_FEWER_SYNCS = "it knows fewer kinds of host sync, and none of a GPU's choices of autocast and attention"
_WITHOUT_BRANCHES = "it counted no loops inside cond"
_WITHOUT_CUDNN = "its convolutions were predicted without cuDNN's layouts"


def migrate(data: Data, found_format: int) -> None:
    """Changes `data` in place. What has the wrong shape is left for validation to report."""
    if found_format == 1:
        _from_format_1(data)
    if found_format == 2 and "2.16" in str(data.get("environment")) and "order.cond(" in str(data.get("compiles")):
        data["needs_update"] = _WITHOUT_BRANCHES
    if "released" in _mapping(data.pop("seeds", None)).values():
        data["needs_update"] = _OTHER_SEEDS
    versions = _mapping(data.get("facts"))
    for (fact, version), step in _STEPS.items():
        if versions.get(fact) == version:
            step(data)
            versions[fact] = version + 1


def parts_of(data: Data) -> Iterator[Data]:
    """Each summary and each compile."""
    for section in (data, *_mappings(data.get("ranks"))):
        yield from _mappings([section.get("summary")]) + _mappings(section.get("compiles"))


def _mapping(value: object) -> Data:
    return value if isinstance(value, dict) else {}


def _mappings(value: object) -> list[Data]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list | tuple) else []


def _artifact_contents(data: Data) -> list[Data]:
    return _mappings([it.get("content") for it in _mappings(data.get("records")) if it.get("form") == "guards"])


def _from_format_1(data: Data) -> None:
    """Format 1 holds version 1 of a fixed set of facts, and the saved tensors among the ATen ops."""
    for compile in parts_of(data):
        if "saved_for_backward" in _mapping(compile.get("aten")):
            compile["saved_for_backward"] = compile["aten"].pop("saved_for_backward")
    data.setdefault("facts", dict.fromkeys(["kernels"] if "predicted" in data else _FORMAT_1_FACTS.split(), 1))
    data["needs_update"] = _FORMAT_1


def _guards_from_1(data: Data) -> None:
    """Version 2 has no paths and no positions in a dict, and passes over how torch's wrappers were called."""
    for part in (*parts_of(data), *_artifact_contents(data)):
        _drop_paths([part.get("reason")])
        guards = part.get("guards")
        if not isinstance(guards, dict):
            continue
        guards["is_partial"] = True
        for name in ("args", "kwargs"):
            if name not in str(part.get("arguments")).split(", "):
                _mapping(guards.get("lengths")).pop(name, None)
        for table in ("values", "lengths", "types", "identity"):
            if _mapping(guards.get(table)):
                guards[table] = _merged_by_source(guards[table], EQUALS if table in ("values", "lengths") else "")


def _merged_by_source(table: Data, prefix: str) -> dict[str, str]:
    entries: dict[str, list[str]] = defaultdict(list)
    for source, text in table.items():
        source = re.sub(r"\.keys\(\)\[\d+\]$", ".keys()", str(source))
        source = re.sub(r"(\.(?:keys|values)\(\))\[\d+\]", r"\1[*]", source)
        entries[without_paths(source)] += without_paths(str(text).removeprefix(prefix)).split(ALTERNATIVES)
    merged = table_of((source, value) for source, values in entries.items() for value in values)
    return {source: prefix + text for source, text in merged.items()}


def _guards_from_2(data: Data) -> None:
    """`assigned` came from reading source. Version 3 has `varied`, which only a run can fill in."""
    for part in (*parts_of(data), *_artifact_contents(data)):
        _mapping(part.get("guards")).pop("assigned", None)


def _recompiles_from_1(data: Data) -> None:
    for part in parts_of(data):
        for function in _mappings(list(_mapping(part.get("functions")).values())):
            _drop_paths([*_mappings(function.get("recompiles")), function.get("recompile_limit")])


def _drop_paths(reasons: list[Any]) -> None:
    for reason in _mappings(reasons):
        if isinstance(reason.get("detail"), str):
            reason["detail"] = without_paths(reason["detail"])


def _kernels_from_1(data: Data) -> None:
    if "convolution" in str(data.get("predicted")):
        data["needs_update"] = _WITHOUT_CUDNN


def _cost_from_1(data: Data) -> None:
    """The run replaces the sum of the graphs, and the notes that told the test's choices from the code's."""
    for section in (data, *_mappings(data.get("ranks"))):
        _mapping(section.get("summary")).pop("cost", None)
    for compile in parts_of(data):
        cost = _mapping(compile.get("cost"))
        for key in ("runs", "has_autocast", "defaults", "owned", "enums"):
            cost.pop(key, None)
        if cost.get("counted") == "op by op" and "aten" in data["facts"] and "aten" not in compile:
            cost["counted"] = "simulated"


def _uses_from_1(data: Data) -> None:
    """The run shows what disabled functions do, which version 1 read from their source."""
    for part in parts_of(data):
        _mapping(part.get("uses")).pop("disabled", None)


def _syncs_from_1(data: Data) -> None:
    """Version 2 hears copies, and knows more ops that wait. With it, predictions began to follow a GPU's choices."""
    if "predicted" in data or re.search(r"linalg_(eig|svdvals|matrix_rank|cond|ldl)", str(data.get("compiles"))):
        data.setdefault("needs_update", _FEWER_SYNCS)


_STEPS: dict[tuple[str, int], Callable[[Data], None]] = {
    ("cost", 1): _cost_from_1,
    ("uses", 1): _uses_from_1,
    ("guards", 1): _guards_from_1,
    ("guards", 2): _guards_from_2,
    ("recompiles", 1): _recompiles_from_1,
    ("kernels", 1): _kernels_from_1,
    ("syncs", 1): _syncs_from_1,
    ("saved", 1): lambda data: None,  # Version 2 only adds `unknown_sizes`.
}
