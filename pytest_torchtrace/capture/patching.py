"""Changes to torch that are undone when an `ExitStack` closes."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from types import CodeType
from typing import Any, TypeVar

from pytest_torchtrace.capture.import_watcher import ImportWatcher
from pytest_torchtrace.capture.reporting import reported

_F = TypeVar("_F", bound=Callable[..., Any])
_ABSENT = object()


def replace(undo: ExitStack, owner: Any, name: str, value: object) -> None:
    """Set an attribute that must already exist, so that a renamed private hook is noticed and not ignored."""
    getattr(owner, name)
    own = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    if own is _ABSENT:
        undo.callback(_remove, owner, name)
    else:
        undo.callback(setattr, owner, name, own)


def _remove(owner: Any, name: str) -> None:
    with suppress(AttributeError):  # Someone has put back an earlier state, which lacks it too.
        delattr(owner, name)


def force_config(undo: ExitStack, config: Any, name: str, value: object) -> None:
    """Unlike `config.patch`, this wins over environment variables and holds in every thread."""
    entry = config._config[name]
    undo.callback(setattr, entry, "env_value_force", entry.env_value_force)
    entry.env_value_force = value


def when_imported(undo: ExitStack, name: str, patch: Callable[[Any], None]) -> None:
    """Patch a module now, or as soon as the test imports it. Importing it ourselves would cost every test seconds."""

    def patch_or_report(module: Any) -> None:
        with reported(f"What {name} compiles"):  # A missing hook must not fail the user's import.
            patch(module)

    watcher = ImportWatcher(name, patch if name in sys.modules else patch_or_report)
    undo.callback(watcher.stop)
    watcher.start()


def hidden_from_dynamo(function: _F) -> _F:
    """Called from a compiled function, ours would be compiled as if it were the user's code.

    `torch.compiler.disable` would do, but it imports Dynamo, which a test of a Triton kernel does not need.
    """
    if "torch" in sys.modules:
        _skip(function.__code__)
    return function


@cache  # Dynamo's reset leaves this mark alone.
def _skip(code: CodeType) -> None:
    from torch._C._dynamo import eval_frame

    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(code, eval_frame._FrameExecStrategy(skip, skip))
