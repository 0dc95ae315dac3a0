"""Host syncs inside graphs and between compiled calls."""

import unittest

import pytest
import torch

import pytest_torchtrace
from pytest_torchtrace.api import Failure
from pytest_torchtrace.facts.syncs.in_graphs import syncs_in_graph
from pytest_torchtrace.facts.syncs.reading import all_syncs
from pytest_torchtrace.snapshot.build import build

X = torch.arange(4.0)


@pytest.fixture(autouse=True)
def empty_dynamo():
    torch.compiler.reset()


def kin(x, counts, scale):
    y = x.clone()
    y[x > 1] = 0.0  # One number needs no count of the mask.
    y[x > 0] = x[x > 0]
    values, _ = torch.unique(x, return_counts=True)
    first = counts[0].item()
    torch._check(first >= 0)
    return (
        y * scale,
        values,
        x.nonzero(),
        x.new_zeros(first),
        x.repeat_interleave(counts),
        torch.linalg.inv(x.diag() + 1),
    )


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True)
def test_a_graphs_syncs_count_under_any_backend_for_each_run_and_a_python_float_is_none(backend):
    compiled = torch.compile(kin, backend=backend, fullgraph=True, dynamic=True)
    with pytest_torchtrace.capture() as trace:
        for _ in range(3):
            compiled(X, torch.tensor([1, 2, 0, 1]), 0.5)
    (compile,) = trace.compiles
    ops = [sync.op for sync in syncs_in_graph(compile)]
    assert ops == ["a mask", "a mask", "unique", "item", "nonzero", "repeat_interleave", "linalg_inv"]
    assert (compile.cost.syncs, trace.cost.syncs) == (7, 21)


def syncs_between(read):
    step = torch.compile(lambda x: x + 1, backend="eager")
    with pytest_torchtrace.capture(max_syncs=100) as trace:
        X.tolist()  # Before the first compiled call.
        read(step(X))
        step(X).sum().item()  # After the last one.
    return trace.cost.syncs


def writes(x):
    x[0] = 1.0
    x[x > 2] = 0.0
    torch.multinomial(x, 1)
    torch.nn.functional.one_hot(x.long(), 8)


def plateau(x):
    torch.optim.lr_scheduler.ReduceLROnPlateau(torch.optim.SGD([torch.nn.Parameter(x)])).step(x.sum())


def optimizer_step(x, kind=torch.optim.AdamW):
    weight = torch.nn.Parameter(x.clone())
    weight.grad = x.clone()
    kind([weight]).step()


def checks(x):
    assert x.sum().item() > 0
    torch.testing.assert_close(x, x)
    unittest.TestCase().assertEqual(x.tolist(), x.tolist())


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize(
    ("read", "expected"),
    [
        (lambda x: x[0].item(), 1),
        (lambda x: (float(x[0]), int(x[1])), 2),
        (lambda x: 1 if x.sum() > 0 else 2, 1),
        (lambda x: (x.tolist(), x.cpu().numpy()), 2),
        (lambda x: (x[x > 0], x.nonzero(), x.unique(), torch.equal(x, x)), 4),
        (writes, 0),
        (optimizer_step, 0),
        (lambda x: optimizer_step(x, torch.optim.NAdam), 0),
        (lambda x: optimizer_step(x, torch.optim.Adagrad), 0),
        (lambda x: optimizer_step(x, torch.optim.Adafactor), 2),  # The norms of the weight and of its update.
        (plateau, 1),
        (lambda x: x.repeat_interleave(x.long(), output_size=10), 0),
        (lambda x: str(x.repeat(3)), 1),
        (lambda x: [value.item() for value in x.cpu() * 2], 1),
        (lambda x: (x.cpu(), x.sum().item()), 2),
        (lambda x: x.cpu().sort()[0].to(x.device), 2),
        (lambda x: x.cpu().to(x.device, non_blocking=True), 1),
        (lambda x: (x.to(x.device), x.to("cpu"), x.to(torch.float64)), 0),  # In a test, "cpu" names its device.
        (lambda x: torch.tensor([1.0, 2.0], device=x.device), 1),
        (lambda x: torch.tensor([], device=x.device), 0),
        (lambda x: torch.from_numpy(x.numpy()).to(x.device), 2),
        (lambda x: x[[0, 2]], 1),
        (lambda x: next(iter(torch.utils.data.DataLoader([1, 2], shuffle=True))), 0),
        (checks, 0),
    ],
)
def test_reads_of_the_code_under_test_count_and_no_others(read, expected, inference):
    with torch.inference_mode(inference):
        assert syncs_between(read) == expected


def test_watching_changes_no_compile_guard_or_result():
    def step(x):
        x = x.sin() * x.sum().item()
        return x[x > 0].cos() if x.sum() > 0 else x

    def run(**limits):
        torch.compiler.reset()
        with pytest_torchtrace.capture(**limits) as trace:
            results = [torch.compile(step, backend="aot_eager")(X).tolist() for _ in range(2)]
        return results, build(trace, "cpu").snapshot

    assert run() == run(max_syncs=100)
    assert not torch._C._dispatch_has_kernel_for_dispatch_key("aten::nonzero", "BackendSelect")


@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True)
def test_a_limit_sees_a_function_that_was_warmed_up_before_the_capture():
    step = torch.compile(lambda x: x[x > 0].sum(), backend="aot_eager", fullgraph=True)
    step(X)
    with pytest.raises(Failure, match="max_syncs=1 is exceeded: 2 host syncs"), pytest_torchtrace.capture(max_syncs=1):
        step(X), step(X)


def test_a_block_is_held_to_its_own_syncs():
    step = torch.compile(lambda x: x + 1, backend="eager")

    def loop(turns):
        for _ in range(turns):
            step(X).sum().item()

    with pytest_torchtrace.capture() as trace:
        loop(5)
        with trace.budget(max_syncs=2):
            loop(2)
        with pytest.raises(Failure, match=r"3 host syncs(.|\n)*step\(X\).sum\(\).item\(\)"), trace.budget(max_syncs=2):
            loop(3)


PROJECT = """
    import pytest, torch

    def masked(x):
        return torch.where(x > 0, x, 0).sum()

    def scaled(x):
        return x.sin() * x.sum().item()

    def test_masked():
        with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
            torch.compile(masked, backend="eager", fullgraph=True)(torch.ones(4))

    def test_scaled():
        with torch._dynamo.config.patch(capture_scalar_outputs=False):
            torch.compile(scaled, backend="eager")(torch.ones(4))

    @pytest.mark.torchtrace(max_syncs=0, snapshot=False)
    def test_limit():
        step, x = torch.compile(torch.sin, backend="eager"), torch.ones(())
        for _ in range(2):
            x = step(x) * (x > 0)
"""


def test_a_new_sync_needs_no_target_and_one_taken_into_the_graph_is_not_new(project):
    project.write("test_a.py", PROJECT)
    project.run("--torchtrace-update").assert_outcomes(passed=3)
    project.edit("test_a.py", "torch.where(x > 0, x, 0)", "x[x > 0]")
    project.edit("test_a.py", "outputs=False", "outputs=True")
    project.edit("test_a.py", "* (x > 0)", "* bool(x > 0)")
    result = project.run("--torchtrace", "--torchtrace-fail-on=regression")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(
        ["regression*1 host sync inside graphs, was 0*test_a.py:4", "regression*max_syncs=0*2 host syncs*test_a.py:21"]
    )


def test_an_assertion_is_a_sync_in_the_model_and_none_on_the_test_side(project):
    project.write(
        "checked.py",
        """
        import torch

        def assert_finite(x):
            if not x.isfinite().all():
                raise ValueError

        class Net(torch.nn.Module):
            def __init__(self, check):
                super().__init__()
                self.check = check

            def forward(self, x):
                self.check(x)
                return x.sin()

        def with_torch_assert(x):
            torch._assert(x.isfinite().all(), "not finite")
        """,
    )
    project.write("tests/finite.py", "def check(x):\n    assert x.isfinite().all()\n")
    project.write(
        "tests/test_a.py",
        """
        import pytest, torch, checked, finite

        def unchecked(x):
            pass

        def hook(x):
            assert x.isfinite().all()
            checked.assert_finite(x)
            torch.testing.assert_close(x, x)

        @pytest.mark.torchtrace(max_syncs=100, snapshot=False)
        @pytest.mark.parametrize("in_model, in_test, syncs", [
            (checked.assert_finite, unchecked, 3),
            (checked.with_torch_assert, unchecked, 3),
            (hook, unchecked, 0),
            (unchecked, checked.assert_finite, 0),
            (unchecked, finite.check, 0),
        ])
        def test_it(torchtrace, in_model, in_test, syncs):
            net = checked.Net(in_model)
            for _ in range(3):
                in_test(net(torch.ones(2)))
            assert torchtrace.cost.syncs == syncs
        """,
    )
    project.run("-o", "pythonpath=.").assert_outcomes(passed=5)


@pytest.mark.parametrize("name", ["eig", "eigvals", "svdvals", "matrix_rank", "cond", "ldl_factor"])
def test_what_linalg_documents_as_a_sync_is_one_in_a_graph(name):
    function = getattr(torch.linalg, name)
    with pytest_torchtrace.capture() as trace:
        torch.compile(lambda x: function(x), backend="eager", fullgraph=True)(torch.eye(3))
    assert trace.cost.syncs == 1


class Table(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.ones(8)

    def forward(self, x):
        return x * self.table[:4].cos().to(x.device)


class TableForADevice(Table):
    def __init__(self, device="cpu"):
        super().__init__()
        self.table = self.table.to(device)


class Offloading(torch.nn.Module):
    def forward(self, x):
        kept = x.sin().to("cpu")
        torch._dynamo.graph_break()
        return x * kept.type_as(x) + torch.arange(4, device="cpu").to(x)


@pytest.mark.parametrize("wrap", [lambda it: it, lambda it: torch.compile(it, backend="aot_eager")])
@pytest.mark.parametrize(
    ("kind", "copies"),
    [
        (Table, ["`table` is copied from the host"]),
        (TableForADevice, []),
        (
            Offloading,
            ["a tensor is copied to the host", "a tensor is copied from the host", "a tensor is copied from the host"],
        ),
    ],
)
def test_copies_are_counted_in_each_call_compiled_or_not(kind, copies, wrap):
    model = kind()
    with pytest_torchtrace.capture(max_syncs=100) as trace:
        results = [wrap(model)(X) for _ in range(2)]
    assert sorted(sync.op for sync in all_syncs(trace).elements()) == sorted(2 * copies)
    assert torch.equal(results[1], model(X)) and not trace.notices


def test_a_tensors_methods_are_torchs_own_to_the_class_and_afterwards():
    method = torch.Tensor.to
    with pytest_torchtrace.capture(max_syncs=100):
        weight = torch.nn.Parameter(X.clone())
        assert torch.Tensor.to is method and weight.cpu() is weight
        (weight * 2).cpu().sum().backward()
    assert "to" not in vars(torch.Tensor) and weight.grad.tolist() == [2] * 4
