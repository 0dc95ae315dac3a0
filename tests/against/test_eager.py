"""Against a ref, tests that compile nothing are compared too."""

import json
import shlex
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from pytest_torchtrace.plugin.acceptance import read_acceptances
from pytest_torchtrace.plugin.base import Base
from pytest_torchtrace.plugin.baseline.against import confirming
from pytest_torchtrace.snapshot.git import Repository

LAST = "def head(x, w):\n    return x[:, -1] @ w\n"
EVERY = "def head(x, w):\n    return (x @ w)[:, -1]\n"
TESTS = """
import pytest, torch
from model import head

@pytest.mark.parametrize("length", range(2, 33))
def test_head(length):
    head(torch.ones(2, length, 16), torch.ones(16, 64))

def test_no_torch():
    pass
"""


@pytest.fixture
def slower(git):
    """A branch that does `length` times the FLOPs."""
    git.commit({"model.py": LAST, "test_a.py": TESTS, "pytest.ini": "", ".gitignore": "report.*"})
    git("switch", "--create", "work")
    git.commit({"model.py": EVERY})
    return git


def test_many_tests_that_hit_one_line_are_one_cause_on_one_screen(project, slower):
    result = project.run("--torchtrace-against=main", "-q")
    result.assert_outcomes(failed=31, passed=1)
    result.stdout.fnmatch_lines(
        [
            "regression   head does 32x the FLOPs*model.py:2 (edited)",
            "causes, worst first:",
            "  regression  head does 32x the FLOPs*(31 tests)",
            "31 of 32 tests compared with the base",
            "  test_a.py::test_no_torch: runs no op of torch",
        ]
    )
    assert len(result.outlines) < 40
    assert not Path("snapshots").exists()


def test_eager_tests_can_be_left_out_or_given_a_tolerance(project, slower):
    assert project.run("--torchtrace-against=main", "-o", "torchtrace_tolerance=eager=4000%").ret == 0
    assert project.run("--torchtrace-against=main", "--torchtrace-only").ret == 0
    assert project.run("--torchtrace-against=main", "-o", "torchtrace_eager=false").ret == 0
    project.run("--torchtrace").stdout.fnmatch_lines(["torchtrace: 0 compared, 0 failed, 0 written, 32 not compiled"])


def test_the_printed_commit_accepts_the_cause_up_to_its_size_until_the_merge(project, slower):
    failure = project.run("--torchtrace-against=main", "--torchtrace-report=report.md")
    (command,) = (line.removeprefix("Intended?").strip() for line in failure.outlines if line.startswith("Intended?"))
    assert command in Path("report.md").read_text()
    slower.write({"staged.txt": ""})
    slower("add", "staged.txt")
    subprocess.run(shlex.split(command.replace("32x flops", "2x flops")), check=True)
    subprocess.run(shlex.split(command), check=True)
    assert slower("status", "--short") == "A  staged.txt"
    commit = slower("rev-parse", "HEAD")[:10]

    accepted = project.run(
        "--torchtrace-against=main", "--torchtrace-report=report.json", "--torchtrace-report=report.md"
    )
    assert accepted.ret == 0
    accepted.stdout.no_fnmatch_line("*matches nothing*")
    accepted.stdout.fnmatch_lines([f"  accepted by commit {commit}: cost model.py::head up to 32x flops*(31 tests)"])
    assert f"accepted by commit {commit}" in json.loads(Path("report.json").read_text())["results"][0]["notices"][0]
    assert f"accepted by commit {commit}" in Path("report.md").read_text()

    slower.write({"model.py": EVERY.replace("(x @ w)", "(x @ w + x @ w)")})
    larger = project.run("--torchtrace-against=main", "-k", "32")
    larger.stdout.fnmatch_lines([f"*this is more than in {commit}*", "*1 failed*"])
    assert not read_acceptances(Repository(slower.path), base=commit)


def test_a_malformed_line_is_an_error_and_one_that_matches_nothing_a_notice(project, slower):
    slower.commit(message="Squashed\n\n    Torchtrace-Accept: cost gone.py::f up to 2x flops\n\nMore words")
    result = project.run("--torchtrace-against=main", "-k", "no_torch")
    result.stdout.fnmatch_lines(["*matches nothing: Torchtrace-Accept: cost gone.py::f up to 2x flops*"])
    slower.commit(message="Accept\n\nTorchtrace-Accept: it is fine")
    result = project.run("--torchtrace-against=main")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*malformed line 'Torchtrace-Accept: it is fine'*"])


CACHED = """
import functools, torch

@functools.lru_cache
def table():
    return torch.ones(64, 64) @ torch.ones(64, 64)

def look_up(x):
    return table()[:2] + x
"""
LOOK_UPS = """
import torch, model
def test_first(): model.look_up(torch.ones(2, 64))
def test_second(): model.look_up(torch.ones(2, 64))
"""


def test_work_that_is_done_once_fails_no_test_until_it_is_done_every_time(project, git):
    git.commit({"model.py": CACHED, "test_a.py": LOOK_UPS, "pytest.ini": ""})
    project.run("--torchtrace-against=main").assert_outcomes(passed=2)
    for edit, failed in {("+ x", "- x"): 0, ("@functools.lru_cache", ""): 1}.items():
        git.write({"model.py": CACHED.replace(*edit)})
        result = project.run("--torchtrace-against=main", "-k", "second")
        result.assert_outcomes(passed=1 - failed, failed=failed)
        result.stdout.fnmatch_lines(["against the merge base*cached*", "1 of 1 test compared with the base"])
        assert ("torchtrace: FLOPs" in result.stdout.str()) == bool(failed)


def test_no_test_fails_on_filling_a_new_cache_on_a_few_more_bytes_or_on_a_larger_doctest(project, git):
    model = "def look_up(x): return x + 1\ndef tiny(x): return x + 1"
    tests = LOOK_UPS + "def test_tiny(): model.tiny(torch.ones(10))"
    shown = 'import torch\ndef shown(x):\n    """>>> _ = shown(torch.ones(100))"""\n    return x + 1'
    git.commit({"model.py": model, "shown.py": shown, "test_a.py": tests, "pytest.ini": ""})
    git.write({"shown.py": shown.replace("100", "10_000")})
    git.write({"model.py": CACHED.replace("[:2]", "[0, 0]") + "def tiny(x): return x + torch.tensor([1.0] * 10)"})
    rules = "torchtrace_rules=ignore bytes-moved tiny"
    result = project.run("--torchtrace-against=main", "--doctest-modules", "-o", rules)
    result.assert_outcomes(passed=4)
    result.stdout.fnmatch_lines(["  shown.py::shown.shown: the base ran its own version of it*"])
    result.stdout.fnmatch_lines(["*work that is done only once fell on this test*"])


LAZY = """
import torch
table = None

@torch.compile(backend="eager")
def look_up(x):
    global table
    if table is None:
        table = torch.ones(64, 64) @ torch.ones(64, 64)
    return table[:2] + x
"""


def test_a_table_that_compiled_code_fills_on_first_use_fails_no_test_in_another_order(project, git):
    git.commit({"model.py": LAZY, "test_a.py": LOOK_UPS, "pytest.ini": ""})
    project.run("--torchtrace-against=main").assert_outcomes(passed=2)
    result = project.run("--torchtrace-against=main", "-k", "second")
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*at the base, an earlier test had done work that is done only once*"])


def test_a_test_whose_cost_varies_is_not_judged(project, git):
    tests = f"""
        import os, torch, model
        def test_varies():
            with open({str(project.path / "runs")!r}, "a") as runs:
                runs.write("x")
                length = 8 * runs.tell()
            model.head(torch.ones(2, length, 16), torch.ones(16, 64))
    """
    git.commit({"model.py": EVERY, "test_a.py": tests, "pytest.ini": ""})
    result = project.run("--torchtrace-against=main", "-n1")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["not compared:", "  test_a.py::test_varies: its cost varies from run to run*"])


def test_a_test_that_varies_is_not_judged_because_a_few_runs_agree(project, git):
    """Each side draws the size that it had in the suite three more times, and only then the other."""
    tests = f"""
        import os, pathlib, torch, model
        def test_varies():
            side = pathlib.Path("side").read_text()
            with open(os.path.join({str(project.path)!r}, side), "a") as runs:
                runs.write("x")
                is_large = (side == "branch") == (runs.tell() <= 4)
            model.head(torch.ones(2, 64 if is_large else 8, 16), torch.ones(16, 64))
    """
    git.commit({"model.py": EVERY, "test_a.py": tests, "pytest.ini": "", "side": "base"})
    git.write({"side": "branch"})
    result = project.run("--torchtrace-against=main")
    assert result.ret == 0
    result.stdout.fnmatch_lines(["  test_a.py::test_varies: its cost varies from run to run*"])


def test_a_sibling_is_taken_to_vary_only_after_three_have(tmp_path, monkeypatch):
    tried = []

    def varies(test, base, fails):
        tried.append(test.item.nodeid)
        return confirming.Trial([], confirming.VARIES, is_judged=False)

    monkeypatch.setattr(confirming, "_try", varies)
    names = [*(f"test_a.py::test_a[{number}]" for number in range(4)), "test_a.py::test_b[0]"]
    for name in names:
        test = SimpleNamespace(item=SimpleNamespace(nodeid=name))
        assert not confirming.trial_of(test, Base("main", "", "", tmp_path), "cause", bool).is_judged
    assert tried == [*names[:3], names[4]]
