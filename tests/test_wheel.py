"""The wheel, used from outside the checkout."""

import subprocess
import sys
import zipfile
from pathlib import Path

from tests.plugin.reading import ENVIRONMENT

ROOT = Path(__file__).parents[1]


def test_it_holds_every_file_of_the_package_and_runs_the_main_job(project, tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
        packed = set(wheel.namelist())
    sources = (file for file in (ROOT / "pytest_torchtrace").rglob("*") if file.is_file() and file.suffix != ".pyc")
    assert {"pytest_torchtrace.pth", *(file.relative_to(ROOT).as_posix() for file in sources)} <= packed

    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    project.write(
        "test_a.py",
        f"""
        import pytest_torchtrace, torch

        def test_step():
            assert pytest_torchtrace.__file__.startswith({str(tmp_path)!r})
            torch.compile(lambda x: x.sin(), backend="eager")(torch.ones(2))
        """,
    )
    project.run("--torchtrace-update", "--torchtrace-report=run.html", subprocess=True).assert_outcomes(passed=1)
    assert list(project.snapshots()) == [f"test_a/test_step.{ENVIRONMENT}.yaml"]
    assert "test_a.py::test_step" in (project.path / "run.html").read_text(encoding="utf-8")
