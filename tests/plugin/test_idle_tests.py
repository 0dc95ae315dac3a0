"""A test that compiles nothing hands its hooks to the next. The next must see, and be seen, as if it ran alone."""

import os
import sys

import pytest

from pytest_torchtrace.capture.child_startup import VARIABLE
from tests.plugin.reading import ENVIRONMENT

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*use of fork.*:DeprecationWarning"),
]

HEAD = """
import multiprocessing, os
import pytest, torch

def step(x):
    return x.sin()

def run():
    torch.compile(step, backend="eager")(torch.ones(2))

def run_in_child():
    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    child.join()
"""


@pytest.mark.parametrize(
    "teardown", ["pass", "run()", "run_in_child()", f"os.environ.pop({VARIABLE!r}, None)"], ids=lambda it: it[:12]
)
def test_what_a_teardown_does_neither_counts_nor_blinds(project, teardown):
    tests = f"""
@pytest.fixture
def noisy():
    yield
    {teardown}

def test_alone():
    run_in_child()

def test_first(noisy):
    pass

def test_still_idle(noisy):
    pass

def test_after():
    run_in_child()
"""
    project.write("test_a.py", HEAD + tests)
    project.run("--torchtrace-update").assert_outcomes(passed=4)
    snapshots = project.snapshots()
    assert list(snapshots) == [f"test_a/test_{name}.{ENVIRONMENT}.yaml" for name in ("after", "alone")]
    assert len(set(snapshots.values())) == 1


def test_untraced_tests_and_the_end_of_the_run_find_nothing_of_ours(project):
    check = f"assert not {{'TORCH_TRACE', {VARIABLE!r}}} & set(os.environ)"
    project.write("conftest.py", f"import os\ndef pytest_sessionfinish():\n    {check}\n")
    tests = f"""
def test_first():
    assert {VARIABLE!r} in os.environ

@pytest.mark.no_torchtrace
def test_untraced():
    {check}

def test_last():
    pass
"""
    project.write("test_a.py", HEAD + tests)
    finders = list(sys.meta_path)
    result = project.run("--torchtrace")
    result.assert_outcomes(passed=3)
    assert (result.ret, sys.meta_path) == (0, finders)


@pytest.mark.parametrize("teardown", ["compile_add()", "triton.knobs.compilation.listener = None"])
def test_a_triton_kernel_belongs_to_the_test_that_compiles_it(project, teardown):
    pytest.importorskip("triton")
    tests = f"""
from tests.capture.test_triton_records import compile_add, triton

@pytest.fixture
def noisy():
    yield
    {teardown}

def test_first(noisy):
    pass

def test_after():
    compile_add()
"""
    project.write("test_a.py", HEAD + tests)
    project.run("--torchtrace-update").assert_outcomes(passed=2)
    ((name, text),) = project.snapshots().items()
    assert name.startswith("test_a/test_after.")
    assert "add" in text
