"""Measure each speed target and print the table as Markdown. Exit status: 0 all met, 1 one missed, 2 could not run."""

from __future__ import annotations

import argparse
import os
import platform
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks.cases import CASES, PROFILED, Settings, profile
from benchmarks.measure import BenchmarkError

PUBLIC_LOG = Path(__file__).resolve().parents[2] / "shared" / "public-logs" / "cache_hit_miss.log"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("--pairs", type=int, help="paired runs for each line (default: 3 to 30, by the case's cost)")
    parser.add_argument("--scale", type=float, default=1, help="shrink the logs, graphs and suites, for a trial run")
    parser.add_argument("--log", type=Path, default=PUBLIC_LOG, help="the log to repeat (default: one of tlparse's)")
    parser.add_argument("--profile", action="store_true", help=f"only say where the time goes in {', '.join(PROFILED)}")
    options = parser.parse_args()
    known = PROFILED if options.profile else tuple(CASES)
    if unknown := [name for name in options.cases if name not in known]:
        parser.error(f"no case named {unknown[0]!r}; choose from {', '.join(known)}")
    if options.scale <= 0 or (options.pairs is not None and options.pairs < 1):
        parser.error("--pairs and --scale must be positive")

    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "pytest"))
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPUs, ", end="")
    print(f"Python {platform.python_version()}, {versions}\n")
    header = "| case | against | at most | measured | met |\n|---|---|---|---|---|"
    print("| case | part | share of the traced run |\n|---|---|---|" if options.profile else header, flush=True)
    status = 0
    with tempfile.TemporaryDirectory(prefix="torchtrace-benchmarks-") as folder:
        settings = Settings(Path(folder), options.log.resolve(), options.pairs, options.scale)
        for name in options.cases or known:
            try:
                status = max(status, (_profile if options.profile else _measure)(settings, name))
            except BenchmarkError as error:
                print(f"{name}: {error}", file=sys.stderr)
                status = 2
    return status


def _measure(settings: Settings, name: str) -> int:
    missed = False
    for row in CASES[name](settings):
        cells = (row.case, row.against, row.target, row.measured, "yes" if row.met else "**no**")
        print(f"| {' | '.join(cells)} |", flush=True)
        missed |= not row.met
    return int(missed)


def _profile(settings: Settings, name: str) -> int:
    for part, share in profile(settings, name):
        print(f"| {name} | {part} | {share:.1%} |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
