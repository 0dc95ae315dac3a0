"""Move an ATen graph from the CPU to a fake `cuda:0`, in place. Only for a copy of the process."""

from __future__ import annotations

from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, in_kernel_invocation_manager
from torch.fx.node import map_aggregate

from pytest_torchtrace.capture.cost.lines import graph_modules
from pytest_torchtrace.capture.patching import Patches


def move_to_gpu(patches: Patches, gm: Any, inputs: Any) -> list[Any]:
    """Returns the moved inputs."""
    from torch._inductor import graph as lowering

    gpu = torch.device("cuda", 0)
    mode = detect_fake_mode(inputs) or FakeTensorMode(allow_non_fake_inputs=True)
    constants: dict[int, Any] = {}

    def move(value: Any) -> Any:
        if isinstance(value, torch.device):
            return gpu if value.type == "cpu" else value
        # Dynamo passes a Python float as such a tensor, which stays on the CPU beside a GPU too.
        if not isinstance(value, torch.Tensor) or (value.dim() == 0 and value.dtype == torch.float64):
            return value
        fake = value if isinstance(value, FakeTensor) else mode.from_tensor(value, static_shapes=True)
        # An alias keeps the storage, by which Inductor's passes tell views from copies.
        with torch.no_grad(), torch._C._EnablePythonDispatcher(), in_kernel_invocation_manager(fake.fake_mode):
            meta = torch.ops.aten.detach.default(fake)
        return FakeTensor(mode, meta, gpu)

    for module in graph_modules(gm):
        for node in module.graph.nodes:
            node.args, node.kwargs = map_aggregate((node.args, node.kwargs), move)
            if "val" in node.meta:
                node.meta["val"] = torch.utils._pytree.tree_map(move, node.meta["val"])
            if node.op == "get_attr":
                owner, _, name = node.target.rpartition(".")
                value = getattr(module.get_submodule(owner), name)
                if isinstance(value, torch.Tensor) and value.is_cpu and (fake := move(value)) is not value:
                    constants[id(fake)] = _with_device(value, gpu)
                    vars(module.get_submodule(owner))[name] = fake
        module.recompile()

    # Inductor writes small constants into the kernel, for which it has to see their values.
    fetch = lowering.getattr_recursive
    patches.replace("getattr_recursive", lambda *args: constants.get(id(found := fetch(*args)), found))
    return [move(value) for value in inputs]


def _with_device(tensor: Any, device: Any) -> Any:
    members = {"device": device, "__torch_function__": torch._C._disabled_torch_function_impl}
    members["__repr__"] = lambda self: repr(tensor)
    with torch._C._DisableTorchDispatch():
        return torch.Tensor._make_subclass(type("Constant", (torch.Tensor,), members), tensor)
