"""Whose objects a compile is guarded on. Torch prints how it reached each one, which does not say who owns it."""

from __future__ import annotations

import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import msgspec
from torch._guards import TracingContext

from pytest_torchtrace.capture.dynamo.frames import compiled_calls
from pytest_torchtrace.capture.dynamo.guard_values import Reached, Watch, attributes_of
from pytest_torchtrace.capture.emit import emit
from pytest_torchtrace.capture.patching import Original, Patches
from pytest_torchtrace.facts.guards.subjects import ENVIRONMENT_READ, OWNERS, Home, Owners
from pytest_torchtrace.trace.places import Place, innermost_user_place

_FRAMEWORKS = ("torch", "functorch", "triton", "numpy")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASS|KEY|CREDENTIAL|AUTH", re.IGNORECASE)


def install(patches: Patches) -> None:
    def build_then_describe(original: Original, manager: Any, guards: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(manager, guards, *args, **kwargs)
        reached = list(_reached(result[0], guards))
        emit(OWNERS, msgspec.to_builtins(_owners(reached)))
        watch.add(reached)
        if call := next(compiled_calls(), None):
            call.f_locals["cleanups"].append(watch.look)  # Dynamo runs these when the call returns.
        return result

    watch = Watch()
    patches.callback(watch.report_changes)
    patches.wrap("CheckFunctionManager.build_guards", build_then_describe)
    patches.wrap("InliningInstructionTranslator.build_inline_tracer", partial(_note_environment, watch))


def _reached(builder: Any, guards: Iterable[Any]) -> Iterator[Reached]:
    """Each object in the tree of guards. Torch has just read them all, so reading them again is safe."""
    seen: dict[str, Reached] = {}
    module = sys.modules.get(builder.scope["G"].get("__name__"))
    frames_module = Reached("G", module, None)
    for guard in guards:
        unseen: list[tuple[str, Any]] = []
        above = None
        source = guard.originating_source
        while source is not None and above is None:
            # Torch 2.9 has a method for the name, and finds a value by it.
            name, key = (source.name(),) * 2 if callable(source.name) else (source.name, source)
            above = seen.get(name)
            if above is None and name in builder._cached_guard_managers and not (unseen and unseen[-1][0] == name):
                unseen.append((name, key))
            source = getattr(source, "base", None)
        for name, key in reversed(unseen):
            printed = builder._cached_guard_managers[name].get_source()
            if above is None and name.startswith("G[") and module is not None:
                above = frames_module
            above = seen[name] = Reached(printed, builder.get(key), above)
            yield above


def _owners(reached: Iterable[Reached]) -> Owners:
    objects: dict[str, Home] = {}
    types: dict[str, Home] = {}
    secrets, hidden = _secrets(), []
    for source, value, _ in reached:
        kind = type(value)  # Not isinstance, which would run the user's `__class__`.
        if (text := _text(value)) and any(secret in text for secret in secrets):
            hidden.append(source)
        if issubclass(kind, ModuleType):
            objects[source] = _home("module", vars(value))
        elif kind is FunctionType:
            objects[source] = _home("function", value.__globals__)
        elif issubclass(kind, type):
            objects[source] = _home_of_class(value)
        elif kind.__module__ != "builtins" and (name := f"{kind.__module__}.{kind.__qualname__}") not in types:
            types[name] = _home_of_class(kind, value)
    return Owners(objects, types, tuple(hidden))


def _home(kind: Any, scope: Mapping[str, Any]) -> Home:
    name, file = str(scope.get("__name__", "")), str(scope.get("__file__") or "")
    package = name.partition(".")[0]
    is_standard = package in sys.stdlib_module_names and file.startswith(_STANDARD_LIBRARY)
    if package in _FRAMEWORKS or package in sys.builtin_module_names or is_standard:
        return Home(kind, is_framework=True)
    return Home(kind, name=name.rpartition(".")[2], file=file)


def _home_of_class(cls: type, instance: object = None) -> Home:
    kind: Any = "class" if instance is None else "instance"
    homes = [(base, _home(kind, _scope_of(base))) for base in cls.__mro__]
    if homes[0][1].is_framework:
        return homes[0][1]
    own = [(base, home) for base, home in homes if not home.is_framework]
    names = {name for base, _ in own for name in vars(base)}
    attributes = attributes_of(instance)
    tables = (attributes.get(table) for table in ("_modules", "_parameters", "_buffers"))
    names.update(attributes, *(table for table in tables if type(table) is dict))
    public = sorted(name for name in names if type(name) is str and not name.startswith("__"))
    return Home(kind, name=cls.__name__, file=own[0][1].file, names=tuple(public))


def _scope_of(cls: type) -> Mapping[str, Any]:
    """The globals of the file that defines a class."""
    scope = getattr(sys.modules.get(str(cls.__module__)), "__dict__", {"__name__": cls.__module__})
    if scope.get("__file__"):
        return scope
    methods = (it for it in vars(cls).values() if type(it) is FunctionType and it.__module__ == cls.__module__)
    return {"__name__": cls.__module__, "__file__": next((it.__code__.co_filename for it in methods), "")}


def _secrets() -> list[str]:
    """The values of the environment that are long or have a telling name. Short ones turn up by chance."""
    return [value for name, value in os.environ.items() if len(value) >= (6 if _SECRET_NAME.search(name) else 20)]


def _text(value: Any) -> str:
    if type(value) in (str, bytes):
        return os.fsdecode(value)
    items = value if type(value) in (tuple, list, set, frozenset) else ()
    return "\0".join(os.fsdecode(item) for item in items if type(item) in (str, bytes))


def _note_environment(
    watch: Watch, original: Original, parent: Any, function: Any, given: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """Torch guards a variable only where it is set, and gives a line of os.py for it."""
    tracer = original(parent, function, given, *args, **kwargs)
    if tracer.f_code is os._Environ.__getitem__.__code__ and given[-1].is_python_constant():
        stack = (Place(it.filename, it.lineno or 0, it.name, it.line or "") for it in TracingContext.extract_stack())
        if place := innermost_user_place(stack):
            name = str(given[-1].as_python_constant())
            watch.add_variable(name)
            emit(ENVIRONMENT_READ, {"name": name, "place": msgspec.to_builtins(place)})
    return tracer
