"""The `recompile_reasons` artifact: for each cached compile, the first check that the new call failed."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from functools import lru_cache

from pytest_torchtrace.trace.places import Place, places_in_traceback

_ID = r"!?[\d-]+(?:/[\d-]+)+"
_ENTRY = re.compile(rf'^"?(?={_ID}: )', re.MULTILINE)
_PREFIX = re.compile(rf"({_ID}): ?")
_STRING = r"'(?:\\.|[^'\\\n])*'|\"(?:\\.|[^\"\\\n])*\""
# With TORCH_LOGS=recompiles_verbose, further failed checks follow the first after "; ".
_END_OF_CHECK = re.compile(rf"{_STRING}|(?P<end>\s# | \(HINT: |; |, type=<|\n)")
_LOCAL = re.compile(r"(?<![\w.])L\['([^']*)'\]")


@dataclass(frozen=True)
class Reason:
    compile_id: str  # The cached compile whose guard failed; "" in logs that do not say.
    check: str  # As torch words it, without comments, and with `x` for `L['x']`. "" if every guard passed.
    stack: tuple[Place, ...] = ()  # Where the guard was made. torch 2.9 does not log it.


def parse_reasons(payload: str) -> list[Reason]:
    """The reasons in torch's order, which starts with the compile that was used last."""
    return [_reason(entry) for entry in _entries(payload)]


@lru_cache(maxsize=4096)  # The compiles of one function share most of their guards.
def bare_check(text: str) -> str:
    """A guard's text in the form that it has in a reason."""
    end = next((match.start() for match in _END_OF_CHECK.finditer(text) if match["end"]), len(text))
    return _LOCAL.sub(r"\1", text[:end]).strip()


def mask_strings(text: str) -> str:
    """The same text with the inside of each string literal blanked, so that patterns see only code."""
    return re.sub(_STRING, lambda match: f"'{'_' * (len(match[0]) - 2)}'", text)


def _entries(payload: str) -> list[str]:
    # The record says JSON, but from torch 2.13 a single reason is plain text, and several may not parse.
    text = payload.strip()
    if not text.startswith("["):
        return [text] if text else []
    try:
        return [str(entry) for entry in json.loads(text, strict=False)]
    except (ValueError, RecursionError):
        return [entry.rstrip('",\n').replace("\\n", "\n") for entry in _ENTRY.split(text.removesuffix("]"))[1:]]


def _reason(entry: str) -> Reason:
    prefix = _PREFIX.match(entry)
    text, _, stack = entry[prefix.end() if prefix else 0 :].partition("\nUser stack trace:\n")
    return Reason(prefix[1] if prefix else "", bare_check(text), tuple(places_in_traceback(stack)))
