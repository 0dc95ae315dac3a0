"""Checks the decoder against its committed snapshot, then plants a regression in a copy and checks again."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
GOOD, BAD = "torch.where(is_far, far, near)", "far if is_far else near"


def pytest(copy, heading, *options):
    print(f"\n### {heading}\n$ pytest {' '.join(options)}", flush=True)
    return subprocess.run(
        [sys.executable, "-B", "-m", "pytest", "-q", "--disable-warnings", *options], cwd=copy
    ).returncode


def main():
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        (copy / "examples").mkdir()
        (copy / "pytest.ini").touch()
        for name in ("decoder.py", "test_decoder.py"):
            shutil.copy(ROOT / "examples" / name, copy / "examples")
        shutil.copytree(ROOT / "snapshots/examples/test_decoder", copy / "snapshots/examples/test_decoder")
        unchanged = pytest(copy, "As committed. The first run also builds Inductor's C++.", "--torchtrace")
        model = copy / "examples/decoder.py"
        model.write_text(model.read_text().replace(GOOD, BAD))
        planted = pytest(copy, f"With `{BAD}` in place of `{GOOD}`. The numbers are the same.", "--torchtrace")
    if (unchanged, planted) != (0, 1):
        sys.exit(f"The demo expected a pass and then a failure, but pytest exited with {unchanged} and {planted}.")
    print("\nThat failure is the demo: the planted regression was caught.")


if __name__ == "__main__":
    main()
