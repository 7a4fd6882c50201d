"""What the orders that depend on lengths share. docs/architecture.md says how they work.

Rows are grouped within a lane's next rows, its pool, so that a rank reads only its own lanes.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from leanfeed._order.keys import Ints, derive
from leanfeed._order.orders import Order, Shuffle, order_for

POOL_ROWS = 32_768
"""The rows whose lengths are read and sorted at once."""
SORTING_BYTES = 150  # for each of those
ROUND_ROWS = 1 << 18
"""The rows in the pools of all lanes together, unless steps are so large that they need more."""

_LANE_BYTES = 1 << 18  # less isn't worth a request of its own
_LANE_ROWS = 8  # of a step. With fewer, lanes are too unlike each other where the data is sorted
_MOST_LANES = 1024


@dataclass(frozen=True)
class Grouping:
    """Batches of `batch_size` rows, or of `tokens` cells. Rows of `pack_length` hold several."""

    batch_size: int | None
    tokens: int | None
    pack_length: int | None
    reorder: bool
    split: int | None = None
    """The cells in a piece, if long rows come in pieces."""

    @property
    def step_rows(self) -> int:
        """The rows of a full batch, over all ranks, where that is fixed."""
        return self.batch_size or (self.tokens or 0) // (self.pack_length or 1)


class Tabulation(Protocol):
    """Numbers in memory or on disk."""

    def __len__(self) -> int: ...

    def __getitem__(self, places: Ints, /) -> Ints:
        """Those at some ascending places."""


@dataclass(frozen=True)
class Sequenced:
    """One epoch's rows, and what is known of their lengths without reading them."""

    rows: int
    row_bytes: int
    mean_cells: int
    most_cells: int
    shuffle: Shuffle
    seed: int
    epoch: int
    widths: Callable[[Ints], Ints]
    """The cells that some rows take in each of their sequence fields."""
    tabulate: Callable[[Callable[[], Iterator[Ints]]], Tabulation]
    """The numbers that a pass over the lengths gives. It is made once, for all epochs."""

    @property
    def key(self) -> int:
        return derive("order", self.seed, self.epoch)

    def pooled(self, lanes: int) -> Order:
        """An order that is the same in every epoch, so that its pools make as many steps."""
        key = derive("pools", self.seed)
        return order_for(self.shuffle, self.rows, lanes, key, self.row_bytes, 2)

    def lanes_for(self, step_rows: int, most: int = _MOST_LANES) -> int:
        """A power of two, which most jobs' ranks divide."""
        if not self.shuffle:
            return 1
        worthwhile = self.rows * self.row_bytes // _LANE_BYTES
        lanes = min(step_rows // _LANE_ROWS, worthwhile, self.rows, most, _MOST_LANES)
        return 1 << max(lanes, 1).bit_length() - 1


def entry(table: Tabulation, place: int) -> int:
    return int(table[np.array([place % len(table)])][0])


def last_at_most(table: Tabulation, count: int, value: int) -> int:
    """The place of the last of a table's first `count` numbers that doesn't exceed `value`."""
    return bisect_right(range(count), value, key=lambda place: entry(table, place)) - 1


def evenly(total: int, most: int) -> int:
    """The size of the fewest equal pieces of at most `most`."""
    return max(1, -(-total // max(1, -(-total // most))))


def runs(starts: Ints, counts: Ints) -> Ints:
    """The numbers of `range(start, start + count)` for each pair, end to end."""
    ends = np.cumsum(counts)
    numbers: Ints = np.repeat(starts - (ends - counts), counts) + np.arange(counts.sum())
    return numbers


def by_length(widths: Ints) -> Ints:
    """Sort by the longest field, then by which field that is, turning back at each new length."""
    longest = widths.max(axis=-1)
    lean = widths[..., 0] - widths[..., -1]
    return np.lexsort((np.where(longest % 2, -lean, lean), longest))
