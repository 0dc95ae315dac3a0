"""Evidence that a guarded value varies: it changed during the test, or the user's code assigns it."""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pytest_torchtrace.facts.backend import caller_files_of, callers_of
from pytest_torchtrace.facts.guards.assignments import Assignment, assignments_in
from pytest_torchtrace.facts.guards.reading import Guard, changed_sources, guards_of
from pytest_torchtrace.facts.guards.subjects import KEY_OF, Home, Subject
from pytest_torchtrace.trace.compiles import Compile
from pytest_torchtrace.trace.places import Place, is_framework, is_installed

_SETS_A_FLAG = re.compile(r"= *(True|False) *(#|$)")
_ON_ANOTHER_OBJECT = re.compile(r"(?<!\bself)\.(\w+)(?:\[.*\])? *(?:[-+*/|&%]|//)?=(?!=)")


@dataclass(frozen=True)
class Variation:
    evidence: str
    place: Place | None = None


@dataclass(frozen=True)
class _Target:
    """The attribute or variable that holds a guarded value, and the keys from there to the value."""

    name: str
    keys: tuple[object, ...]
    home: Home
    is_length: bool
    reader: Place | None
    holder_name: str = ""  # As the compiled code calls the object whose attribute it is.


def variation_of(guard: Guard, compile: Compile) -> Variation | None:
    found = _in_other_compiles(guard, compile) or _in_source(guard, compile)
    return found or _on_its_own_line(guard) or _at_the_end(guard, compile)


def _on_its_own_line(guard: Guard) -> Variation | None:
    """For a log from another machine, whose source is not here."""
    return Variation(f"{guard.place.function} assigns it", guard.place) if guard.place and guard.is_assigned else None


def _at_the_end(guard: Guard, compile: Compile) -> Variation | None:
    source = f"os.environ[{guard.variable!r}]" if guard.variable else guard.raw_source
    return Variation("it changed during the test") if source in changed_sources(compile) else None


def _in_other_compiles(guard: Guard, compile: Compile) -> Variation | None:
    for direction in ("previous", "next"):
        other = getattr(compile, direction)
        while other is not None:
            values = _values_in(other, guard) if other.function == compile.function else []
            if values and guard.value not in values:
                shown = "" if guard.is_secret or len(values[0]) > 40 else f", to or from {values[0]}"
                return Variation(f"it changed during the test{shown}")
            other = getattr(other, direction)
    return None


def _values_in(compile: Compile, guard: Guard) -> list[str]:
    alike = (it for it in guards_of(compile) if it.raw_source == guard.raw_source and it.category == guard.category)
    symbols = (record.fields for record in compile.records if record.kind == "create_symbol")
    dynamic = (it for it in symbols if it.get("source") in (guard.raw_source, f"___as_tensor({guard.raw_source})"))
    return [it.value for it in alike] + [str(it.get("val")) for it in dynamic]


def _in_source(guard: Guard, compile: Compile) -> Variation | None:
    target = _target(guard, compile)
    if target is None:
        return None
    stack = compile.resolve(compile.start.fields.get("stack") or ()) if compile.start else []
    # Torch's stack lacks the function that made the call, which is often the test.
    callers = zip(caller_files_of(compile), callers_of(compile), strict=False)
    stack = [*stack, *(Place(file, 0, name.rpartition(".")[2]) for file, name in callers)]
    stack = [place for place in stack if not is_framework(place.file) and not is_installed(place.file)]
    running = {place.function for place in stack}
    own = [place.file for place in (target.reader, compile.place) if place]
    own += [target.home.file, *(file for file, _ in target.home.classes), *(place.file for place in stack)]
    near = list(dict.fromkeys(file for file in own if file and not is_framework(file)))
    candidates = (found for file in near for found in assignments_in(file) or ())
    for found in (*candidates, *_far_assignments(target, near)):
        # What another test does to an object of its own says nothing about this one.
        is_foreign = found.outermost.startswith("test") and found.outermost not in running and not found.own_class
        if _is_switch(guard, target, found.place):
            continue
        if _writes_to(found, target) and not (is_foreign and target.home.kind != "module"):
            return Variation(f"{found.place.function} {'resizes' if found.resizes else 'assigns'} it", found.place)
    return None


def _is_switch(guard: Guard, target: _Target, setter: Place) -> bool:
    """A library's `disable_checks()` or class decorator runs once, if at all, and costs at most one more compile."""
    is_flag = guard.value in ("True", "False")
    is_set_once = target.home.kind == "class" or (target.home.kind == "module" and _SETS_A_FLAG.search(setter.code))
    return bool(is_flag and is_set_once and not (target.reader and target.reader.function == setter.function))


def _target(guard: Guard, compile: Compile) -> _Target | None:
    subject = guard.subject.parent if KEY_OF.fullmatch(guard.raw_source) else guard.subject
    reader, is_length = guard.place, guard.category == "length"
    if guard.variable:
        return _Target("environ", (guard.variable,), Home("module", name="os"), False, reader)
    if subject is None or not subject.source:
        return None
    holder = subject.holder
    steps = [one.step for one in subject.path if one.source != "G" and "___unnamed_scope" not in str(one.step.key)]
    named = max((index for index, step in enumerate(steps) if step.is_attribute), default=0)
    name, keys = str(steps[named].key), tuple(step.key for step in steps[named + 1 :])
    if holder is None:
        code = compile.code_place or Place("", 0)
        file = reader.file if reader and "___unnamed_scope" in subject.source else code.file
        home = Home("module" if subject.is_global else "function", name=Path(file).stem, file=file, line=code.line)
        return _Target(name, keys, home, is_length, reader)
    home = holder.home or _home_by_type(holder, reader)
    if name == "cell_contents":
        cell = steps[named - 1].key
        name = home.names[cell] if isinstance(cell, int) and cell < len(home.names) else ""
    return _Target(name, keys, home, is_length, reader, holder_name=str(holder.step.key))


def _home_by_type(holder: Subject, reader: Place | None) -> Home:
    """A plain log does not say where an object is defined. Most are read in that file."""
    file = reader.file if reader else ""
    if holder.type == "module":
        return Home("module", name=str(holder.step.key).rpartition("_dot_")[2].removeprefix("__import_"), file=file)
    return Home("instance", name=holder.type.rpartition(".")[2], file=file)


def _writes_to(found: Assignment, target: _Target) -> bool:
    reader, home = target.reader, target.home
    in_reader = reader is not None and (found.place.file, found.place.function) == (reader.file, reader.function)
    if in_reader and reader and found.keys and not found.receiver and not target.is_length:
        # The function that reads an item may write it through a variable of any name.
        on_that_line = found.place.line == reader.line and found.keys[-1] is None and _reads_its_target(found)
        if target.keys and (on_that_line or found.keys[-1] == target.keys[-1]):
            return True
    if found.keys and not found.receiver and (found.name, *found.keys) == target.keys[-len(found.keys) - 1 :]:
        return True  # A dict of keyword arguments has the variable's name for a key.
    if found.name != target.name or not _keys_fit(found, target, any_key=in_reader):
        return False
    if found.own_class:
        if home.classes:
            return (found.place.file, found.own_class) in home.classes
        return home.kind == "instance" and not home.is_framework and (in_reader or found.own_class.endswith(home.name))
    if home.kind == "module":
        if found.receiver:
            return found.receiver.rpartition(".")[2] in (home.name, target.holder_name)
        return found.place.file == home.file if found.declared == "global" else not found.declared
    if found.receiver:
        return home.kind != "function" or (target.name not in home.names and bool(target.holder_name))
    in_scope = found.place.file == home.file and home.line in found.lines
    return home.kind == "function" and found.declared != "global" and (in_scope or in_reader)


def _reads_its_target(found: Assignment) -> bool:
    """`copy[key] = original[key]` guards the key, and changes neither it nor the original."""
    code = found.place.code
    return bool(re.search(r"\] *[-+*/%|&^@]+=", code)) or len(re.findall(rf"\b{re.escape(found.name)}\b", code)) > 1


def _keys_fit(found: Assignment, target: _Target, *, any_key: bool) -> bool:
    """Registries are filled under computed keys, once. So such a key counts only where the value is read."""
    if found.resizes and not target.is_length:
        return False
    depth = len(target.keys)
    if target.is_length and len(found.keys) == depth + 1 and found.keys[-1] is None and any_key:
        return all(ours in (None, theirs) for ours, theirs in zip(found.keys, target.keys, strict=False))
    if len(found.keys) > depth or (found.resizes and len(found.keys) < depth):
        return False
    return all(
        any_key if ours is None else ours == theirs for ours, theirs in zip(found.keys, target.keys, strict=False)
    )


def _far_assignments(target: _Target, near: list[str]) -> Iterator[Assignment]:
    """From the rest of the project. Nothing there says what type an object has, so a name alone is not enough."""
    lines = (line for file in near for line in linecache.getlines(file))
    imported = {word for line in lines if "import " in line for word in re.findall(r"\w+", line)}
    for file in _project_files(near):
        if str(file) in near or target.name not in _names_assigned(file, file.stat().st_mtime_ns):
            continue
        text = "".join(linecache.getlines(str(file)))
        knows_it = file.stem in imported or bool(
            target.home.name and re.search(rf"\b{re.escape(target.home.name)}\b", text)
        )
        for found in assignments_in(str(file)) or ():
            if found.receiver and (knows_it or found.is_augmented or found.receiver.endswith(f".{target.holder_name}")):
                yield found


def _project_files(near: Iterable[str]) -> list[Path]:
    """The packages and folders of these files, from the disk: what is imported follows the selection of tests."""
    folders: dict[Path, str] = {}
    for file in (Path(file) for file in near if not is_installed(file)):
        packages: list[Path] = []
        for folder in file.parents if file.is_file() else ():
            if not (folder / "__init__.py").is_file():
                folders.update({packages[-1]: "**/*.py"} if packages else {folder: "*.py"})
                break
            packages.append(folder)
    return sorted({file for folder, pattern in folders.items() for file in folder.glob(pattern) if file.is_file()})


@lru_cache(maxsize=16384)
def _names_assigned(file: Path, modified: int) -> frozenset[str]:
    """Far quicker than parsing. `modified` only makes the cache forget an edited file."""
    try:
        return frozenset(_ON_ANOTHER_OBJECT.findall(file.read_text(encoding="utf-8", errors="replace")))
    except OSError:
        return frozenset()
