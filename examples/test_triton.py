"""GPU kernels without a GPU: `pytest examples/test_triton.py --torchtrace --torchtrace-target=h100`."""

import pytest
import torch

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")


@triton.jit
def scale(x_ptr, out_ptr, factor, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    tl.store(out_ptr + offsets, factor * tl.load(x_ptr + offsets, mask), mask)


def centred_softmax(x):
    # With mean(0) the CPU still gets one kernel, and a GPU three.
    return torch.softmax(torch.nn.functional.gelu(x - x.mean(1, keepdim=True)), 1)


def test_fusion():
    x = torch.randn(512, 512)
    torch.testing.assert_close(torch.compile(centred_softmax)(x), centred_softmax(x))


def test_hand_written_kernel(request):
    if not request.config.getoption("torchtrace_target"):
        pytest.skip("a Triton kernel runs on CPU tensors only under --torchtrace-target")
    x, out = torch.randn(2048), torch.empty(2048)
    scale[(2,)](x, out, 3.0, len(x), BLOCK=1024)
    torch.testing.assert_close(out, 3 * x)
