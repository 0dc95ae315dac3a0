"""The JSON report. Its shape is a promise, so it is spelt out here instead of mirroring the internal types.

`schema.json` beside this file describes it. Adding a key keeps the version; any other change raises it.
"""

from __future__ import annotations

import json
import math
from typing import Any

from pytest_torchtrace.facts.findings import Finding
from pytest_torchtrace.report.alignment import unified
from pytest_torchtrace.report.cost_table import Figure, cost_of_run, cost_of_test
from pytest_torchtrace.report.explanation import Explanation, Share, SharedProblem, explain
from pytest_torchtrace.report.overview import CompileRow, Cost, KernelRow
from pytest_torchtrace.report.suite import Entry, Suite
from pytest_torchtrace.trace.places import Place

SCHEMA_VERSION = 1


def render(suite: Suite) -> str:
    return dumps(document(suite))


def dumps(content: dict[str, Any]) -> str:
    """ASCII only, so that no character of a payload can steer the terminal that it is printed to."""
    return json.dumps({"schema_version": SCHEMA_VERSION, **content}, indent=2).replace("\x7f", "\\u007f") + "\n"


def document(suite: Suite) -> dict[str, Any]:
    run = cost_of_run([entry.result for entry in suite.entries])
    return {
        "source": suite.source,
        "summary": {
            "headline": suite.headline,
            "results": suite.statuses,
            "causes": suite.severities,
        },
        "cost": {figure.measure: {**_sides(figure), "results": figure.tests} for figure in run} or None,
        "causes": [
            {**_finding(cause.finding), "results": [entry.result.test for entry in cause.entries]}
            for cause in suite.causes
        ],
        "costs": [
            {**_cost(shared.cost), "results": [entry.result.test for entry in shared.entries]} for shared in suite.costs
        ],
        "explanation": _explanation(explain([entry.result for entry in suite.entries], suite.root)),
        "results": [_result(entry) for entry in suite.entries],
    }


def _explanation(found: Explanation | None) -> dict[str, Any] | None:
    if found is None:
        return None
    return {
        "problems": [_problem(shared) for problems in found.problems.values() for shared in problems],
        "time_by_module": [_share(it) for it in found.time.get("by module", ())],
        "time_by_line": [_share(it) for it in found.time.get("by line", ())],
        "memory": found.fullest and {"result": found.fullest_test, "parts": found.fullest.memory},
        "memory_by_module": [_share(it) for it in found.memory.get("by module", ())],
        "memory_by_line": [_share(it) for it in found.memory.get("by line", ())],
        "not_counted": list(found.gaps),
    }


def _problem(shared: SharedProblem) -> dict[str, Any]:
    problem = shared.problem
    return {
        "kind": problem.kind,
        "title": problem.title,
        "size": problem.size or None,
        "unit": problem.unit,
        "place": _place(problem.place),
        "hint": problem.hint,
        "results": shared.tests,
    }


def _share(share: Share) -> dict[str, Any]:
    return {"name": share.name, "place": _place(share.place), "share": round(share.share, 6)}


def _result(entry: Entry) -> dict[str, Any]:
    result, overview = entry.result, entry.overview
    return {
        "name": result.test,
        "status": result.status,
        "cost": {figure.measure: _sides(figure) for figure in cost_of_test(result)} or None,
        "findings": [
            {
                **_finding(found),
                "secondary": found.secondary,
                "diff": found.diff and {"subject": found.diff.subject, "lines": unified(found.diff)},
            }
            for found in entry.findings
        ],
        "notices": result.notices,
        "snapshots": result.snapshots,
        "not_compared": result.not_compared or None,
        "borrowed": result.borrowed or None,
        "update_command": result.update_command or None,
        "log": result.log or None,
        "trace": overview
        and {
            "torch": overview.torch or None,
            "compiles": [_compile(row) for row in overview.compiles],
            "graph_breaks": [_cost(cost) for cost in overview.graph_breaks],
            "recompile_causes": [_cost(cost) for cost in overview.recompile_causes],
            "kernels": [_kernel(row) for row in overview.kernels],
        },
    }


def _sides(figure: Figure) -> dict[str, Any]:
    return {"before": figure.before, "after": figure.after, "compared": figure.compared}


def _finding(found: Finding) -> dict[str, Any]:
    return {
        "severity": found.severity,
        "kind": found.kind,
        "title": found.title,
        "details": found.details,
        "hint": found.hint or None,
        "function": found.function or None,
        "place": _place(found.place),
        "ranks": found.ranks,
        "count": found.count,
        "size": found.size if 0 < found.size < math.inf else None,
        "edited": found.edited,
    }


def _compile(row: CompileRow) -> dict[str, Any]:
    return {
        "id": row.id,
        "function": row.function,
        "outcome": row.outcome,
        "start": row.start,
        "seconds": row.seconds,
        "recompile": row.recompile,
        "resumed": row.resumed,
        "cause": row.cause or None,
        "cache": row.cache or None,
        "error": row.error or None,
        "graph_breaks": row.graph_breaks,
        "rank": row.rank,
        "place": _place(row.place),
    }


def _cost(cost: Cost) -> dict[str, Any]:
    return {
        "kind": cost.kind,
        "function": cost.function,
        "reason": cost.reason,
        "compiles": cost.compiles,
        "seconds": cost.seconds,
        "hint": cost.hint or None,
        "ranks": cost.ranks,
        "place": _place(cost.place),
    }


def _kernel(row: KernelRow) -> dict[str, Any]:
    return {
        "name": row.name,
        "compile_id": row.compile_id or None,
        "fuses": row.fuses,
        "facts": row.facts,
        "count": row.count,
    }


def _place(place: Place | None) -> dict[str, Any] | None:
    if place is None:
        return None
    return {"file": place.file, "line": place.line, "function": place.function or None, "code": place.code or None}
