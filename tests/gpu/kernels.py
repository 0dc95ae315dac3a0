"""Hand-written kernels for the tests."""

import pytest

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")
libdevice = pytest.importorskip("triton.language.extra.libdevice")


@triton.jit
def add(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets, mask) + tl.load(y_ptr + offsets, mask), mask)


@triton.jit
def shifted(row):
    return row - tl.max(row, 0)


@triton.jit
def softmax_of_tanh(x_ptr, out_ptr, rows, WIDTH: tl.constexpr):
    for row in range(rows):
        offsets = row * WIDTH + tl.arange(0, WIDTH)
        weights = tl.exp(shifted(libdevice.tanh(tl.load(x_ptr + offsets).to(tl.float32))))
        tl.store(out_ptr + offsets, weights / weights.sum(0))


@triton.jit
def square(x_ptr, out_ptr, N: tl.constexpr, PRECISION: tl.constexpr):
    offsets = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    x = tl.load(x_ptr + offsets)
    tl.store(out_ptr + offsets, tl.dot(x, x, input_precision=PRECISION))


@triton.jit
def assembly(x_ptr):
    offsets = tl.arange(0, 32)
    x = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [tl.load(x_ptr + offsets)], tl.float32, True, 1)
    tl.store(x_ptr + offsets, x)


@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 256})], key=["n"])
@triton.jit
def increment(x_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x_ptr + offsets, tl.load(x_ptr + offsets, offsets < n) + 1, offsets < n)
