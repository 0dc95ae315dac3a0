import subprocess
import sys

import pytest

import pytest_torchtrace

# Compiles and recompiles by rank, as the README of the logs lists them.
COUNTS = {
    "simple.log": {None: (1, 0)},
    "comp_metrics.log": {None: (3, 0)},
    "comp_failure.log": {None: (1, 0)},
    "cache_hit_miss.log": {None: (6, 0)},
    "autotune_with_compile_id.log": {None: (1, 0)},
    "inductor_provenance_jit_cuda_log.txt": {None: (1, 0)},
    "export.log": {None: (0, 0)},
    "multi_rank_schedule": {0: (2, 0), 1: (2, 0), 2: (2, 0)},
    "multi_rank_runtime": {0: (4, 3), 1: (4, 3), 5: (2, 1)},
}


@pytest.mark.parametrize("name", COUNTS)
def test_the_counts(public_logs, name):
    trace = pytest_torchtrace.load(public_logs / name, strict=True)
    parts = trace.ranks or {None: trace}
    assert {rank: (len(part.compiles), len(part.recompiles)) for rank, part in parts.items()} == COUNTS[name]
    assert all("checksum" in notice for notice in trace.notices)


def test_loading_imports_no_torch(public_logs):
    code = (
        "import sys, pytest_torchtrace; trace = pytest_torchtrace.load(sys.argv[1]);"
        "print(len(trace.collectives), bool(trace.guards), bool(trace.kernels), 'torch' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, public_logs / "multi_rank_schedule"], text=True)
    assert printed.split() == ["12", "True", "True", "False"]
