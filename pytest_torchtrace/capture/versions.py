"""Which torch is running, and whether it will compile at all."""

from __future__ import annotations

import os
import re
import sys
from functools import cache

NEWEST_TESTED = (2, 16)


@cache
def running_torch() -> tuple[int, int]:
    """The major and minor version, without importing torch."""
    version = getattr(sys.modules.get("torch"), "__version__", None)
    if version is None:
        from importlib.metadata import version as installed

        version = installed("torch")
    major, minor = re.findall(r"\d+", str(version))[:2]
    return int(major), int(minor)


def has_device(device: str) -> bool:
    module = getattr(sys.modules.get("torch"), device, None)
    return device == "cpu" or bool(getattr(module, "is_available", lambda: False)())


def why_compilation_is_off() -> str:
    """The switch that makes `torch.compile` run everything eagerly, if one is set."""
    for variable in ("TORCHDYNAMO_DISABLE", "TORCH_COMPILE_DISABLE"):
        if os.environ.get(variable) == "1":
            return f"{variable}=1"
    if getattr(sys.modules.get("torch._dynamo.config"), "disable", False):
        return "torch._dynamo.config.disable"
    stance = getattr(getattr(sys.modules.get("torch._dynamo.eval_frame"), "_stance", None), "stance", None)
    return f"torch.compiler.set_stance({stance!r})" if stance in ("force_eager", "eager_on_recompile") else ""
