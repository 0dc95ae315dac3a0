"""What a fact declares, and the parts of a snapshot that hold facts."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

import msgspec

from pytest_torchtrace.facts.findings import Finding, Kind
from pytest_torchtrace.facts.limits import Limit, Unmeasured
from pytest_torchtrace.trace.compiles import Compile
from pytest_torchtrace.trace.places import Place
from pytest_torchtrace.trace.trace import Trace

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")
Role = Literal["first compile", "recompile", "after a graph break", "recompile after a graph break"]
# By the absolute path of a file. 12.5 stands for lines that were deleted between 12 and 13.
EditedLines = Mapping[str, Collection[float]]
Totals = dict[str, int | None]  # By measure. None is unknown.


class Fact(Generic[T]):
    """One thing that a snapshot holds. A fact that cannot be read raises `Unmeasured`, and the driver records that."""

    name: str  # What users call it.
    key: str  # Where a snapshot keeps it.
    # Raise it whenever the same program would be stored differently, and add a step to snapshot/migrations.py.
    version = 1
    stores: Any  # The type of its value, which msgspec can check.
    empty: Any = None  # Its value where it does not apply.
    kinds: tuple[Kind, ...] = ()
    limits: tuple[Limit, ...] = ()
    hooks: tuple[str, ...] = ()  # The features of capture/hooks.py without which it cannot be measured.
    is_predicted_too = False  # Under a target, it is read once more, for the predicted snapshot.
    portable = False  # Some of its findings hold between torch versions.

    def relies_on_hooks(self, compile: Compile) -> bool:
        """False for a compile that it reads rightly without them."""
        return True

    def check(self, compile: Compile) -> None:
        """Raises `Unmeasured` if a record is unreadable, or if other records show that one is missing."""

    def weigh(self, sides: Sides) -> Weighed | None:
        """For the one fact that judges the cost. It goes first."""
        return None

    def compare_all(self, sides: Sides) -> Iterable[Finding]:
        """For what only shows across compiles, or across facts."""
        return ()

    def compare_predicted(self, old: Any, new: Any, trace: Trace | None) -> Iterable[Finding]:
        """For what a predicted snapshot holds beside its sections."""
        return ()


class Stored(msgspec.Struct, frozen=True, omit_defaults=True):
    """Part of a snapshot. Keys that it does not know are a later release's, and are passed over."""


class Values(Stored, frozen=True, kw_only=True):
    """snapshot/model.py adds a field for each fact."""

    unmeasured: dict[str, str] = {}  # The reason, for each fact that could not be measured.

    def __getitem__(self, fact: Fact[T]) -> T:
        value: T = getattr(self, fact.key, fact.empty)
        return value

    def with_value(self, fact: Fact[T], value: T) -> Self:
        return msgspec.structs.replace(self, **{fact.key: value})

    def without(self, facts: Iterable[Fact[Any]]) -> Self:
        emptied = {fact.name: fact for fact in facts}
        unmeasured = {name: reason for name, reason in self.unmeasured.items() if name not in emptied}
        return msgspec.structs.replace(self, unmeasured=unmeasured, **{it.key: it.empty for it in emptied.values()})


class CompileFacts(Values, frozen=True):
    function: str
    role: Role
    under: str = ""  # The function that was given to torch.compile, where that is another one.
    arguments: str = ""  # In the order of the signature, which lets a renaming be told from a change.

    @property
    def entry(self) -> str:
        return self.under or self.function

    @property
    def is_recompile(self) -> bool:
        return self.role.startswith("recompile")


class Section(Stored, frozen=True):
    """What some ranks, which agree, compiled. Without ranks: what was compiled outside any process group."""

    ranks: tuple[int, ...] = ()
    summary: Values = Values()
    compiles: tuple[CompileFacts, ...] = ()

    @property
    def entries(self) -> set[str]:
        """The functions that were given to torch.compile."""
        return {facts.entry for facts in self.compiles}

    def under(self, entry: str) -> list[CompileFacts]:
        return [facts for facts in self.compiles if facts.entry == entry]


@dataclass(frozen=True)
class Live:
    """What a section was built from. Places in messages come from here, never from a snapshot."""

    trace: Trace
    frames: Sequence[Compile]  # With the refusals at the recompile limit.
    compiles: Sequence[Compile]  # One for each of the section's.
    predicted: str = ""  # The GPU, if the section is that of a predicted snapshot.
    test_source: str = ""  # A digest of the test side, if the plugin logged one.


@dataclass(frozen=True)
class Sides:
    """Two sections under comparison. A fact that one of them lacks is empty in both."""

    old: Section
    new: Section
    live: Live | None  # None where the new side is a file.
    facts: Mapping[str, Fact[Any]]  # Those that both hold, by name.
    borrowed: bool = False
    tolerance: Mapping[str, float] = field(default_factory=dict)  # For each cost, where it is not the default.
    same_tests: bool = False  # Both sides ran the same tests, so the workload is the same whatever they called.
    edited: EditedLines | None = None  # Against a ref, the lines that differ from it.
    compiled_elsewhere: Mapping[str, str] = field(default_factory=dict)  # For a function: what compiles it now.
    recut: frozenset[str] = frozenset()  # The compiled functions that are now cut into other graphs.
    cost_note: str = ""  # From `Weighed`.

    def frames_of(self, function: str) -> list[Compile]:
        return [frame for frame in self.live.frames if frame.function == function] if self.live else []

    @property
    def live_compiles(self) -> Sequence[Compile]:
        return self.live.compiles if self.live else ()


@dataclass(frozen=True)
class Weighed:
    """What the cost of a section came to."""

    findings: Sequence[Finding] = ()
    before: Totals | None = None  # Of the calls that could be compared.
    after: Totals | None = None
    note: str = ""  # Why there is no finding, to be said of a graph that differs.
    left_out: Sequence[str] = ()  # The calls that could not be compared.


@dataclass(frozen=True)
class Pair:
    """Two compiles that were matched."""

    old: CompileFacts
    new: CompileFacts
    live: Compile | None
    sides: Sides
    places: Sequence[Place | None] = ()  # Of each line of a pinned graph, which need not be Dynamo's.

    @property
    def function(self) -> str:
        return self.new.function

    @property
    def siblings(self) -> list[CompileFacts]:
        """All new compiles of the function."""
        return [facts for facts in self.sides.new.compiles if facts.function == self.function]

    @property
    def old_parts(self) -> list[CompileFacts]:
        """All old compiles under the same compiled function."""
        return self.sides.old.under(self.new.entry)

    @property
    def place(self) -> Place | None:
        return self.live.place if self.live else None


class CompileFact(Fact[T]):
    """Stored with each compile."""

    def read(self, compile: Compile) -> T:
        raise NotImplementedError

    def compare(self, old: T, new: T, pair: Pair) -> Iterable[Finding]:
        """Called where the values of two matched compiles differ."""
        return ()

    def across_cuts(self, pair: Pair) -> T:
        """The old value to compare with, where the function is now cut elsewhere. As a rule the cut explains it all."""
        return pair.new[self]

    def without_chance(self, pair: Pair) -> CompileFacts:
        """The old compile, made equal to the new one in what differs only by chance."""
        return pair.old

    def features(self, value: T) -> Iterable[str]:
        """What describes the compile without naming a variable, to match it with its like."""
        return ()

    def work(self, value: T) -> Iterable[str]:
        """The ops by which a function is known under another name."""
        return ()

    def mentions(self, value: T) -> Iterable[tuple[str, str]]:
        """Each source that it names, with what it says of it, to see through a renaming of variables."""
        return ()

    def given_by_keyword(self, compile: Compile) -> Collection[str]:
        """The arguments whose position says nothing."""
        return ()

    def rename_variables(self, value: T, names: Mapping[str, str]) -> T:
        return value


class SummaryFact(Fact[T]):
    """Stored once for each section, above its compiles."""

    def read(self, live: Live) -> T:
        raise NotImplementedError

    def compare(self, old: T, new: T, sides: Sides) -> Iterable[Finding]:
        """Called where the values differ."""
        return ()

    def cut_elsewhere(self, old: T, new: T) -> set[str]:
        """The compiled functions that it shows to be cut into other graphs."""
        return set()

    def rename_functions(self, value: T, names: Mapping[str, str], entries: Mapping[str, str]) -> T:
        """`entries` renames what was given to torch.compile, and `names` the frames that were compiled under it."""
        return value


def require_measurable(fact: Fact[Any], compiles: Iterable[Compile], failed_hooks: Mapping[str, str]) -> None:
    """Raises `Unmeasured` if a hook or a record that the fact needs is gone."""
    if "hidden_compile" in failed_hooks:  # A whole model is missing from the trace.
        raise Unmeasured(failed_hooks["hidden_compile"], always=True)
    failure = next((failed_hooks[hook] for hook in fact.hooks if hook in failed_hooks), None)
    compiles = list(compiles)
    if failure and (not compiles or any(map(fact.relies_on_hooks, compiles))):
        raise Unmeasured(failure, always=True)
    for compile in compiles:
        fact.check(compile)
