import pytest

from pytest_torchtrace.snapshot.environment import Environment, nearest


@pytest.mark.parametrize(
    ("environment", "name"),
    [
        (Environment((2, 13), "cpu"), "torch2.13-cpu"),
        (Environment((2, 9), "cuda", "sm90"), "torch2.9-cuda-sm90"),
        (Environment((2, 13), "predicted", "../My GPU-2"), "torch2.13-predicted-___my_gpu-2"),
    ],
)
def test_names(environment, name):
    assert str(environment) == name
    assert Environment.parse(name) == environment


def test_another_name_is_refused():
    with pytest.raises(ValueError, match="'torch2' is not the name of an environment"):
        Environment.parse("torch2")


@pytest.mark.parametrize(
    ("wanted", "available", "expected"),
    [
        ("2.13-cpu", "2.9-cpu 2.13-cpu 2.14-cpu", "2.13-cpu"),
        ("2.13-cpu", "2.9-cpu 2.14-cpu", "2.14-cpu"),
        ("2.10-cpu", "2.9-cpu 2.13-cpu", "2.9-cpu"),
        ("2.13-cpu", "2.14-cpu 2.12-cpu", "2.12-cpu"),
        ("2.13-cpu", "2.13-cuda-sm90 2.9-cpu", "2.9-cpu"),
        ("2.13-cuda-sm90", "2.13-cpu 2.13-cuda-sm80", "2.13-cuda-sm80"),
        ("2.13-cuda-sm90", "2.13-cpu 2.13-predicted-h100", "2.13-cpu"),
        ("2.13-predicted-h100", "2.13-predicted-a100 2.9-predicted-h100", "2.9-predicted-h100"),
        ("2.13-predicted-h100", "2.13-cuda-sm90", None),
        ("2.13-cpu", "2.13-predicted-h100", None),
    ],
)
def test_nearest(wanted, available, expected):
    others = [Environment.parse(f"torch{name}") for name in available.split()]
    for order in (others, others[::-1]):
        found = nearest(Environment.parse(f"torch{wanted}"), order)
        assert found == (expected and Environment.parse(f"torch{expected}"))
