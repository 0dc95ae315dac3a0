"""The differences between two pieces of JSON data, by path."""

from __future__ import annotations

import math
from typing import Any

from deepdiff import DeepDiff
from deepdiff.operator import BaseOperator


class _WithinTolerance(BaseOperator):
    """Of deepdiff's own tolerances, `math_epsilon` is absolute, and the logarithmic one takes 0.5 for 2."""

    def __init__(self, rel: float) -> None:
        super().__init__(types=[int | float])  # type: ignore[list-item]
        self.rel = rel

    def give_up_diffing(self, level: Any, diff_instance: Any) -> bool:
        are_flags = isinstance(level.t1, bool) or isinstance(level.t2, bool)
        return not are_flags and math.isclose(level.t1, level.t2, rel_tol=self.rel)


def differences(old: Any, new: Any, rel: float | None) -> list[str]:
    tree = DeepDiff(
        old,
        new,
        view="tree",
        ignore_nan_inequality=True,
        ignore_private_variables=False,
        ignore_type_in_groups=[(int, float)],
        custom_operators=[_WithinTolerance(rel)] if rel else [],
    )
    found = []
    for kind, levels in tree.items():
        for level in levels:
            if kind.endswith("added"):
                found.append(f"{level.path()} is new: {level.t2!r}")
            elif kind.endswith("removed"):
                found.append(f"{level.path()} is gone, was {level.t1!r}")
            else:
                found.append(f"{level.path()} is {level.t2!r}, was {level.t1!r}")
    return found
