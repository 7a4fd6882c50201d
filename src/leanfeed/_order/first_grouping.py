"""Version 1 of the steps that depend on lengths, for runs whose saved state names it.

The epoch's order is cut into pools of a fixed number of rows, and each pool into batches.
"""

from dataclasses import dataclass

import numpy as np

from leanfeed._kernels.keyed import permute
from leanfeed._kernels.sequences import cut_by_cells, fill_rows
from leanfeed._order.grouping import Grouping, Sequenced, by_length
from leanfeed._order.keys import Ints, derive
from leanfeed._order.orders import STRETCHES, WINDOW_BYTES, order_for
from leanfeed._order.schedule import Rank, Schedule, Steps

_POOL_ROWS = 32_768
_PACKING_CHOICES = 128


@dataclass(frozen=True)
class _RowPool:
    """Positions; where each row of a batch starts among them; and each batch's range of rows."""

    positions: Ints
    rows: Ints
    starts: Ints
    stops: Ints


class FirstGroupedSchedule(Schedule):
    working_bytes = 150 * _POOL_ROWS

    def __init__(self, data: Sequenced, grouping: Grouping, rank: Rank, drop_last: bool) -> None:
        rows = data.rows
        self._grouping = grouping
        self._widths = data.widths
        self._rank = rank
        self._key = data.key if data.shuffle else None
        # With rows of this size, a pool is one window of the shuffle: whole chunks.
        row_bytes = WINDOW_BYTES // _POOL_ROWS
        self._order = order_for(data.shuffle, rows, STRETCHES, data.key, row_bytes, 1)
        even = grouping.batch_size if not grouping.pack_length else None
        self._rows = rows - rows % even if even and drop_last else rows
        pools = max(1, -(-self._rows // _POOL_ROWS))
        unit = even or 1
        self._pool_rows = max(1, -(-self._rows // (pools * unit))) * unit
        self._latest: tuple[int, _RowPool] | None = None

        firsts = range(0, self._rows, self._pool_rows)
        if even:
            counts = [-(-min(self._pool_rows, self._rows - first) // even) for first in firsts]
            self.most_rows = rank.width(min(even, rows))
        else:
            counts = []
            self.most_rows = 0
            for index in range(len(firsts)):
                pool = self._pool(index)
                counts.append(len(pool.starts))
                most = rank.width(int((pool.stops - pool.starts).max())) * np.diff(pool.rows).max()
                whole = (pool.rows[pool.stops] - pool.rows[pool.starts]).max()
                self.most_rows = max(self.most_rows, int(min(most, 2 * whole)))
        self._first_steps = np.cumsum([0, *counts])
        self.steps = int(self._first_steps[-1])
        self.usual_rows = rank.width(-(-self._rows // max(self.steps, 1)))

    def take(self, steps: range) -> Steps:
        positions, real, packed = zip(*map(self._step, steps), strict=True)
        return Steps(np.concatenate(positions), np.array([len(p) for p in positions]), real, packed)

    def _step(self, step: int) -> tuple[Ints, int, Ints | None]:
        index = int(np.searchsorted(self._first_steps, step, side="right")) - 1
        pool = self._pool(index)
        batch = step - int(self._first_steps[index])
        which, real = self._rank.topped_up(int(pool.stops[batch] - pool.starts[batch]))
        rows = pool.starts[batch] + which
        if not self._grouping.pack_length:
            return pool.positions[rows], real, None
        starts, stops = pool.rows[rows], pool.rows[rows + 1]
        inside = [pool.positions[start:stop] for start, stop in zip(starts, stops, strict=True)]
        return np.concatenate(inside), real, stops - starts

    def _pool(self, index: int) -> _RowPool:
        latest = self._latest
        if latest is None or latest[0] != index:
            self._latest = latest = index, self._make_pool(index)
        return latest[1]

    def _make_pool(self, index: int) -> _RowPool:
        first = index * self._pool_rows
        positions = self._order.between(first, min(first + self._pool_rows, self._rows))
        widths = self._widths(positions)
        grouping = self._grouping
        if grouping.pack_length:
            look = _PACKING_CHOICES if grouping.reorder else 1
            order, per_row = fill_rows(widths, grouping.pack_length, look)
            rows = np.cumsum([0, *per_row])
            row_widths = np.full(len(per_row), grouping.pack_length)
        else:
            order = by_length(widths) if grouping.reorder else np.arange(len(positions))
            rows = np.arange(len(order) + 1)
            row_widths = widths.max(axis=1)[order]
        if grouping.tokens:
            sizes = cut_by_cells(row_widths, grouping.tokens)
        else:
            sizes = cut_by_cells(np.ones_like(row_widths), grouping.batch_size or 1)
        stops = np.cumsum(sizes)
        turn = np.arange(len(sizes))
        if self._key is not None:
            turn = permute(derive(self._key, "batches", index), turn, len(turn))
        return _RowPool(positions[order], rows, (stops - sizes)[turn], stops[turn])
