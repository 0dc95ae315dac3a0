"""Files as a release wrote them. They are never recorded again: every later release has to open them whole."""

from pathlib import Path

import msgspec
import pytest
import yaml

from pytest_torchtrace.snapshot.file_format import loads
from pytest_torchtrace.snapshot.migrations import migrate, parts_of
from pytest_torchtrace.snapshot.model import ArtifactSnapshot, PredictedSnapshot, Snapshot
from pytest_torchtrace.snapshot.versions import CURRENT

KINDS = {"artifact": ArtifactSnapshot, "predicted": PredictedSnapshot}


@pytest.mark.parametrize("file", sorted(Path(__file__).with_name("format1").iterdir()), ids=lambda file: file.stem)
def test_format_1_opens_whole(file):
    stored = yaml.safe_load(file.read_text(encoding="utf-8"))
    assert (stored.pop("format"), stored.pop("complete")) == (1, True)
    opened = loads(file.read_bytes(), KINDS.get(file.stem.partition("-")[0], Snapshot), file.name)
    data = msgspec.json.decode(msgspec.json.encode(opened))
    assert data.pop("facts").items() <= CURRENT.items()
    assert data.pop("needs_update")
    for compile in parts_of(data):
        compile.get("guards", {}).pop("is_partial", None)
        if "saved_for_backward" in compile:
            compile["aten"]["saved_for_backward"] = compile.pop("saved_for_backward")
    for compile in parts_of(stored):  # How torch's wrapper was called is no longer compared.
        if compile.get("guards", {}).get("lengths", {}).keys() == {"args", "kwargs"}:
            del compile["guards"]["lengths"]
    assert data == stored


@pytest.mark.parametrize(("version", "needs_update"), [("2.13", False), ("2.16", True)])
def test_format_2_asks_for_an_update_where_it_missed_the_loops_in_a_cond(version, needs_update):
    graph = "%cond = torch.ops.higher_order.cond(%gt, %cond_true, %cond_false, (x,))"
    data = {"environment": f"torch{version}-cpu", "compiles": [{"graph": graph}]}
    migrate(data, 2)
    assert ("needs_update" in data) == needs_update
