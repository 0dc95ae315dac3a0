"""The quality of Inductor's code, and the work of compiling and calling: what is said, and what is not."""

import functools
from pathlib import Path

import pytest
import torch

import pytest_torchtrace
from pytest_torchtrace.api import Trace
from pytest_torchtrace.capture.versions import running_torch
from pytest_torchtrace.compare.snapshots import compare
from pytest_torchtrace.facts.compile_work import COMPILE_WORK
from pytest_torchtrace.facts.findings import COSTS
from pytest_torchtrace.facts.quality.fact import CODE_QUALITY
from pytest_torchtrace.facts.quality.logged import QUALITY, reports_of
from pytest_torchtrace.records.log_writer import write_log
from pytest_torchtrace.snapshot.build import Observed, build
from tests.capture.cache_states import empty_caches, traced
from tests.plugin.reading import failures
from tests.quality import edits

KINDS = {*CODE_QUALITY.kinds, *COMPILE_WORK.kinds}


def run(name, edited, under="no-build"):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(edits, "EDITED", edited)
        return traced(getattr(edits, name), under)


trace_of = functools.cache(run)


def said(name, *, undone=False, live=True):
    old, new = (build(trace_of(name, edited), "cpu") for edited in (undone, not undone))
    findings = compare(old.snapshot, new if live else Observed(new.snapshot))
    assert findings
    return [found for found in findings if found.kind in KINDS and not found.secondary]


def stored(trace):
    summary = build(trace, "cpu").snapshot.summary
    assert not summary.unmeasured
    return summary[CODE_QUALITY], summary[COMPILE_WORK]


# torch 2.9 gives the ops of a hand-written backward the line that called its forward.
BACKWARD_LINE = "gradient * context" if running_torch() >= (2, 13) else "Scale.apply"
REGRESSIONS = {
    "int16_counts": ("penalise: the loop with mul is no longer vectorised", "0.1 * counts"),
    "int16_in_a_loop_of_unknown_length": ("is no longer vectorised", "rows.to"),
    "int16_in_backward": ("the loop with mul in backward is no longer vectorised", BACKWARD_LINE),
    "distances_by_broadcasting": ("distances: its loops do 786 K operations", "a[:, None] - b"),
    "every_size_dynamic": ("dimension 1 of points became dynamic, which saves no recompile", "points.mean"),
    "attention_clamped": ("attention no longer matches a fused kernel", "scores.softmax"),
    "cache_read_after_its_update": ("index_put now copies cache (f32[64, 32], 8.2 KB)", "cache[rows] = values"),
    "cache_updated_out_of_place": ("index_copy now copies cache (f32[64, 32], 8.2 KB)", "cache.index_copy"),
    "custom_op_on_a_copy": ("quality.bump now copies state (f32[16, 16], 1 KB)", "bump(state)"),
    "floats_become_inputs": (" guards run in Python, was 4", ""),
    "loop_unrolled": ("cell is inlined 24 times: 97 ops traced, was 3", "0.9 * state"),
    "a_piece_for_each_op": ("4 pieces handed to Inductor, was 1", ""),
}


@pytest.mark.parametrize("name", REGRESSIONS)
def test_a_regression_names_its_cause_and_its_line(name):
    (found,) = said(name)
    title, code = REGRESSIONS[name]
    assert found.severity == ("change" if found.kind in ("pattern", "copied-update") else "regression")
    assert title in found.title
    assert found.place.file == edits.__file__
    assert code in found.place.code


@pytest.mark.parametrize("name", ["attention_clamped", "cache_read_after_its_update", "cache_updated_out_of_place"])
def test_a_lost_rewrite_is_a_regression_by_its_cost(name):
    findings = compare(build(trace_of(name, False), "cpu").snapshot, build(trace_of(name, True), "cpu"))
    assert {found.kind for found in findings if found.severity == "regression"} & set(COSTS)


@pytest.mark.parametrize("name", REGRESSIONS)
def test_two_files_give_the_same_verdict_as_a_run(name):
    assert [(it.severity, it.kind) for it in said(name, live=False)] == [(it.severity, it.kind) for it in said(name)]


@pytest.mark.parametrize("name", REGRESSIONS)
def test_undoing_a_regression_is_none(name):
    assert "regression" not in {found.severity for found in said(name, undone=True)}


@pytest.mark.parametrize(
    "name", ["int16_counts", "distances_by_broadcasting", "attention_clamped", "cache_updated_out_of_place"]
)
def test_a_repair_is_an_improvement_and_nothing_else_calls_it_a_regression(name):
    findings = compare(build(trace_of(name, True), "cpu").snapshot, build(trace_of(name, False), "cpu"))
    assert "regression" not in {found.severity for found in findings if not found.secondary}
    assert "improvement" in {found.severity for found in findings}


@pytest.mark.parametrize(
    "name",
    [
        "one_more_op",
        "shorter_rows",
        "more_code_compiled",
        "attention_layer_removed",
        "break_in_a_loop_removed",
        "dynamic_sizes_save_a_recompile",
    ],
)
def test_no_false_alarm(name):
    assert said(name) == []


def test_the_guards_in_python_are_those_that_torch_prints():
    trace = trace_of("floats_become_inputs", True)
    (tree,) = trace.artifacts("dynamo_cpp_guards_str")
    assert stored(trace)[1].python_guards == tree.text.count("LAMBDA_GUARD") >= 16


def test_a_loop_over_a_longer_input_is_only_a_change():
    assert [(found.severity, found.kind) for found in said("loop_over_a_longer_input")] == [("change", "ops-traced")]


def test_a_pattern_of_the_users_own_is_followed_too():
    (found,) = said("own_pattern_missed")
    assert found.title == "wave: the pattern quality.scaled_sine is fused 0 times, was 1"


@pytest.mark.parametrize("edited", [False, True])
def test_a_loop_counts_as_vectorised_where_inductor_writes_vector_code(edited):
    trace = trace_of("int16_counts", edited)
    if not torch._inductor.cpu_vec_isa.pick_vec_isa():
        pytest.skip("this machine has no vectors to hold the fact against")
    (code,) = trace.artifacts("inductor_output_code")
    assert bool(stored(trace)[0].scalar_loops) == ("at::vec::" not in code.text) == edited


@pytest.mark.parametrize("name", ["int16_in_backward", "every_size_dynamic"])
def test_the_figures_do_not_follow_the_vector_width_or_the_threads(name, monkeypatch):
    expected = stored(trace_of(name, True))
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")
    with torch._inductor.config.patch({"cpp.threads": 7}):
        trace = run(name, True)
    assert not any("at::vec::Vectorized" in code.text for code in trace.artifacts("inductor_output_code"))
    assert stored(trace) == expected


def test_the_figures_and_lines_survive_a_build_each_cache_and_a_kept_log(tmp_path):
    def seen(trace):
        return stored(trace), [reports_of(compile) for compile in trace.frames]

    def program():
        gains = torch.ones(512, dtype=torch.int16)
        torch.compile(lambda x: x * gains)(torch.ones(512, requires_grad=True)).sum().backward()

    with empty_caches():
        traces = [traced(program, state) for state in ("no-build", "", "", "autograd cache off")]
    assert traces[2].artifacts("aotautograd_cache_hit")
    assert traces[3].artifacts("fx_graph_cache_hit")
    traces.append(pytest_torchtrace.load(write_log(traces[2].records, tmp_path / "kept")))
    assert stored(traces[0])[0].scalar_loops == {"mul": 2 * 512}  # Forward and backward.
    assert [seen(trace) for trace in traces] == [seen(traces[0])] * len(traces)


def test_a_backward_that_never_ran_does_not_count():
    def program():
        torch.compile(lambda x: x.sin(), dynamic=True)(torch.ones(8, requires_grad=True))

    trace = traced(program, "no-build")
    assert len(trace.artifacts("inductor_output_code")) == 2
    assert stored(trace)[0].loops == 1


def test_a_log_of_torchs_own_does_not_pass_for_one_without_scalar_loops():
    trace = trace_of("int16_counts", True)
    plain = Trace([record for record in trace.records if not record.name.startswith("torchtrace_")])
    quality, work = stored(plain)
    assert quality is None
    assert work == stored(trace)[1]


def test_a_report_that_is_lost_does_not_pass_for_good_code():
    trace = Trace([record for record in trace_of("int16_counts", True).records if record.name != QUALITY])
    assert "went through Inductor" in build(trace, "cpu").snapshot.summary.unmeasured["code_quality"]


def test_through_pytest_the_cause_comes_first(project):
    names = ("int16_counts", "floats_become_inputs", "loop_unrolled")
    source = Path(edits.__file__).read_text(encoding="utf-8").replace("quality::", "project::")
    project.write("programs.py", source)
    project.write("test_it.py", "import programs\n" + "".join(f"def test_{it}(): programs.{it}()\n" for it in names))
    project.run("--torchtrace-update", "--torchtrace-no-build").assert_outcomes(passed=3)
    project.edit("programs.py", "EDITED = False", "EDITED = True")
    messages = failures(project.run("--torchtrace", "--torchtrace-no-build", "--torchtrace-fail-on=regression"))
    for name in names:
        assert REGRESSIONS[name][0] in "\n".join(messages[f"test_{name}"].splitlines()[:3])
        assert "improvement" not in messages[f"test_{name}"]


def test_a_loop_in_a_branch_of_cond_is_seen(project):
    source = """
        import torch

        def penalise(logits, counts):
            return logits - 0.1 * counts

        def test_it():
            choose = torch.compile(lambda x, n: torch.cond(x.sum() > 0, penalise, lambda x, n: x.sin(), (x, n)))
            choose(torch.ones(1024), torch.ones(1024, dtype=torch.int32))
        """
    project.write("test_it.py", source)
    project.run("--torchtrace-update", "--torchtrace-no-build").assert_outcomes(passed=1)
    project.edit("test_it.py", "int32", "int16")
    result = project.run("--torchtrace", "--torchtrace-no-build", "-vv")
    result.stdout.fnmatch_lines(["*is no longer vectorised*test_it.py:4*"])
