"""Running each of torch's own op samples with and without the meter."""

import warnings

import torch
from torch.autograd import forward_ad
from torch.utils._pytree import tree_leaves

from pytest_torchtrace import capture


def bits(value):
    """What must be the same: the type, the layout, the history and every bit of a tensor."""
    if not isinstance(value, torch.Tensor):
        return repr(value)
    dense = value.detach().to_dense().resolve_conj().resolve_neg()
    strides = value.stride() if value.layout == torch.strided else None
    data = torch.empty(dense.numel(), dtype=dense.dtype).copy_(dense.flatten()).view(torch.uint8).numpy().tobytes()
    return value.dtype, value.shape, strides, value.requires_grad, data


def copied(sample, change=lambda tensor: tensor):
    def copy(value):
        if not isinstance(value, torch.Tensor):
            return value
        return change(value.detach().clone()) if value.requires_grad else value.detach().clone()

    return sample.transform(copy)


def differentiable(values):
    return [it for it in tree_leaves(values) if isinstance(it, torch.Tensor) and it.requires_grad]


def gradients(outputs, inputs, **options):
    if not (outputs := differentiable(outputs)) or not inputs:
        return []
    incoming = [torch.randn(it.shape, dtype=it.dtype) if it.layout == torch.strided else it for it in outputs]
    return list(torch.autograd.grad(outputs, inputs, incoming, allow_unused=True, **options))


def results(op, sample):
    sample = copied(sample)
    return tree_leaves(op(sample.input, *sample.args, **sample.kwargs))


def with_gradients(op, sample, *, twice=False):
    sample = copied(sample, torch.Tensor.requires_grad_)
    outputs = tree_leaves(op(sample.input, *sample.args, **sample.kwargs))
    inputs = differentiable([sample.input, sample.args])
    first = gradients(outputs, inputs, create_graph=twice)
    return outputs + first + (gradients(first, inputs) if twice else [])


def with_tangents(op, sample):
    with forward_ad.dual_level():
        sample = copied(sample, lambda it: forward_ad.make_dual(it, torch.randn(it.shape)))
        outputs = tree_leaves(op(sample.input, *sample.args, **sample.kwargs))
        return [part for it in outputs if isinstance(it, torch.Tensor) for part in forward_ad.unpack_dual(it)]


def under_jvp(op, sample):
    """Only the first operand has a tangent, so torch makes up zeros for the others."""
    sample = copied(sample)

    def function(first):
        return [it for it in tree_leaves(op(first, *sample.args, **sample.kwargs)) if torch.is_floating_point(it)]

    return tree_leaves(torch.func.jvp(function, (sample.input,), (torch.randn_like(sample.input),)))


def outcome(run, op, sample):
    """What `run` gives, or its error."""
    torch.default_generator.manual_seed(0)
    try:
        return run(op, sample)
    except Exception as error:
        return [f"{type(error).__name__}: {str(error)[:60]}"]


def differences(ops, dtype, run, context, *, most_samples):
    """The names of the ops whose outcome the meter changes, and the notices that it gave."""
    found, notices = [], []
    warnings.simplefilter("ignore")
    for op in ops:
        if dtype not in op.supported_dtypes("cpu") or "empty" in op.name or "resize" in op.name:
            continue
        torch.default_generator.manual_seed(0)
        samples = list(op.sample_inputs("cpu", dtype, requires_grad=run is not results and op.supports_autograd))
        if op.name == "linalg.lstsq":  # Its default driver gives other bits from call to call.
            samples = [sample for sample in samples if sample.kwargs.get("driver") not in (None, "gelsy")]
        samples = samples[:: max(1, len(samples) // most_samples)]
        with context():
            plain = [outcome(run, op, sample) for sample in samples]
            with capture() as trace:
                metered = [outcome(run, op, sample) for sample in samples]
            if [list(map(bits, it)) for it in plain] != [list(map(bits, it)) for it in metered]:
                found.append(op.full_name)
        notices += trace.notices
    return found, notices
