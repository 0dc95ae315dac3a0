import errno
import os
import re
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_torchtrace.snapshot import file_names
from pytest_torchtrace.snapshot.environment import Environment
from pytest_torchtrace.snapshot.file_format import DamagedSnapshot, NewerFormat, SnapshotError, dumps
from pytest_torchtrace.snapshot.store import Store

CPU = Environment((2, 13), "cpu")
TEST = "tests/test_a.py::test_step"
AWKWARD_IDS = [
    *(f"test_a.py::test_x[{text}]" for text in ("a/b", "ab", "a_b", "a\\b", "..", "../../x", "a::b", "a.b", "a b")),
    *(f"test_a.py::test_x[{text}]" for text in ("case", "Case", "CASE", "\xe9", "e\u0301", "模型", "\0\n", "\ud800")),
    *(f"test_a.py::test_x[{text}]" for text in ("x" * 300, "x" * 300 + "y", "模" * 300, '<>:"|?*', "", "a@b", "a@c")),
    *(f"test_a.py::{name}" for name in ("test_x", "test_X", "con", "nul.a", "a.b", "a::b", "a", "-rf", ".x", "x.")),
    *(f"{path}::test_x" for path in ("../test_a.py", "/test_a.py", "", "aux.py", "c:/a.py", "a./b.py", "y" * 300)),
    "test_a.py::TestRNN::test_x",
    "test_a.py::TestRnn::test_x",
    "test_a.py",
]


class Document(msgspec.Struct):
    text: str


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "snapshots")


def assert_portable(relative):
    for part in relative.parts:
        assert len(part.encode()) <= 255
        assert not re.search(r'[<>:"/\\|?*\x00-\x1f]|[. ]$', part)
        assert not re.fullmatch(r"con|prn|aux|nul|com\d|lpt\d", part.split(".")[0].lower())
    assert not relative.name.startswith((".", "-"))


def test_usual_names_are_spelt_as_they_are(store):
    assert store.shown(store.path(TEST, CPU)) == "snapshots/tests/test_a/test_step.torch2.13-cpu.yaml"
    path = store.path(f"{TEST}[0.5-cpu]", CPU, "dynamo_output_graph-2")
    assert path.name == "test_step[0.5-cpu].dynamo_output_graph-2.torch2.13-cpu.yaml"


def test_other_names_stay_readable_and_never_change(store):
    path = store.path("test_a.py::TestÜber::test_x[a/b]", CPU, "aot_*")
    assert path.name == "TestÜber.test_x[a_b]~c41a29e833.aot__+dbd1b7f361.torch2.13-cpu.yaml"


def test_an_xdist_group_is_not_part_of_the_name(store):
    assert store.path(f"{TEST}@gpu", CPU) == store.path(TEST, CPU)
    assert store.path(f"{TEST}[a@b]@gpu", CPU) == store.path(f"{TEST}[a@b]", CPU)


def test_every_id_and_artifact_gets_a_file_of_its_own(store):
    cases = [(nodeid, artifact) for nodeid in AWKWARD_IDS for artifact in ("", "b", "B", "../*" * 80)]
    for index, (nodeid, artifact) in enumerate(cases):
        store.write(store.path(nodeid, CPU, artifact), dumps(Document(str(index))))

    files = [file.relative_to(store.folder) for file in store.folder.parent.rglob("*") if file.is_file()]
    assert len({unicodedata.normalize("NFD", str(file)).casefold() for file in files}) == len(cases)
    for file in files:
        assert_portable(file)
    for index, (nodeid, artifact) in enumerate(cases):
        assert len(store.stored(nodeid)) == 4
        assert {file.environment for file in store.stored(nodeid)} == {CPU}
        assert store.read(store.path(nodeid, CPU, artifact), Document).text == str(index)
    assert {stem for stem, _ in store.walk()} == {store.stem(nodeid) for nodeid in AWKWARD_IDS}


names = st.text() | st.text("aA.~+[]:/0") | st.sampled_from(["a.torch2.9-cpu", "a~0123456789", "a+0123456789"])


@given(names, names, names)
def test_any_name_is_portable_and_is_read_back(path, test, artifact):
    store = Store(Path("snapshots"))
    nodeid = f"{path}::{test}"
    file = store.path(nodeid, CPU, artifact)
    assert_portable(file.relative_to(store.folder))
    expected = (store.stem(nodeid).name, file_names.name_of_artifact(artifact), CPU)
    assert file_names.parse_file_name(file.name) == expected


def test_a_test_is_given_only_its_own_files(store):
    older = Environment((2, 9), "cpu")
    assert store.stored(TEST) == []
    for nodeid, environment in ((TEST, CPU), (TEST, older), (f"{TEST}[a]", CPU), (f"{TEST}_2", CPU)):
        store.write(store.path(nodeid, environment), "text")
    for name in ("test_step.yaml", "test_step.torch2.13-cpu.yaml.orig", "test_step.torch2.13.yaml"):
        store.path(TEST, CPU).with_name(name).write_text("somebody else's")
    for reader in (store, Store(store.folder)):
        assert sorted(file.environment for file in reader.stored(TEST)) == [older, CPU]


def test_readers_see_whole_files_while_others_write(store):
    path = store.path(TEST, CPU)
    texts = [dumps(Document(letter * 100_000)) for letter in "ab"]
    store.write(path, texts[0])

    def work(index):
        store.write(path, texts[index % 2])
        return path.read_text()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(40))) <= set(texts)
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize(
    ("error", "raised"),
    [(OSError(errno.ENOSPC, "No space left"), SnapshotError), (KeyboardInterrupt, KeyboardInterrupt)],
)
def test_a_write_that_fails_leaves_the_old_file(store, monkeypatch, error, raised):
    def fail(_):
        raise error

    path = store.path(TEST, CPU)
    store.write(path, "old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        store.write(path, "new")
    assert path.read_text() == "old"
    assert os.listdir(path.parent) == [path.name]


def test_a_written_file_has_the_usual_permissions(store, tmp_path):
    (tmp_path / "usual").write_text("")
    store.write(store.path(TEST, CPU), "text")
    assert store.path(TEST, CPU).stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_file_in_the_way_is_a_clear_error(store):
    store.folder.write_text("")
    assert store.stored(TEST) == []
    with pytest.raises(SnapshotError, match=r"test_step.torch2.13-cpu.yaml cannot be written"):
        store.write(store.path(TEST, CPU), "text")


def test_a_newer_format_is_neither_overwritten_nor_deleted(store):
    path = store.path(TEST, CPU)
    store.write(path, "format: 7\n")
    with pytest.raises(NewerFormat):
        store.write(path, dumps(Document("")))
    with pytest.raises(NewerFormat):
        store.delete(path)
    assert path.read_text() == "format: 7\n"


def test_a_huge_file_is_refused(store):
    path = store.path(TEST, CPU)
    store.write(path, "format: 1\n")
    os.truncate(path, 2**30)
    with pytest.raises(DamagedSnapshot, match="limit of 32 MiB"):
        store.read(path, Document)


@pytest.mark.parametrize("relative", ["../a.torch2.13-cpu.yaml", "test_a.ambr"])
def test_only_snapshots_inside_the_folder_are_touched(store, relative):
    store.folder.mkdir()
    path = store.folder / relative
    path.write_text("mine")
    with pytest.raises(SnapshotError, match="not the name of a snapshot"):
        store.write(path, "text")
    with pytest.raises(SnapshotError, match="not the name of a snapshot"):
        store.delete(path)
    assert path.read_text() == "mine"


def test_deleting_removes_only_emptied_folders(store):
    other = "tests/test_b.py::test_step"
    for nodeid in (TEST, other):
        store.write(store.path(nodeid, CPU), "text")
    assert [file.environment for file in store.stored(TEST)] == [CPU]
    store.delete(store.path(TEST, CPU))
    assert store.stored(TEST) == []
    assert os.listdir(store.folder / "tests") == ["test_b"]
