"""The options of a run and the marker of a test, checked."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import pytest

from pytest_torchtrace.compare.limits import Budget, BudgetError, parse_budget, parse_ini_budget
from pytest_torchtrace.compare.rules import Rule, parse_facts, parse_rules
from pytest_torchtrace.facts.cost.quantities import Tolerance, eager_tolerance, parse_tolerance
from pytest_torchtrace.facts.findings import Finding
from pytest_torchtrace.plugin.base import Base
from pytest_torchtrace.plugin.options import FAIL_ON, ini
from pytest_torchtrace.trace.places import real_path

T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    root: Path
    snapshots: Path
    compare: bool  # Every test is traced and compared with its snapshot.
    trace_all: bool
    update: bool
    prune: bool
    fail_on: str
    log_dir: Path | None
    reports: tuple[Path, ...]
    target: Any
    no_build: bool
    reset: bool
    seed: bool
    budget: Budget
    verbose: bool
    for_children: dict[str, object]
    rules: tuple[Rule, ...] = ()
    tolerance: Tolerance | None = None
    facts: tuple[str, ...] = ()  # Those to store. Empty for all.
    min_compared: int = 0
    explain: bool = False
    compile: bool = False  # The modules that a test calls eagerly are compiled too.
    compile_backend: str = "inductor"
    compile_timeout: float = 0
    compile_folder: Path = Path()  # Keeps the records of those compiles for the run.
    against: str = ""  # Names the commit whose results stand in for the snapshots.
    base: Base | None = None  # Those results.
    eager: bool = False  # The tests that compile nothing are compared too.
    eager_tolerance: Tolerance = field(default_factory=dict)
    shared: tuple[Path, ...] = ()  # What the base may use in place.
    checks: tuple[Callable[[Any], list[Finding]], ...] = ()  # Each takes a `TracedTest`, and any finding fails it.


@dataclass(frozen=True)
class Marker:
    reset: bool
    seed: bool
    budget: Budget
    snapshot: bool = True
    rules: tuple[Rule, ...] = ()  # The test's own, which come after the project's.
    fake: bool = False
    compile: bool | None = None  # None leaves it to the options.


def read_settings(config: pytest.Config) -> Settings:
    option, root, here = config.option, Path(real_path(str(config.rootpath))), config.invocation_params.dir

    def key(name: str) -> Any:
        return ini(config, f"_{name}")

    update = option.torchtrace_update or bool(getattr(option, "update_snapshots", False))
    against = option.torchtrace_against
    if against == "":
        raise pytest.UsageError("--torchtrace-against needs a git ref, such as main; is a shell variable unset?")
    if against and update:
        raise pytest.UsageError("--torchtrace-against reads and writes no snapshot, so it does not go with an update")
    # An explanation fails no test, so beside it only the command line can ask for a comparison.
    compares_by_default = ini(config, "") and not option.torchtrace_explain
    compare = bool(option.torchtrace or option.torchtrace_update or against or compares_by_default)
    if option.torchtrace_only and not option.torchtrace_warm_start:
        compare = True
    if option.torchtrace_prune and not (update and compare):
        raise pytest.UsageError("--torchtrace-prune deletes snapshots, so it needs --torchtrace-update")
    if (option.torchtrace_min_compared or 0) < 0:
        raise pytest.UsageError("--torchtrace-min-compared takes a number of tests, which cannot be negative")
    fail_on = option.torchtrace_fail_on or key("fail_on") or ("regression" if against else "change")
    if fail_on not in FAIL_ON:
        raise pytest.UsageError(f"torchtrace_fail_on is {fail_on!r}; it takes {' or '.join(FAIL_ON)}")
    reports = [here / path for path in option.torchtrace_report or ()] or [root / path for path in key("report")]
    log_dir = here / option.torchtrace_dir if option.torchtrace_dir else root / key("dir") if key("dir") else None
    snapshots = root / Path(key("snapshot_dir")).expanduser()
    for folder in (log_dir, snapshots):
        if folder is not None and folder.exists() and not folder.is_dir():
            raise pytest.UsageError(f"torchtrace needs {folder} to be a folder, but it is a file")
    name, table = option.torchtrace_target or key("target"), root / key("targets") if key("targets") else None
    functions = config.getini("python_functions")
    test_side = {"root": str(root), "patterns": config.getini("python_files"), "functions": functions}
    no_build = bool(option.torchtrace_no_build or key("no_build"))
    compile = bool(option.torchtrace_compile or key("compile"))
    try:
        compile_timeout = _checked("compile_timeout", _seconds, key("compile_timeout"))
        target = _target(name, table)
        _check_reports(reports)
        budget = parse_ini_budget(key("budget"))
        tolerance = _checked("tolerance", parse_tolerance, key("tolerance"))
        rules, facts = _checked("rules", parse_rules, key("rules")), _checked("facts", parse_facts, key("facts"))
    except ValueError as error:
        raise pytest.UsageError(str(error)) from None
    return Settings(
        root=root,
        snapshots=snapshots,
        compare=compare,
        trace_all=compare
        or compile
        or option.torchtrace_explain
        or option.torchtrace_warm_start
        or bool(budget or option.torchtrace_dir or option.torchtrace_report or option.torchtrace_target),
        update=update,
        prune=option.torchtrace_prune,
        fail_on=fail_on,
        log_dir=log_dir,
        reports=tuple(reports),
        target=target,
        no_build=no_build,
        reset=key("reset"),
        seed=key("seed"),
        budget=budget,
        verbose=option.verbose > 1,
        for_children={"no_build": no_build, "target": name, "targets": str(table or ""), "test_side": test_side},
        rules=rules,
        facts=facts,
        tolerance=tolerance,
        explain=option.torchtrace_explain,
        compile=compile,
        compile_backend=key("compile_backend"),
        compile_timeout=compile_timeout,
        min_compared=option.torchtrace_min_compared or 0,
        against=against or "",
        eager=bool(key("eager") and against and not option.torchtrace_only),
        eager_tolerance=eager_tolerance(tolerance),
        shared=tuple(Path(os.path.normpath(root.resolve() / path)) for path in key("share")),
    )


def _checked(key: str, parse: Callable[[Any], T], value: object) -> T:
    try:
        return parse(value)
    except ValueError as error:
        raise ValueError(f"torchtrace_{key}: {error}") from None


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < 1e6:
            return float(text)
    raise ValueError(f"it takes a positive number of seconds, not {text!r}")


def _target(name: str, table: Path | None) -> Any:
    if not name:
        return None
    from pytest_torchtrace.capture.gpu import resolve_target

    return resolve_target(name, table)


def _check_reports(paths: list[Path]) -> None:
    for path in paths:
        from pytest_torchtrace.report.files import check_report_path

        check_report_path(path)


def read_marker(item: pytest.Item, settings: Settings) -> Marker | None:
    """The test's own marker wins over its class's and its module's, argument by argument."""
    marks = list(item.iter_markers("torchtrace"))
    if not marks:
        return None
    given = {name: value for mark in reversed(marks) for name, value in mark.kwargs.items()}
    switches: dict[str, Any] = {"reset": settings.reset, "seed": settings.seed, "snapshot": True, "fake": False}
    switches["compile"] = None
    try:
        if any(mark.args for mark in marks):
            raise BudgetError("it takes keyword arguments only, such as max_recompiles=0")
        for name in switches.keys() & given.keys():
            switches[name] = given.pop(name)
            if not isinstance(switches[name], bool):
                raise BudgetError(f"{name} takes True or False, not {switches[name]!r}")
        given.pop("rules", None)
        rules = tuple(rule for mark in reversed(marks) for rule in parse_rules(mark.kwargs.get("rules", ())))
        budget = parse_budget(given, also=[*switches, "rules"]).over(settings.budget)
        return Marker(budget=budget, rules=rules, **switches)
    except ValueError as error:
        raise pytest.UsageError(f"{item.nodeid}: torchtrace marker: {error}") from None
