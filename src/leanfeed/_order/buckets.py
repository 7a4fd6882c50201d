"""Batches of rows of like length: a fixed number of them, or as many as fill some cells.

Each lane sorts its pool, and a step takes the same places from every lane: ranks get like widths.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from leanfeed._kernels.keyed import permute
from leanfeed._kernels.sequences import cut_by_cells
from leanfeed._order.grouping import (
    POOL_ROWS,
    ROUND_ROWS,
    SORTING_BYTES,
    Sequenced,
    Tabulation,
    by_length,
    entry,
    evenly,
    last_at_most,
)
from leanfeed._order.keys import Ints, derive
from leanfeed._order.orders import Order, order_for
from leanfeed._order.schedule import Rank, Schedule, Steps

_LEAST_BUCKET_STEPS = 32  # in a round
_LEAST_TOKEN_STEPS = 8


class Bucketed(Order):
    """The epoch's usual order, but sorted within rounds of steps and within groups of its lanes."""

    scattered = True

    def __init__(self, data: Sequenced, batch_size: int) -> None:
        self._order = order_for(data.shuffle, data.rows, batch_size, data.key, data.row_bytes, 2)
        super().__init__(data.rows, self._order.width)
        self._data = data
        self.chunk = self._order.chunk
        self._groups = data.lanes_for(self.width)
        rows = min(ROUND_ROWS, POOL_ROWS * self._groups)
        self._full = data.rows // self.width
        self._round = evenly(self._full, max(rows // self.width, _LEAST_BUCKET_STEPS))
        self._latest: tuple[tuple[int, range], Ints] | None = None

    def working_bytes(self, lanes: int) -> int:
        pool = self._round * -(-self.width // self._groups)
        return SORTING_BYTES * pool + 16 * (self._round * lanes + 2 * pool)

    def lanes(self, steps: range, lanes: range) -> Ints:
        out = np.empty((len(steps), len(lanes)), np.int64)
        rounds, within = np.divmod(np.asarray(steps, np.int64), self._round)
        groups = self._groups_of(lanes)
        first = lanes.start - self._lanes_of(groups).start
        for number in np.unique(rounds).tolist():
            some = rounds == number
            out[some] = self._sorted(number, groups)[within[some], first : first + len(lanes)]
        return out

    def between(self, start: int, stop: int) -> Ints:
        """Only of the short last step, which is as it was."""
        return self._order.between(start, stop)

    def blocks(self, steps: range, lanes: range) -> Iterator[tuple[Ints, Ints]]:
        first = steps.start - steps.start % self._round
        whole = range(first, steps.stop + -steps.stop % self._round)
        return self._order.blocks(whole, self._lanes_of(self._groups_of(lanes)))

    def _groups_of(self, lanes: range) -> range:
        first, last = (((it + 1) * self._groups - 1) // self.width for it in (lanes[0], lanes[-1]))
        return range(first, last + 1)

    def _lanes_of(self, groups: range) -> range:
        return range(*(it * self.width // self._groups for it in (groups.start, groups.stop)))

    def _sorted(self, number: int, groups: range) -> Ints:
        """A round's rows, a step to a line."""
        latest = self._latest
        if latest is not None and latest[0] == (number, groups):
            return latest[1]
        steps = range(number * self._round, min((number + 1) * self._round, self._full))
        turn = np.arange(len(steps))
        if self._data.shuffle:
            turn = permute(derive(self._data.key, "batches", number), turn, len(turn))
        pools = []
        for group in groups:
            rows = self._order.lanes(steps, self._lanes_of(range(group, group + 1))).ravel()
            pools.append(rows[by_length(self._data.widths(rows))].reshape(len(steps), -1)[turn])
        self._latest = latest = (number, groups), np.hstack(pools)
        return latest[1]


class TokenSchedule(Schedule):
    """Steps of at most `tokens` cells. Rows too few for a place of every lane end the last round.

    Its table has the place where each step starts, the end, and the most places in a step.
    """

    def __init__(self, data: Sequenced, tokens: int, reorder: bool, rank: Rank) -> None:
        self._data = data
        self._reorder = reorder
        self._rank = rank
        step_rows = max(tokens // data.mean_cells, 1)
        self._lanes = data.lanes_for(step_rows, most=tokens // (2 * data.most_cells))
        self._cells = tokens // self._lanes
        self._order = data.pooled(self._lanes)
        self._places, self._left_over = divmod(data.rows, self._lanes)
        rows = max(min(ROUND_ROWS, POOL_ROWS * self._lanes), _LEAST_TOKEN_STEPS * step_rows)
        self._round = evenly(self._places, rows // self._lanes)
        self._rounds = -(-self._places // self._round)
        last = -(-(rank.number + 1) * self._lanes // rank.of)
        self._own = range(rank.number * self._lanes // rank.of, last)
        self._latest: tuple[range, Ints, Ints] | None = None
        self.usual_rows = rank.width(min(step_rows, data.rows))
        self.chunk = self._order.chunk
        self.scattered = reorder
        self.working_bytes = self._round * (SORTING_BYTES + 16 * len(self._own))

    @cached_property
    def steps(self) -> int:  # type: ignore[override]
        return len(self._table) - 2

    @cached_property
    def most_rows(self) -> int:  # type: ignore[override]
        return self._rank.width(min(entry(self._table, -1) * self._lanes, self._data.rows))

    def take(self, steps: range) -> Steps:
        positions, real = zip(*map(self._step, steps), strict=True)
        sizes = np.array([len(it) for it in positions])
        return Steps(np.concatenate(positions), sizes, real, [None] * len(steps))

    def blocks(self, steps: range) -> Iterator[tuple[Ints, Ints]]:
        for number in dict.fromkeys(self._round_of(self._turned(steps[at])) for at in (0, -1)):
            yield from self._order.blocks(self._places_of(number), self._own)

    @cached_property
    def _table(self) -> Tabulation:
        return self._data.tabulate(self._cuts)

    def _cuts(self) -> Iterator[Ints]:
        most = 0
        for number in range(self._rounds):
            places = self._places_of(number)
            widest = np.zeros(len(places), np.int64)
            together = max(POOL_ROWS // len(places), 1)
            for first in range(0, self._lanes, together):
                lanes = range(first, min(first + together, self._lanes))
                rows = self._order.lanes(places, lanes)
                widths = self._data.widths(rows.ravel()).max(axis=1).reshape(rows.shape)
                if self._reorder:
                    widths.sort(axis=0)
                np.maximum(widest, widths.max(axis=1), out=widest)
            if self._left_over and number == self._rounds - 1:
                longest = self._data.widths(self._last_rows).max(initial=widest[-1])
                widest = np.append(widest, longest)
            sizes = cut_by_cells(widest, self._cells)
            most = max(most, int(sizes.max()))
            yield places.start + np.cumsum(sizes) - sizes
        yield np.array([-(-self._data.rows // self._lanes), most])

    @property
    def _last_rows(self) -> Ints:
        return self._order.between(self._data.rows - self._left_over, self._data.rows)

    def _step(self, step: int) -> tuple[Ints, int]:
        step = self._turned(step)
        latest = self._latest
        if latest is None or step not in latest[0]:
            self._latest = latest = self._sorted(self._round_of(step), self._own)
        steps, bounds, pools = latest
        start, stop = bounds[step - steps.start].tolist()
        if stop > pools.shape[1]:
            return self._last_step(start, stop - 1)
        which, real = self._rank.topped_up((stop - start) * self._lanes)
        lanes, places = np.divmod(which, stop - start)
        return pools[lanes - self._own.start, start + places], real

    def _last_step(self, start: int, stop: int) -> tuple[Ints, int]:
        """Some places, and then the rows left over, which shift the ranks off their own lanes."""
        pooled = (stop - start) * self._lanes
        which, real = self._rank.topped_up(pooled + self._left_over)
        rows = self._last_rows[np.maximum(which - pooled, 0)]
        lanes, places = np.divmod(which[which < pooled], max(stop - start, 1))
        if len(lanes):
            _, _, pools = self._sorted(self._rounds - 1, range(lanes.min(), lanes.max() + 1))
            rows[which < pooled] = pools[lanes - lanes.min(), start + places]
        return rows, real

    def _turned(self, step: int) -> int:
        return (step + self._turn) % self.steps

    @cached_property
    def _turn(self) -> int:
        """Each epoch starts with another round."""
        if not self._data.shuffle:
            return 0
        return self._first_step(derive(self._data.key, "turn") % self._rounds)

    def _round_of(self, step: int) -> int:
        return min(entry(self._table, step) // self._round, self._rounds - 1)

    def _places_of(self, number: int) -> range:
        return range(number * self._round, min((number + 1) * self._round, self._places))

    def _first_step(self, number: int) -> int:
        if number == self._rounds:
            return self.steps
        return last_at_most(self._table, self.steps, number * self._round)

    def _sorted(self, number: int, lanes: range) -> tuple[range, Ints, Ints]:
        """A round's steps, the start and stop of each one's places, and these lanes' pools."""
        data = self._data
        places = self._places_of(number)
        steps = range(self._first_step(number), self._first_step(number + 1))
        cuts = self._table[np.arange(steps.start, steps.stop + 1)] - places.start
        bounds = np.column_stack([cuts[:-1], cuts[1:]])
        pools = np.ascontiguousarray(self._order.lanes(places, lanes).T)
        if data.shuffle:
            key = derive(data.key, "batches", number)
            bounds = bounds[permute(key, np.arange(len(steps)), len(steps))]
            # Rows of one length trade places, which leaves the steps' widths as they are.
            pools = pools[:, permute(derive(key, "ties"), np.arange(len(places)), len(places))]
        together = max(POOL_ROWS // len(places), 1)
        for first in range(0, len(pools), together) if self._reorder else ():
            some = pools[first : first + together]
            widths = data.widths(some.ravel()).reshape(*some.shape, -1)
            some[:] = np.take_along_axis(some, by_length(widths), axis=1)
        return steps, bounds, pools
