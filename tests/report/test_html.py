"""The page, opened from a file in headless Chromium with the network off."""

import re
import shutil
from contextlib import ExitStack

import pytest
from msgspec.structs import replace

from pytest_torchtrace.trace.places import Place
from tests.report.samples import BREAK, CLONE, GUARD, MARKUP, large_suite, result, result_with_everywhere, written


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="playwright drives the browser")
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        pytest.skip("no Chromium on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report, and fails the test if the page loads anything else or logs an error."""
    file = tmp_path / "report.html"
    trouble = []
    with ExitStack() as stack:

        def show(results, **options):
            written(tmp_path, file.name, results)
            page = stack.enter_context(browser.new_context(offline=True, **options)).new_page()
            page.set_default_timeout(120_000)
            page.on("pageerror", trouble.append)
            page.on("console", lambda message: trouble.append(message.text))
            page.on("request", lambda request: request.url == file.as_uri() or trouble.append(request.url))
            page.goto(file.as_uri())
            return page

        yield show
    assert not trouble


def colour(page, selector, name):
    value = page.locator(selector).first.evaluate("(node, name) => getComputedStyle(node)[name]", name)
    return [int(channel) / 255 for channel in re.findall(r"\d+", value)[:3]]


def luminance(channels):
    linear = [value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4 for value in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def test_a_cause_leads_to_a_test_with_its_diffs_timeline_and_kernels(show):
    page = show([result("a", CLONE), *(result(f"b{n:02}", BREAK, CLONE, GUARD) for n in range(14)), result("c")])
    assert page.inner_text("h1") == "2 regressions, 1 change"
    assert page.locator(".cause .badge").all_inner_texts() == ["regression", "regression", "change"]

    page.get_by_text("This one break costs 14 tests").click()
    page.locator(".cause").first.get_by_text("b09").click()
    test = page.locator(".test", has_text="b09")
    graph = test.locator(".diff", has_text="Graph diff")
    graph.scroll_into_view_if_needed()

    assert "table = far if is_far else near" in test.locator(".source").text_content()
    assert graph.locator("svg .node.added text").first.text_content() == "clone"
    old, new = (graph.locator(f"td.{state} mark") for state in ("removed", "added"))
    assert (old.text_content(), new.text_content()) == ("linear", "clone")
    assert old.bounding_box()["y"] == new.bounding_box()["y"]
    assert old.bounding_box()["x"] < new.bounding_box()["x"]
    assert colour(page, ".diff .f", "color") != colour(page, ".diff .v", "color")
    assert test.locator(".diff", has_text="Guard diff").locator("td.added").last.text_content() == "self.steps == 1"
    assert "cpp_fused_add_relu_0" in test.locator(".kernels").text_content()

    track = test.locator(".recompile .track div").bounding_box()
    bar = test.locator(".recompile .track i").bounding_box()
    assert (bar["x"] - track["x"]) / track["width"] == pytest.approx(0.75, abs=0.01)
    assert bar["width"] / track["width"] == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_follows_the_colour_scheme_and_stays_legible(show, scheme):
    page = show([result("a", BREAK, CLONE)], color_scheme=scheme)
    for dark in (scheme == "dark", scheme != "dark"):
        card = luminance(colour(page, ".card", "backgroundColor"))
        assert (card < 0.5) == dark
        for selector in (".title", ".place", ".regression .badge", ".change .badge", "a", ".f", ".v", ".c"):
            low, high = sorted([card, luminance(colour(page, selector, "color"))])
            assert (high + 0.05) / (low + 0.05) >= 4.5, selector
        page.click("#theme")


def test_users_text_stays_text(show):
    def elements(page):
        # Highlighting wraps words in spans and marks.
        return page.evaluate("[...document.querySelectorAll(':not(span, mark, svg *)')].map(node => node.tagName)")

    page = show([result_with_everywhere(MARKUP)])
    assert elements(page) == elements(show([result_with_everywhere("plain")]))
    assert page.title() == "torchtrace: 3 regressions"
    assert page.text_content(".name") == MARKUP.split("\r")[0] + r"\r\x1b[2J\x9b\u202e\ud800"


def test_a_test_far_down_a_long_report_is_as_whole_and_as_safe_as_the_first(show):
    first = [result(f"a{number}", BREAK) for number in range(60)]
    last = [replace(result_with_everywhere(MARKUP), test=name) for name in ("y", "z")]
    page = show(first + last)
    page.locator("#test-62 > summary").click()  # Its diffs are in the file only under the test before it.
    page.locator("#test-62 .diff").nth(2).wait_for()
    assert "<img src=x" in page.text_content("#test-62 .title")
    assert page.locator("img").count() == 0

    plain = show(first + last, java_script_enabled=False)
    assert plain.locator("#test-61 .diff").count() == 3


def test_it_reads_without_javascript_and_on_a_phone(show):
    results = [result("tests/" + "long" * 60, BREAK, CLONE), result("z", CLONE)]
    page = show(results, java_script_enabled=False, viewport={"width": 400, "height": 800})
    assert page.is_visible(".diff table")
    assert not page.is_visible("#search")
    assert page.evaluate("document.documentElement.scrollWidth") == 400


def test_2000_tests_can_be_filtered_and_opened(show, tmp_path):
    page = show([*large_suite(), result("tests/test_fine.py::test_fine")])
    assert (tmp_path / "report.html").stat().st_size < 20_000_000
    shown = page.locator(".test:not([hidden])")
    assert shown.count() == 2001

    page.select_option("#status", "passed")
    assert shown.locator(".name").all_text_contents() == ["tests/test_fine.py::test_fine"]
    page.select_option("#status", "")
    page.fill("#search", "LAYER_1234: gains")
    assert page.inner_text("#shown") == "1 of 2001"
    shown.locator("summary").first.click()
    shown.locator(".diff").nth(1).wait_for()
    assert "add(1234)" in shown.text_content()

    page.locator(".cause p.reach a").first.click()  # To a test that the filter hides.
    assert shown.count() == 2001


def test_the_source_line_comes_with_its_neighbours_only_if_the_file_still_has_it(tmp_path):
    (tmp_path / "model.py").write_text("def f(x):\n    above = 1\n    return marked\n")

    def page(code, source="pytest"):
        found = replace(BREAK, place=Place(str(tmp_path / "model.py"), 3, "f", code))
        return written(tmp_path, "report.html", [result("a", found)], tmp_path, source)

    assert "above" in page("return marked")
    assert "marked" in page("")
    assert "above" not in page("return edited")
    assert "above" not in page("return marked", source="diff")
