"""The pictures of real runs, in Chromium."""

import re

import msgspec
import pytest
import torch
from msgspec.structs import replace
from torch import nn

import pytest_torchtrace
from pytest_torchtrace.facts.run.reading import run_of
from pytest_torchtrace.report.breakdown import breakdown_in, breakdown_of
from tests.report.explained import MODEL, line_of
from tests.report.samples import BREAK, CLONE, MARKUP, large_suite, result
from tests.repositories import Git, isolate_git


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    file = tmp_path_factory.mktemp("pictures") / "model.py"
    file.write_text(MODEL.lstrip("\n"))
    names = {"__name__": "model"}
    exec(compile(file.read_text(), str(file), "exec"), names)
    return type("model", (), names)


def traced(model, edit):
    """A training step, of which only the first layer is compiled."""
    torch._dynamo.reset()
    net = model.Net()
    edit(net)
    with pytest_torchtrace.capture() as trace:
        net.layers[0].compile(backend="aot_eager")
        optimizer = torch.optim.AdamW(net.parameters())
        for _ in range(2):
            net(torch.ones(64, 32)).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    return trace


@pytest.fixture(scope="module")
def runs(model):
    """The baseline, and a run in which one layer is wider and the head is narrower."""

    def edit(net):
        net.layers[1], net.head = model.Block(2048), nn.Linear(32, 1024, bias=False)

    return traced(model, lambda net: None), traced(model, edit)


@pytest.fixture(scope="module")
def compared(runs):
    before, now = runs
    pictures = breakdown_of(now, pictures=True, base_runs={None: run_of(before)})
    return result("a", BREAK, breakdown=pictures, cost_before=before.cost.figures(), cost_after=now.cost.figures())


@pytest.fixture
def show(show):
    """What is off the screen is laid out too, so that it has a text and a size."""

    def laid_out(*arguments, **options):
        page = show(*arguments, **options)
        page.add_style_tag(content=".test[open] { content-visibility: visible }")
        return page

    return laid_out


def size(text):
    number, unit = text.split()
    return float(number) * {"B": 1, "KB": 1e3, "MB": 1e6}[unit]


def box(page, selector):
    return page.locator(selector).first.evaluate("node => node.getBoundingClientRect().toJSON()")


def frame(page, name):
    return page.locator(f".frame > span[title^='{name} ']")


def test_the_tensors_at_the_peak_add_up_to_it(show, runs, compared):
    rows = show([compared]).get_by_label("The tensors at the peak").locator("tr:has(td)").all_inner_texts()
    *sizes, whole = (size(row.split("\t")[0]) for row in rows)
    assert sum(sizes) == pytest.approx(runs[1].cost.peak_bytes, rel=0.03)
    assert whole == pytest.approx(runs[1].cost.peak_bytes, rel=0.03)
    assert any(f"model.py:{line_of('self.down(self.up')}" in row and "Net.layers.1" in row for row in rows)


def test_the_memory_chart_is_to_scale_with_the_baseline_over_it(show, runs, compared):
    page = show([compared])
    before, now = (trace.cost.memory for trace in runs)
    plot = box(page, ".plot svg")

    def height(selector):
        return page.locator(selector).evaluate("path => 1 - path.getBBox().y / 200")

    assert plot["width"] > 1000
    assert height(".area.parameters") == pytest.approx(now.parameters / now.total, abs=0.01)
    assert height(".baseline") == pytest.approx(before.total / now.total, abs=0.01)
    page.get_by_text("Memory over the run, as a table").click()
    cells = page.locator("[aria-label='Memory over the run'] td:last-child").all_inner_texts()
    assert max(map(size, cells)) == pytest.approx(before.total, rel=0.03)


def test_a_snapshot_gives_only_its_peak(show, runs, compared):
    page = show([replace(compared, breakdown=breakdown_of(runs[1], pictures=True))])
    assert page.locator(".baseline").evaluate("path => path.getBBox().height") == 0
    assert "the baseline's peak of" in page.inner_text(".memory figcaption")
    assert page.locator(".flame :is(.up, .down)").count() == 0


def test_the_flame_graph_colours_what_moved_and_hatches_what_is_eager(show, compared):
    page = show([compared])
    tones = {name: frame(page, f"Net.{name}").get_attribute("class") for name in ("layers.1", "head", "layers.2")}
    assert tones == {"layers.1": "up", "head": "down", "layers.2": "level"}
    assert "--eager:0%" in frame(page, "Net.layers.0").get_attribute("style")
    assert "--eager:100%" in frame(page, "Net.layers.2").get_attribute("style")


def test_a_module_is_as_wide_as_its_table_says_and_spreads_on_a_click(show, compared):
    page = show([compared])
    page.get_by_text("Time by module, as a table").press("Enter")
    row = page.locator("[aria-label='Time by module'] tr", has_text="Net.head").inner_text()
    whole, head = box(page, ".flame")["width"], frame(page, "Net.head")
    assert 100 * head.bounding_box()["width"] / whole == pytest.approx(int(re.search(r"(\d+)%", row)[1]), abs=1)
    head.click()
    assert head.bounding_box()["width"] == whole
    page.click(".flame > .frame > span")
    assert head.bounding_box()["width"] < whole / 2


def test_a_line_leads_to_its_ops_and_to_the_kernel_that_holds_them(project, show):
    project.write("model.py", "def f(x, w):\n    y = (x @ w).sin()\n    return y.relu()\n")
    project.write(
        "test_model.py",
        "import torch, model\ndef test_f():\n    torch.compile(model.f)(torch.ones(8, 16), torch.ones(16, 4))\n",
    )
    project.run("--torchtrace-explain", "--torchtrace-no-build", "--torchtrace-report=a.html")
    line = show(project.path / "a.html").locator(".line-cost", has_text="(x @ w).sin()").first
    line.locator("summary").first.press("Enter")
    assert line.locator("tr", has_text="mm").inner_text().split("\t")[2] == "1 K"  # 2 * 8 * 16 * 4 FLOPs.
    assert line.locator("tr:has(td)").last.inner_text().split()[::6] == ["sin", "cpp_fused_relu_sin_0"]
    line.locator(".kernel summary").press("Enter")
    assert "256 B moved, 1 launch" in line.locator(".kernel summary").inner_text()  # It reads and writes 32 floats.
    assert sorted(line.locator(".kernel .place").all_inner_texts()) == ["model.py:2", "model.py:3"]
    assert ".sin()" in line.locator(".generated").inner_text()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_at_a_phones_width_the_pictures_fit_and_stand_out(show, compared, scheme):
    page = show([compared], width=320, scheme=scheme)
    page.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    for selector in (".plot svg", ".flame", ".scrolls"):
        assert box(page, selector)["width"] > 240 and box(page, selector)["right"] <= 320
    fills = page.locator(".area").evaluate_all("areas => areas.map(it => getComputedStyle(it).fill)")
    assert len({*fills, page.locator(".plot svg").evaluate("it => getComputedStyle(it).backgroundColor")}) == 6


def test_on_a_phone_a_lines_place_is_nearer_to_its_own_code_than_to_the_next_lines(show, compared):
    page = show([compared], width=320)
    code, place = box(page, ".line-cost .title"), box(page, ".line-cost .place")
    following = box(page, ".line-cost + .line-cost .title")
    assert 0 <= place["top"] - code["bottom"] < following["top"] - place["bottom"]


def test_the_explanation_calls_its_time_an_estimate_and_says_what_it_did_not_count(show, compared):
    partial = msgspec.json.encode(replace(breakdown_in(compared), gaps=("a child was stopped",))).decode()
    page = show([replace(compared, problems=(), breakdown=partial)])
    assert page.inner_text("section:has(.shares) h2").startswith("Time, as a roofline estimates it")
    assert page.inner_text("main > .notice") == "Not counted: a child was stopped"


def test_names_in_pictures_stay_text(show, compared):
    text = msgspec.json.encode(MARKUP[:-1]).decode()[1:-1]
    page = show([replace(compared, breakdown=re.sub("Net|Linear|model|relu", lambda _: text, compared.breakdown))])
    assert "<img src=x" in page.text_content(".flame")
    assert page.locator("img").count() == 0


def test_2000_tests_with_pictures_stay_under_5_mb(show, compared, tmp_path):
    page = show([replace(it, breakdown=compared.breakdown) for it in large_suite()] + [result("z", CLONE)])
    assert (tmp_path / "report1.html").stat().st_size < 5_000_000
    page.click("#test-100 > summary")
    page.locator("#test-100 .flame").wait_for()


def test_against_a_ref_the_bases_run_is_laid_over_a_test_whose_peak_rose(project, monkeypatch, show):
    isolate_git(monkeypatch, project.path)
    git = Git(project.path)
    project.write("model.py", MODEL.replace("self.head(x)", "self.head(x[-1:])"))
    project.write("test_model.py", "import torch, model\ndef test_net():\n    model.Net()(torch.ones(64, 32))\n")
    git.commit()
    project.write("model.py", MODEL)
    project.run("--torchtrace-against=HEAD", "--torchtrace-report=a.html").assert_outcomes(failed=1)
    page = show(project.path / "a.html")
    assert frame(page, "Net.head").get_attribute("class") == "up"
    assert page.locator(".baseline").evaluate("path => path.getBBox().height") > 0
    largest = page.get_by_label("The tensors at the peak").locator("tr:has(td)").first.inner_text().split("\t")
    assert largest == ["524 KB", "f32[64, 2048]", f"mm model.py:{line_of('self.head(x)')}", "Net.head"]
