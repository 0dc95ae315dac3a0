"""Where the log of a failing test goes when pytest's cache cannot take it."""

import shlex
import tempfile
from pathlib import Path

import pytest

from tests.repositories import Git, isolate_git

TESTS = """
    import pytest, torch

    @pytest.mark.parametrize("size", [1, 2])
    def test_fails(size):
        torch.compile(lambda x: x + 1, backend="eager")(torch.ones(size))
        assert False
"""


def logs_of(result):
    return [Path(shlex.split(line)[3]) for line in result.outlines if line.startswith("Raw trace")]


@pytest.mark.parametrize("option", [("-p", "no:cacheprovider"), ("-o", "cache_dir=test_a.py/cache")])
def test_logs_go_where_pytest_tidies_up(project, monkeypatch, tmp_path, option):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    project.write("test_a.py", TESTS)
    logs = logs_of(project.run("--torchtrace", *option))
    assert [(log.is_file(), log.parts[-4][:7]) for log in logs] == [(True, "pytest-")] * 2
    assert not list(tmp_path.glob("torchtrace-*"))
    assert not logs_of(project.run("--torchtrace", *option, "-o", "tmp_path_retention_policy=none"))


def test_a_second_run_keeps_no_log(project, monkeypatch, tmp_path):
    isolate_git(monkeypatch, project.path.parent)
    project.write("test_a.py", TESTS)
    project.write(
        "conftest.py",
        f"""
        def pytest_terminal_summary(terminalreporter):
            with open({str(tmp_path / "seen")!r}, "a") as file:
                print(sum("Raw trace" in it.longreprtext for it in terminalreporter.stats["failed"]), file=file)
        """,
    )
    Git(project.path).commit()
    project.run("--torchtrace-against=main", "-p", "no:cacheprovider")
    assert (tmp_path / "seen").read_text().split() == ["0", "2"]
