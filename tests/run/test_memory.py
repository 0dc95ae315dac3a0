"""The memory of a run, by storage."""

import copy
import gc
import re
import tracemalloc

import pytest
import torch
from torch import nn

from pytest_torchtrace import capture
from pytest_torchtrace.compare.limits import BudgetError, parse_budget, parse_ini_budget
from pytest_torchtrace.facts.run.reading import run_of
from tests.run import models, truth

KB = torch.ones(256)


def test_views_are_free_and_a_slice_keeps_its_whole_base():
    with capture() as trace:
        corner = (KB * 2)[:1]
        (KB * 3).view(16, 16).t()
    assert (trace.cost.peak_bytes, corner.numel()) == (2048, 1)
    assert [tensor.place.code for tensor in trace.cost.peak_tensors] == [
        "corner = (KB * 2)[:1]",
        "(KB * 3).view(16, 16).t()",
    ]


@pytest.mark.parametrize("is_built_inside", [False, True])
def test_the_parts_of_a_training_step(is_built_inside):
    case = None if is_built_inside else models.mlp()
    with capture() as trace:
        case = case or models.mlp()
        truth.train(case)
    memory, weights = trace.cost.memory, sum(it.nbytes for it in case.model.parameters())
    assert (memory.parameters, memory.gradients) == (weights, weights)
    assert memory.optimizer == pytest.approx(2 * weights, rel=0.001)
    assert memory.total == memory.parameters + memory.gradients + memory.optimizer + memory.activations + memory.other
    assert trace.cost.peak_bytes == memory.total - weights - case.batch.nbytes
    assert any(tensor.is_saved for tensor in trace.cost.peak_tensors)
    assert max(sum(moment.parts) for moment in run_of(trace).timeline) == memory.total


def leave_garbage():
    for _ in range(4):
        circle = [KB * 2]
        circle.append(circle)
        del circle
        [[] for _ in range(100)]


@pytest.mark.parametrize("threshold", [0, 1, 700])
def test_no_figure_depends_on_when_the_collector_runs(threshold, request):
    before = gc.get_threshold()
    request.addfinalizer(lambda: gc.set_threshold(*before))
    with capture() as trace:
        gc.set_threshold(threshold, 1, 10_000)
        leave_garbage()
        gc.set_threshold(*before)
    assert trace.cost.peak_bytes == 4096


def test_a_collection_that_the_program_asks_for_frees_its_garbage():
    with capture() as trace:
        leave_garbage()
        gc.collect()
        leave_garbage()
    assert trace.cost.peak_bytes == 4096


def test_the_backward_of_a_binary_loss_in_one_dtype_is_heard_with_its_temporaries():
    def step():
        logits, target = torch.randn(1000, requires_grad=True), torch.rand(1000)
        nn.functional.binary_cross_entropy_with_logits(logits, target).backward()

    with capture() as trace:
        step()
    assert trace.cost.memory.total >= 0.99 * truth.profiled_peaks(step)[0]  # On torch 2.16 a mode adds two more.


def test_a_storage_that_is_resized_is_followed():
    with capture() as trace:
        first = KB * 2
        first.untyped_storage().resize_(0)
        second = KB * 2
        second.resize_(384)
    assert trace.cost.peak_bytes == 1536


def test_the_meters_own_memory_does_not_grow_with_the_number_of_ops():
    def growth(steps):
        model = nn.Linear(2, 2)
        with capture():
            tracemalloc.start()
            for step in range(steps):
                model(torch.ones(1 + step % 70, 2)).sum().backward()
            gc.collect()
            size = tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
        return size

    growth(70)  # It fills caches.
    assert growth(400) < 1.2 * growth(100)


def test_max_memory_says_what_fills_the_memory():
    case = models.mlp()
    with pytest.raises(AssertionError) as failure, capture(max_memory="3 MB") as trace:
        truth.train(case)
    message = str(failure.value)
    assert (
        f"is alive at once ({trace.cost.memory.total:,} bytes)" in message.partition("max_memory=3 MB is exceeded")[2]
    )
    assert re.search(r"activations .*optimizer 794 KB, (other \d+ KB, )?parameters 397 KB, gradients 397 KB", message)
    assert "524 KB: 2 x f32[" in message
    assert "activations by module: layers.*" in message
    with capture(max_memory="4.1 MiB"):
        truth.train(case)


def test_the_parameters_beside_the_peak_are_those_that_the_calls_ran_with():
    with capture() as trace:
        nn.Linear(64, 64, bias=False).to(torch.bfloat16)(torch.ones(1, 64, dtype=torch.bfloat16))
    assert (trace.cost.parameter_bytes, trace.cost.input_bytes) == (2 * 64 * 64, 128)
    assert trace.cost.memory.total == 6 * 64 * 64


@pytest.mark.parametrize(("text", "size"), [("80 GB", 80e9), ("40 GiB", 40 * 2**30), ("1.5mb", 1.5e6), ("512 B", 512)])
def test_a_size_has_a_unit(text, size):
    assert parse_budget({"max_memory": text}).active == {"max_memory": size}
    assert parse_ini_budget([f'max_memory = "{text}"']).active == {"max_memory": size}


def test_a_size_without_a_known_unit_is_refused():
    with pytest.raises(BudgetError, match=r"a size such as \"80 GB\" or \"40 GiB\", got '80 G'"):
        parse_budget({"max_memory": "80 G"})


def test_the_garbage_of_a_graph_break_keeps_no_tensor():
    def broken(x):
        y = x * 2
        return y + 1 if y.sum() > 0 else y

    with capture() as trace:
        torch.compile(broken, backend="eager")(KB)
    assert [call.kept_bytes for call in run_of(trace).calls] == [0]


def test_gradients_and_state_belong_to_the_module_of_their_parameter():
    case = models.mlp()
    with capture() as trace:
        truth.train(case)
    head = [
        it.part for it in trace.cost.memory.tensors if it.bytes == 65536 and it.modules[-1:] == (("head", "Linear"),)
    ]
    assert sorted(part for part in head if part != "other") == ["gradients", "optimizer", "optimizer", "parameters"]


def test_parameters_that_a_call_made_do_not_hide_a_later_peak():
    with capture() as trace:
        copy.deepcopy(nn.Linear(512, 512))(torch.randn(128, 512))
    assert trace.cost.peak_bytes == 128 * 512 * 4
