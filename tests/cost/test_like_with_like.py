"""What the test changed is not judged, and what the code changed is, however either is spelled."""

import enum
import functools
import importlib
from pathlib import Path

import pytest
import torch

from pytest_torchtrace import capture
from pytest_torchtrace.compare.rules import apply_rules, parse_rules
from pytest_torchtrace.compare.snapshots import compare
from pytest_torchtrace.snapshot.build import build
from tests.cost.test_verdicts import shown, traced, verdicts

BREAK = "torch._dynamo.graph_break()"


def called(function, *arguments):
    torch._dynamo.reset()
    with capture() as trace, torch.no_grad():
        torch.compile(function, backend="eager")(*arguments)
    return trace


def test_an_argument_that_the_code_reassigns_before_a_break_is_the_codes():
    body = "x = x.relu(){}; " + BREAK + "; return x @ w @ w"
    assert "regression flops" in verdicts(traced(body.format("[:2] * 1")), traced(body.format(" * 1")))


def test_a_larger_input_that_is_first_read_after_a_break_is_the_tests_and_so_is_all_that_follows():
    body = f"a = w.sin(); {BREAK}; b = x @ a; {BREAK}; return b @ a"
    findings = shown(traced(body), traced(body, rows=64))
    assert {found.severity for found in findings} == {"change"}
    assert "costs nothing" not in str([found.details for found in findings])


class Refiner(torch.nn.Module):
    def __init__(self, width=16, rounds=1):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(8, width), torch.nn.Linear(width, 8))
        self.rounds = rounds

    def forward(net, x):
        for _ in range(net.rounds):
            x = net.layers(x)
        return x


WAYS_TO_CALL = {
    "itself": lambda model, x: called(model, x),
    "argument": lambda model, x: called(lambda model, x: model(x).sum(), model, x),
    "in a dict": lambda model, x: called(lambda state, x: state["model"](x).sum(), {"model": model}, x),
    "closure": lambda model, x: called(lambda x: model(x).sum(), x),
}


@pytest.mark.parametrize("way", WAYS_TO_CALL)
def test_a_model_that_grew_is_judged_under_any_name(way):
    run, x = WAYS_TO_CALL[way], torch.ones(4, 8)
    old = run(Refiner(), x)
    assert "regression flops" in verdicts(old, run(Refiner(width=64), x))
    assert "regression flops" in verdicts(old, run(Refiner(rounds=8), x))
    assert "regression" not in str(verdicts(old, run(Refiner(), torch.ones(64, 8))))


DATA = torch.ones(8, 8)


def test_a_global_tensor_is_the_codes_unless_it_is_in_the_tests_file(tmp_path, monkeypatch):
    file = tmp_path / "lookup.py"
    file.write_text("def score(x):\n    return x @ TABLE\n")
    monkeypatch.syspath_prepend(tmp_path)
    library, x = importlib.import_module("lookup"), torch.ones(8, 8)
    traces = []
    for width in (8, 64):
        library.TABLE = torch.ones(8, width)
        monkeypatch.setitem(globals(), "DATA", library.TABLE)
        traces.append([called(it, x) for it in (library.score, lambda x: library.score(x), lambda x: x @ DATA)])
    direct, inlined, own = (str(verdicts(*pair)) for pair in zip(*traces, strict=True))
    assert "regression" in direct
    assert "regression" in inlined
    assert "regression" not in own


class Quality(enum.Enum):
    DRAFT = 1
    FINAL = 2


def render(x, quality=Quality.DRAFT, copies=1):
    x = x @ x if quality is Quality.DRAFT else x @ x @ x
    return x.repeat(copies, 1)


def test_an_enum_a_partials_keyword_and_autocast_are_the_tests_choice():
    x = torch.ones(8, 8)
    plain = called(render, x)
    with torch.autocast("cpu"):
        cast = called(render, x)
    pairs = [
        (called(render, x, Quality.DRAFT), called(render, x, Quality.FINAL)),
        (called(functools.partial(render, copies=2), x), called(functools.partial(render, copies=16), x)),
        (plain, cast),
    ]
    for old, new in pairs:
        assert new.cost.bytes_moved > 1.1 * old.cost.bytes_moved
        assert {found.severity for found in shown(old, new)} == {"change"}


@pytest.mark.parametrize("off", ["0.0", "0.5, False"])
def test_dropout_that_is_off_costs_nothing_under_eager(off):
    old, new = traced("return (x @ w).sin()"), traced(f"return torch.nn.functional.dropout(x @ w, {off}).sin()")
    assert (new.cost.bytes_moved, new.cost.peak_bytes) == (old.cost.bytes_moved, old.cost.peak_bytes)
    assert traced("return torch.nn.functional.dropout(x @ w, 0.5).sin()").cost.bytes_moved > old.cost.bytes_moved


def test_removing_a_break_is_no_improvement_while_the_memory_explodes_but_where_may_hold_both_branches():
    old = traced(f"y = x.sin(); {BREAK}; return y.sum()", rows=64)
    new = traced("y = x.sin(); return (y[None] - y[:, None]).sum()", rows=64)
    assert verdicts(old, new) == ["regression peak-memory", "change graph-break"]
    old = traced("return x.sin() if x.sum() > 0 else x.cos()", rows=64)
    new = traced("return torch.where(x.sum() > 0, x.sin(), x.cos())", rows=64)
    assert verdicts(old, new) == ["improvement graph-break"]


def test_a_cost_that_depends_on_data_is_said_to_be_unknown():
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        findings = shown(traced("return x[x[:, 0] > 0] @ w"), traced("return (x @ w)[x[:, 0] > 0]"))
    assert "a part of the cost is unknown, and was not compared" in str([found.details for found in findings])


@pytest.mark.parametrize(
    ("rule", "left"),
    [
        ("ignore launches", ["regression peak-memory"]),
        ("ignore peak-memory", ["regression flops"]),
        ("change peak-memory", ["change peak-memory", "regression flops"]),
    ],
)
def test_a_rule_on_memory_does_not_waive_more_flops(rule, left):
    old, new = traced("return x @ w"), traced("return (x @ w @ w).repeat(64, 1, 1)")
    findings = compare(build(old, "e").snapshot, build(new, "e"))
    kept, _ = apply_rules(findings, parse_rules([rule]), Path())
    assert [f"{it.severity} {it.kind}" for it in kept if not it.secondary] == left
