"""Two real processes on loopback, and a larger job played by one process with the fake process group."""

import os
import sys

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
from torch.testing._internal.distributed.fake_pg import FakeStore


def average(gradient):
    return collectives.all_reduce(gradient, "sum", dist.group.WORLD) / dist.get_world_size()


def worker(rank, rendezvous):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    dist.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=2)
    step = torch.compile(average, backend="aot_eager")
    for _ in range(3):
        assert step(torch.full((4,), float(rank))).tolist() == [0.5] * 4
    dist.destroy_process_group()


@pytest.mark.torchtrace(max_recompiles=0)
def test_two_processes(torchtrace, tmp_path):
    torch.multiprocessing.spawn(worker, args=((tmp_path / "rendezvous").as_uri(),), nprocs=2)

    assert [collective.name for collective in torchtrace.ranks[1].collectives] == ["all_reduce"]
    torchtrace.assert_ranks_agree()


def test_first_and_last_of_64_ranks(torchtrace):
    for rank in (0, 63):
        torch._dynamo.reset()
        dist.init_process_group("fake", rank=rank, world_size=64, store=FakeStore())
        try:
            torch.compile(average, backend="aot_eager")(torch.ones(4))
        finally:
            dist.destroy_process_group()

    assert list(torchtrace.ranks) == [0, 63]
    torchtrace.assert_ranks_agree()
