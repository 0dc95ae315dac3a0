"""Keeps users' text as text: test ids, source lines and payloads must not steer a terminal or a page."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from collections.abc import Sequence

# Control characters, line separators, the marks that reverse the reading order, and what UTF-8 cannot encode.
_UNSAFE = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff"
_IN_BLOCK = re.compile(f"[{_UNSAFE}]")
_IN_LINE = re.compile(f"[\n{_UNSAFE}]")


def one_line(text: str) -> str:
    """The text on one line, with every control character written out as its escape."""
    return _IN_LINE.sub(_written_out, text)


def printable(text: str) -> str:
    """Like `one_line`, but line feeds stay."""
    return _IN_BLOCK.sub(_written_out, text)


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def command_line(arguments: Sequence[str]) -> str:
    """A command that can be pasted into a shell, whatever a test's id holds."""
    return subprocess.list2cmdline(arguments) if os.name == "nt" else shlex.join(arguments)


def _written_out(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode("ascii")
