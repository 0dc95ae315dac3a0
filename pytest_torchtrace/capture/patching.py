"""Changes to torch that are undone when an `ExitStack` closes."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

_ABSENT = object()


def replace(undo: ExitStack, owner: Any, name: str, value: object) -> None:
    """Set an attribute that must already exist, so that a renamed private hook is noticed and not ignored."""
    getattr(owner, name)
    own = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    if own is _ABSENT:
        undo.callback(delattr, owner, name)
    else:
        undo.callback(setattr, owner, name, own)


def force_config(undo: ExitStack, config: Any, name: str, value: object) -> None:
    """Unlike `config.patch`, this wins over environment variables and holds in every thread."""
    entry = config._config[name]
    undo.callback(setattr, entry, "env_value_force", entry.env_value_force)
    entry.env_value_force = value
