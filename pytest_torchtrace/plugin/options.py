"""The command line and the ini keys."""

from __future__ import annotations

import argparse
from copy import copy
from dataclasses import dataclass
from typing import Any

import pytest

FAIL_ON = ("change", "regression")
_FIXTURES = frozenset({"torchtrace", "assert_artifact"})
# The help, the type and the default of each.
INI_KEYS: dict[str, tuple[str, Any, object]] = {
    "torchtrace": ("as --torchtrace", "bool", False),
    "torchtrace_snapshot_dir": ("the folder of snapshots, from the root directory", "string", "snapshots"),
    "torchtrace_fail_on": ("as --torchtrace-fail-on", "string", ""),
    "torchtrace_dir": ("as --torchtrace-dir, from the root directory", "string", ""),
    "torchtrace_report": ("as --torchtrace-report, from the root directory", "linelist", []),
    "torchtrace_target": ("as --torchtrace-target", "string", ""),
    "torchtrace_targets": ("a file with more GPU targets, from the root directory", "string", ""),
    "torchtrace_no_build": ("as --torchtrace-no-build", "bool", False),
    "torchtrace_compile": ("as --torchtrace-compile", "bool", False),
    "torchtrace_compile_backend": ("the backend of --torchtrace-compile", "string", "inductor"),
    "torchtrace_compile_timeout": ("the seconds that it may take for each model", "string", "120"),
    "torchtrace_reset": ("reset Dynamo before each traced test", "bool", True),
    "torchtrace_seed": ("seed the random generators before each traced test", "bool", True),
    "torchtrace_eager": ("against a ref, compare tests that compile nothing too", "bool", True),
    "torchtrace_share": ("ignored files or folders that the base may read in place", "linelist", []),
    "torchtrace_rules": ("lines of `ignore|change|regression KIND [GLOB]`; the last wins", "linelist", []),
    "torchtrace_facts": ("the facts to store and compare; all by default", "args", []),
    "torchtrace_tolerance": ("how far a cost may move, as `5%` or `flops=1% peak_bytes=10%`", "string", ""),
    "torchtrace_budget": ("limits for every traced test, as lines of `name = value`", "linelist", []),
}


def has_our_fixture(item: pytest.Item) -> bool:
    return not _FIXTURES.isdisjoint(getattr(item, "fixturenames", ()))


@dataclass(frozen=True)
class Start:
    """The process before any conftest has changed it. A second run starts from the same."""

    environment: dict[str, str]
    imports_from_here: bool


START = pytest.StashKey[Start]()
# What each test came to, the last time that it ran. Only the process that owns the files has it.
OUTCOMES = pytest.StashKey[dict[str, dict[str, Any]]]()


def add_options(parser: pytest.Parser) -> None:
    group = parser.getgroup("torchtrace", "torch.compile regression testing")
    for flag, text in {
        "--torchtrace": "trace every test, and compare each one that compiles, or once did, with its snapshot",
        "--torchtrace-update": "like --torchtrace, but write the snapshots",
        "--torchtrace-prune": "with --torchtrace-update: delete this environment's snapshots that no test owns",
        "--torchtrace-no-build": "generate Inductor's code but do not build it; graphs run eagerly",
        "--torchtrace-only": "like --torchtrace, but run only the tests known to compile, and those that are new",
        "--torchtrace-compile": "also compile the modules that a test calls eagerly, out of its sight",
        "--torchtrace-explain": "say what is wrong and where the cost is; it needs no baseline and fails no test",
        "--torchtrace-warm-start": "fail a test that misses torch's compile caches in a second process",
    }.items():
        group.addoption(flag, action="store_true", help=text)
    group.addoption(
        "--torchtrace-fail-on", choices=FAIL_ON, help="what fails a test: any change (default), or only a regression"
    )
    group.addoption(
        "--torchtrace-against", metavar="REF", help="compare with the merge base of REF and HEAD, not with snapshots"
    )
    group.addoption("--torchtrace-min-compared", metavar="N", type=int, help="fail a run that compared fewer tests")
    group.addoption("--torchtrace-order", help=argparse.SUPPRESS)  # What a second run is to do.
    group.addoption("--torchtrace-dir", metavar="DIR", help="keep each test's raw log there, ready for tlparse")
    group.addoption(
        "--torchtrace-report", metavar="FILE", action="append", help="write a .html, .md or .json report; repeatable"
    )
    group.addoption(
        "--torchtrace-target", metavar="NAME", help="also record the kernels that this GPU would get, such as h100"
    )
    for name, (text, kind, default) in INI_KEYS.items():
        parser.addini(name, text, type=kind, default=copy(default))  # `addinivalue_line` appends to a list.


def is_asked_for(config: pytest.Config) -> bool:
    """Whether an option needs the plugin before any test does."""
    given = (value for name, value in our_options(config).items() if name != "torchtrace_fail_on")
    keys = ("", "_no_build", "_target", "_budget", "_compile")
    return any(it is not None and it is not False for it in given) or any(ini(config, key) for key in keys)


def our_options(config: pytest.Config) -> dict[str, object]:
    return {name: value for name, value in vars(config.option).items() if name.startswith("torchtrace")}


def ini(config: pytest.Config, suffix: str) -> object:
    try:
        return config.getini(f"torchtrace{suffix}")
    except (ValueError, TypeError, pytest.UsageError) as error:
        raise pytest.UsageError(f"torchtrace{suffix}: {error}") from None
