"""The ops for which our mode is lifted, since torch would act otherwise because it is there.

For any mode, torch's C++ takes the paths that are safe for tensor subclasses. Most give the same bits. Those that do
not are listed here, and tests/run/test_op_db.py holds the lists against all of torch's ops.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

import torch
from torch import DispatchKey, Tensor
from torch._C import _len_torch_dispatch_stack

from pytest_torchtrace.capture.patching import hidden_from_dynamo
from pytest_torchtrace.capture.run.lifting import Mode, put_on, take_off

# Composite ops, which autograd would take apart before any mode sees them.
LIFTED_OPS = (
    *("linalg_svdvals", "linalg_eigvalsh", "linalg_eigvals"),  # They would compute vectors that nobody wants.
    *("pinverse", "cdist"),  # They switch autocast off for their parts, which a mode cannot tell.
    *("quantile", "nanquantile"),  # They would not check their argument.
)
# The ops whose derivative takes another way under a mode, or leaves out a check. It matches their autograd nodes too.
LIFTED_DERIVATIVES = re.compile(
    r"(aten\.)?_?((cum)?prod|ormqr|linalg_?(eig|svd|lstsq|det|slogdet|householder|matrix_?exp)"
    r"|binary_?cross_?entropy_?with_?logits"
    r"|(masked_?fill_?|max|min)(backward1)?$|(nan)?median(backward0)?$)",
    re.IGNORECASE,
)
# Under a mode, these work out their tangents in another order.
_LIFTED_TANGENTS = (
    *("native_layer_norm", "native_group_norm", "native_batch_norm", "_batch_norm_with_update"),
    *("_native_batch_norm_legit", "_native_batch_norm_legit.no_stats"),
    *("prod", "prod.dim_int", "_linalg_det", "_linalg_slogdet"),
)
_UNDER_A_MODE = DispatchKey.PythonTLSSnapshot
_UNDER_TORCH_FUNC = DispatchKey.FuncTorchDynamicLayerFrontMode  # `vmap` and `grad` switch the other key off.
_LIFTED = "torchtrace_mode"  # Under this key, a lifted autograd node keeps the mode while it runs.
_current_node = torch._C._current_autograd_node


@cache
def has_lifted_derivative(op: str) -> bool:
    return op.removeprefix("aten.") in LIFTED_OPS or LIFTED_DERIVATIVES.match(op) is not None


@cache
def lift_composite_ops() -> Any:
    """Gives each a kernel that lifts the mode. They stay, since without the mode they only pass the call on."""
    library = torch.library.Library("aten", "IMPL")
    for name in LIFTED_OPS:
        for key in ("AutogradCPU", "AutogradCUDA"):
            library.impl(name, _lifting_kernel(_aten_op(name)), key)
    for op in map(_aten_op, ("matmul", "matmul.out")):
        for key in (_UNDER_A_MODE, _UNDER_TORCH_FUNC):
            _lift_at_times(library, op, key, _as_broadcast_bmm)
    pool, loss = map(_aten_op, ("max_pool1d", "cross_entropy_loss"))
    _lift_at_times(library, pool, _UNDER_A_MODE, partial(_whole_if, _needs_no_indices, pool))
    _lift_at_times(library, loss, _UNDER_A_MODE, partial(_whole_if, _smooths_ignored_targets, loss))
    return library


@cache
def lift_forward_derivatives() -> None:
    """Only for a program with dual tensors, since each of these kernels slows its op down."""
    for op in map(_aten_op, _LIFTED_TANGENTS):
        _lift_at_times(lift_composite_ops(), op, _UNDER_A_MODE, partial(_whole_if, _within_a_dual_level, op))


def _aten_op(name: str) -> Any:
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


def _whole_if(differs: Callable[..., bool], op: Any, *args: Any) -> tuple[Any, Any] | None:
    is_ordinary = all(_is_ordinary(it) for it in args if isinstance(it, Tensor))
    return (op, args) if is_ordinary and differs(*args) else None


def _within_a_dual_level(*args: Any) -> bool:
    return bool(torch.autograd.forward_ad._current_level >= 0)


def _needs_no_indices(signal: Any, *options: Any) -> bool:
    """Under a mode, pooling finds them all the same, and its result has other strides."""
    return bool(signal.is_cpu and not (signal.requires_grad and torch.is_grad_enabled()))


def _smooths_ignored_targets(
    logits: Any, target: Any, weight: Any = None, reduction: int = 1, ignored: int = -100, smoothing: float = 0
) -> bool:
    """Under a mode, the sum of the targets' weights has zeros for the ignored ones, and rounds otherwise."""
    return bool(smoothing and weight is not None and not target.is_meta and ignored in target)


def _as_broadcast_bmm(left: Any, right: Any) -> tuple[Any, Any] | None:
    """Under a mode, a batch times a batch of one is a single `mm`, which rounds otherwise than the usual `bmm`.

    With a gradient for the batch of one, torch takes the `mm` without us too.
    """
    if not (left.dim() == right.dim() == 3 and _is_ordinary(left) and _is_ordinary(right)):
        return None
    one, many = sorted((left, right), key=lambda it: it.size(0))
    if one.requires_grad or not one.size(0) == 1 < many.size(0):
        return None
    return torch.ops.aten.bmm.default, [it.expand(many.size(0), -1, -1) if it is one else it for it in (left, right)]


def _lift_at_times(library: Any, op: Any, key: Any, costed_as: Callable[..., tuple[Any, Any] | None]) -> None:
    """Lifts the mode for the calls of an op for which `costed_as` gives an op and operands to cost in their place.

    The kernel stays, for a key that is mostly off. Beside another mode, ours changes nothing and stays on.
    """
    usual = torch.library.get_kernel(op, key.name)

    @hidden_from_dynamo
    def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        mode = torch._C._get_dispatch_stack_at(0) if _len_torch_dispatch_stack() == 1 else None
        if isinstance(mode, Mode) and torch._C._get_tracing_state() is None:  # `jit.trace` would record our look.
            take_off()
            try:
                with torch._C.DisableTorchFunction():
                    whole = costed_as(*args)
                if whole is not None:
                    rest = keys.remove(_UNDER_A_MODE).remove(DispatchKey.Python)
                    return mode.run_whole(*whole, kwargs, partial(op.redispatch, rest, *args, **kwargs))
            finally:
                put_on(mode)
        return usual.call_boxed(keys, *args, **kwargs)

    library.impl(op, kernel, key.name, with_keyset=True)


def _is_ordinary(tensor: Any) -> bool:
    """For a tensor subclass, torch takes the same paths as for a mode."""
    is_dense = tensor.layout is torch.strided and not tensor.is_nested
    return is_dense and not torch._C._dispatch_keys(tensor).has(DispatchKey.Python)


def _lifting_kernel(op: Any) -> Callable[..., Any]:
    @hidden_from_dynamo
    def kernel(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True

        def run() -> Any:
            return op._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)

        # Within an op, `grad` and `jvp` count on the modes that they saw. Their tensors take a subclass's paths anyway.
        if torch._C._functorch.peek_interpreter_stack() is not None or (mode := take_off()) is None:
            return run()
        try:
            return mode.run_whole(op, args, kwargs, run)
        finally:
            put_on(mode)

    return kernel


def unwrapped(values: Any) -> Any:
    """The tensors inside those of `vmap` and `grad`, which are still wrapped where the mode is lifted."""
    if isinstance(values, list | tuple):
        return [unwrapped(value) for value in values]
    if not isinstance(values, Tensor):
        return values
    if torch._C._functorch.is_functorch_wrapped_tensor(values):
        return unwrapped(torch._C._functorch.get_unwrapped(values))
    return values if torch._C._has_storage(values) else None


def lift_nodes(roots: Iterable[Any], hear: Callable[[Any, Any, Any], None]) -> list[Any]:
    """Lifts the mode for the listed nodes of a backward, and has them heard whole. Gives the handles of its hooks."""

    @hidden_from_dynamo
    def before(incoming: Any) -> None:
        _current_node().metadata[_LIFTED] = take_off()

    @hidden_from_dynamo
    def after(outgoing: Any, incoming: Any) -> None:
        if (mode := _current_node().metadata.pop(_LIFTED, None)) is not None:
            hear(_current_node(), incoming, outgoing)
            put_on(mode)

    nodes = filter(_is_lifted, _nodes_behind(roots))
    return [handle for node in nodes for handle in (node.register_prehook(before), node.register_hook(after))]


def _is_lifted(node: Any) -> bool:
    if node.name() == "BinaryCrossEntropyWithLogitsBackward0":  # With one dtype it is exact, and best heard in full.
        nodes = [node, *(following for following, _ in node.next_functions if following)]
        return len({gradient.dtype for it in nodes for gradient in it._input_metadata}) > 1
    return LIFTED_DERIVATIVES.match(node.name()) is not None


def recompute_with_the_mode(recompute: Callable[..., Any], /, *args: Any) -> Any:
    """A checkpoint runs its forward again inside the first node that needs it, which may be a lifted one."""
    __tracebackhide__ = True
    node = _current_node()
    if node is None or _LIFTED not in node.metadata:
        return recompute(*args)
    put_on(take_off() or node.metadata[_LIFTED])
    try:
        return recompute(*args)
    finally:
        take_off()


def _nodes_behind(roots: Iterable[Any]) -> set[Any]:
    waiting = [root.grad_fn if isinstance(root, Tensor) else root.node for root in roots]
    found = set()
    while waiting:
        node = waiting.pop()
        if node is not None and node not in found:
            found.add(node)
            waiting += [following for following, _ in node.next_functions]
    return found
