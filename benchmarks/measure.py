"""Run two commands in pairs and compare them."""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


class BenchmarkError(Exception):
    pass


@dataclass(frozen=True)
class Run:
    wall: float
    cpu: float  # With that of the processes that it waited for, such as the C++ compiler.
    megabytes: float  # Peak resident memory.
    output: str


@dataclass(frozen=True)
class Pairs:
    runs: Sequence[tuple[Run, Run]]  # The subject, then what it is held against.

    def medians(self, quantity: str) -> tuple[float, float]:
        subject, baseline = zip(*self.runs, strict=True)
        return (
            statistics.median(getattr(run, quantity) for run in subject),
            statistics.median(getattr(run, quantity) for run in baseline),
        )

    def ratios(self, quantity: str) -> list[float]:
        return [getattr(subject, quantity) / getattr(baseline, quantity) for subject, baseline in self.runs]

    def differences(self, quantity: str) -> list[float]:
        return [getattr(subject, quantity) - getattr(baseline, quantity) for subject, baseline in self.runs]


def program(name: str, extra: str) -> str:
    found = shutil.which(name, path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))
    if found is None:
        raise BenchmarkError(f"{name} is not installed; it comes with the `{extra}` extra")
    return found


def run(command: Sequence[object], folder: Path, env: Mapping[str, object] | None = None, *, status: int = 0) -> Run:
    """A run that ends with another status than expected has measured nothing, and stops its case."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    variables.update({name: str(value) for name, value in (env or {}).items()})
    words = [str(word) for word in command]
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(words, cwd=folder, env=variables, stdout=output, stderr=output)
        _, ending, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(ending)
        output.seek(max(0, output.seek(0, os.SEEK_END) - 4000))
        text = output.read().decode(errors="replace")
    if process.returncode != status:
        raise BenchmarkError(f"`{' '.join(words)}` ended with status {process.returncode}:\n{text}")
    unit = 1 if sys.platform == "darwin" else 1024
    return Run(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / 1e6, text)


def paired(subject: Callable[[], Run], baseline: Callable[[], Run], count: int) -> Pairs:
    """The two take turns to go first, so that a machine that drifts favours neither."""
    runs = []
    for number in range(count):
        if number % 2:
            runs.append((subject(), baseline()))
        else:
            first = baseline()
            runs.append((subject(), first))
    return Pairs(runs)
