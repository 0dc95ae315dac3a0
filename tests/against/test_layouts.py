"""However a project is laid out, a failure names the edited line, and its command accepts it."""

import shlex
import subprocess

import pytest

from pytest_torchtrace.snapshot.git import Repository
from pytest_torchtrace.trace.places import Place
from pytest_torchtrace.trace.sides import TestSide

LAST = "def head(x, w):\n    return x[:, -1] @ w\n"
EVERY = "def head(x, w):\n    return (x @ w)[:, -1]\n"
TEST = """
import os, sys, torch
sys.path.insert(0, {folder})
from model import head

def test_head():
    head(torch.ones(2, 32, 16), torch.ones(16, 64))
"""


def accept(result):
    (command,) = (line.removeprefix("Intended?") for line in result.outlines if line.startswith("Intended?"))
    subprocess.run(shlex.split(command), check=True)
    return command


@pytest.mark.parametrize("way", ["parent", "link"])
def test_source_has_one_name_however_python_found_it(project, git, way):
    (link := project.path / "link").symlink_to(git.path)
    folder = 'os.path.join(os.path.dirname(__file__), "..")' if way == "parent" else repr(str(link))
    git.commit({"model.py": LAST, "tests/test_a.py": TEST.format(folder=folder), "pytest.ini": ""})
    git("switch", "--create", "work")
    git.commit({"model.py": EVERY})
    result = project.run("--torchtrace-against=main", "tests" if way == "parent" else link / "tests")
    result.stdout.fnmatch_lines(["regression   head does 32x the FLOPs*  model.py:2 (edited)"])
    assert "cost model.py::head up to 32x flops" in accept(result)


def test_a_link_leads_to_source_but_not_away_from_tests_or_installed_files(tmp_path):
    for folder in ("root/lib", "root/tests", "elsewhere", "site-packages"):
        (tmp_path / folder).mkdir(parents=True)
    for link, target in {"root/tests/lib": "../lib", "root/test": "../elsewhere", "site-packages/a": "../root"}.items():
        (tmp_path / link).symlink_to(target)
    side = TestSide(str(tmp_path / "root"))
    assert "tests/lib/model.py" not in side
    assert "tests/../../model.py" not in side
    assert "lib/../tests/helper.py" in side
    assert "test/helper.py" in side
    assert Place(f"{tmp_path}/root/tests/lib/./../a.py", 1).file == f"{tmp_path}/root/a.py"
    assert Place(installed := f"{tmp_path}/site-packages/a/b.py", 1).file == installed


def test_a_test_that_mocks_paths_hears_nothing_of_ours(project):
    project.write("model.py", LAST)
    project.write(
        "test_a.py",
        """
        import torch
        from unittest import mock
        from model import head

        def test_a():
            with mock.patch("os.path.abspath") as abspath, mock.patch("os.lstat") as lstat:
                head(torch.ones(2, 32, 16), torch.ones(16, 64))
            assert not abspath.called and not lstat.called
        """,
    )
    project.run("--torchtrace-explain").assert_outcomes(passed=1)


def test_a_test_that_began_to_compile_can_be_accepted(project, git):
    git.commit({"model.py": LAST, "test_a.py": TEST.format(folder="'.'"), "pytest.ini": ""})
    git("switch", "--create", "work")
    git.commit({"model.py": f"import torch\n@torch.compile(backend='eager')\n{LAST}"})
    options = "--torchtrace-against=main", "--torchtrace-fail-on=change"
    assert "Torchtrace-Accept: only-one-side" in accept(project.run(*options))
    project.run(*options).assert_outcomes(passed=1)


def test_source_is_not_test_side_for_its_name_alone(project, git):
    ini = "[pytest]\npython_files = *.py"
    git.commit({"model.py": LAST, "test_a.py": TEST.format(folder="'.'"), "pytest.ini": ini})
    git.write({"model.py": EVERY})
    result = project.run("--torchtrace-against=main")
    result.stdout.fnmatch_lines(["regression   head does 32x the FLOPs*  model.py:2 (edited)"])


def test_a_function_that_moved_is_edited_only_where_it_differs(git):
    def function(name, *lines):
        return f"def {name}(x):\n" + "".join(f"    {it}\n" for it in (*lines, "", "y = x @ x.T", "return y"))

    before = function("same") + function("edited", "x = x[:2]") + function("shorter", "x = x[:2]")
    commit = git.commit({"old.py": before, "kept.py": "def f(x):\n    a()\n    b()\n    c()\n"})
    git.write({"old.py": "", "new.py": function("shorter") + function("edited", "x = x[:]") + function("same")})
    git.write({"kept.py": "def f(x, y):\n    b()\n    c()\n    a()\n"})
    edited = Repository(git.path).edited_lines(commit)
    blank = {2, 7, 11, 14}
    assert edited[str(git.path / "new.py")] - blank == {2.5, 6}
    assert edited[str(git.path / "kept.py")] >= {1, 4}


RENAMED = """
import torch, model

def test_renamed():
    model.{}(torch.ones(2, 32, 16), torch.ones(16, 64)).sum()

def test_other():
    model.{}(torch.ones(2, 32, 16), torch.ones(16, 64))
    model.kept(torch.ones(2, 8, 16), torch.ones(16, 64))
"""


def test_a_renamed_callee_is_compared_and_a_call_that_is_not_is_named(project, git):
    kept = LAST.replace("head", "kept")
    git.commit({"model.py": LAST + kept, "test_a.py": RENAMED.format("head", "kept"), "pytest.ini": ""})
    model = EVERY.replace("head", "logits") + kept + EVERY.replace("head", "thorough")
    git.write({"model.py": model, "test_a.py": RENAMED.format("logits", "thorough")})
    result = project.run("--torchtrace-against=main")
    result.assert_outcomes(failed=1, passed=1)
    result.stdout.fnmatch_lines(
        [
            "regression   logits does 32x the FLOPs*  model.py:2 (edited)",
            "  the base made other calls, so these were not compared: thorough(*(test_a.py::test_other)",
        ]
    )


def test_helpers_are_test_side_when_the_root_directory_is_the_folder_of_tests(project, git, monkeypatch):
    helper = "import torch\ndef batch(): return torch.ones(4, 4) + 1"
    git.commit({"tests/helper.py": helper, "tests/test_a.py": "import helper\ndef test_a(): helper.batch()"})
    git.write({"tests/helper.py": helper.replace("4", "400")})
    monkeypatch.chdir(git.path / "tests")
    result = project.run("--torchtrace-against=main")
    result.stdout.fnmatch_lines(["1 of 1 test compared with the base", "*1 passed*"])
