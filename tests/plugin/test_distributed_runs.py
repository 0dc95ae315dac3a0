"""Several processes under the plugin. A fork costs no import of torch, so it is used where it can be.

examples/test_distributed.py covers spawn.
"""

import os
import re
import shlex
import socket
import subprocess
import sys

import pytest

import pytest_torchtrace
from tests.trace.logs import run_tlparse

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and names the loopback interface")

JOB = """
    import torch
    import torch.distributed as dist
    import torch.distributed._functional_collectives as collectives

    def step(gradient, scale):
        return collectives.all_reduce(gradient * len(scale), "sum", dist.group.WORLD)

    def train(rank):
        compiled = torch.compile(step, backend="aot_eager")
        compiled(torch.ones(4), "a")
        compiled(torch.ones(4), "a")  # second

    def worker(rank, rendezvous):
        dist.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=2)
        train(rank)
        dist.destroy_process_group()

    if __name__ == "__main__":
        dist.init_process_group("gloo")
        if dist.get_rank() == 0:
            train(0)
        else:
            for _ in range(2):
                step(torch.ones(4), "a").sum()
        dist.destroy_process_group()
"""
RECOMPILE = ('"a")  # second', '"bb" if rank == 1 else "a")')


@pytest.fixture
def job(project, monkeypatch):
    import torch._dynamo  # noqa: F401  Forks inherit it.

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    project.write("job.py", JOB)
    return project


def printed_tlparse_command(result):
    (line,) = {match[0] for line in result.outlines if (match := re.search(r"tlparse \S.*", line))}
    return shlex.split(line)


def test_only_rank_1_of_two_gloo_processes_recompiles(job, tmp_path):
    job.write(
        "test_job.py",
        """
        import torch, job

        def test_job(tmp_path):
            rendezvous = (tmp_path / "rendezvous").as_uri()
            torch.multiprocessing.start_processes(job.worker, (rendezvous,), 2, start_method="fork")
        """,
    )
    job.run("--torchtrace-update").assert_outcomes(passed=1)
    recorded = job.snapshots()
    (snapshot,) = recorded.values()
    assert snapshot.count("gradient:") == 1, "ranks that agree are stored once"
    job.run("--torchtrace-update").assert_outcomes(passed=1)
    assert job.snapshots() == recorded

    job.edit("job.py", *RECOMPILE)
    result = job.run("--torchtrace")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*regression*rank 1*step recompiles*", "*scale*'a'*"])
    result.stdout.no_fnmatch_line("*rank 0*")

    command = printed_tlparse_command(result)
    out = run_tlparse(command, tmp_path)
    assert "job.py" in (out / "rank_1" / "index.html").read_text()
    kept = pytest_torchtrace.load(command[1], strict=True)
    assert {rank: len(part.recompiles) for rank, part in kept.ranks.items()} == {0: 0, 1: 1}


def test_under_torchrun_a_rank_that_compiles_nothing_is_missed(job):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--master-port={port}"]
    with pytest_torchtrace.capture() as trace:
        subprocess.run([*torchrun, "--nproc-per-node=2", "job.py"], check=True, timeout=300)
    assert [(compile.rank, compile.function) for compile in trace.compiles] == [(0, "step")]
    with pytest.raises(AssertionError, match="rank 1: missing a compile of step"):
        trace.assert_ranks_agree()


def test_the_fake_process_group(job):
    job.write(
        "test_job.py",
        """
        import torch, job
        import torch.distributed as dist
        from torch.testing._internal.distributed.fake_pg import FakeStore

        def test_job():
            for rank in range(3):
                torch._dynamo.reset()
                dist.init_process_group("fake", rank=rank, world_size=8, store=FakeStore())
                try:
                    job.train(rank)
                finally:
                    dist.destroy_process_group()
        """,
    )
    job.run("--torchtrace-update").assert_outcomes(passed=1)
    job.run("--torchtrace").assert_outcomes(passed=1)
    job.edit("job.py", *RECOMPILE)
    result = job.run("--torchtrace")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*regression*rank 1*step recompiles*"])
    result.stdout.no_re_match_line(r".*ranks? [02]")


def test_a_shared_fixtures_pool_works_for_each_test_and_its_warm_up_for_none(job):
    job.write(
        "test_pool.py",
        """
        import multiprocessing, pytest, torch

        def double(x):
            return x * 2

        def work(times):
            for _ in range(times):
                torch._dynamo.reset()
                torch.compile(double, backend="eager")(torch.ones(2))

        @pytest.fixture(scope="module")
        def pool():
            with multiprocessing.get_context("fork").Pool(1) as pool:
                pool.apply(work, [1])
                yield pool

        @pytest.mark.parametrize("times", [1, 2])
        def test_pool(pool, torchtrace, times):
            pool.apply(work, [times])
            assert [bool(compile.frame) for compile in torchtrace.compiles] == [True] * times
        """,
    )
    job.run().assert_outcomes(passed=2)


TWO_TESTS = """
    import torch

    def double(x):
        return x * 2

    def test_first():
        torch.compile(double, backend="eager")(torch.ones(2))

    def test_second():
        torch.compile(double, backend="eager")(torch.ones(3))
"""


def test_a_later_tests_kept_log_stands_alone(project, tmp_path):
    project.write("test_two.py", TWO_TESTS)
    project.run("--torchtrace-update", "--torchtrace-dir=kept").assert_outcomes(passed=2)
    first, second = sorted((project.path / "kept").rglob("*.log"))
    assert "test_first" in first.name
    page = (run_tlparse(["tlparse", second], tmp_path) / "index.html").read_text()
    assert "test_two.py" in page
    assert "(unknown)" not in page
    (compile,) = pytest_torchtrace.load(second, strict=True).compiles
    assert (compile.function, os.path.basename(compile.code_place.file)) == ("double", "test_two.py")


def test_a_test_that_fails_by_itself_keeps_its_log(project):
    project.write("test_two.py", TWO_TESTS + "        assert False\n")
    result = project.run("--torchtrace-update")
    result.assert_outcomes(passed=1, failed=1)
    assert len(pytest_torchtrace.load(printed_tlparse_command(result)[1]).compiles) == 1


def test_the_users_own_torch_trace_gets_every_test(project, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_TRACE", str(tmp_path / "own"))
    project.write("test_two.py", TWO_TESTS)
    project.run("--torchtrace-update", subprocess=True).assert_outcomes(passed=2)
    assert len(project.snapshots()) == 2
    (log,) = (tmp_path / "own").iterdir()
    assert [compile.function for compile in pytest_torchtrace.load(log, strict=True).compiles] == ["double"] * 2
    assert "(unknown)" not in (run_tlparse(["tlparse", log], tmp_path) / "index.html").read_text()
