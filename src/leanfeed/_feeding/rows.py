"""All that a feed knows of a dataset: where its rows lie, and how to finish a batch of them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leanfeed._order import Ints, in_order
from leanfeed._schema import Batch, Field
from leanfeed._store import Store


class Context(NamedTuple):
    """Which batch is being finished, and how many rows it has."""

    rows: int
    seed: int
    epoch: int
    step: int
    rank: int


class Step(ABC):
    """Something done to every batch after it is read."""

    thread_rows = math.inf
    """From how many rows a batch it takes long enough to be worth a thread."""
    row_bytes = 0
    """What it allocates for each row, as far as that is ours and known."""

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


class Positions(ABC):
    """Which row of which leaf stands at each position of a dataset."""

    count: int
    row_bytes = 0
    """What `locate` allocates for each position."""

    @abstractmethod
    def locate(self, positions: Ints, places: Ints, epoch: int) -> Iterator[Run]:
        """Find ascending `positions`. Each one's entry in `places` comes back beside its row."""

    @abstractmethod
    def identity(self, count: int) -> str:
        """Names the first `count` rows, and stays the same when a store is appended to."""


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

    def locate(self, positions: Ints, epoch: int) -> list[Run]:
        return list(self.positions.locate(*in_order(positions), epoch))

    def name_of(self, position: int, epoch: int) -> str:
        """A row's store and number, for a message."""
        (run,) = self.locate(np.array([position]), epoch)
        return f"{self.leaves[run.leaf].store.folder.location}, row {run.rows[0]:,}"

    @cached_property
    def stores(self) -> list[Store]:
        return list({leaf.store.identity: leaf.store for leaf in self.leaves}.values())

    @cached_property
    def shared_steps(self) -> tuple[Step, ...]:
        """The last steps of all leaves. They see whole batches, after the groups are merged."""
        shared = self.leaves[0].steps
        for leaf in self.leaves:
            while shared and leaf.steps[-len(shared) :] != shared:
                shared = shared[1:]
        return shared

    @cached_property
    def grouping(self) -> tuple[list[Group], list[int]]:
        """The groups, and the number of each leaf's."""
        groups: list[Group] = []
        numbers = []
        for leaf in self.leaves:
            own_steps = leaf.steps[: len(leaf.steps) - len(self.shared_steps)]
            group = Group(leaf.fields, leaf.span, own_steps)
            if group not in groups:
                groups.append(group)
            numbers.append(groups.index(group))
        return groups, numbers

    @cached_property
    def row_bytes(self) -> int:
        """The mean size of a stored row, whichever fields are read: `select` keeps the order."""
        rows = sum(store.rows for store in self.stores)
        return max(1, sum(store.nbytes for store in self.stores) // max(rows, 1))
