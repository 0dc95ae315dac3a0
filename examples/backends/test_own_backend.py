"""What a backend logs to torch's structured trace is captured with no code for that backend."""

import random

import torch
from torch._logging._internal import trace_structured_artifact


def toy_backend(graph, example_inputs):
    ops = [str(node.target) for node in graph.graph.nodes if node.op == "call_method"]
    job = random.SystemRandom().randrange(10_000)
    trace_structured_artifact("toy_schedule", "json", lambda: {"job": job, "ops": ops})
    return graph.forward


def activation(x):
    return x.sigmoid().mul(x)


def test_the_schedule(torchtrace):
    torch.compile(activation, backend=toy_backend)(torch.ones(4))

    (schedule,) = torchtrace.artifacts("toy_schedule")
    assert schedule.compile_id == torchtrace.compiles[0].id
    assert schedule.data["ops"] == ["sigmoid", "mul"]


def test_the_schedule_stays_the_same(assert_artifact):
    torch.compile(activation, backend=toy_backend)(torch.ones(4))

    assert_artifact("toy_schedule")
