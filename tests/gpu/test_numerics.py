import pytest
import torch

from tests.gpu.kernels import tl, triton
from tests.gpu.predicting import predicting


@triton.jit
def larger(a, b):
    return tl.where(a > b, a, b)


@triton.jit
def rounded_sum(a, b):
    return (a.to(tl.float32) + b.to(tl.float32)).to(tl.bfloat16)


@triton.jit
def reduce_and_scan(x_ptr, rows_ptr, scalars_ptr):
    at = tl.arange(0, 4)
    x = tl.load(x_ptr + at)
    tl.store(rows_ptr + at, tl.cumsum(x, 0))
    tl.store(rows_ptr + 4 + at, tl.cumprod(x, 0))
    tl.store(rows_ptr + 8 + at, tl.cumsum(x, 0, reverse=True))
    tl.store(rows_ptr + 12 + at, tl.associative_scan(x, 0, larger))
    tl.store(rows_ptr + 16 + at, tl.sort(x))
    tl.store(scalars_ptr, tl.argmax(x, 0))
    tl.store(scalars_ptr + 1, tl.argmin(x, 0))
    tl.store(scalars_ptr + 2, tl.min(x, 0))
    tl.store(scalars_ptr + 3, tl.sum(x, 0))
    tl.store(scalars_ptr + 4, tl.reduce(x, 0, larger))
    tl.store(scalars_ptr + 5, tl.reduce(x, 0, rounded_sum))


@triton.jit
def there_and_back(x_ptr, narrow_ptr, back_ptr, ROUNDING: tl.constexpr):
    at = tl.arange(0, 8)
    narrow = tl.load(x_ptr + at).to(narrow_ptr.dtype.element_ty, fp_downcast_rounding=ROUNDING)
    tl.store(narrow_ptr + at, narrow)
    tl.store(back_ptr + at, narrow.to(tl.float32))


def test_bfloat16_is_reduced_and_scanned_by_value():
    x, rows, scalars = torch.tensor([1, -2, 3, -4], dtype=torch.bfloat16), torch.zeros(5, 4), torch.zeros(6)
    with predicting():
        reduce_and_scan[(1,)](x, rows, scalars)
    assert rows.tolist() == [[1, -1, 2, -2], [1, -2, -6, 24], [-2, -3, -1, -4], [1, 1, 3, 3], [-4, -2, 1, 3]]
    assert scalars.tolist() == [2, 3, -4, -2, 3, -2]


@pytest.mark.parametrize(
    ("dtype", "rounding", "expected"),
    [
        (torch.float8_e4m3fn, "rtne", [2, 128, -4, 1, 0, 2**-9, 448, -448]),
        (torch.float8_e5m2, "rtne", [2, 128, -4, 1, 0, 2**-9, 57344, -1024]),
        (torch.float8_e5m2, "rtz", [1.75, 112, -3.5, 1, 0, 2**-9, 57344, -896]),
    ],
)
def test_a_cast_to_fp8_rounds_and_saturates(dtype, rounding, expected):
    x = torch.tensor([1.97, 127, -3.9, 1.0625, 0, 2**-9, 1e6, -1000])
    narrow, back = torch.zeros(8, dtype=dtype), torch.zeros(8)
    with predicting():
        there_and_back[(1,)](x, narrow, back, rounding)
    assert narrow.float().tolist() == back.tolist() == expected
