"""The meter changes no bit of any result or gradient, over all of torch's own samples of its ops."""

import os
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from functools import partial

import torch

from tests.run.op_db import results, under_jvp, with_gradients, with_tangents


@contextmanager
def inference_with_autocast():
    with torch.inference_mode(), torch.autocast("cpu"):
        yield


CONDITIONS = {
    "gradients": (torch.float32, with_gradients, nullcontext),
    "no gradients": (torch.float32, results, nullcontext),
    "gradients of gradients, profiled": (torch.float32, partial(with_gradients, twice=True), torch.profiler.profile),
    "tangents": (torch.float32, with_tangents, nullcontext),
    "torch.func": (torch.float32, under_jvp, nullcontext),
    "complex": (torch.complex64, with_gradients, nullcontext),
    "autocast": (torch.float32, with_gradients, lambda: torch.autocast("cpu")),
    "inference": (torch.float32, results, inference_with_autocast),
}

SCRIPT = """
import sys, torch
from torch.testing._internal.common_methods_invocations import op_db
from tests.run.op_db import differences
from tests.run.test_op_db import CONDITIONS

torch.set_num_threads(1)
assert len(op_db) > 600
for name, condition in CONDITIONS.items():
    found, notices = differences(op_db, *condition, most_samples=int(sys.argv[1]))
    print(name, "differs for", found, "with the notices", sorted(set(notices)))
"""


def test_no_op_gives_other_bits(request):
    # Importing torch's test suite changes settings for the whole process.
    samples = os.environ.get("OP_DB_SAMPLES", "2")
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, samples], cwd=request.config.rootpath, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
    assert done.stdout.splitlines() == [f"{name} differs for [] with the notices []" for name in CONDITIONS]
