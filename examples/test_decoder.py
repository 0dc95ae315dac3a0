"""An ordinary test. It knows nothing of the plugin."""

import torch
from decoder import Decoder


def test_step():
    model = Decoder()
    x, positions = torch.randn(4, 8), torch.arange(4)
    torch.testing.assert_close(torch.compile(model)(x, positions), model(x, positions))
