"""One rank's share of each step of an epoch."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from leanfeed._order.keys import Ints
from leanfeed._order.orders import Order


class Rank(NamedTuple):
    number: int = 0
    of: int = 1

    def share(self, rows: int) -> range:
        return range(self.number * rows // self.of, (self.number + 1) * rows // self.of)

    def width(self, rows: int) -> int:
        """How many rows every rank gets of a step of `rows`, filler included."""
        return -(-rows // self.of)

    def topped_up(self, rows: int) -> tuple[Ints, int]:
        """Which of a step's rows this rank gets, and how many are real. The rest repeat one."""
        share = self.share(rows)
        which = np.arange(share.start, share.start + self.width(rows))
        which[len(share) :] = share.start
        return which, len(share)


class Steps(NamedTuple):
    """Some steps of one rank: `sizes[i]` of the `positions` each, in turn.

    The first `real[i]` rows of a batch are real and the rest filler. Where sequences are packed,
    `packed[i]` says how many of them make each row. Where they are split, `pieces` has the cell
    at which each position starts, and the one at which it stops, or `TO_THE_END`.
    """

    positions: Ints
    sizes: Ints
    real: Sequence[int]
    packed: Sequence[Ints | None]
    pieces: Ints | None = None


class Schedule(ABC):
    steps: int
    most_rows: int
    """The most positions in one step."""
    usual_rows: int
    window = 1
    """How many steps are best read together."""
    chunk = 1
    """The fewest neighbouring rows that go to one rank."""
    scattered = True
    """Whether reading more steps at once makes for longer reads."""
    working_bytes = 0

    @abstractmethod
    def take(self, steps: range) -> Steps: ...

    def blocks(self, steps: range) -> Iterator[tuple[Ints, Ints]]:
        """Starts and stops of long runs of positions that this rank is going through."""
        return iter(())


class Likeness(Schedule):
    """What a schedule is likely to be, where its own sizes would take a pass over the lengths."""

    def __init__(self, schedule: Schedule, rows: int) -> None:
        self._schedule = schedule
        self.usual_rows = self.most_rows = schedule.usual_rows
        self.steps = rows // max(self.usual_rows, 1)
        self.scattered = schedule.scattered
        self.working_bytes = schedule.working_bytes

    def take(self, steps: range) -> Steps:
        return self._schedule.take(steps)


class EvenSchedule(Schedule):
    """Batches of one size, but for the last."""

    def __init__(self, order: Order, rank: Rank, drop_last: bool) -> None:
        self._order = order
        self._rank = rank
        self._full, self._short = divmod(order.rows, order.width)
        self.steps = self._full + 1 if self._short and not drop_last else self._full
        self.most_rows = self.usual_rows = rank.width(min(order.width, order.rows))
        self.window = order.window
        self.chunk = order.chunk
        self.scattered = order.scattered
        self.working_bytes = order.working_bytes(self.most_rows)

    def take(self, steps: range) -> Steps:
        full = steps[:-1] if steps[-1] == self._full else steps
        which, real = self._rank.topped_up(self._order.width)
        lanes = self._order.lanes(full, range(which[0], which[0] + max(real, 1)))
        if lanes.shape[1] < len(which):
            lanes = lanes.take(which - which[0], axis=1)
        positions = lanes.ravel()
        sizes = [len(which)] * len(full)
        reals = [real] * len(full)
        if len(full) < len(steps):
            which, real = self._rank.topped_up(self._short)
            short = self._order.between(self._order.rows - self._short, self._order.rows)
            positions = np.concatenate([positions, short[which]])
            sizes.append(len(which))
            reals.append(real)
        return Steps(positions, np.array(sizes), reals, [None] * len(steps))

    def blocks(self, steps: range) -> Iterator[tuple[Ints, Ints]]:
        return self._order.blocks(steps, self._rank.share(self._order.width))
