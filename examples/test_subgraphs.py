"""A region is traced once and reused for each further layer, as long as the layers look alike."""

import pytest
import torch
from torch import nn

pytestmark = pytest.mark.skipif(torch.__version__ < "2.13", reason="Dynamo has traced_sources from torch 2.13")


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)
        self.scale = 0.5

    @torch.compiler.nested_compile_region
    def forward(self, x):
        return x + self.linear(x).relu() * self.scale


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Layer() for _ in range(4))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


def test_the_layers_share_one_trace(torchtrace):
    with torch.no_grad():
        torch.compile(Model(), backend="aot_eager")(torch.ones(2, 8))

    (region,) = torchtrace.subgraphs
    assert (region.name, region.traced, region.reused) == ("Layer.forward", 1, 3)
    assert "self.layers[0].scale" in region.sources
    assert region.mutated == ()
