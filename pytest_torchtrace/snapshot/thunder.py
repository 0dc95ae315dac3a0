"""What a snapshot keeps of Thunder's work."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import msgspec

from pytest_torchtrace.trace.thunder import splits_of

if TYPE_CHECKING:
    from pytest_torchtrace.trace.compiles import Compile
    from pytest_torchtrace.trace.records import Record


class SplitFacts(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    op: str
    reason: str
    count: int = 1


def describe_splits(compile: Compile) -> tuple[SplitFacts, ...]:
    counts = Counter((split.op, split.reason) for split in splits_of(compile))
    return tuple(SplitFacts(op, reason, count) for (op, reason), count in sorted(counts.items()))


def canonical_thunder(record: Record) -> str | None:
    return None
