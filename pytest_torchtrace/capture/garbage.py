"""Keep short-lived objects from setting off the garbage collector."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_YOUNG_OBJECTS = 200_000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Objects that outlive a few collections bring on a full one, which has to walk all of torch."""
    thresholds = gc.get_threshold()
    if not 0 < thresholds[0] < _YOUNG_OBJECTS:  # The user's choice, or a block around this one.
        yield
        return
    gc.set_threshold(_YOUNG_OBJECTS)
    try:
        yield
    finally:
        gc.set_threshold(thresholds[0])
