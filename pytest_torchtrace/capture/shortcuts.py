"""Work that Inductor's code generation repeats for nothing. The code comes out the same without it.

It only shows once the C++ build is gone, so it is skipped under `--torchtrace-no-build` alone.
"""

from __future__ import annotations

from contextlib import ExitStack, suppress
from typing import Any

from pytest_torchtrace.capture.patching import replace


def take_shortcuts(undo: ExitStack) -> None:
    for shortcut in (_leave_linear_indices, _set_up_dtype_rules_once):
        with suppress(ImportError, AttributeError):  # A torch without the part is only slower.
            shortcut(undo)


def is_linear(expression: Any) -> bool:
    """Whether it is a sum such as `32*x0 + x1 - 4`, which `sympy.simplify` hands back as it is."""
    import sympy  # type: ignore[import-untyped]

    if not isinstance(expression, sympy.Expr):
        return False
    terms = (term.as_coeff_Mul() for term in sympy.Add.make_args(expression))
    return all(factor.is_Integer and (rest.is_Symbol or rest is sympy.S.One) for factor, rest in terms)


def _leave_linear_indices(undo: ExitStack) -> None:
    """To choose a vector loop, Inductor simplifies every index, and sympy tries all that it knows on each."""
    import sympy

    simplify = sympy.simplify

    def simplify_unless_linear(expression: Any, *args: Any, **kwargs: Any) -> Any:
        return expression if is_linear(expression) else simplify(expression, *args, **kwargs)

    replace(undo, sympy, "simplify", simplify_unless_linear)


def _set_up_dtype_rules_once(undo: ExitStack) -> None:
    """The handler is a singleton, but Python runs its `__init__` again for every op of every kernel."""
    from torch._inductor.dtype_propagation import DtypePropagationOpsHandler
    from torch._inductor.utils import op_dtype_propagation_rules as rules

    initialise = DtypePropagationOpsHandler.__init__
    last: list[object] = []

    def initialise_if_changed(self: Any) -> None:
        if last != [self, len(rules)]:
            initialise(self)
            last[:] = [self, len(rules)]

    replace(undo, DtypePropagationOpsHandler, "__init__", initialise_if_changed)
