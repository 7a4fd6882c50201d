"""Rows of one width, each joined from several sequences or cut from a long one.

Such a row is a unit. Units are numbered once for all epochs, and then dealt out as rows are.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leanfeed._kernels.keyed import mix_each, permute
from leanfeed._kernels.padding import TO_THE_END
from leanfeed._kernels.sequences import fill_rows
from leanfeed._order.grouping import (
    POOL_ROWS,
    SORTING_BYTES,
    Grouping,
    Sequenced,
    Tabulation,
    entry,
    evenly,
    last_at_most,
    runs,
)
from leanfeed._order.keys import Ints, derive, draw
from leanfeed._order.orders import order_for
from leanfeed._order.schedule import EvenSchedule, Rank, Schedule, Steps

_CHOICES = 128
_BEST_POOL_UNITS = 128  # a pool's last unit is half empty
_LEAST_POOL_UNITS = 16
_MOST_POOLED_ROWS = 1 << 22


class _Pool(NamedTuple):
    """Some units' numbers, their positions end to end, and where each unit starts among those."""

    units: range
    positions: Ints
    starts: Ints


class PackedSchedule(Schedule):
    """Whole sequences, packed within pools. Each row of the batch goes through a run of pools.

    Its table has each pool's first unit, the count of units, and the most sequences in one.
    """

    def __init__(self, data: Sequenced, grouping: Grouping, rank: Rank) -> None:
        assert grouping.pack_length
        self._data = data
        self._length = grouping.pack_length
        self._choices = _CHOICES if grouping.reorder else 1
        self._width = width = grouping.step_rows
        self._rank = rank
        unit_rows = max(self._length / data.mean_cells, 1)
        at_once = width if data.shuffle else 1
        units = min(_BEST_POOL_UNITS, _MOST_POOLED_ROWS / (at_once * unit_rows))
        rows = max(int(max(units, _LEAST_POOL_UNITS) * unit_rows), POOL_ROWS // at_once)
        self._lanes = max(min(data.rows // rows, at_once), 1)
        self._order = data.pooled(self._lanes)
        self._lane_rows = data.rows // self._lanes
        self._pool_rows = evenly(self._lane_rows, 3 * rows // 2)
        self._lane_pools = -(-self._lane_rows // self._pool_rows)
        self._pools = self._lanes * self._lane_pools
        self._held: dict[int, _Pool] = {}
        self.usual_rows = min(int(rank.width(width) * unit_rows), data.rows)
        self.chunk = self._order.chunk
        self.scattered = grouping.reorder
        held = min(rank.width(at_once), self._pools)
        self.working_bytes = self._pool_rows * (SORTING_BYTES + 32 * held)

    @cached_property
    def steps(self) -> int:  # type: ignore[override]
        return -(-self._units // self._width)

    @cached_property
    def most_rows(self) -> int:  # type: ignore[override]
        return self._rank.width(min(self._width, self._units)) * entry(self._table, -1)

    def take(self, steps: range) -> Steps:
        units, sizes, real = self._units_of(steps)
        order = np.argsort(units, kind="stable")
        ascending = units[order]
        latest = np.sort(units[-sizes[-1] :])
        counts = np.empty_like(units)
        found = []
        held = {}
        done = 0
        while done < len(units):
            number = self._pool_of(int(ascending[done]))
            pool = self._held.get(number) or self._pool(number)
            stop = int(ascending.searchsorted(pool.units.stop))
            within = ascending[done:stop] - pool.units.start
            if self._data.shuffle:
                within = permute(derive(self._data.key, "units", number), within, len(pool.units))
            starts = pool.starts[within]
            counts[order[done:stop]] = some = pool.starts[within + 1] - starts
            found.append(pool.positions[runs(starts, some)])
            if latest.searchsorted(pool.units.start) < latest.searchsorted(pool.units.stop):
                held[number] = pool
            done = stop
        self._held = held
        positions = np.empty(int(counts.sum()), np.int64)
        positions[runs((np.cumsum(counts) - counts)[order], counts[order])] = np.concatenate(found)
        return _packed_steps(positions, counts, sizes, real)

    def blocks(self, steps: range) -> Iterator[tuple[Ints, Ints]]:
        units, _, _ = self._units_of(range(steps[0], steps[-1] + 1, max(len(steps) - 1, 1)))
        pools = sorted({self._pool_of(unit) for unit in units.tolist()})
        found = [it for number in pools for it in self._order.blocks(*self._place_of(number))]
        if found:
            starts, stops = map(np.concatenate, zip(*found, strict=True))
            yield starts, stops

    @cached_property
    def _table(self) -> Tabulation:
        return self._data.tabulate(self._first_units)

    @cached_property
    def _units(self) -> int:
        return entry(self._table, -2)

    def _first_units(self) -> Iterator[Ints]:
        units = most = 0
        for number in range(self._pools):
            yield np.array([units])
            widths = self._data.widths(self._positions_of(number))
            _, counts = fill_rows(widths, self._length, self._choices)
            units += len(counts)
            most = max(most, int(counts.max()))
        yield np.array([units, most])

    def _units_of(self, steps: range) -> tuple[Ints, Ints, list[int]]:
        """This rank's units in these steps; how many each has; and how many of those are real."""
        full, short = divmod(self._units, self._width)
        whole = np.asarray(steps[:-1] if steps[-1] == full else steps, np.int64)[:, None]
        slots, real = self._rank.topped_up(self._width)
        units = whole * self._width + slots
        if self._data.shuffle and full:
            turns = draw(derive(self._data.key, "slots"), slots, np.full(len(slots), full))
            units = slots * full + (whole + turns) % full
        units = units.ravel()
        sizes = [len(slots)] * len(whole)
        reals = [real] * len(whole)
        if len(whole) < len(steps):
            slots, real = self._rank.topped_up(short)
            units = np.concatenate([units, full * self._width + slots])
            sizes.append(len(slots))
            reals.append(real)
        if self._data.shuffle:
            units = (units + derive(self._data.key, "turn") % self._width * full) % self._units
        return units, np.array(sizes), reals

    def _pool_of(self, unit: int) -> int:
        if isinstance(self._table, np.ndarray):
            return int(self._table[: self._pools].searchsorted(unit, "right")) - 1
        return last_at_most(self._table, self._pools, unit)

    def _place_of(self, number: int) -> tuple[range, range]:
        """A pool's steps and its lane, in the order that pools are cut from."""
        lane, within = divmod(number, self._lane_pools)
        start = within * self._pool_rows
        return range(start, min(start + self._pool_rows, self._lane_rows)), range(lane, lane + 1)

    def _positions_of(self, number: int) -> Ints:
        positions = self._order.lanes(*self._place_of(number)).ravel()
        if number < self._pools - 1:
            return positions
        left_over = self._order.between(self._lanes * self._lane_rows, self._data.rows)
        return np.concatenate([positions, left_over])

    def _pool(self, number: int) -> _Pool:
        positions = self._positions_of(number)
        widths = self._data.widths(positions)
        order, counts = fill_rows(widths, self._length, self._choices)
        if self._data.shuffle:  # rows of one length trade places, and so meet other rows
            draws = mix_each(derive(self._data.key, "ties"), positions)
            positions[np.lexsort(widths.T)] = positions[np.lexsort((draws, *widths.T))]
        first = entry(self._table, number)
        starts = np.concatenate([[0], np.cumsum(counts)])
        return _Pool(range(first, first + len(counts)), positions[order], starts)


class SplitSchedule(Schedule):
    """All sequences end to end and cut into units; or, unpacked, each sequence cut on its own.

    Its table has the row and the cell where each unit starts, likewise the end, and the most rows
    in a unit.
    """

    working_bytes = SORTING_BYTES * POOL_ROWS

    def __init__(self, data: Sequenced, grouping: Grouping, rank: Rank, drop_last: bool) -> None:
        assert grouping.split
        self._data = data
        self._length = grouping.split
        self._joins = bool(grouping.pack_length)
        self._width = grouping.step_rows
        self._rank = rank
        self._drop_last = drop_last
        unit_rows = 1 + self._length / data.mean_cells if self._joins else 1
        self.usual_rows = int(rank.width(self._width) * unit_rows)
        self.scattered = bool(data.shuffle)

    @cached_property
    def steps(self) -> int:  # type: ignore[override]
        return self._even.steps

    @cached_property
    def most_rows(self) -> int:  # type: ignore[override]
        return self._even.most_rows * entry(self._table, -1)

    def take(self, steps: range) -> Steps:
        units = self._even.take(steps)
        firsts, skips, lasts, stops = self._bounds(units.positions)
        counts = np.where(stops > 0, lasts + 1, lasts) - firsts
        ends = np.cumsum(counts)
        pieces = np.zeros((ends[-1], 2), np.int64)
        pieces[:, 1] = TO_THE_END
        pieces[ends - counts, 0] = skips
        pieces[ends[stops > 0] - 1, 1] = stops[stops > 0]
        if not self._joins:
            return units._replace(positions=firsts, pieces=pieces)
        packed = _packed_steps(runs(firsts, counts), counts, units.sizes, units.real)
        return packed._replace(pieces=pieces)

    def blocks(self, steps: range) -> Iterator[tuple[Ints, Ints]]:
        for starts, stops in self._even.blocks(steps):
            lasts = self._bounds(stops - 1)[2]
            yield self._bounds(starts)[0], np.minimum(lasts + 1, self._data.rows)

    @cached_property
    def _table(self) -> Tabulation:
        return self._data.tabulate(self._unit_starts)

    @cached_property
    def _even(self) -> EvenSchedule:
        data = self._data
        units = len(self._table) // 2 - 1
        unit_bytes = max(data.row_bytes * data.rows // max(units, 1), 1)
        order = order_for(data.shuffle, units, self._width, data.key, unit_bytes, 2)
        return EvenSchedule(order, self._rank, self._drop_last)

    def _bounds(self, units: Ints) -> Ints:
        """The row and the cell where each unit starts, and those where the next one does."""
        places, back = np.unique(2 * units + np.arange(4)[:, None], return_inverse=True)
        return self._table[places][back].reshape(4, -1)

    def _unit_starts(self) -> Iterator[Ints]:
        rows = self._data.rows
        latest = 0
        most = 1
        is_first = True
        for starts in self._joined_starts() if self._joins else self._separate_starts():
            if not len(starts):
                continue
            if is_first:
                starts[0, 0] = 0  # so that empty rows before it come too
                is_first = False
            most = max(most, 1 + int(np.diff(starts[:, 0], prepend=latest).max()))
            latest = int(starts[-1, 0])
            yield starts.ravel()
        if is_first and rows:
            yield np.zeros(2, np.int64)
        yield np.array([rows, 0, max(most, rows - latest) if self._joins else 1])

    def _joined_starts(self) -> Iterator[Ints]:
        before = 0
        for first, cells in self._cells():
            ends = before + np.cumsum(cells)
            cuts = range(before + -before % self._length, int(ends[-1]), self._length)
            for at in range(0, len(cuts), POOL_ROWS):
                some = cuts[at : at + POOL_ROWS]
                starts = np.arange(some.start, some.stop, some.step)
                rows = ends.searchsorted(starts, "right")
                yield np.column_stack([first + rows, starts - (ends - cells)[rows]])
            before = int(ends[-1])

    def _separate_starts(self) -> Iterator[Ints]:
        for first, cells in self._cells():
            counts = np.maximum(-(-cells // self._length), 1)
            ends = np.cumsum(counts)
            for at in range(0, int(ends[-1]), POOL_ROWS):
                units = np.arange(at, min(at + POOL_ROWS, ends[-1]))
                rows = ends.searchsorted(units, "right")
                skips = (units - (ends - counts)[rows]) * self._length
                yield np.column_stack([first + rows, skips])

    def _cells(self) -> Iterator[tuple[int, Ints]]:
        for first in range(0, self._data.rows, POOL_ROWS):
            positions = np.arange(first, min(first + POOL_ROWS, self._data.rows))
            yield first, self._data.widths(positions)[:, 0]


def _packed_steps(positions: Ints, counts: Ints, sizes: Ints, real: Sequence[int]) -> Steps:
    """Steps of `sizes` units, which have `counts` of the positions."""
    ends = np.cumsum(sizes)
    packed = [
        counts[end - size : end] for size, end in zip(sizes.tolist(), ends.tolist(), strict=True)
    ]
    return Steps(positions, np.add.reduceat(counts, ends - sizes), real, packed)
