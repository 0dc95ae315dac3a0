"""What runs when Python starts under a traced test, from `pytest_torchtrace.pth`.

Most such processes never import torch, so this module imports next to nothing and only waits for that import.
"""

from __future__ import annotations

import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# JSON: {"folders": [one for each process above that is listening], "options": {...}}. The .pth file names it too.
VARIABLE = "PYTEST_TORCHTRACE_PARENTS"


def on_startup() -> None:
    import os

    settings, born = os.environ[VARIABLE], time.time_ns()

    def follow() -> None:
        from pytest_torchtrace.capture.child import follow_from_startup

        follow_from_startup(settings, born)

    # In a virtual environment, `site` reads each .pth file twice.
    if not any(isinstance(finder, _AfterTorch) for finder in sys.meta_path):
        after_torch_import(follow)


def after_torch_import(callback: Callable[[], None]) -> None:
    if "torch" in sys.modules:
        callback()
    else:
        sys.meta_path.insert(0, _AfterTorch(callback))


class _AfterTorch:
    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "torch":
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, None) for finder in others if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        loader, execute = spec.loader, spec.loader.exec_module

        # The finder stays until the module runs: libraries call `find_spec("torch")` only to see that it is there.
        def exec_module(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == "torch" and self in sys.meta_path:
                sys.meta_path.remove(self)
                self._callback()

        loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec
