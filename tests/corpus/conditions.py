"""What the verdict must not depend on."""

import os
import sys
from dataclasses import dataclass, field

from tests.corpus.sources import PROGRAMS, with_moved_lines, with_renamed_locals


@dataclass(frozen=True)
class Condition:
    environment: dict = field(default_factory=dict)
    arguments: tuple = ()
    rewrites: tuple = ()
    folder: str = "project"
    python: str = sys.executable
    files: tuple = tuple(PROGRAMS)

    def __or__(self, other):
        usual = Condition()
        return Condition(
            self.environment | other.environment,
            self.arguments + other.arguments,
            self.rewrites + other.rewrites,
            self.folder if other.folder == usual.folder else other.folder,
            self.python if other.python == usual.python else other.python,
            tuple(name for name in self.files if name in other.files),
        )


# The reference is recorded on cold graph caches, so every later run finds them warm unless it turns them off.
WARM_CACHE = Condition()
NO_CACHE = Condition({"TORCHINDUCTOR_FX_GRAPH_CACHE": "0", "TORCHINDUCTOR_AUTOGRAD_CACHE": "0"})
HASH_SEED = Condition({"PYTHONHASHSEED": "4242"})
PATH = Condition(folder="some other/chéckout 0x7f3a_at_12")
ORDER = Condition(arguments=("--reverse",))
SELECTION = Condition(files=("inductor", "training"))
XDIST = Condition(arguments=("-n", "2"))
THREADS = Condition({"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "2"})
# A CPU cannot be given a wider instruction set than it has, so this goes from its own down to none.
VECTOR_WIDTH = Condition({"ATEN_CPU_CAPABILITY": "default"})
LOGGING = Condition(
    {"TORCH_TRACE": "own-trace", "TORCH_LOGS": "recompiles,graph_breaks,guards,graph_code", "TORCHDYNAMO_VERBOSE": "1"}
)
MOVED_LINES = Condition(rewrites=(with_moved_lines,))
RENAMED_LOCALS = Condition(rewrites=(with_renamed_locals,))
NO_BUILD = Condition(arguments=("--torchtrace-no-build",))
# The same torch release on another Python, or its other build (CPU or CUDA).
OTHER_PYTHON = Condition(python=os.environ.get("CORPUS_PYTHON", ""))

# Threads and vector width both change the C++, so together they cost one more set of builds, not three.
OTHER_MACHINE = THREADS | VECTOR_WIDTH
OTHER_DESK = WARM_CACHE | HASH_SEED | PATH | ORDER | LOGGING | MOVED_LINES

ALONE = {
    "warm-cache": WARM_CACHE,
    "no-cache": NO_CACHE,
    "hash-seed": HASH_SEED,
    "path": PATH,
    "order": ORDER,
    "selection": SELECTION,
    "xdist": XDIST,
    "threads": THREADS,
    "vector-width": VECTOR_WIDTH,
    "logging": LOGGING,
    "moved-lines": MOVED_LINES,
    "no-build": NO_BUILD,
}
