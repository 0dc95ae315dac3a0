"""The test's side of a model's copy: fork it, hand it the later calls, and fetch its records."""

from __future__ import annotations

import fcntl
import os
import pickle
import random
import signal
import warnings
import weakref
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from pytest_torchtrace.capture.hidden_compile.calls import Call, pack
from pytest_torchtrace.capture.hidden_compile.describing import State
from pytest_torchtrace.capture.hidden_compile.inside import Answer, Order, serve
from pytest_torchtrace.capture.unpatched import unpatched


@dataclass
class Followed:
    """A call that the copy is going to make."""

    description: str
    packed: bytes = b""  # The copy has the first call already.
    has_backward: bool = False

    def note_backward(self, gradients: object) -> None:
        self.has_backward = True


class Copy:
    """A fork from just before a model's first call. It holds nothing of the test's alive."""

    def __init__(self, model: Any, first: Call, shared: dict[int, Any]) -> None:
        """`shared` has the modules, classes and functions that later calls may refer to, by their ids."""
        self.name = type(model).__name__
        self.model = weakref.ref(model)
        self.calls: list[Followed] = []
        self.state: State = {}  # As the last of those calls left the model.
        self._shared = weakref.WeakValueDictionary(shared)
        random_state = random.getstate()
        with unpatched(), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python and some libraries warn of a fork beside threads.
            self._connection, other_end = Pipe()
            self._pid: int | None = os.fork()
        if self._pid == 0:
            serve(other_end, model, first, shared, random_state)
        other_end.close()

    def packed(self, model: Any, call: Call, state: State) -> bytes | None:
        """A later call, with the attributes that were changed after the last one. None if it cannot be sent."""
        last, modules = self.state, dict(model.named_modules())
        try:
            changed = [(modules[path], name) for (path, name), now in state.items() if last.get((path, name)) != now]
            changes = [(module, name, vars(module)[name]) for module, name in changed]
            return pack(call._replace(changes=changes), self._shared) if last.keys() <= state.keys() else None
        except Exception:  # Pickling runs the user's code.
            return None

    def finish(self, order: Order, answers: Path, announce: Callable[[str], None]) -> Answer:
        """The records of the compile. `answers` keeps them for every test, of any worker, that has the same key."""
        rehearsal = self._ask(order, order.seconds)
        if rehearsal.failure:
            return rehearsal
        answers.mkdir(0o700, exist_ok=True)
        with open(answers / rehearsal.key, "a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # Another worker may be compiling it.
            file.seek(0)
            if stored := file.read():
                answer: Answer = pickle.loads(zlib.decompress(stored))
                return answer
            announce(self.name)
            answer = self._ask("compile", order.seconds)._replace(key=rehearsal.key)
            file.write(zlib.compress(pickle.dumps(answer), 1))
            return answer

    def _ask(self, message: object, seconds: float) -> Answer:
        try:
            self._connection.send(message)
            if not self._connection.poll(seconds):
                return Answer(failure=f"it took over {seconds:g} s, which is torchtrace_compile_timeout")
            answer: Answer = self._connection.recv()
            return answer
        except (EOFError, OSError):
            status = self.close()
            cause = f" ({signal.strsignal(-status)})" if status < 0 else ""
            return Answer(failure=f"the process that compiled it died{cause}")

    def close(self) -> int:
        """Ends the copy and all that it started. Returns its exit code."""
        pid, self._pid = self._pid, None
        if pid is None:
            return 0
        self._connection.close()
        for kill in (os.killpg, os.kill):  # It may not have its own group yet.
            with suppress(ProcessLookupError, PermissionError):
                kill(pid, signal.SIGKILL)
        try:
            return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        except ChildProcessError:  # The test has waited for it.
            return 0
