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
    parser.add_argument("--profile", action="store_true", help=f"also say where the time goes in {', '.join(PROFILED)}")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"no case named {unknown[0]!r}; choose from {', '.join(CASES)}")
    if options.scale <= 0 or (options.pairs is not None and options.pairs < 1):
        parser.error("--pairs and --scale must be positive")

    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "pytest"))
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPUs, ", end="")
    print(f"Python {platform.python_version()}, {versions}\n")
    print("| case | against | at most | measured | met |\n|---|---|---|---|---|", flush=True)
    status = 0
    with tempfile.TemporaryDirectory(prefix="torchtrace-benchmarks-") as folder:
        settings = Settings(Path(folder), options.log.resolve(), options.pairs, options.scale)
        profiles = []
        for name in options.cases or CASES:
            try:
                for row in CASES[name](settings):
                    cells = (row.case, row.against, row.target, row.measured, "yes" if row.met else "**no**")
                    print(f"| {' | '.join(cells)} |", flush=True)
                    status = max(status, int(not row.met))
                if options.profile and name in PROFILED:
                    profiles += [f"| {name} | {part} | {share:.1%} |" for part, share in profile(settings, name)]
            except BenchmarkError as error:
                print(f"{name}: {error}", file=sys.stderr)
                status = 2
    if profiles:
        print("\n| case | part | share of the traced run |\n|---|---|---|", *profiles, sep="\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
