"""Our own faults must never break the user's compile, and must never go unseen."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from pytest_torchtrace.capture.emit import emit_notice


@contextmanager
def reported(feature: str) -> Iterator[None]:
    """Turn an exception in the block into a notice."""
    try:
        yield
    except Exception as error:
        emit_notice(f"{feature} could not be recorded: {type(error).__name__}: {error}")
