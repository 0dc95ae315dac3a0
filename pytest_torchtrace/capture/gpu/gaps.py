"""Say what could not be predicted, so that it never counts as having no kernels."""

from __future__ import annotations

import re

import msgspec

from pytest_torchtrace.capture.emit import emit_notice
from pytest_torchtrace.capture.gpu.targets import Target
from pytest_torchtrace.capture.triton.triton_compiles import emit_labelled
from pytest_torchtrace.facts.kernels.triton_builds import NOT_PREDICTED, NotPredicted

INTERPRETER_IS_ON = (
    "TRITON_INTERPRET is set, so Triton compiles nothing. Unset it: the target runs the interpreter itself"
)
_LONGEST_REASON = 300


class Unpredictable(Exception):
    """Its message is the whole reason."""


def reason_for(error: BaseException) -> str:
    """One line, without the paths and addresses that would make a snapshot differ between machines."""
    text = " ".join(str(error).strip().splitlines()[:2])
    text = re.sub(r"0x[0-9a-f]{6,}|(?:/[\w.+-]+){2,}(?::\d+)?", "...", " ".join(text.split()))[:_LONGEST_REASON]
    return text if isinstance(error, Unpredictable) else f"{type(error).__name__}: {text}"


def report_gap(target: Target, subject: str, reason: str, *, phase: str = "forward", kernel: str = "") -> None:
    gap = NotPredicted(target.name, reason, phase, kernel)
    emit_labelled(NOT_PREDICTED, msgspec.json.encode(gap).decode(), "json", predicted=target.name)
    emit_notice(f"{subject} cannot be predicted for {target.name}: {reason}")
