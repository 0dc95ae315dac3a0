"""However a run ends, no process of the base runs on and no copy of the user's files remains."""

import os
import signal
import stat
import subprocess
import sys
import time

import psutil
import pytest

from pytest_torchtrace.plugin.second_run.scratch import scratch_folder
from tests.against.programs import LIGHT

pytestmark = pytest.mark.skipif(os.name == "nt", reason="sends signals")

WAITS_AT_THE_BASE = """
import os, pathlib, subprocess, sys, time
if pathlib.Path("side").read_text() == "base":
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"], start_new_session=True)
    pathlib.Path({pids!r}).write_text(f"{{os.getpid()}} {{child.pid}}")
    time.sleep(60)
def test_a(): pass
"""


@pytest.fixture
def waiting(project, git):
    """A run whose base waits, its temporary folder, and the processes of that base."""
    pids, scratch = project.path / "pids", project.pytester.mkdir("scratch")
    git.commit({"test_a.py": WAITS_AT_THE_BASE.format(pids=str(pids)), "side": "base", "pytest.ini": ""})
    git.write({"side": "branch", ".env": "TOKEN=made-up"})
    process = subprocess.Popen(
        [sys.executable, "-m", "pytest", *LIGHT, "--torchtrace-against=main"],
        env={**os.environ, "TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # A background job ignores it.
    )
    while not (pids.exists() and pids.read_text()) and process.poll() is None:
        time.sleep(0.05)
    processes = [psutil.Process(int(pid)) for pid in pids.read_text().split()]
    yield process, scratch, processes
    for left in filter(runs, processes):
        left.kill()


def runs(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_leaves_nothing_behind(waiting, name):
    process, scratch, processes = waiting
    process.send_signal(getattr(signal, name))
    assert process.wait() == pytest.ExitCode.INTERRUPTED
    assert not list(scratch.iterdir())
    assert not any(map(runs, processes))


def test_the_next_run_removes_the_private_copy_that_a_killed_one_left(waiting, git, monkeypatch):
    process, scratch, _ = waiting
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    (copy,) = scratch.glob(f"*/files/tree{git.path}/.env")
    with scratch_folder(outside=git.path):
        assert copy.exists()
    process.kill()
    process.wait()
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in scratch.iterdir()} == {0o700}
    with scratch_folder(outside=git.path):
        pass
    assert not list(scratch.iterdir())


COMPILES_FOR_LONG = """
import time, torch

@torch.compiler.disable
def wait():
    time.sleep(60)

class Net(torch.nn.Module):
    def forward(self, x):
        if torch.compiler.is_compiling():
            wait()
        return x + 1

def test_a():
    Net()(torch.ones(2))
"""


def test_ctrl_c_lets_the_base_remove_its_own_temporary_folders(project, git):
    scratch = project.pytester.mkdir("scratch")
    git.commit({"test_a.py": COMPILES_FOR_LONG, "pytest.ini": "[pytest]\ntorchtrace_compile_backend = eager"})
    process = subprocess.Popen(
        [sys.executable, "-m", "pytest", *LIGHT, "--torchtrace-against=main", "--torchtrace-compile"],
        env={**os.environ, "TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not list(scratch.glob("torchtrace-compiles-*/*")) and process.poll() is None:
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    assert process.wait() == pytest.ExitCode.INTERRUPTED
    assert not list(scratch.glob("torchtrace-*"))
