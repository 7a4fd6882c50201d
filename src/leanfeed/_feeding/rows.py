"""All that a feed knows of a dataset: where its rows lie, and how to finish a batch of them."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from leanfeed._order import Ints, in_order
from leanfeed._schema import Batch, Field
from leanfeed._store import Store
from leanfeed._trees import bottom_up, solve

ROW_BITS = 40
"""Of a row's key. The others hold the number of its leaf."""


class Context(NamedTuple):
    """Which batch is being finished, and how many rows it has."""

    rows: int
    seed: int
    epoch: int
    step: int
    rank: int
    keys: Ints | None = None
    """Which row each one is, where something is drawn for it."""


class Step(ABC):
    """Something done to every batch after it is read."""

    thread_rows = math.inf
    """From how many rows a batch it takes long enough to be worth a thread."""
    row_bytes = 0
    """What it allocates for each row, as far as that is ours and known."""
    unfolded = False
    """Whether it gets each window as `span` rows, which can't be merged with other windows."""
    row_fields: Mapping[str, Field] | None = None
    """Those that it gives, if it takes and gives rows that aren't padded yet."""
    draws_globally = False
    """Whether it seeds the process's own generators, which two threads can't share."""

    @abstractmethod
    def __call__(self, batch: Batch, context: Context) -> Batch: ...


@dataclass(frozen=True)
class Leaf:
    """Some fields of a store, read `span` consecutive rows at a time, and the steps that follow."""

    store: Store
    names: tuple[str, ...]
    span: int = 1
    steps: tuple[Step, ...] = ()

    @property
    def fields(self) -> dict[str, Field]:
        return {name: self.store.schema.fields[name] for name in self.names}


class Run(NamedTuple):
    """Ascending rows of one leaf, and the place of each among the positions that were asked for."""

    leaf: int
    rows: Ints
    places: Ints

    @property
    def keys(self) -> Ints:
        return self.rows | self.leaf << ROW_BITS


class Sought(NamedTuple):
    """Ascending positions to find in an epoch, each with its place among all that are sought."""

    positions: Ints
    places: Ints
    epoch: int


class Positions(ABC):
    """Which position of which parent stands at each of `count`. Without parents, they are rows."""

    working_bytes = 0
    """What `descend` allocates for each position."""

    def __init__(self, count: int, *parents: "Positions") -> None:
        self.count = count
        self.parents = parents
        self.first_leaves: list[int] = [0, *accumulate(parent.leaves for parent in parents)]
        self.leaves: int = self.first_leaves[-1] or 1
        self.row_bytes: int = max([self.working_bytes, *(it.row_bytes for it in parents)])

    @abstractmethod
    def descend(self, sought: Sought) -> Iterator[tuple[int, Sought]]:
        """What is to be sought in each parent, beside that parent's number."""

    @abstractmethod
    def reach(self, count: int) -> Sequence[int]:
        """How many of each parent's first positions our first `count` depend on."""

    @abstractmethod
    def name(self, count: int, parents: list[str]) -> str:
        """The `identity`, from the parents' as far as they are reached."""

    def identity(self, count: int) -> str:
        """Names the first `count` rows, and stays the same when a store is appended to."""

        def reached(first: tuple[Positions, int]) -> list[tuple[Positions, int]]:
            return list(zip(first[0].parents, first[0].reach(first[1]), strict=True))

        def named(first: tuple[Positions, int], parents: list[str]) -> str:
            return first[0].name(first[1], parents)

        return solve((self, count), reached, named)


@dataclass(frozen=True)
class Group:
    """Leaves whose rows can be read into the same arrays, and finished together."""

    fields: Mapping[str, Field]
    span: int
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class ReadingList:
    positions: Positions
    leaves: tuple[Leaf, ...]

    def __len__(self) -> int:
        return self.positions.count

    def __reduce__(self) -> tuple[object, ...]:
        # Pickle recurses, unless it has met the parents already.
        return _unpickled, (list(bottom_up(self.positions, lambda it: it.parents)), self.leaves)

    def locate(self, positions: Ints, epoch: int) -> list[Run]:
        runs = []
        waiting = [(self.positions, 0, Sought(*in_order(positions), epoch))]
        while waiting:
            node, leaf, sought = waiting.pop()
            if not node.parents:
                runs.append(Run(leaf, sought.positions, sought.places))
            for number, further in reversed(list(node.descend(sought))):
                waiting.append((node.parents[number], leaf + node.first_leaves[number], further))
        return runs

    def name_of(self, position: int, epoch: int) -> str:
        """A row's store and number, for a message."""
        (run,) = self.locate(np.array([position]), epoch)
        return f"{self.leaves[run.leaf].store.folder.location}, row {run.rows[0]:,}"

    @cached_property
    def stores(self) -> list[Store]:
        return list({leaf.store.identity: leaf.store for leaf in self.leaves}.values())

    @cached_property
    def by_row(self) -> bool:
        return any(step.row_fields is not None for leaf in self.leaves for step in leaf.steps)

    @cached_property
    def draws_globally(self) -> bool:
        return any(step.draws_globally for leaf in self.leaves for step in leaf.steps)

    @cached_property
    def shared_steps(self) -> tuple[Step, ...]:
        """The last steps of all leaves. They see whole batches, after the groups are merged."""
        shared = []
        for steps in zip(*(reversed(leaf.steps) for leaf in self.leaves), strict=False):
            if steps[0].unfolded or any(step != steps[0] for step in steps):
                break
            shared.append(steps[0])
        return tuple(reversed(shared))

    @cached_property
    def grouping(self) -> tuple[list[Group], list[int]]:
        """The groups, and the number of each leaf's."""
        groups: list[Group] = []
        by_steps: dict[tuple[Step, ...], list[int]] = defaultdict(list)
        numbers = []
        for leaf in self.leaves:
            own_steps = leaf.steps[: len(leaf.steps) - len(self.shared_steps)]
            group = Group(leaf.fields, leaf.span, own_steps)
            number = next((n for n in by_steps[own_steps] if groups[n] == group), len(groups))
            if number == len(groups):
                groups.append(group)
                by_steps[own_steps].append(number)
            numbers.append(number)
        return groups, numbers

    @cached_property
    def row_bytes(self) -> int:
        """The mean size of a stored row, whichever fields are read: `select` keeps the order."""
        rows = sum(store.rows for store in self.stores)
        return max(1, sum(store.nbytes for store in self.stores) // max(rows, 1))


def _unpickled(positions: list[Positions], leaves: tuple[Leaf, ...]) -> ReadingList:
    return ReadingList(positions[-1], leaves)
