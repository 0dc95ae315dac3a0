import pytest
from msgspec.structs import replace

from pytest_torchtrace.facts.findings import Finding
from pytest_torchtrace.report.files import check_report_path
from pytest_torchtrace.report.suite import arrange, rank_label, with_relative_paths
from pytest_torchtrace.trace.places import Place
from tests.report.samples import BREAK, CLONE, ROOT, ROPE, result, written


def causes(*results):
    return [(cause.finding.title, len(cause.entries)) for cause in arrange(results, ROOT).causes]


def test_one_break_in_many_tests_is_one_cause_ahead_of_changes():
    results = [result(f"test_{n}", CLONE) for n in range(20)] + [result(f"test_b{n}", BREAK) for n in range(14)]
    assert causes(*results) == [(BREAK.title, 14), (CLONE.title, 20)]


def test_counts_in_a_title_do_not_split_a_cause_but_lines_and_dtypes_do():
    def finding(title, line=1):
        return Finding("regression", "recompile", title, place=Place("a.py", line))

    once, often = "f recompiles 1 time, was 0", "f recompiles 1,200 times, was 3"
    assert causes(result("a", finding(once)), result("b", finding(often))) == [(once, 2)]
    assert len(causes(result("a", finding(once)), result("b", finding(once, line=2)))) == 2
    assert len(causes(result("a", finding("mm runs in f32")), result("b", finding("mm runs in f64")))) == 2


def test_like_findings_of_one_test_stay_apart():
    findings = [Finding("regression", "shape", f"dimension {n} of x is specialised") for n in (0, 1)]
    assert causes(result("a", *findings)) == [(found.title, 1) for found in findings]


def test_a_consequence_is_no_cause():
    assert causes(result("a", BREAK, replace(CLONE, secondary=True))) == [(BREAK.title, 1)]


def test_the_order_is_by_urgency_whatever_the_order_of_arrival():
    results = [result("a", status="not-compiled"), result("b"), result("c", CLONE), result("d", BREAK, status="passed")]
    for arrival in (results, results[::-1]):
        assert [entry.result.test for entry in arrange(arrival, ROOT).entries] == ["d", "c", "b", "a"]


def test_accepted_breaks_are_added_up_over_the_run():
    suite = arrange([result(f"test_{n}") for n in range(3)], ROOT)
    assert [(it.cost.kind, len(it.entries), it.cost.compiles, it.cost.seconds) for it in suite.costs] == [
        ("recompile", 3, 3, 3.0),
        ("graph-break", 3, 6, 1.5),
    ]


@pytest.mark.parametrize(
    ("statuses", "headline"),
    [
        ([], "nothing was compared"),
        (["not-compiled", "not-checked"], "nothing was compared"),
        (["written"], "snapshots written for 1 test"),
        (["passed", "passed", "not-compiled"], "no findings in 2 tests"),
        (["passed", "failed"], "1 test failed"),
    ],
)
def test_the_headline_claims_only_what_was_looked_at(statuses, headline):
    assert arrange([result("t", status=status) for status in statuses], ROOT).headline == headline


def test_paths_inside_the_root_become_relative():
    outside = replace(BREAK, place=replace(ROPE, file="/project2/a.py"))
    moved = with_relative_paths(result("a", BREAK, outside), ROOT)
    assert [found.place.file for found in moved.findings] == ["model/rope.py", "/project2/a.py"]
    assert moved.overview["compiles"][0]["place"]["file"] == "model/rope.py"


def test_rank_labels():
    assert [rank_label(ranks) for ranks in ([], [1], [1, 0], [0, 1, 2, 3, 7])] == [
        "",
        "rank 1",
        "ranks 0, 1",
        "ranks 0-3, 7",
    ]


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.txt", r"end its name in \.html, \.md or \.json"), ("d.md", "it is a folder"), ("f/a.md", "is not a folder")],
)
def test_a_path_that_cannot_become_a_report_is_refused(tmp_path, name, message):
    (tmp_path / "d.md").mkdir()
    (tmp_path / "f").touch()
    with pytest.raises(ValueError, match=message):
        check_report_path(tmp_path / name)


@pytest.mark.parametrize("name", ["new/folder/a.HTML", "a.md", "a.json"])
def test_an_empty_run_gets_a_report_that_says_so(tmp_path, name):
    assert "nothing was compared" in written(tmp_path, name, [])
