"""Two things that wrapping Triton needs: to wait for its import, and to stay out of Dynamo's sight."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, TypeVar

from pytest_torchtrace.capture.reporting import reported

_F = TypeVar("_F", bound=Callable[..., Any])


def when_imported(undo: ExitStack, name: str, patch: Callable[[Any], None]) -> None:
    """Patch a module now, or as soon as the test imports it. Importing it ourselves would cost every test seconds."""
    module = sys.modules.get(name)
    if module is not None:
        patch(module)
    else:
        watcher = _ImportWatcher(name, patch)
        sys.meta_path.insert(0, watcher)
        undo.callback(watcher.stop)


class _ImportWatcher:
    """A finder that lets the others find the module, and a loader that lets theirs load it."""

    def __init__(self, name: str, patch: Callable[[Any], None]) -> None:
        self._name, self._patch = name, patch
        self._loader: Any = None

    def stop(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next((spec for finder in later if (spec := finder.find_spec(name, path, target))), None)
        if spec is not None and spec.loader is not None:
            self._loader, spec.loader = spec.loader, self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: Any) -> Any:
        return self._loader.create_module(spec)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        if self in sys.meta_path:
            self.stop()
            with reported(f"What {self._name} compiles"):  # A missing hook must not fail the user's import.
                self._patch(module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


def hidden_from_dynamo(function: _F) -> _F:
    """After a graph break Dynamo would compile our wrapper as if it were the user's code.

    `torch.compiler.disable` would do, but it imports Dynamo, which a test of a Triton kernel does not need.
    """
    if "torch" in sys.modules:
        from torch._C._dynamo import eval_frame

        skip = eval_frame._FrameAction.SKIP
        eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function
