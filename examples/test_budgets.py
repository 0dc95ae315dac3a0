"""Budgets need no snapshot, so these tests hold on every version of torch."""

import pytest
import torch


def decode_step(token, cache):
    scores = (cache @ token).softmax(0)
    return scores @ cache


def logged_step(token, cache):
    result = decode_step(token, cache)
    log_progress()
    return result * 2


def log_progress():
    print("one more token")


@pytest.mark.torchtrace(max_recompiles=1, max_graph_breaks=0, snapshot=False)
def test_a_growing_cache_recompiles_once(torchtrace):
    step = torch.compile(decode_step, backend="aot_eager")
    for length in (3, 4):
        step(torch.ones(8), torch.ones(length, 8))

    with torchtrace.budget(max_compiles=0):
        for length in range(9, 20):
            step(torch.ones(8), torch.ones(length, 8))


@pytest.mark.torchtrace(max_graph_breaks=0, accepted_breaks=["log_progress"], snapshot=False)
def test_only_logging_breaks_the_graph():
    torch.compile(logged_step, backend="eager")(torch.ones(8), torch.ones(3, 8))


@pytest.mark.torchtrace(max_saved_bytes=64, snapshot=False)
def test_training_saves_little():
    cache = torch.ones(3, 8, requires_grad=True)
    torch.compile(decode_step, backend="aot_eager")(torch.ones(8), cache).sum().backward()
