import sys

import pytest

from pytest_torchtrace.capture.gpu import resolve_target

pytest.importorskip("triton")


def test_an_unknown_target_lists_the_near_miss_and_the_table():
    with pytest.raises(ValueError, match=r"Did you mean h100\? The targets are a100, b200, h100, l4, mi300x"):
        resolve_target("h100x")


def test_a_user_extends_the_table(tmp_path):
    table = tmp_path / "gpus.yaml"
    table.write_text("h100_pcie:\n  like: h100\n  multiprocessors: 114\n")
    target = resolve_target("h100_pcie", table)
    assert (target.name, target.architecture, target.multiprocessors) == ("h100_pcie", 90, 114)
    assert resolve_target("H100", table).multiprocessors == 132


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[1, 2]", "cannot read the table"),
        ("a: {b", "cannot read the table"),
        ("../up: {like: h100}", "small letters"),
        ("mine: {like: h200}", "none of a100"),
        ("mine: {backend: cuda}", "missing required field `architecture`"),
        ("mine: {like: l4, sms: 3}", "unknown field `sms`"),
        ("mine: {like: l4, architecture: sm_89}", "a number such as 90"),
        ("mine: {like: l4, memory_gb_per_s: 0}", "memory_gb_per_s"),
    ],
)
def test_a_bad_table_names_its_fault(tmp_path, text, message):
    table = tmp_path / "gpus.yaml"
    table.write_text(text)
    with pytest.raises(ValueError, match=message) as raised:
        resolve_target("h100", table)
    assert "gpus.yaml" in str(raised.value)


def test_without_triton_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(ValueError, match=r"pytest-torchtrace\[triton\]"):
        resolve_target("h100")
