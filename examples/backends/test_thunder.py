"""Thunder's traces and splits. lightning-thunder 0.2.6 runs on torch 2.9."""

import importlib.util

import pytest
import torch

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("thunder"), reason="lightning-thunder is not installed")


def activation(x):
    return x.sigmoid() * x


def test_thunder_runs_the_whole_graph(torchtrace):
    from thunder.dynamo import thunderfx

    thunderfx(activation)(torch.ones(4, requires_grad=True)).sum().backward()

    (reasons,) = torchtrace.artifacts("graph_split_reasons")
    assert reasons.data == []
    assert "sigmoid" in torchtrace.artifacts("computation")[0].text
    assert len(torchtrace.artifacts("ex_backward")) == 1
