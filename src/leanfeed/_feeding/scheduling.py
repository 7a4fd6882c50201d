"""The schedule of each epoch, and the tables of lengths that they are made from."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from xxhash import xxh3_128_hexdigest

from leanfeed import _order
from leanfeed._errors import InputError
from leanfeed._feeding.options import FeedOptions
from leanfeed._feeding.rows import ReadingList
from leanfeed._feeding.state import Place
from leanfeed._feeding.widths import Widths
from leanfeed._order import (
    EvenSchedule,
    InRuns,
    Ints,
    Likeness,
    Schedule,
    Sequenced,
    Tabulation,
    derive,
    grouped_schedule,
    order_for,
)
from leanfeed._store import remembered_index

_QUICK_ROWS = 1 << 17  # whose lengths take less than a tenth of a second
_MOST_HELD_ROWS = 1 << 21  # of more, a table is worth keeping on disk for other ranks and runs
_MOST_HELD_UNITS = 1 << 17


class Scheduling:
    def __init__(self, rows: ReadingList, options: FeedOptions) -> None:
        self._rows = rows
        self._options = options
        self._widths = Widths(rows, options) if options.grouping else None
        self._latest: tuple[Place, Schedule] | None = None
        self._table: tuple[Place, Tabulation] | None = None
        if (options.padding.pack_length or options.padding.splits) and len(rows.grouping[0]) > 1:
            raise InputError(
                'pack_length and too_long="split" need datasets with the same fields and maps.\n'
                "Pack them with like=, and map them after concat or mix."
            )
        if self._widths and self._widths.calls_function and rows.draws_globally:
            raise InputError(
                "The lengths of these rows come from a function that draws from global generators, "
                "so they can't be known ahead.\nUse the generator of map_rows(random=True), or "
                "save the rows with pack first."
            )

    def __reduce__(self) -> tuple[object, ...]:
        return Scheduling, (self._rows, self._options)

    def start(self, epoch: int) -> Place:
        rows = self._rows
        if self._widths is None:  # for these, all versions are alike
            return Place(1, epoch, 0, len(rows), rows.row_bytes)
        cells = self._widths.mean_and_most
        return Place(_order.VERSION, epoch, 0, len(rows), rows.row_bytes, *cells)

    def of(self, place: Place) -> Schedule:
        place = place._replace(step=0)
        latest = self._latest
        if latest is None or latest[0] != place:
            self._latest = latest = place, self._made(place)
        return latest[1]

    def outline(self, place: Place) -> Schedule:
        """The schedule, or a likeness of it where that would take long and can't be refused."""
        schedule = self.of(place)
        widths = self._widths
        if widths is None or not self._options.counts_lengths or place.rows <= _QUICK_ROWS:
            return schedule
        may_be_refused = not self._options.padding.splits and place.most_cells > (widths.limit or 0)
        return schedule if may_be_refused else Likeness(schedule, place.rows)

    def _made(self, place: Place) -> Schedule:
        options = self._options
        if options.grouping and self._widths:
            data = Sequenced(
                place.rows,
                place.row_bytes,
                place.mean_cells,
                place.most_cells,
                options.shuffle,
                options.seed,
                place.epoch,
                partial(self._widths, epoch=place.epoch),
                partial(self._tabulated, place),
            )
            share = options.share
            return grouped_schedule(data, options.grouping, place.order, share, options.drop_last)
        key = derive("order", options.seed, place.epoch)
        width = options.batch_size or 1
        order = order_for(options.shuffle, place.rows, width, key, place.row_bytes, place.order)
        if options.in_runs:
            order = InRuns(place.rows, order.width, place.row_bytes)
        return EvenSchedule(order, options.share, options.drop_last)

    def _tabulated(self, place: Place, scan: Callable[[], Iterator[Ints]]) -> Tabulation:
        if not self._options.rotates:
            place = place._replace(epoch=0)
        latest = self._table
        if latest is None or latest[0] != place:
            self._table = latest = place, self._scanned(place, scan)
        return latest[1]

    def _scanned(self, place: Place, scan: Callable[[], Iterator[Ints]]) -> Tabulation:
        grouping = self._options.grouping
        assert grouping and self._widths
        units = place.rows * place.mean_cells // grouping.split if grouping.split else 0
        if place.rows <= _MOST_HELD_ROWS and units <= _MOST_HELD_UNITS:
            table: Ints = np.concatenate(list(scan()))
            return table
        rows = self._rows
        facts: list[object] = [rows.positions.identity(place.rows), place, self._options.deciding()]
        facts += [leaf.names for leaf in rows.leaves]
        if self._widths.calls_function:
            from leanfeed._digest import digest

            facts.append(digest([leaf.steps for leaf in rows.leaves], self._options.imaging))
        key = xxh3_128_hexdigest(repr(facts).encode())
        return remembered_index(rows.leaves[0].store, key, scan)
