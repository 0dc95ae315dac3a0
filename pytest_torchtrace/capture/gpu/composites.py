"""Ops that torch builds from other ops on a GPU than on a CPU. Only fake tensors can take the GPU's way here.

The conditions are from Dropout.cpp, SoftMax.cpp, group_norm.cpp and layer_norm.cpp in aten/src/ATen/native.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake

from pytest_torchtrace.capture.patching import Original, Patches, hidden_from_dynamo, when_imported

_aten = torch.ops.aten
_ON_A_GPU = SimpleNamespace(device=SimpleNamespace(type="cuda"))


def override(patches: Patches, name: str, kernel: Callable[..., Any]) -> None:
    """Have `kernel(original, *args, **kwargs)` called for an op that is made of other ops."""
    original = torch.library.get_kernel(f"aten::{name}", "CPU")

    @hidden_from_dynamo
    def call(keys: Any, /, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with torch._C.DisableTorchFunction():
            return kernel(partial(original.call_boxed, keys), *args, **kwargs)

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That a kernel is overridden.
        aten_library(patches).impl(name, call, "CompositeImplicitAutograd", with_keyset=True)


def build_as_on_a_gpu(patches: Patches) -> None:
    override(patches, "dropout", _drop_out)
    override(patches, "group_norm", _normalise_groups)
    override(patches, "softmax.int", partial(_softmax, _aten._softmax))
    override(patches, "log_softmax.int", partial(_softmax, _aten._log_softmax))
    _keep_rms_norm_whole(patches)
    when_imported(patches, "torch.nn.attention.flex_attention", partial(_let_flex_attention_train, patches))


def aten_library(patches: Patches) -> Any:
    """Its kernels stay until `patches` closes."""
    library = torch.library.Library("aten", "IMPL")
    patches.callback(library._destroy)
    return library


def _drop_out(original: Original, tensor: Any, p: float, train: bool) -> Any:
    """A GPU has one kernel for it, and keeps the mask as booleans."""
    is_fused = train and 0 < p < 1 and is_fake(tensor)
    return _aten.native_dropout(tensor, p, train)[0] if is_fused else original(tensor, p, train)


def _normalise_groups(original: Original, tensor: Any, /, *args: Any) -> Any:
    """A GPU has no kernel for channels-last, so it copies such an input, and the result has lost that layout."""
    return original(tensor.contiguous() if is_fake(tensor) else tensor, *args)


def _softmax(kernel: Original, original: Original, tensor: Any, dim: int, dtype: Any = None) -> Any:
    """A GPU reads float16 and writes float32 in one kernel, without a copy between."""
    is_widened = tensor.dtype == torch.float16 and dtype == torch.float32 and is_fake(tensor)
    return kernel(tensor, dim, True) if is_widened else original(tensor, dim, dtype)


def _keep_rms_norm_whole(patches: Patches) -> None:
    """Autograd takes an op apart on a device that has no kernel for it, and then keeps its steps in float32."""
    from torch._decomp import decomposition_table

    forward, backward = _aten._fused_rms_norm.default, _aten._fused_rms_norm_backward.default
    library = aten_library(patches)
    library.impl(forward, partial(forward._op_dk, torch.DispatchKey.CompositeImplicitAutograd), "CPU")
    library.impl(backward, decomposition_table[backward], "CPU")


def _let_flex_attention_train(patches: Patches, flex_attention: Any) -> None:
    """On a CPU it refuses gradients, and keeps nothing for a backward. Dynamo traces these two functions."""
    choose_options = flex_attention._apply_kernel_options

    def choose_as_on_a_gpu(query: Any, key: Any, value: Any, /, *args: Any) -> Any:
        return choose_options(_ON_A_GPU, _ON_A_GPU, _ON_A_GPU, *args)

    patches.replace("_validate_device", lambda query, key, value: None)
    patches.replace("_apply_kernel_options", choose_as_on_a_gpu)
