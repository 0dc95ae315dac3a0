"""Graph breaks, read from Dynamo's explanation of each."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from itertools import takewhile

from pytest_torchtrace.records import names
from pytest_torchtrace.trace.compiles import Compile, per_compile
from pytest_torchtrace.trace.noise import without_noise
from pytest_torchtrace.trace.places import Place, innermost_user_place, is_framework, places_in_traceback

_HEADER = re.compile(r"Graph break in user code at (.+):(\d+)\n(?:Graph Break )?Reason: ")
_TITLE = re.compile(r"^(\S.*)\n +Explanation: (.*)", re.MULTILINE)
_ID = re.compile(r"/(gb\d+)\.html")
_HINT = re.compile(r"^ +Hint: (.*)", re.MULTILINE)
_PREAMBLE = re.compile(r"^(?:Encountered graph break when|Failed to handle graph break).*\n+")
# Torch 2.9 gives these no id.
_KNOWN_IDS = {"Data-dependent branching": "gb0170"}
# These repeat a break that has a record of its own or shows as a skipped frame, and the first only under TORCH_LOGS.
_REPEATS = ("Graph break: torch.compile cannot properly resume", "Graph break: skip: from user code", "WON'T CONVERT")


@dataclass(frozen=True)
class GraphBreak:
    id: str  # Such as "gb0170"; empty where torch gives none.
    reason: str
    function: str
    place: Place | None  # The innermost line outside torch.
    compile_id: str | None = None
    explanation: str = field(default="", repr=False)
    hint: str = field(default="", repr=False)
    stack: tuple[Place, ...] = field(default=(), repr=False)

    @property
    def site(self) -> tuple[str, str, int]:
        """The same for each record of one break: every caller logs it again, and so does every recompile."""
        return self.id or self.reason, self.place.file if self.place else "", self.place.line if self.place else 0


def parse_break(text: str, compile_id: str | None = None) -> GraphBreak | None:
    """None for a record that only repeats another. Raises ValueError for text that describes no break."""
    header = _HEADER.match(text)
    if header is None:
        if any(repeat in text[:400] for repeat in _REPEATS):
            return None
        raise ValueError(f"not a graph break: {text[:80]!r}")
    reason, _, traceback = text[header.end() :].partition("User code traceback:\n")
    traceback = re.split(r"^(?:Traceback|NoneType: None|NOTE: )", traceback, maxsplit=1, flags=re.MULTILINE)[0]
    return describe_break(reason, places_in_traceback(traceback) or [Place(header[1], int(header[2]))], compile_id)


def describe_break(reason: str, stack: list[Place], compile_id: str | None) -> GraphBreak:
    reason = _PREAMBLE.sub("", reason).partition("*** While handling this graph break")[0]
    titled = _TITLE.search(reason)
    title = titled[1] if titled else reason.strip().partition("\n")[0].removeprefix("Unsupported: ")
    title = without_noise(title.strip())[:160]
    identifier = match[1] if (match := _ID.search(reason)) else _KNOWN_IDS.get(title, "")
    place = innermost_user_place(stack) or (stack[-1] if stack else None)
    return GraphBreak(
        id=identifier,
        reason=title,
        function=place.function if place else "",
        place=place,
        compile_id=compile_id,
        explanation=without_noise(titled[2]) if titled else "",
        hint=hint[1] if (hint := _HINT.search(reason)) else "",
        stack=tuple(stack),
    )


@per_compile
def breaks_of(compile: Compile) -> list[GraphBreak]:
    """Those of every attempt."""
    records = [record for record in compile.records if record.name == names.BREAK]
    found = [compile.read(record, lambda record: parse_break(record.text, compile.id)) for record in records]
    breaks = [one for one in found if one] or _breaks_in_metrics(compile)
    return list({one.site: replace(one, function=_function_of(one, compile)) for one in breaks}.values())


def _function_of(found: GraphBreak, compile: Compile) -> str:
    own = compile.code_place
    if own and is_framework(own.file):
        # The stack also holds the callers of the compiled frame. A break in torch's own code is not theirs.
        inside = takewhile(lambda it: (it.file, it.function) != (own.file, own.function), reversed(found.stack))
        if all(place != found.place for place in inside):
            return compile.function
    return (compile.qualified(found.place) if found.place else "") or compile.function


def _breaks_in_metrics(compile: Compile) -> list[GraphBreak]:
    """A break that cannot be resumed from has no record on torch 2.9, and logs of 2024 have none at all."""
    metrics, place = compile.metrics, compile.code_place
    if metrics.get("fail_type") and compile.outcome == "skipped":
        if failed := place_of_failure(compile):
            place = Place(failed.file, failed.line, place.function if place and place.file == failed.file else "")
        return [describe_break(str(metrics.get("fail_reason")), [place] if place else [], compile.id)]
    reasons = metrics.get("restart_reasons")
    if "log_format_version" in metrics or not isinstance(reasons, list):
        return []
    return [describe_break(str(reason).strip("'"), [place] if place else [], compile.id) for reason in reasons]


def place_of_failure(compile: Compile) -> Place | None:
    """The line at which Dynamo gave up or raised, if torch has logged it."""
    file, line = compile.metrics.get("fail_user_frame_filename"), compile.metrics.get("fail_user_frame_lineno")
    return Place(file, line) if isinstance(file, str) and type(line) is int else None


def error_of(compile: Compile) -> str:
    """Why the frame fell back to eager, on one line."""
    if compile.outcome == "skipped":
        return breaks_of(compile)[0].reason if breaks_of(compile) else "Dynamo skipped the frame"
    if compile.outcome != "error":
        return ""
    kind = re.findall(r"\w+", str(compile.metrics["fail_type"]))[-1:]
    lines = [line.strip() for line in str(compile.metrics.get("fail_reason") or "").splitlines() if line.strip()]
    reason = " ".join(lines[: 2 if lines and lines[0].endswith(":") else 1])
    return without_noise(": ".join([*kind, reason]))[:200]
