"""The backend that a graph was given to, with its mode and options."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec

from pytest_torchtrace.facts.aten import BACKEND
from pytest_torchtrace.facts.fact import CompileFact, Pair
from pytest_torchtrace.facts.findings import SEVERITIES, Finding, Severity
from pytest_torchtrace.records import names
from pytest_torchtrace.trace.compiles import Compile

_GENERATE_NO_CODE = ("eager", "aot_eager")


class _Logged(msgspec.Struct):
    name: str = ""
    mode: str = ""
    options: list[str] = []
    keywords: list[str] = []
    defaults: list[str] = []
    enums: dict[str, str] = {}
    has_autocast: bool = False
    callers: list[str] = []
    caller_files: list[str] = []


def _logged(compile: Compile) -> _Logged:
    record = compile.last(names.BACKEND)
    return msgspec.json.decode(record.text, type=_Logged) if record else _Logged()


def keywords_of(compile: Compile) -> list[str]:
    """The arguments that the compiled function was given by keyword."""
    return compile.derive("keywords", lambda _: _logged(compile).keywords) or []


def defaults_of(compile: Compile) -> list[str]:
    """The arguments that the call of the compiled function left at their defaults."""
    return compile.derive("defaults", lambda _: _logged(compile).defaults) or []


def enums_of(compile: Compile) -> dict[str, str]:
    """The members of enums that the compiled function was given, by argument."""
    return compile.derive("enums", lambda _: _logged(compile).enums) or {}


def has_autocast(compile: Compile) -> bool:
    return bool(compile.derive("autocast", lambda _: _logged(compile).has_autocast))


def callers_of(compile: Compile) -> list[str]:
    """The user's functions that were running, uncompiled, when the compiled function was called."""
    return compile.derive("callers", lambda _: _logged(compile).callers) or []


def caller_files_of(compile: Compile) -> list[str]:
    return compile.derive("caller files", lambda _: _logged(compile).caller_files) or []


class BackendFact(CompileFact[str]):
    name = key = "backend"
    stores = str
    empty = ""
    hooks = ("uses",)

    def read(self, compile: Compile) -> str:
        logged = _logged(compile)
        settings = [f"mode {logged.mode}", *logged.options] if logged.mode else logged.options
        return f"{logged.name} ({', '.join(settings)})" if settings else logged.name

    def compare(self, old: str, new: str, pair: Pair) -> Iterator[Finding]:
        if not old or not new:  # A frame without a graph has no backend, and a log that torch wrote alone names none.
            return
        severity: Severity = "change"
        if old.partition(" ")[0] == "inductor" and new.partition(" ")[0] in _GENERATE_NO_CODE:
            severity = "regression"
        yield BACKEND.finding(severity, f"{pair.function} is compiled by {new}, was {old}", place=pair.place)


BACKEND_NAME = BackendFact()


def one_about_the_backend(findings: list[Finding]) -> list[Finding]:
    """Other facts notice another backend too. The first finding names it, and takes the worst severity."""
    about = [found for found in findings if found.kind == BACKEND]
    if len(about) < 2:
        return findings
    severity = min((found.severity for found in about), key=SEVERITIES.index)
    return [msgspec.structs.replace(about[0], severity=severity), *(it for it in findings if it not in about)]
