"""Which of a compile's tensors belong to the code under test. Their sizes are the code's doing, and not the test's."""

from __future__ import annotations

import re

from pytest_torchtrace.facts.backend import caller_files_of
from pytest_torchtrace.facts.guards.reading import Guard, guards_of
from pytest_torchtrace.facts.guards.stored import generic_source
from pytest_torchtrace.trace.compiles import Compile

_OUTERMOST_MODULE = re.compile(r"[LG]\[.*?(?=\._(?:modules|parameters|buffers)\[)")


def owned_by_the_code(compile: Compile) -> list[str]:
    """Modules under any other name than `self`, and the global tensors of other files than the test's."""
    test_file = caller_files_of(compile)[-1:]
    owned = set()
    for guard in (guard for guard in guards_of(compile) if guard.category == "tensor"):
        if module := _OUTERMOST_MODULE.match(guard.raw_source):
            owned.add(guard.namer(module[0], generic=True))
        elif test_file and guard.subject.is_global and _file_of_global(guard, compile) not in ("", *test_file):
            owned.add(generic_source(guard))
    return sorted(name for name in owned if name.partition(".")[0] != "self")


def _file_of_global(guard: Guard, compile: Compile) -> str:
    homes = (above.home for above in guard.subject.ancestors())
    frame_file = compile.code_place.file if compile.code_place else ""
    return next((home.file for home in homes if home and home.kind == "module"), frame_file)
