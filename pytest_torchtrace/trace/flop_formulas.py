"""FLOP formulas on plain shapes: for ops that torch has none for, and for logs, which are read without torch.

They count as torch's do: two FLOPs for a multiply-add, nothing for a bias or a softmax, and no discount for a mask.
A dynamic size carries its formula through arithmetic, so nothing here turns one into a plain `int`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

Shape = Sequence[int]
Arguments = Sequence[Any]  # The op's positional arguments, with each tensor's shape in its place.
Formula = Callable[[Arguments, Shape], int]


def _matmul(args: Arguments, result: Shape) -> Any:
    return 2 * prod(result) * args[0][-1]


def _matmul_with_bias(args: Arguments, result: Shape) -> Any:
    return _matmul(args[1:], result)


def _summed_matmuls(args: Arguments, result: Shape) -> Any:
    return args[1][0] * _matmul(args[1:], result)


def _grouped_matmul(args: Arguments, result: Shape) -> Any:
    """An operand of two dimensions is cut into the groups, so the sum does not depend on where."""
    left, right = args[:2]
    return 2 * prod(left[-2:]) * right[-1] * (left[0] if len(left) == len(right) == 3 else 1)


def _convolution(args: Arguments, result: Shape) -> Any:
    image, weight, is_transposed = args[0], args[1], args[6]
    return 2 * prod(image if is_transposed else result) * prod(weight[1:])


def _convolution_backward(args: Arguments, result: Shape) -> Any:
    """The gradients of the image and of the weight each cost what the convolution does."""
    gradient, image, weight, is_transposed, wanted = args[0], args[1], args[2], args[7], args[10]
    return sum(map(int, wanted[:2])) * 2 * prod(image if is_transposed else gradient) * prod(weight[1:])


def _attention(args: Arguments, result: Shape) -> Any:
    query, key, value = args[:3]
    return 2 * prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


def _attention_backward(args: Arguments, result: Shape) -> Any:
    """It computes the scores again, and then four gradients."""
    query, key, value = args[1:4]
    return 2 * prod(query[:-1]) * key[-2] * (3 * query[-1] + 2 * value[-1])


def _multi_head_attention(args: Arguments, result: Shape) -> Any:
    """Four projections, and the attention between them."""
    (batch, queries, width), keys = args[0], args[1][1]
    return 4 * batch * width * ((queries + keys) * width + queries * keys)


def _encoder_layer(args: Arguments, result: Shape) -> Any:
    tokens, first_weight = args[0], args[14]
    return _multi_head_attention([tokens, tokens], result) + 4 * prod(tokens[:-1]) * prod(first_weight)


def _recurrent_layer(args: Arguments, result: Shape) -> Any:
    sequence, input_weight, hidden_weight = args[:3]
    return 2 * prod(sequence[:-1]) * (prod(input_weight) + prod(hidden_weight))


def _recurrent_layer_backward(args: Arguments, result: Shape) -> Any:
    return 2 * _recurrent_layer(args, result)


def _factorisation(of_both_sides: int, of_the_shorter: int = 0) -> Formula:
    """So many thirds of m·n·k and of k³ for each m by n matrix, where k is the shorter side."""

    def formula(args: Arguments, result: Shape) -> Any:
        *batch, rows, columns = args[0]
        shorter = min(rows, columns)
        return prod(batch) * shorter * (of_both_sides * rows * columns + of_the_shorter * shorter * shorter) // 3

    return formula


def _substitutions(count: int, *, matrix: int) -> Formula:
    """A triangular system takes n² for each right-hand side. `matrix` is the position of the square argument."""
    return lambda args, result: count * prod(result) * args[matrix][-1]


def _both(first: Formula, second: Formula) -> Formula:
    return lambda args, result: first(args, result) + second(args, result)


def _by_third_argument(with_vectors: Formula, without: Formula) -> Formula:
    return lambda args, result: (with_vectors if all(args[2:3]) else without)(args, result)


_FUSED_ATTENTION = ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
_MATMULS = ("mm", "bmm", "mv", "dot", "vdot", "_int_mm", "_scaled_mm", "_weight_int8pack_mm")

# The leading terms of the usual counts. Eigenvalues and singular values are found by iteration, so theirs are typical.
_LU, _CHOLESKY, _QR, _SVD = _factorisation(3, -1), _factorisation(1), _factorisation(6, -2), _factorisation(42, 24)
_EIGENVALUES, _SYMMETRIC_EIGENVALUES, _SINGULAR_VALUES = _factorisation(30), _factorisation(4), _factorisation(12, -4)
_LINEAR_ALGEBRA: dict[str, Formula] = {
    **dict.fromkeys(("linalg_lu", "linalg_lu_factor_ex", "_linalg_det", "_linalg_slogdet"), _LU),
    **dict.fromkeys(("cholesky", "linalg_cholesky_ex", "linalg_ldl_factor_ex"), _CHOLESKY),
    **dict.fromkeys(("geqrf", "linalg_householder_product"), _QR),
    **dict.fromkeys(("linalg_lu_solve", "linalg_ldl_solve"), _substitutions(2, matrix=0)),
    **dict.fromkeys(("linalg_eigvals", "_linalg_eigvals"), _EIGENVALUES),
    **dict.fromkeys(("linalg_pinv", "pinverse"), _both(_SVD, _factorisation(6))),
    "linalg_solve_triangular": _substitutions(1, matrix=0),
    "triangular_solve": _substitutions(1, matrix=1),
    "cholesky_solve": _substitutions(2, matrix=1),
    "_linalg_solve_ex": _both(_LU, _substitutions(2, matrix=0)),
    "linalg_inv_ex": _factorisation(6),
    "cholesky_inverse": _factorisation(2),
    "linalg_qr": _both(_QR, _QR),
    "linalg_lstsq": _both(_QR, lambda args, result: 4 * prod(result) * args[0][-2]),
    "linalg_eig": _factorisation(75),
    "linalg_eigvalsh": _SYMMETRIC_EIGENVALUES,
    "_linalg_eigh": _by_third_argument(_factorisation(27), _SYMMETRIC_EIGENVALUES),
    "linalg_svdvals": _SINGULAR_VALUES,
    "_linalg_svd": _by_third_argument(_SVD, _SINGULAR_VALUES),
}

FORMULAS: dict[str, Formula] = {
    **{f"aten.{op}": formula for op, formula in _LINEAR_ALGEBRA.items()},
    **{f"aten.{op}": _matmul for op in _MATMULS},
    **{f"aten.{op}": _matmul_with_bias for op in ("addmm", "addmm_", "baddbmm", "baddbmm_", "addmv", "addmv_")},
    **{f"aten._scaled_dot_product_{op}": _attention for op in _FUSED_ATTENTION},
    **{f"aten._scaled_dot_product_{op}_backward": _attention_backward for op in _FUSED_ATTENTION},
    "aten._addmm_activation": _matmul_with_bias,
    "aten._grouped_mm": _grouped_matmul,
    "aten._scaled_grouped_mm": _grouped_matmul,
    **dict.fromkeys(("aten.addbmm", "aten.addbmm_"), _summed_matmuls),
    "aten.convolution": _convolution,
    "aten._convolution": _convolution,
    "aten.convolution_backward": _convolution_backward,
    "aten._native_multi_head_attention": _multi_head_attention,
    "aten._transformer_encoder_layer_fwd": _encoder_layer,
    "aten.mkldnn_rnn_layer": _recurrent_layer,
    "aten.mkldnn_rnn_layer_backward": _recurrent_layer_backward,
    "higher_order.flex_attention": _attention,
    "higher_order.flex_attention_backward": lambda args, result: _attention_backward([None, *args], result),
    "mkl._mkl_linear": _matmul,
    "mkldnn._linear_pointwise": _matmul,
}
