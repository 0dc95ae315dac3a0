"""A tiny decoder block, with the kind of code in which compile regressions hide."""

import torch
from torch import nn


def rotate(x, positions, near, far):
    is_far = positions.max() > 16
    table = torch.where(is_far, far, near)
    return x * (positions[:, None] * table).cos()


class Decoder(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.project = nn.Linear(width, width)
        self.register_buffer("near", torch.linspace(1.0, 0.1, width))
        self.register_buffer("far", torch.linspace(0.5, 0.05, width))

    def forward(self, x, positions):
        x = rotate(self.project(x), positions, self.near, self.far)
        return x.softmax(-1)
