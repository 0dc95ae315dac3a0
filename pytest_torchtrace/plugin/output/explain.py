"""What a test's result carries for reports and for `--torchtrace-explain`, and the explanation that ends a run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from pytest_torchtrace.facts.findings import plural
from pytest_torchtrace.plugin.settings import Settings
from pytest_torchtrace.plugin.state.traced import TracedTest
from pytest_torchtrace.report.breakdown import breakdown_of
from pytest_torchtrace.report.explanation import Explanation, explain, explanation_lines
from pytest_torchtrace.report.overview import overview
from pytest_torchtrace.report.problems import problems_of
from pytest_torchtrace.report.results import Result


def described(test: TracedTest) -> dict[str, Any]:
    """The fields of its `Result` that only a report or an explanation needs."""
    settings, trace = test.settings, test.trace
    fields: dict[str, Any] = {"overview": msgspec.to_builtins(overview(trace))} if settings.reports else {}
    if settings.explain:
        fields["problems"] = problems_of(trace)
        fields["has_compiled"] = bool(trace.frames)
    # Against a ref, thousands of eager tests pass without a word, and nobody would open their pictures.
    is_of_note = settings.explain or trace.frames or test.findings
    pictures = bool(is_of_note) and any(path.suffix.lower().startswith(".htm") for path in settings.reports)
    if settings.explain or pictures:
        has_baseline = pictures and not (settings.explain and settings.target)
        fields["breakdown"] = breakdown_of(trace, pictures=pictures, base_runs=test.base_runs if has_baseline else None)
    return fields


def closing_lines(results: Sequence[Result], settings: Settings) -> Iterator[str]:
    found = explain(results, settings.root) or Explanation()
    if not found.tests:
        yield "no test compiled anything or ran an op of torch's"
        return
    yield f"{found.headline} in {plural(found.tests, 'test')}"
    yield from explanation_lines(found, verbose=settings.verbose)
    if not any(result.has_compiled for result in results):
        advice = " Add --torchtrace-compile to see what torch.compile would make of any modules."
        yield "Nothing was compiled." + ("" if settings.compile else advice)
    elif settings.target is None:
        yield "Add --torchtrace-target=h100, or another GPU, to see skipped CUDA graphs and unfused attention too."
