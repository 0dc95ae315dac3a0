"""The `Torchtrace-Accept:` line that a failure prints is read back as covering that failure, and nothing larger."""

import shlex
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_torchtrace.facts.findings import COSTS, Figure, Finding
from pytest_torchtrace.plugin.acceptance import acceptances_in, accepting_command, sizes_by_cause
from pytest_torchtrace.report.suite import cause_key
from pytest_torchtrace.trace.places import Place

ROOT = Path("/project")


def read_back(findings):
    trailer = shlex.split(accepting_command(sizes_by_cause(findings, ROOT)))[-1]
    (line,) = acceptances_in("abc", f"Subject\r\n\r\n* {trailer}\r\n")
    return line


def covers(line, findings):
    ((cause, sizes),) = sizes_by_cause(findings, ROOT).items()
    return line.cause == cause and line.covers(sizes)


@given(st.sampled_from(COSTS), st.integers(0, 10**9), st.integers(1, 10**12), st.text("a $'\",up to", min_size=1))
def test_a_cost_is_covered_up_to_its_size(kind, old, rise, name):
    def cost(new):
        return Finding(
            "regression", kind, "", place=Place(f"/project/{name}.py", 1, "f"), figure=Figure(kind, old, new)
        )

    line = read_back([cost(old + rise)])
    assert covers(line, [cost(old + rise)])
    assert not covers(line, [cost(int(1.02 * (old + rise)) + 1)])


def test_one_measure_covers_no_other():
    flops, peak = (
        Finding("regression", it, "", function="f", figure=Figure(it, 1, 2)) for it in ("flops", "peak-memory")
    )
    assert not covers(read_back([flops]), [flops, peak])


def test_one_graph_break_covers_no_second_in_its_function():
    first, second = (Finding("regression", "graph-break", "", place=Place("/project/a.py", n, "f")) for n in (1, 2))
    assert covers(read_back([first]), [second])
    assert not covers(read_back([first]), [first, second])


def test_a_method_covers_no_other_of_its_name(tmp_path):
    (tmp_path / "a.py").write_text("class A:\n    def forward(): ...\nclass B:\n    def forward(): ...")
    first, second = (
        Finding("regression", "flops", "", place=Place(str(tmp_path / "a.py"), line, "forward"), edited=True)
        for line in (2, 4)
    )
    assert not covers(read_back([first]), [second])
    assert cause_key(first) != cause_key(second)


def test_the_amount_for_a_cost_that_was_0_covers_no_factor():
    new, doubled = (
        Finding("regression", "flops", "", function="f", figure=Figure("flops", old, 2_000_000)) for old in (0, 10**6)
    )
    assert read_back([new]).text == "cost f up to 2 M flops"
    assert not covers(read_back([new]), [doubled])


def test_a_finding_with_a_size_but_no_figure_covers_no_larger_one():
    small, large = (Finding("regression", "python-guards", "", function="f", size=size) for size in (2, 3))
    assert covers(read_back([large]), [small])
    assert not covers(read_back([small]), [large])


@given(st.text())
def test_any_title_can_name_a_cause(title):
    found = Finding("regression", "exported", title)
    assert covers(read_back([found]), [found])


def run_the_printed_commands(failure):
    commands = [line.partition("Intended?")[2].strip() for line in failure.outlines if "Intended?  git" in line]
    for command in commands:
        subprocess.run(shlex.split(command), check=True)
    return commands


@pytest.fixture
def branch(git):
    """Starts a branch from a commit of these files."""

    def start(files):
        git.commit({"pytest.ini": "", **files})
        git("switch", "--create", "work")
        return git

    return start


MODELS = """
import os, torch
CRASHES = False
crash = torch.compiler.disable(os.abort)

class A(torch.nn.Module):
    def forward(self, x):
        if CRASHES and torch.compiler.is_compiling():
            crash()
        return x + 1

class B(A): pass
"""


def test_a_line_for_a_cause_without_a_place_accepts_no_other_of_its_kind(project, branch):
    tests = "import torch, model\n" + "".join(f"def test_{it}(): model.{it}()(torch.ones(2))\n" for it in "AB")
    ini = "[pytest]\ntorchtrace_compile = true\ntorchtrace_compile_backend = eager"
    git = branch({"model.py": MODELS, "test_a.py": tests, "pytest.ini": ini})
    git.commit({"model.py": MODELS.replace("False", "True")})
    (command,) = run_the_printed_commands(project.run("--torchtrace-against=main", "-k", "not test_B"))
    assert "could not compile A" in command
    result = project.run("--torchtrace-against=main")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["FAILED test_a.py::test_B*"])


def test_a_cost_that_was_0_is_accepted_by_its_amount_in_any_clone(project, branch, monkeypatch):
    test = "import torch, model\ndef test_a(): model.last(torch.ones(512, 512))"
    model = "def last(x):\n    return x[:, -1]"
    conftest = "import pathlib, sys\nsys.path.insert(0, str(pathlib.Path(__file__).parents[1]))"
    git = branch({"model.py": model, "tests/pytest.ini": "", "tests/conftest.py": conftest, "tests/test_a.py": test})
    git.commit({"model.py": model.replace("x[", "(x @ x)[")})
    (command,) = run_the_printed_commands(project.run("--torchtrace-against=main", "tests"))
    assert "cost model.py::last up to 269 M flops, 2.1 MB bytes-moved, 1.05 MB peak-memory" in command
    git("clone", ".", project.path / "clone")
    monkeypatch.chdir(project.path / "clone")
    project.run("--torchtrace-against=origin/main", "tests").assert_outcomes(passed=1)


CALLERS = """
def helper(x):
    x = x + 1
    return x.sin()

def f(x):
    for _ in range(2):
        x = helper(x).cos()
    return x

def g(x):
    for _ in range(2):
        x = helper(x).exp()
    return x
"""


def test_one_command_accepts_what_follows_from_its_cause_in_the_tests_that_are_not_shown(project, branch):
    tests = "import torch, model\n" + "".join(
        f"def test_{it}(): torch.compile(model.{it}, backend='eager')(torch.ones(2))\n" for it in "fg"
    )
    git = branch({"model.py": CALLERS, "test_a.py": tests})
    git.commit({"model.py": CALLERS.replace("x + 1", "x + 1; print()")})
    failure = project.run("--torchtrace-against=main")
    failure.assert_outcomes(failed=2)
    assert len(run_the_printed_commands(failure)) == 1
    project.run("--torchtrace-against=main").assert_outcomes(passed=2)


def test_an_artifact_that_differs_can_be_accepted(project, branch):
    test = """
        import torch, model
        def test_a(assert_artifact):
            torch.compile(model.f, backend="eager")(torch.ones(2))
            assert_artifact("dynamo_output_graph")
    """
    git = branch({"model.py": "def f(x): return x.sin()", "test_a.py": test})
    git.commit({"model.py": "def f(x): return x.cos()"})
    options = "--torchtrace-against=main", "--torchtrace-fail-on=change"
    assert run_the_printed_commands(project.run(*options))
    project.run(*options).assert_outcomes(passed=1)
