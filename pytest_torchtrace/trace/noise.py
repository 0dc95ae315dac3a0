"""Text that differs between two runs of the same program."""

from __future__ import annotations

import re

_PATH = re.compile(
    r"(?:(?<![\w.:/\\>)\]*])(?:\.{0,2}/|[A-Za-z]:\\+))(?:[^\s'\"/\\:,()\[\]]+[/\\]+)+([^\s'\"/\\:,()\[\]]*)"
)
_QUOTED_FILE = re.compile(r'(File ")[^"\n]*[/\\]')  # Its folders may hold blanks.
_DECIMAL = re.compile(r"(_|[\w\]]\[|id[=(:] ?|_id\([^()]*, )?(?<![\d.])(\d{10,15})(?![\d.])")
_IDENTITIES = (
    (re.compile(r"\x1b\[[0-9;]*m"), ""),
    (re.compile(r"\b0x[0-9a-fA-F]{8,16}\b"), "<address>"),
    (re.compile(r"[0-9a-f]{8}([-_])(?:[0-9a-f]{4}\1){3}[0-9a-f]{12}"), "<uuid>"),
    (re.compile(r"<(class|enum) '(?:[\w.<>]+\.)?(\w+)'>"), r"<\1 '\2'>"),
    (re.compile(r"<(?:[\w.]|<locals>)+\.(\w+) object at "), r"<\1 object at "),
    (re.compile(r"\b(?:\w+\.)+<locals>\."), ""),
    (re.compile(r"(?:torch_dynamo_resume_in_)+(\w+?)(?:_at_\d+)+\b"), r"\1"),
    (re.compile(r"\b(__compiled_fn|__resume_at|__builtins_dict__)(?:_\d+)+"), r"\1"),
    (re.compile(r"(<address>)_c\d+"), r"\1"),
    (re.compile(r"<eval_with_key>\.\d+"), "<eval_with_key>"),
    (re.compile(r"\b(call_id|kernel_idx|constant_args_idx|hook_id|graph_id)('?\s*[:=]\s*)\d+"), r"\1\2<n>"),
    (re.compile(r"(device\(type='\w+'), index=\d+\)"), r"\1)"),
    (re.compile(r"(['\"](?:cuda|xpu):)\d+(?=['\"])"), r"\g<1>0"),
)
_CIRCUMSTANCES = (
    (re.compile(r"^os\.environ\[.*\n", re.MULTILINE), ""),
    (re.compile(r"(\.pyi?):\d+"), r"\1"),
    (re.compile(r"(\.pyi?\"?),? line \d+"), r"\1"),
    (re.compile(r"AOT ID: \['\d+_"), "AOT ID: ['"),
    (re.compile(r"\b\d{4}-\d\d-\d\d[T _]\d\d[:_]\d\d[:_]\d\d(?:[._]\d+)?"), "<time>"),
    (re.compile(r"\b\d+(?:\.\d+)?(?:e-?\d+)? ?(?:[nuµm]s|(?:milli|micro|nano)?seconds?|secs?)\b"), "<duration>"),
    (re.compile(r"\b\d+\.\d+ ?s\b"), "<duration>"),
    (re.compile(r"\b(pid[ =:]+)\d+", re.IGNORECASE), r"\1<n>"),
    (re.compile(r"(\"num_threads\": ?)\d+"), r"\1<n>"),
    (re.compile(r"\b(?=[a-z]*\d)[a-z2-7]{51,52}\b|\b(?=\d*[a-f])[0-9a-f]{32,64}\b"), "<hash>"),
    (re.compile(r"\btmp[a-z0-9_]{8}\b"), "<temporary>"),
)


def without_identities(text: str) -> str:
    """Drops addresses, folders and torch's counters. Safe on code, whose other numbers all matter."""
    if "/" in text or "\\" in text:
        text = _PATH.sub(r"<path>/\1", text)
    text = _DECIMAL.sub(_address, text)
    for pattern, replacement in _IDENTITIES:
        text = pattern.sub(replacement, text)
    return text


def _address(match: re.Match[str], in_code: bool = True) -> str:
    """Away from the places where torch puts one, a number must look just like an address: most are constants."""
    place, number = match[1] or "", int(match[2])
    is_in_heap = 2**46 <= number < 2**48
    # One address in 625 ends in four zeros, so it takes more to make a constant where addresses are likely.
    zeros = 8 if is_in_heap and (place or not in_code) else 4
    is_round = number % 2**20 == 0 or number % 10**zeros == 0
    is_address = number % 8 == 0 and not is_round and (place or is_in_heap)
    return f"{place}<address>" if is_address else match[0]


def without_noise(text: str) -> str:
    """Also drops line numbers, times and hashes. For prose, and for artifacts whose form we do not know."""
    text = without_identities(_QUOTED_FILE.sub(r"\1<path>/", text))
    text = _DECIMAL.sub(lambda match: _address(match, in_code=False), text)
    for pattern, replacement in _CIRCUMSTANCES:
        text = pattern.sub(replacement, text)
    return text
