"""The verdict follows the cost, and compares like with like."""

import itertools
import linecache
import re
import sys
import types
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pytest_torchtrace import capture
from pytest_torchtrace.cli import main
from pytest_torchtrace.compare.snapshots import compare
from pytest_torchtrace.facts.cost.fact import StoredCost
from pytest_torchtrace.facts.cost.quantities import QUANTITIES, parse_tolerance
from pytest_torchtrace.facts.cost.weighing import Balance
from pytest_torchtrace.records.log_writer import write_log
from pytest_torchtrace.snapshot.build import build
from pytest_torchtrace.snapshot.versions import CURRENT
from pytest_torchtrace.trace.work import COST_RECORDS
from tests.plugin.reading import failures

CASES = Path(__file__).parent / "cases"
MODULES = itertools.count()
EXPECTED = {
    "logits_for_every_position": [
        r"torchtrace: 1 regression\n\nregression +next_token does 32x the FLOPs: 2.1 M, was 66 K +logits_\w+.py:22",
        r"mm is \[64, 64\] x \[64, 256\], was \[2, 64\] x \[64, 256\]",
    ],
    "checkpoint_recomputes_matmuls": [
        r"regression +block does 1.33x the FLOPs \(\+33%\)",
        "backward repeats 3 matmuls",
    ],
    "peak_memory_chunking_dropped": [
        r"torchtrace: 1 regression\n\nregression +score needs 4x the peak memory",
        r"f32\[64, 256\] from mm",
        r"but: 0.\d+x the bytes moved",
    ],
    "same_fused_attention_adopted": [
        r"torchtrace: \d improvements?\n\n.*moves 0.\d+x the bytes",
        "but: 1.17x the FLOPs",
    ],
    "same_op_spelling": [r"torchtrace: 1 change\n", "it costs nothing"],
    "same_view_to_reshape": [r"torchtrace: 1 change\n", "it costs nothing"],
    "same_constant_moved_to_attribute": [r"torchtrace: \d changes?\n", "it costs nothing"],
}


def test_each_edit_with_a_known_cost_gets_its_verdict_and_the_run_its_last_line(project):
    assert sorted(EXPECTED) == sorted(path.stem for path in CASES.glob("*.py"))
    for name in EXPECTED:
        project.write(f"{name}.py", (CASES / f"{name}.py").read_text())
    project.write("test_cases.py", "".join(f"def test_{it}():\n    __import__({it!r}).good()\n" for it in EXPECTED))
    project.run("--torchtrace-update", "--torchtrace-no-build").assert_outcomes(passed=7)
    assert all("flops" in text[:500] or "bytes_moved" in text[:500] for text in project.snapshots().values())

    project.edit("test_cases.py", ".good()", ".bad()")
    result = project.run("--torchtrace", "--torchtrace-no-build")
    messages = failures(result)
    for name, patterns in EXPECTED.items():
        for pattern in patterns:
            assert re.search(pattern, messages[f"test_{name}"]), (pattern, messages[f"test_{name}"])
    result.stdout.re_match_lines([r"torchtrace: FLOPs \+\d+%, bytes moved -\d+%, .*; 3 regressions, .* improvement"])


def test_the_tolerance_and_the_limits_can_be_set_in_the_ini_file_and_the_marker(project):
    project.write(
        "test_it.py",
        """
        import pytest, torch

        def f(x):
            return x @ x.repeat(1, 10)

        def test_snapshot():
            torch.compile(f, backend="eager")(torch.ones(8, 8))

        @pytest.mark.torchtrace(max_flops=11_000, snapshot=False)
        def test_limit():
            torch.compile(f, backend="eager")(torch.ones(8, 8))
        """,
    )
    project.run("--torchtrace-update").assert_outcomes(passed=2)
    project.edit("test_it.py", "10", "11")
    strict = ("--torchtrace", "--torchtrace-fail-on=regression")
    messages = failures(project.run(*strict))
    assert "f does 1.1x the FLOPs (+10%)" in messages["test_snapshot"]
    assert "max_flops=11000 is exceeded: 11,264 FLOPs" in messages["test_limit"]
    assert list(failures(project.run(*strict, "-o", "torchtrace_tolerance=12%"))) == ["test_limit"]
    messages = failures(
        project.run(*strict, "-o", "torchtrace_tolerance=12%", "-o", "torchtrace_budget=max_peak_bytes=9")
    )
    assert "max_peak_bytes=9 (from torchtrace_budget) is exceeded" in messages["test_snapshot"]
    project.run(*strict, "-o", "torchtrace_tolerance=flop=1%").stderr.fnmatch_lines(["*'flop' is no cost*"])


def layer(x, w):
    return (x @ w).sin()


def traced(body, *, calls=1, rows=8, steps=2, backend="eager", **options):
    # Torch 2.9 wraps a function that has no source, and remembers each module by its name.
    name, text = f"costed_{next(MODULES)}", f"def f(x, w, steps):\n    {body}\n"
    linecache.cache[f"{name}.py"] = (len(text), None, text.splitlines(keepends=True), f"{name}.py")
    scope = vars(sys.modules.setdefault(name, types.ModuleType(name)))
    scope |= {"torch": torch, "hidden": torch.compiler.disable(lambda x, w: x @ w)}
    scope |= {"layer": layer, "region": torch.compiler.nested_compile_region(layer)}
    exec(compile(text, f"{name}.py", "exec"), scope)
    torch._dynamo.reset()
    with capture() as trace:
        compiled = torch.compile(scope["f"], backend=backend, **options)
        for _ in range(calls):
            compiled(torch.ones(rows, 16), torch.ones(16, 16), steps)
    return trace


def verdicts(old, new, *, facts=CURRENT, **options):
    versions = {name: CURRENT[name] for name in facts}
    findings = compare(build(old, "torch2.13-cpu", versions).snapshot, build(new, "torch2.13-cpu", versions), **options)
    return [f"{found.severity} {found.kind}" for found in findings if not found.secondary]


ONE, TWO = "return (x @ w).sin()", "return (x @ w @ w).sin()"
LOOP = "for _ in range(steps): x = x @ w\n    return x"
CUT = "y = x @ w; torch._dynamo.graph_break(); return (y @ w).sin()"


def test_calling_more_often_is_no_finding_and_does_not_hide_a_regression():
    assert verdicts(traced(ONE), traced(ONE, calls=5)) == []
    assert verdicts(traced(ONE, calls=5), traced(TWO)) == ["regression flops"]


@pytest.mark.parametrize("facts", [CURRENT, ["recompiles", "breaks", "cost"]])
@pytest.mark.parametrize("dynamic", [False, True])
def test_larger_inputs_are_no_regression_but_more_work_on_the_same_is(facts, dynamic):
    old = traced(ONE, dynamic=dynamic)
    assert "regression" not in str(verdicts(old, traced(ONE, rows=64, dynamic=dynamic), facts=facts))
    assert verdicts(old, traced(TWO, dynamic=dynamic), facts=facts) == ["regression flops"]


def test_the_cost_of_other_inputs_is_shown():
    (found,) = [
        it for it in compare(build(traced(ONE), "e").snapshot, build(traced(ONE, rows=64), "e")) if not it.secondary
    ]
    assert found.severity == "change"
    assert found.details[-1].startswith("not judged, since the inputs differ: 8x the FLOPs")


def shown(old, new):
    return [found for found in compare(build(old, "e").snapshot, build(new, "e")) if not found.secondary]


def test_a_test_that_asks_for_more_steps_is_no_regression_but_their_cost_is_shown():
    findings = shown(traced(LOOP), traced(LOOP, steps=6))
    assert {found.severity for found in findings} == {"change"}
    assert "not judged, since the inputs differ: 3x the FLOPs" in str([found.details for found in findings])


@pytest.mark.parametrize("as_module", [False, True])
def test_more_steps_by_a_changed_default_are_a_regression(as_module):
    def run(default, *given, **named):
        def iterate(x, steps=default, *, scale=2):
            for _ in range(steps):
                x = x @ x
            return x * scale

        class Iterating(torch.nn.Module):
            def forward(self, x, steps=default):
                return iterate(x, steps)

        torch._dynamo.reset()
        with capture() as trace:
            torch.compile(Iterating() if as_module else iterate, backend="eager")(torch.ones(8, 8), *given, **named)
        return trace

    assert "regression flops" in verdicts(run(2), run(6))
    assert "regression" not in str(verdicts(run(2), run(2, 6)) + verdicts(run(2), run(2, steps=6)))
    assert verdicts(run(2), run(6, 2)) == []


def test_a_share_that_several_ops_or_tensors_make_up_says_how_many():
    (found,) = shown(traced("return x.cos().cos().cos()"), traced("return x.sin(), x.sin(), x.sin()"))
    assert "f32[8, 16] from sin (3 times): 1.5 KB" in found.details[0]
    (found,) = shown(traced("return (x @ w).sum()"), traced("return sum((x[:4] @ w).sum() for _ in range(4))"))
    assert "mm is [4, 16] x [16, 16] (4 times), was [8, 16] x [16, 16]" in found.details


def test_an_upcast_that_saves_more_for_backward_is_one_regression():
    body = "return (x * steps){}.softmax(-1).sum()"
    scale = torch.ones(8, 16, requires_grad=True)
    old, new = (traced(body.format(cast), steps=scale, backend="aot_eager") for cast in ("", ".double()"))
    assert [found.kind for found in shown(old, new) if found.severity == "regression"] == ["upcast"]


def test_the_same_work_in_other_graphs_is_not_more_work():
    assert verdicts(traced(CUT), traced(TWO)) == ["improvement graph-break"]
    assert "regression" not in str(verdicts(traced("return hidden(x @ w, w).sin()"), traced(TWO)))
    assert "improvement" not in str(verdicts(traced(TWO), traced("return hidden(x @ w, w).sin()")))


def test_a_nested_compile_region_is_not_more_work(without_building):
    body = "return {0}({0}(x, w).cos(), w).exp()"
    old, new = (traced(body.format(name), backend="inductor") for name in ("layer", "region"))
    assert new.cost.bytes_moved > 1.05 * old.cost.bytes_moved
    assert "regression" not in str(verdicts(old, new))


def test_a_test_that_passes_one_more_tensor_is_no_regression():
    body = "return x.sin() if steps is None else x.sin() * steps"
    assert "regression" not in str(verdicts(traced(body, steps=None), traced(body, steps=torch.ones(8, 16))))


def test_removing_a_break_is_no_improvement_while_the_flops_rose():
    found = verdicts(traced(CUT), traced("return (x @ w @ w @ w).sin()"))
    assert found == ["regression flops", "change graph-break"]


def test_costs_after_fusion_are_never_compared_with_costs_op_by_op(without_building):
    body = "return x.sin().cos().exp()"
    found = verdicts(traced(body, backend="aot_eager"), traced(body, backend="inductor"))
    assert found == ["change backend", "change inductor"]


def test_a_few_scalars_are_beneath_notice():
    assert verdicts(traced("return x[0, 0] * 2"), traced("return x[0, 0] * 2 + 1")) == ["change graph-gains"]


def test_a_borrowed_snapshot_fails_on_a_cost_and_a_snapshot_without_costs_keeps_its_verdict():
    old, new = traced(ONE), traced(TWO)
    assert verdicts(old, new, borrowed=True) == ["regression flops"]
    assert verdicts(old, new, facts=[name for name in CURRENT if name != "cost"]) == ["change graph-gains"]


def test_show_and_diff_give_the_costs_and_the_costliest_lines(tmp_path, capsys):
    old, new = (str(write_log(traced(body).records, tmp_path / name)) for body, name in ((ONE, "old"), (TWO, "new")))
    assert main(["show", new]) == 0
    assert re.search(r"FLOPs +8.2 K\n(?s:.*)Costliest lines\n.*\n +8.2 K .*:2\n", capsys.readouterr().out)
    assert main(["diff", old, new, "--fail-on=regression"]) == 1
    assert re.search(r"FLOPs +8.2 K, was 4.1 K \(2x\)(?s:.*)Costliest lines", capsys.readouterr().out)
    assert main(["diff", old, new, "--fail-on=regression", "--tolerance=150%"]) == 0


def test_show_says_why_a_log_has_no_cost_under_the_heading_of_costs(tmp_path, capsys):
    printed_only = [it for it in traced(ONE).records if it.name not in COST_RECORDS and not it.name.startswith("aot_")]
    assert main(["show", str(write_log(printed_only, tmp_path / "plain"))]) == 0
    assert capsys.readouterr().out.endswith("\n\nCost\n  unknown, since the graph has no ATen form in the log\n")


FIGURES = st.builds(StoredCost, **dict.fromkeys(QUANTITIES, st.integers(0, 10**6)))


@given(FIGURES, FIGURES)
def test_nothing_is_an_improvement_while_time_or_memory_rose(old, new):
    balance = Balance(old, new, {})
    if balance.severity == "improvement":
        assert new.peak_bytes <= old.peak_bytes * 1.05 + 64
        assert balance.times[1] <= balance.times[0] * 1.05 + 1024


def test_work_that_became_unknown_is_no_improvement():
    old = StoredCost(flops=10**6, bytes_moved=10**5)
    new = StoredCost(bytes_moved=10**4, unknown={"flops": ("mylib.solve has no formula",)})
    assert Balance(old, new, {}).severity == "change"


def test_a_tolerance_names_what_is_wrong_with_it():
    assert parse_tolerance("2% peak_bytes=10%") == dict.fromkeys(QUANTITIES, 0.02) | {"peak_bytes": 0.1}
    for text in ("5", "-1%", "nan%", "flops=", "flops=x%"):
        with pytest.raises(ValueError, match="percentages"):
            parse_tolerance(text)


def test_a_model_that_grew_costs_more_on_the_same_data():
    def widened(width):
        torch._dynamo.reset()
        model = torch.nn.Sequential(torch.nn.Linear(8, width), torch.nn.Linear(width, 8))
        with capture() as trace, torch.no_grad():
            torch.compile(model, backend="eager")(torch.ones(4, 8))
        return trace

    first = shown(widened(16), widened(64))[0]
    assert (first.severity, first.title) == ("regression", "Sequential.forward does 4x the FLOPs: 8.2 K, was 2 K")
