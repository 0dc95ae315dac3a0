"""The base as the branch's tests see it, in this process or in a worker of xdist."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import msgspec

from pytest_torchtrace.plugin.acceptance import Acceptance, read_acceptances
from pytest_torchtrace.plugin.second_run.order import State, plain_id
from pytest_torchtrace.snapshot.git import Repository
from pytest_torchtrace.trace.run import Run

FIRST = 1  # The value of `after` for a test that came first in its process.


class PackedRuns(msgspec.Struct, frozen=True):
    """A test's runs, by rank. Most are never unpacked, since their figures are the same on both sides."""

    figures: str  # A digest of all that is weighed.
    packed: bytes

    def unpacked(self) -> dict[int | None, Run]:
        return dict(msgspec.json.decode(zlib.decompress(self.packed), type=list[tuple[int | None, Run]]))


class BaseResult(msgspec.Struct, omit_defaults=True):
    """What one test came to at the base."""

    state: State
    reason: str = ""
    by_chance: bool = False  # It is not to be cached.
    own_version: str = ""  # The part of the test side that had to be the base's own, such as "conftests".
    compiled: bool = False
    files: dict[str, str] = {}  # The text of its snapshots, by their names in the folder of snapshots.
    runs: PackedRuns | None = None  # None if it ran no op.
    repeats: list[PackedRuns | None] = []  # The later runs of a test that ran several times in one process.
    after: int = 0  # Stands for the tests that ran before it in its process. It is 0 where that is not known.

    def write_snapshots(self, folder: Path) -> None:
        for name, text in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text.encode())


def positions(tests: Iterable[str]) -> dict[str, int]:
    """The value of `after` for each of these tests, if one process runs them in this order."""
    tests = list(tests)
    return dict(
        zip(
            tests,
            accumulate(tests, lambda so_far, it: zlib.crc32(ascii(it).encode(), so_far), initial=FIRST),
            strict=False,
        )
    )


class Base:
    def __init__(self, name: str, commit: str, top: str, folder: str) -> None:
        """`folder` belongs to this run alone, so no other can take a result away from it."""
        self.name, self.commit = name, commit
        self.repository = Repository(Path(top))
        self.folder = Path(folder)
        self.snapshots = self.folder / "snapshots"
        self.positions: dict[str, int] = {}  # Of this run's tests. Empty under xdist.

    def publish(self, results: dict[str, BaseResult]) -> None:
        """Hands the results to every process of this run."""
        for result in results.values():
            result.write_snapshots(self.snapshots)
        (self.folder / "results").write_bytes(msgspec.msgpack.encode(results))
        self.read_again()

    def read_again(self) -> None:
        vars(self).pop("_results", None)

    def result(self, nodeid: str) -> BaseResult:
        return self._results.get(plain_id(nodeid)) or BaseResult("absent")

    def ran_in_the_same_order(self, nodeid: str) -> bool:
        """Whether the same tests ran before this one on both sides."""
        return self.result(nodeid).after == self.positions.get(plain_id(nodeid))

    @cached_property
    def acceptances(self) -> list[Acceptance]:
        return read_acceptances(self.repository, self.commit)

    @cached_property
    def files_with_failures(self) -> set[str]:
        return {test.partition("::")[0] for test, result in self._results.items() if result.state == "failed"}

    @cached_property
    def _results(self) -> dict[str, BaseResult]:
        return msgspec.msgpack.decode((self.folder / "results").read_bytes(), type=dict[str, BaseResult])

    @cached_property
    def edited_lines(self) -> dict[str, frozenset[float]]:
        """The branch's lines that differ from the base, by absolute file name."""
        return self.repository.edited_lines(self.commit)

    @cached_property
    def removed_names(self) -> set[str]:
        return self.repository.removed_names(self.commit)
