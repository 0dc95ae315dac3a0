"""One entry of torch's structured trace: metadata and a payload."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

# The keys that torch puts around every record. The one that remains names the record's kind.
_ENVELOPE = frozenset(
    {"rank", "compiled_autograd_id", "frame_id", "frame_compile_id", "attempt", "has_payload", "stack", "subgraph_name"}
)

# The artifact that carries something we could not read or measure, as {"message": ...}.
NOTICE = "torchtrace_notice"


class Record:
    """A record. `artifacts()` returns these: see `name`, `compile_id`, `text` and `data`."""

    __slots__ = ("_metadata", "_payload", "attempt", "compile_id", "kind", "name", "process", "rank", "time")

    def __init__(
        self, metadata: Mapping[str, Any], payload: str | None = None, *, process: str = "", time: float | None = None
    ) -> None:
        self._metadata = metadata
        self._payload = payload
        self.process = process  # Ids and interned file names hold within one process. "" is the capturing one.
        self.time = time
        self.kind: str = next((key for key in metadata if key not in _ENVELOPE), "stack")
        body = metadata.get(self.kind)
        name = body.get("name") if self.kind in ("artifact", "graph_dump") and isinstance(body, Mapping) else None
        self.name: str = name if isinstance(name, str) else self.kind
        self.compile_id = _compile_id(metadata)
        self.attempt = _whole_number(metadata.get("attempt"))
        self.rank = _whole_number(metadata.get("rank"))

    @property
    def metadata(self) -> Mapping[str, Any]:
        return self._metadata

    @property
    def fields(self) -> Mapping[str, Any]:
        """The metadata of the record's own kind, without the envelope."""
        body = self.metadata.get(self.kind)
        return body if isinstance(body, Mapping) else {}

    @property
    def payload(self) -> str | None:
        return self._payload

    @property
    def text(self) -> str:
        """The payload. For a record without one, its own metadata as JSON."""
        payload = self.payload
        return json.dumps(self.metadata.get(self.kind), default=str) if payload is None else payload

    @property
    def data(self) -> Any:
        """`text`, parsed as JSON."""
        try:
            return json.loads(self.text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{self.name} does not hold JSON ({error}); read its .text instead") from None

    def __repr__(self) -> str:
        return f"<Record {self.name}{f' of {self.compile_id}' if self.compile_id else ''}>"


def artifact(name: str, content: object, *, process: str = "", **envelope: int) -> Record:
    """A record in the shape of torch's own artifacts. Text is kept as it is, and anything else becomes JSON."""
    encoding, payload = ("string", content) if isinstance(content, str) else ("json", json.dumps(content))
    return Record({"artifact": {"name": name, "encoding": encoding}, **envelope}, payload, process=process)


def notice(message: str, *, process: str = "") -> Record:
    return artifact(NOTICE, {"message": message}, process=process)


def _whole_number(value: object) -> int | None:
    return value if type(value) is int else None


def _compile_id(metadata: Mapping[str, Any]) -> str | None:
    """The id as torch prints it: `0/1`, or `!0/2/0` under compiled autograd."""
    frame, autograd = metadata.get("frame_id"), metadata.get("compiled_autograd_id")
    parts = [] if autograd is None else [f"!{autograd}"]
    if frame is not None:
        parts += [str(frame), str(metadata.get("frame_compile_id"))]
    return "/".join(parts) or None
