"""A failed check in the user's terms: its kind, the old and the new value, and one phrase."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from pytest_torchtrace.facts.recompiles.checks import Check, condition_on, variables
from pytest_torchtrace.facts.recompiles.evidence import Evidence
from pytest_torchtrace.facts.recompiles.reasons import mask_strings
from pytest_torchtrace.trace.noise import without_identities
from pytest_torchtrace.trace.places import Place

CauseKind = Literal[
    "shape",
    "stride",
    "dtype",
    "device",
    "requires_grad",
    "grad_mode",
    "value",
    "length",
    "keys",
    "type",
    "identity",
    "global_state",
    "backend",
    "unknown",
]

# c10's names for dtypes, and its numbers for those that can be a default or an autocast dtype.
_DTYPES = {"Half": "float16", "Float": "float32", "Double": "float64", "Byte": "uint8", "Char": "int8"}
_DTYPES |= {"Short": "int16", "Int": "int32", "Long": "int64", "ComplexFloat": "complex64"}
_DTYPES |= {"ComplexHalf": "complex32", "ComplexDouble": "complex128"}
_DTYPE_CODES = {5: "float16", 6: "float32", 7: "float64", 15: "bfloat16"}
_DEVICES = re.compile(r"CPU|CUDA|HIP|XLA|MPS|IPU|XPU|HPU|Lazy|MTIA|MAIA|Meta|PrivateUse\d")
_NUMBER = re.compile(r"-?(\d[\d.e+-]*|inf|nan)")
_SET = re.compile(r"(?:frozenset\()?(\{.*\})\)?")
_MEMBERS = re.compile(r"(.+)\._(modules|parameters|buffers)")
_FLOAT = re.compile(r"___as_tensor\((.+)\)\.item\(\)")
_ARRAY = re.compile(r"___from_numpy\((.+)\)")
_ARRAY_VARIANTS = {"size": "array-size", "size-one": "array-size-one"}
_WIDEST = 80


@dataclass(frozen=True)
class Cause:
    """The guard whose failure led to a recompile."""

    kind: CauseKind
    source: str  # What was guarded, as the user writes it, such as `self.layers[0].weight`.
    old: str | None  # None where the trace does not have the value.
    new: str | None
    detail: str  # What changed. It holds no name of a local, address, line or compile id.
    place: Place | None  # The line that made the guard.
    inferred: bool = False  # torch logged no reason, so this comes from the guards of the two compiles.
    variant: str = ""  # Tells apart the causes of one kind that need different fixes.
    index: int | None = None  # The dimension, for a shape or a stride.
    guard: str = ""  # The failed condition in full, where `detail` has to leave names out.

    def __str__(self) -> str:
        notes = [self.guard, "inferred from the guards" if self.inferred else ""]
        return f"{self.source}: {self.detail}" + "".join(f" ({note})" for note in notes if note)


def explain(check: Check, old: Evidence, new: Evidence) -> Cause:
    """It has a source or a place only where that is another than the one that torch checked."""
    if number := _FLOAT.fullmatch(check.source):  # torch 2.9 checks a dynamic float through a tensor.
        return replace(explain(replace(check, source=number[1]), old, new), source=number[1])
    if check.form in _PRESENCE:
        return _presence(_missing_attribute(check, old, new))
    if check.form in ("value", "nan", "length", "empty"):
        # `k == 2` also fails for a tensor, and then the type is the news.
        before, after = _type_before(check, old), new.type_of(check.source)
        if before and after and before != after:
            return _type(check, old, new)
    found = _EXPLAINERS.get(check.form, _unknown)(check, old, new)
    if array := _ARRAY.fullmatch(check.source):  # A NumPy array's dimensions cannot be marked.
        return replace(found, source=array[1], variant=_ARRAY_VARIANTS.get(found.variant, found.variant))
    return found


def _because(kind: CauseKind, variant: str, detail: str, old: str | None = None, new: str | None = None) -> Cause:
    return Cause(kind, "", old, new, detail, None, variant=variant)


def _changed(kind: CauseKind, variant: str, what: str, old: str | None, new: str | None) -> Cause:
    was, then = old and _short(old), new and _short(new)
    if was is None or was == then:
        detail = f"{what} changed" if was == then else f"{what} changed to {then}"
    else:
        detail = f"{what} was {was}, then {'changed' if then is None else then}"
    return _because(kind, variant, detail, old, new)


def _short(text: str, width: int = _WIDEST) -> str:
    text = without_identities(text)
    return text if len(text) <= width else text[: width - 3] + "..."


def _size(check: Check, old: Evidence, new: Evidence) -> Cause:
    dimension = f"{check.source}.size()[{check.index}]"
    found = _changed("shape", "size", f"size at index {check.index}", check.old, check.new)
    if "Guard failed on a parameter" in check.text or old.type_of(check.source) == "Parameter":
        return replace(found, variant="parameter-size")
    if old.symbol(dimension):
        return replace(found, variant="specialised-size", place=old.specialised_at(dimension))
    return replace(found, variant="size-one") if {check.old, check.new} & {"0", "1"} else found


def _dimension(check: Check, old: Evidence, new: Evidence) -> Cause:
    """A condition on a dynamic size or stride."""

    def passed(evidence: Evidence) -> str | None:
        tensor = evidence.tensor(check.source)
        if check.index is None:
            return str(tensor.get("storage_offset", 0)) if tensor else None
        values = tensor.get(check.subject) or ()
        return str(values[check.index]) if check.index < len(values) else None

    condition, before, after = condition_on(check), passed(old), passed(new)
    what = "storage offset" if check.index is None else f"{check.subject} at index {check.index}"
    if check.subject != "size":
        found = _changed("stride", "stride" if check.subject == "stride" else "", what, before, after)
    elif after in ("0", "1"):
        found = _changed("shape", "size-one", what, before, after)
    elif re.fullmatch(r"size\(\d+\) == (other\.)?size\(\d+\)", condition):
        found = _changed("shape", "tied-size", what, before, after)
    else:
        found = _changed("shape", "size-condition", what, before, after)
    detail = f"{found.detail}, which fails {condition}" if before != after else f"no longer meets {condition}"
    return replace(found, detail=_short(detail, 2 * _WIDEST), guard=check.text if "other" in condition else "")


def _condition(check: Check, old: Evidence, new: Evidence) -> Cause:
    """A condition on a Python number that Dynamo had made dynamic."""
    before, after = _value_in(old, check.source), _value_in(new, check.source)
    found = _changed("value", "number-condition", "value", before, after)
    detail = _short(f"{found.detail}, which fails {condition_on(check)}", 2 * _WIDEST)
    return replace(found, detail=detail, guard=check.text if len(set(variables(check.text))) > 1 else "")


def _marking(check: Check, old: Evidence, new: Evidence) -> Cause:
    # From torch 2.13 the reason does not name the tensor.
    sources = [check.source, *(dropped.source for dropped in old.added_to(new, "marking"))]
    source = next(filter(None, sources), "")
    return replace(_because("shape", "marking", "its dimensions are marked differently"), source=source)


def _dispatch(check: Check, old: Evidence, new: Evidence) -> Cause:
    before, after = _DEVICES.search(check.old or ""), _DEVICES.search(check.new or "")
    if before and after and before[0] != after[0]:
        return _changed("device", "device", "device", before[0].lower(), after[0].lower())
    was, then = (set(_DEVICES.sub("", keys or "").split(", ")) for keys in (check.old, check.new))
    if "Autocast" in was ^ then:
        return _changed("global_state", "autocast", "autocast", *(_on("Autocast" in keys) for keys in (was, then)))
    if was ^ then <= {"Autograd", "ADInplaceOrView"}:
        modes = (_on("Autograd" not in keys) for keys in (was, then))
        return _changed("grad_mode", "inference-tensor", "inference mode", *modes)
    kinds = (", ".join(sorted(keys - {"", "Autograd"})) or "plain" for keys in (was - then, then - was))
    return _changed("type", "tensor-kind", "the kind of tensor", *kinds)


def _on(value: bool) -> str:
    return "on" if value else "off"


def _dtype(check: Check, old: Evidence, new: Evidence) -> Cause:
    before, after = (name and _DTYPES.get(name, name.lower().removeprefix("torch.")) for name in (check.old, check.new))
    return _changed("dtype", "dtype", "dtype", before, after)


def _requires_grad(check: Check, old: Evidence, new: Evidence) -> Cause:
    before = check.old in ("1", "True", "true")
    return _changed("requires_grad", "requires_grad", "requires_grad", str(before), str(not before))


def _dynamic_number(evidence: Evidence, source: str) -> str:
    """The source of the symbol for an int or a float that started out dynamic, or ""."""
    return next(filter(evidence.symbol, (source, f"___as_tensor({source}).item()")), "")


def _value_in(evidence: Evidence, source: str) -> str | None:
    if symbol := evidence.symbol(_dynamic_number(evidence, source) or source):
        return str(symbol.get("val"))
    texts = (guard.code for guard in evidence.guards_on(source))
    return "nan" if any("_isnan(" in text for text in texts) else evidence.value_of(source, "value")


def _value(check: Check, old: Evidence, new: Evidence) -> Cause:
    before = {"nan": "nan", "not-none": "not None"}.get(check.form, check.old) or _value_in(old, check.source)
    after = {"not-none": "None", "not-nan": "nan"}.get(check.form) or _value_in(new, check.source)
    if before and _SET.fullmatch(before):
        return _changed("keys", "keys", "the set", _sorted_set(before), after and _sorted_set(after))
    if check.source.endswith(".training"):
        variant = "training"
    elif before in ("True", "False", "None", "not None"):
        variant = "flag"
    elif _NUMBER.fullmatch(before or "0"):
        for evidence in (old, new):
            number = _dynamic_number(evidence, check.source)
            if number and (evidence.value_of(check.source, "value") or evidence.value_of(number, "value")):
                found = _changed("value", "specialised-number", "value", before, after)
                return replace(found, place=evidence.specialised_at(number))
        variant = "attribute-number" if check.source.startswith("self.") else "number"
    else:
        variant = "constant"
    return _changed("value", variant, "value", before, after)


def _sorted_set(text: str) -> str:
    """Python prints a set of strings in an order that follows the hash seed."""
    match = _SET.fullmatch(text)
    if match is None:
        return text
    commas = [comma.start() for comma in re.finditer(", ", mask_strings(match[1]))]
    items = (match[1][start + 2 : end] for start, end in zip([-1, *commas], [*commas, -1], strict=True))
    return "{" + ", ".join(sorted(items)) + "}"


def _length(check: Check, old: Evidence, new: Evidence) -> Cause:
    is_empty = any(guard.code.startswith(f"not {guard.raw_source}") for guard in new.guards_on(check.source))
    after = new.value_of(check.source, "length") or ("0" if is_empty else new.size_of(check.source))
    if members := _MEMBERS.fullmatch(check.source):
        return replace(
            _changed("length", "", f"the number of {members[2]}", check.old or "0", after), source=members[1]
        )
    # Only the manager of a dict words its failure with "!=".
    if " != " in check.text or (old.type_of(check.source) or "").lower().endswith(("dict", "set")):
        return _changed("keys", "keys", "the number of keys", check.old or "0", after)
    return _changed("length", "length", "length", check.old or "0", after)


def _key(check: Check, old: Evidence, new: Evidence) -> Cause:
    what = "the set of keys" if check.index is None else f"key {check.index}"
    return _changed("keys", "keys", what, check.old, new.value_of(check.source, check.form, check.index))


_PRESENCE = ("has-key", "lacks-key", "has-attribute", "lacks-attribute", "has-index")


def _missing_attribute(check: Check, old: Evidence, new: Evidence) -> Check:
    """torch names the object, or on 2.9 the attribute's own source. The new compile's guards have both."""
    if check.form == "has-attribute" and not check.subject:
        for added in new.added_to(old, "lacks-attribute"):
            if check.source in (added.source, f"{added.source}.{added.subject[1:-1]}"):
                return replace(added, form=check.form)
    return check


def _presence(check: Check) -> Cause:
    state, _, thing = check.form.partition("-")
    source = check.source
    if source.endswith(".__dict__"):
        source, thing = source.removesuffix(".__dict__"), "attribute"
    kind: CauseKind = "length" if thing == "index" else "keys"
    what = f"{thing} {_short(check.subject)}" if check.subject else "an attribute"
    states = ("present", "missing") if state == "has" else ("missing", "present")
    return replace(_changed(kind, "attribute" if thing == "attribute" else kind, what, *states), source=source)


def _type_before(check: Check, old: Evidence) -> str | None:
    return "NoneType" if (check.form, check.old) == ("value", "None") else old.type_of(check.source)


def _type(check: Check, old: Evidence, new: Evidence) -> Cause:
    before = _type_before(check, old) or ("Tensor" if "expected type of" in check.text else None)
    after = (check.form == "type" and check.new) or new.type_of(check.source)
    before, after = (name and name.rpartition(".")[2] for name in (before, after))
    if before and before == after:
        return _because("type", "new-class", f"its class {before} was defined again", before, after)
    is_optional = "NoneType" in (before, after) and bool({before, after} & {"Tensor", "Parameter"})
    return _changed("type", "optional-tensor" if is_optional else "type", "type", before, after)


def _identity(check: Check, old: Evidence, new: Evidence) -> Cause:
    source = check.source.removesuffix(".__code__")
    before, after = old.type_of(source), new.type_of(source)
    if any(guard.inline_candidate for guard in old.guards_on(check.source)):
        variant, noun = "module", "module"
    elif source != check.source or before in ("function", "builtin_function_or_method", "method"):
        variant, noun = "function", "function"
    elif before in ("Tensor", "Parameter"):
        variant, noun = "static-tensor", "tensor"
    else:
        variant, noun = "identity", "object"
    found = _because("identity", variant, f"a different {noun} fails its ID_MATCH guard", before, after)
    return replace(found, source=source)


def _aliasing(check: Check, old: Evidence, new: Evidence) -> Cause:
    states = ["the same object as another input", "a separate object"]
    before, after = states if check.form == "same-object" else states[::-1]
    other = f"{check.source} is {'not ' * (check.form != 'same-object')}{check.subject}" if check.subject else ""
    return replace(_because("identity", "aliasing", f"was {before}, then {after}", before, after), guard=other)


def _setting(state: Mapping[str, Any], name: str) -> str | None:
    if name == "autocast" and "autocast_state" in state:
        autocast = state["autocast_state"]
        dtypes = [dtype for dtype, on in zip(autocast["dtype"], autocast["enabled"], strict=False) if on]
        return _DTYPE_CODES.get(dtypes[0], "on") if dtypes else "off"
    value = state.get(name)
    if name == "default_dtype" and value in _DTYPE_CODES:
        return _DTYPE_CODES[value]
    return None if value is None else _on(value) if isinstance(value, bool) else str(value)


def _state(check: Check, old: Evidence, new: Evidence) -> Cause:
    names = list(dict.fromkeys("autocast" if n.startswith("autocast") else n for n in check.subject.split()))
    if not names:
        return _because("global_state", "setting", "a setting of torch changed")
    kind: CauseKind = "grad_mode" if names[0] == "grad_mode" else "global_state"
    variant = names[0] if names[0] in ("grad_mode", "autocast") else "setting"
    changes = [
        _changed(kind, variant, name, _setting(old.global_state, name), _setting(new.global_state, name))
        for name in names
    ]
    # The number of threads belongs to the machine, and the detail goes into a snapshot.
    phrases = ["num_threads changed" if n == "num_threads" else c.detail for n, c in zip(names, changes, strict=True)]
    return replace(changes[0], detail="; ".join(phrases))


def _backend(check: Check, old: Evidence, new: Evidence) -> Cause:
    before, after = (
        name and re.sub(r" defined at .*|^_TorchCompileWrapper", "", name) for name in (check.old, check.new)
    )
    return _because("backend", "backend", "torch.compile was given another backend or other options", before, after)


def _unknown(check: Check, old: Evidence, new: Evidence) -> Cause:
    if not check.text:
        return _because("unknown", "", "torch logged no reason, and the guards show none")
    return _because("unknown", "", f"a guard failed: {_short(check.text, 2 * _WIDEST)}")


_EXPLAINERS: dict[str, Callable[[Check, Evidence, Evidence], Cause]] = {
    "size": _size,
    "dimension": _dimension,
    "rank": lambda check, *_: _changed("shape", "rank", "the number of dimensions", check.old, check.new),
    "marking": _marking,
    "stride": lambda check, *_: _changed("stride", "stride", f"stride at index {check.index}", check.old, check.new),
    "dtype": _dtype,
    "dispatch": _dispatch,
    "device": lambda check, *_: _changed("device", "device", "device", check.old, check.new),
    "device-index": lambda check, *_: _changed("device", "device", "device index", check.old, check.new),
    "requires_grad": _requires_grad,
    "value": _value,
    "nan": _value,
    "not-nan": _value,
    "not-none": _value,
    "condition": _condition,
    "length": _length,
    "empty": _length,
    "key": _key,
    "keys": _key,
    "type": _type,
    "identity": _identity,
    "same-object": _aliasing,
    "duplicates": _aliasing,
    "state": _state,
    "modes": lambda *_: _because("global_state", "setting", "the default device or a torch function mode changed"),
    "ambient": lambda check, *_: _because("global_state", "setting", f"{check.subject} changed"),
    "backend": _backend,
}
