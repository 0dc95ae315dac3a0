"""What runs when Python starts under a traced test, from `pytest_torchtrace.pth`.

Most such processes never import torch, so this module imports next to nothing and only waits for that import.
"""

from __future__ import annotations

import os
import sys
import time

from pytest_torchtrace.capture.import_watcher import ImportWatcher

# JSON: {"folders": [one for each process above that is listening], "options": {...}}. The .pth file names it too.
VARIABLE = "PYTEST_TORCHTRACE_PARENTS"


def on_startup() -> None:
    settings, born = os.environ[VARIABLE], time.time_ns()

    def follow(torch: object) -> None:
        from pytest_torchtrace.capture.child import follow_from_startup

        follow_from_startup(settings, born)

    # In a virtual environment, `site` reads each .pth file twice.
    if not any(isinstance(finder, ImportWatcher) for finder in sys.meta_path):
        ImportWatcher("torch", follow).start()
