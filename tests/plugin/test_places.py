"""Every message names a file that the reader can open."""

import ntpath
import os
from types import SimpleNamespace

from tests.plugin.reading import failures

MODEL = """
    import torch

    class Other:
        def forward(self):
            pass

    class Net(torch.nn.Module):
        def forward(self, x):
            return x.sin()
"""
TESTS = """
    import torch
    from model import Net

    def compiled(function):
        return torch.compile(function, backend="eager")

    def test_module():
        compiled(Net())(torch.ones(2))

    def test_local():
        def step(x):
            return x.cos()

        compiled(step)(torch.ones(2))

    def test_lambda():
        compiled(lambda x: x.tan())(torch.ones(2))
"""


def test_what_is_no_longer_compiled_is_shown_at_its_first_op(project):
    project.write("model.py", MODEL)
    project.write("test_a.py", TESTS)
    project.run("--torchtrace-update").assert_outcomes(passed=3)
    project.edit("test_a.py", 'torch.compile(function, backend="eager")', "function")
    messages = failures(project.run("--torchtrace", "--torchtrace-report=report.html"))
    page = (project.path / "report.html").read_text(encoding="utf-8")
    for test, place in {"module": "model.py:9", "local": "test_a.py:12", "lambda": "test_a.py:17"}.items():
        assert f"is no longer compiled  {place}\n" in messages[f"test_{test}"]
        assert f'<code class="place">{place}</code>' in page


def test_a_file_outside_the_root_that_only_a_guard_names_keeps_the_head_of_its_path(project, tmp_path, monkeypatch):
    outside = tmp_path / "outside_the_root.py"
    outside.write_text("def is_large(settings):\n    return 1 if settings.size > 4 else 0\n")
    monkeypatch.syspath_prepend(tmp_path)
    project.write(
        "test_a.py",
        """
        import torch
        from outside_the_root import is_large

        class Settings:
            size = 8

        def test_a():
            torch.compile(lambda x, settings: x + 1 if True else x, backend="eager")(torch.ones(2), Settings())
        """,
    )
    project.run("--torchtrace-update").assert_outcomes(passed=1)
    project.edit("test_a.py", "if True", "if is_large(settings)")
    assert f"{outside}:2" in failures(project.run("--torchtrace"))["test_a"]


def test_a_test_on_another_windows_drive_is_named_by_its_whole_path(project, monkeypatch):
    def relpath(path, start):
        return ntpath.relpath(f"D:{path}", f"C:{start}")

    on_windows = SimpleNamespace(**vars(os) | {"path": SimpleNamespace(relpath=relpath)})
    monkeypatch.setattr("pytest_torchtrace.plugin.state.traced.os", on_windows)
    file = project.write(
        "test_a.py", "import torch\ndef test_a(): torch.compile(lambda x: x + 1, backend='eager')(torch.ones(2))"
    )
    assert f"pytest --torchtrace-update {file}::test_a" in failures(project.run("--torchtrace"))["test_a"]
