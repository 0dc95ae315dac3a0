"""What is a change and what is none, on real compiles."""

import pytest
import torch

import pytest_torchtrace
from pytest_torchtrace.compare.snapshots import compare
from pytest_torchtrace.snapshot.build import build


def observe(source, arguments, backend, **options):
    scope = {"torch": torch, "__name__": "model"}
    exec(source, scope)
    torch._dynamo.reset()
    with pytest_torchtrace.capture() as trace:
        torch.compile(scope["f"], backend=backend, **options)(*arguments)
    return build(trace, "torch2.13-cpu")


def titles(old, new, arguments=None, new_arguments=None, backend="eager", **options):
    arguments = arguments or (torch.ones(4, 6), torch.ones(4, 6))
    before = observe(old, arguments, backend, **options)
    after = observe(new, new_arguments or arguments, backend, **options)
    return [f"{found.severity}: {found.title}" for found in compare(before.snapshot, after) if not found.secondary]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def f(a, b): return a - b", "def f(b, a): return b - a"),
        ("def f(a, b): return (a + b).flatten()", "def f(size, s0): return (size + s0).flatten()"),
        (
            "def f(a, b):\n p, q = a.sin(), b.cos()\n torch._dynamo.graph_break()\n return p - q",
            "def f(a, b):\n z, y = a.sin(), b.cos()\n torch._dynamo.graph_break()\n return z - y",
        ),
        (
            "def f(a, b): return torch.cond(a.sum() > 0, lambda: a - b, lambda: b.sin())",
            "def f(z, b): return torch.cond(z.sum() > 0, lambda: z - b, lambda: b.sin())",
        ),
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_consistent_renaming_is_no_change(old, new, dynamic):
    assert titles(old, new, dynamic=dynamic) == []


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("def f(a, b): return a - b", "def f(a, b): return b - a", "change: f: graph passes other values to sub"),
        ("def f(a, b): return a - b", "def f(p, q): return q - p", "change: f: graph passes other values to sub"),
        ("def f(a, b): return a.sum(0)", "def f(a, b): return a.sum(1)", "change: f: graph has other arguments to sum"),
        ("def f(a, b): return a.sin().cos()", "def f(a, b): return a.cos()", "change: f: graph loses sin"),
        (
            "def f(a, b): return a.sin().cos()",
            "def f(a, b): return a.cos().sin()",
            "change: f: graph has the same ops in another order",
        ),
        ("def f(a, b): return a.sin()", "def g(a, b): return a.sin()\nf = g", "change: f is now called g"),
    ],
)
def test_a_real_change_is_one_finding(old, new, expected):
    assert titles(old, new) == [expected]


def test_a_larger_input_is_a_change_although_more_is_saved():
    source = "def f(x): return x.sin().exp()"
    small, large = ((torch.ones(n, requires_grad=True),) for n in (2, 8))
    assert titles(source, source, small, large, "aot_eager") == [
        "change: f: input x is f32[8] stride [1] requires_grad, was f32[2] stride [1] requires_grad"
    ]


def test_a_new_bound_on_a_dynamic_size_is_a_regression():
    old, new = "def f(a, b): return a * 2", "def f(a, b): return a * 2 if a.shape[0] < 100 else a"
    (title,) = [title for title in titles(old, new, dynamic=True) if title.startswith("regression")]
    assert "new shape guard a.size(0) <= 99" in title


def test_a_loop_over_a_set_is_blamed():
    source = "def f(d):\n x = 0\n for k in ORDER: x = x + d[k]\n return x\nORDER = "
    tensors = ({"a": torch.ones(1), "b": torch.ones(1)},)
    before, after = (observe(source + order, tensors, "eager") for order in ("('a', 'b')", "('b', 'a')"))
    assert any("PYTHONHASHSEED" in found.hint for found in compare(before.snapshot, after))


def test_an_op_added_to_a_frame_that_had_no_graph_is_seen():
    old = "def f(a, b):\n torch._dynamo.graph_break()\n return a.sin()"
    assert any("graph gains cos" in title for title in titles(old, old.replace(":\n", ":\n a = a.cos()\n", 1)))
    assert titles("def f(a, b): return a", "def f(a, b): return a.cos()")


def test_a_removed_break_does_not_hide_a_new_guard():
    head = "class state: steps = 0\ndef f(a, b):\n a = a.cos()\n"
    old, new = head + " torch._dynamo.graph_break()\n return a.sin()", head + " return a.sin() * (state.steps < 9)"
    assert "regression: f: new guard on the value of state.steps (0)" in titles(old, new)
