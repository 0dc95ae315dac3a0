"""What must be in place before a test begins, since a child process or a Triton launch gives no warning.

Setting it up takes a quarter as long as a trivial test, so a test that set nothing off hands it to the next.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack

from pytest_torchtrace.capture import triton_records
from pytest_torchtrace.capture.children import Children


class Tripwires:
    def __init__(self, options: Mapping[str, object] | None) -> None:
        """`options` go to child processes. With None they are left to whoever started this process."""
        self.options = options
        self.children = Children()
        if options is not None:
            self.children.start(options)
        self._undo = ExitStack()
        self._renew_triton = triton_records.install(self._undo)

    def renew(self) -> bool:
        """Makes them as good as new, or says False if something has tripped or disturbed them."""
        return self._renew_triton() and self.children.renew()

    def close(self) -> None:
        try:
            self._undo.close()
        finally:
            self.children.stop()
