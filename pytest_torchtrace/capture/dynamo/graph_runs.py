"""In a distributed job, record the order in which the compiled graphs run.

torch's own switch for this covers only Inductor, loses the compile ids on a cache hit, and logs nothing until its block
ends, which a rank that hangs never sees.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch._dynamo
import torch.distributed as dist
from torch._guards import CompileContext

from pytest_torchtrace.capture.emit import emit, emit_notice
from pytest_torchtrace.capture.patching import Original, Patches
from pytest_torchtrace.trace.graph_order import GRAPH_RUN

MAX_RUNS = 2000


class _Runs:
    def __init__(self) -> None:
        self.left = MAX_RUNS

    def stop(self) -> None:
        self.left = 0

    def recorded(self, graph: Callable[..., Any], compile_id: object) -> Any:
        world = "0" if "fake" in str(dist.get_backend()) else str(dist.get_world_size())

        def run(*args: Any, **kwargs: Any) -> Any:
            if self.left > 0:
                self.left -= 1
                emit(GRAPH_RUN, world, compile_id=compile_id)
                if not self.left:
                    emit_notice(f"the order in which graphs run is recorded for the first {MAX_RUNS:,} runs only")
            return graph(*args, **kwargs)

        return torch._dynamo.disable(run)


def install(patches: Patches) -> None:
    def install_global(original: Original, output: Any, name: str, value: Any, /) -> Any:
        if name.startswith("__compiled_fn") and not output.export and _has_peers():
            value = runs.recorded(value, CompileContext.current_compile_id())
        return original(output, name, value)

    runs = _Runs()
    patches.callback(runs.stop)
    patches.wrap("OutputGraph.install_global_unsafe", install_global)


def _has_peers() -> bool:
    return bool(dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1)
