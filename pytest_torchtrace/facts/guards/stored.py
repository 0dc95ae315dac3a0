"""What a snapshot keeps of a compile's inputs and guards."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from pytest_torchtrace.facts.fact import Stored
from pytest_torchtrace.facts.guards.reading import Guard, TensorGuard, unset_variables
from pytest_torchtrace.facts.guards.subjects import KEY_OF
from pytest_torchtrace.facts.guards.variation import has_varied
from pytest_torchtrace.trace.arithmetic import ordered, rounded
from pytest_torchtrace.trace.compiles import Compile
from pytest_torchtrace.trace.noise import without_identities
from pytest_torchtrace.trace.sources import without_paths

ALTERNATIVES = " | "
EQUALS = "== "  # Without it, YAML would put a second pair of quotes round every string.
ANY = "not stored"  # In place of a value that is secret, or that follows the machine or the order of tests.
_TABLES = {"value": "values", "length": "lengths", "type": "types", "identity": "identity"}
_LONGEST_VALUE = 200
_SUBMODULE = re.compile(r"\._modules\['[^']*'\]$")
# Every dynamic size has this one, since sizes 0 and 1 are always specialised.
_NOT_ZERO_OR_ONE = re.compile(r"^2 <= (?=\S+(?: <= \d+)?$)")


class Guards(Stored, frozen=True):
    """By source. Layers that share a source, but for its index, list each of their values once."""

    values: dict[str, str] = {}
    lengths: dict[str, str] = {}
    types: dict[str, str] = {}
    identity: dict[str, str] = {}
    shapes: tuple[str, ...] = ()
    dynamic_numbers: tuple[str, ...] = ()  # Not compared. They tell a specialised number from a new constant.
    varied: tuple[str, ...] = ()  # Not compared. The sources whose values were seen to change during the run.
    is_partial: bool = False  # It was migrated from format 1, which did not hold every guard.
    state: tuple[str, ...] = ()
    boilerplate: str = ""  # For the reader; not compared.


def generic_source(guard: Guard) -> str:
    return guard.namer(guard.raw_source, generic=True)


def stored_source(guard: Guard) -> str:
    """Without positions in a dict, whose order may be a set's."""
    if guard.variable:
        return guard.source
    if keys := KEY_OF.fullmatch(guard.raw_source):
        source = guard.namer(keys[1], generic=True) + ("" if guard.is_unsteady else ".keys()")
    else:
        source = generic_source(guard)
    return without_paths(re.sub(r"(\.(?:keys|values)\(\))\[\d+\]", r"\1[*]", source))


def describe_inputs(guards: Iterable[Guard]) -> dict[str, str]:
    tensors = (guard for guard in guards if guard.category == "tensor")
    return table_of((generic_source(guard), describe_tensor(guard.tensor)) for guard in tensors if guard.tensor)


def describe_tensor(tensor: TensorGuard) -> str:
    words = [f"{tensor.dtype}[{', '.join(tensor.shape)}]"]
    if tensor.stride:
        words.append(f"stride [{', '.join(tensor.stride)}]")
    if tensor.device != "cpu":
        words.append(tensor.device)
    if tensor.cls not in ("Tensor", "Parameter"):
        words.append(tensor.cls)
    if tensor.requires_grad:
        words.append("requires_grad")
    return " ".join(words)


def describe_guards(guards: Sequence[Guard], compile: Compile | None) -> Guards | None:
    if not guards:
        return None
    guards = [*guards, *unset_variables(compile)] if compile else guards
    entries: dict[str, list[tuple[str, str]]] = {table: [] for table in _TABLES.values()}
    for guard in guards:
        if guard.category in _TABLES:
            is_hidden = guard.category in ("value", "length") and (guard.is_unsteady or guard.is_secret)
            value = ANY if is_hidden else describe_value(guard)
            entries[_TABLES[guard.category]].append((stored_source(guard), value))
    tables = {table: table_of(pairs) for table, pairs in entries.items()}
    return Guards(
        values={source: _equals(value) for source, value in tables["values"].items()},
        lengths={source: _equals(value) for source, value in tables["lengths"].items()},
        types={source: name for source, name in tables["types"].items() if source not in tables["identity"]},
        identity=tables["identity"],
        shapes=merge_shapes(filter(None, (describe_shape(guard) for guard in guards if guard.category == "shape"))),
        dynamic_numbers=_dynamic_numbers(guards, tables["values"]),
        varied=_varied(guards, compile) if compile else (),
        state=tuple(sorted({state for guard in guards if guard.category == "state" for state in _state(guard)})),
        boilerplate=_boilerplate(guards),
    )


def _equals(value: str) -> str:
    return ANY if ANY in value.split(ALTERNATIVES) else EQUALS + value


def _dynamic_numbers(guards: Iterable[Guard], values: Collection[str]) -> tuple[str, ...]:
    numbers = (guard for guard in guards if guard.kind == "TYPE_MATCH" and guard.type in ("int", "float"))
    return tuple(sorted({generic_source(guard) for guard in numbers}.difference(values), key=_natural))


def _varied(guards: Iterable[Guard], compile: Compile) -> tuple[str, ...]:
    watched = (guard for guard in guards if guard.category in ("value", "length", "identity"))
    return tuple(sorted({stored_source(guard) for guard in watched if has_varied(guard, compile)}))


def describe_value(guard: Guard) -> str:
    value = without_paths(guard.value)
    if value.startswith(("{", "frozenset({")) and ": " not in value:  # A set prints in the order of its hashes.
        value = "{" + ", ".join(sorted(value[value.index("{") + 1 : value.rindex("}")].split(", "))) + "}"
    value = re.sub(r"^'(?:/[^/]+/|[A-Za-z]:\\).*'$", "'<path>'", value)
    value = rounded(without_identities(value))
    return value if len(value) <= _LONGEST_VALUE else f"{value[:_LONGEST_VALUE]}... ({len(value)} characters)"


def describe_shape(guard: Guard) -> str:
    code = _NOT_ZERO_OR_ONE.sub("", guard.code)
    code = re.sub(r"\.(size|stride)\(\)\[(\d+)\]", r".\1(\2)", guard.namer(code, generic=True))
    return ordered(code) if " " in code else ""


def merge_shapes(conditions: Iterable[str]) -> tuple[str, ...]:
    """Joins `a == b` and `a == c`. Which of the three torch puts in the middle depends on their names."""
    classes: dict[str, set[str]] = {}
    others = set()
    for condition in conditions:
        sides = condition.split(" == ")
        if len(sides) < 2 or any(side.count("(") != side.count(")") or " or " in side for side in sides):
            others.add(ordered(condition))
            continue
        merged = set(sides).union(*(classes.get(side, ()) for side in sides))
        classes.update(dict.fromkeys(merged, merged))
    return tuple(sorted(others | {ordered(" == ".join(sorted(sides))) for sides in classes.values()}))


def table_of(entries: Iterable[tuple[str, str]]) -> dict[str, str]:
    values: dict[str, set[str]] = defaultdict(set)
    for source, value in entries:
        values[source].add(value)
    return {source: ALTERNATIVES.join(sorted(values[source], key=_natural)) for source in sorted(values, key=_natural)}


def _natural(text: str) -> str:
    return re.sub(r"\d+", lambda match: match[0].zfill(12), text)


def _state(guard: Guard) -> list[str]:
    state = guard.state
    try:
        found = {
            "grad mode off": not state["grad_mode"],
            "autocast": any(state["autocast_state"]["enabled"]),
            "deterministic algorithms": state["deterministic_algorithms"],
        }
    except (KeyError, TypeError):
        return []
    return [name for name, holds in found.items() if holds]


def _boilerplate(guards: Sequence[Guard]) -> str:
    """Without the number of guards, which moves with the Python version and with what was imported."""
    modules = {it.raw_source for it in guards if it.kind == "TYPE_MATCH" and _SUBMODULE.search(it.raw_source)}
    structure = f"the structure of {len(modules)} submodule{'s' * (len(modules) > 1)}, " if modules else ""
    return f"{structure}the functions called, torch's global state"
