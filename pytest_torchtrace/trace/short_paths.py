"""In a guard's comment, torch cuts off as much of a path as it shares with torch's own, even in mid-name."""

from __future__ import annotations

from typing import TYPE_CHECKING

import msgspec

from pytest_torchtrace.trace.places import Place

if TYPE_CHECKING:
    from pytest_torchtrace.trace.compiles import Compile


def full_path(place: Place, compile: Compile) -> Place:
    """The place with its whole path, where another record of the compile has it."""
    files = [compile.place.file] if compile.place else []
    files += compile.shared.files.values()
    file = next((file for file in files if file.endswith(place.file)), None)
    if file is None and compile.graph is not None:
        nodes = (node for graph in compile.graph.walk() for node in graph.nodes)
        file = next((node.place.file for node in nodes if node.place and node.place.file.endswith(place.file)), None)
    return msgspec.structs.replace(place, file=file or place.file)
