"""The manual's examples run, its links lead somewhere, and it names every option."""

import re
import sys
from pathlib import Path

import pytest

from tests.plugin.reading import ENVIRONMENT, only_failure

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(blocks(page, "python"))
    if "def test_" in code
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_example_records_and_passes(project, code):
    project.write("test_example.py", code)
    result = project.run("--torchtrace-update", "--snapshot-update")
    assert result.ret == 0
    if not result.parseoutcomes().get("passed"):
        pytest.skip("the example skips itself here")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], link


def test_the_reference_names_every_option_and_ini_key(project):
    names = set(re.findall(r"--torchtrace[\w-]*|\btorchtrace_\w+", project.run("--help").stdout.str()))
    reference = (ROOT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert len(names) > 15
    assert [name for name in names if not re.search(rf"`{name}[`=]", reference)] == []


@pytest.mark.skipif(ENVIRONMENT != "torch2.13-cpu", reason="the README shows the pinned version")
def test_the_readme_shows_the_demos_real_failure(project, monkeypatch):
    for name in (
        "examples/decoder.py",
        "examples/test_decoder.py",
        f"snapshots/examples/test_decoder/test_step.{ENVIRONMENT}.yaml",
    ):
        project.write(name, (ROOT / name).read_text(encoding="utf-8"))
    project.edit("examples/decoder.py", "torch.where(is_far, far, near)", "far if is_far else near")
    monkeypatch.delitem(sys.modules, "decoder", raising=False)
    assert only_failure(project.run("--torchtrace", "--torchtrace-no-build")) == blocks(PAGES[0], "text")[0].strip()
