"""Telling remote stores of the long runs of rows that a pass is nibbling at."""

from collections import deque

import numpy as np

from leanfeed._errors import warn
from leanfeed._feeding.options import FeedOptions
from leanfeed._feeding.rows import ReadingList
from leanfeed._files import cache_limit_for
from leanfeed._order import STRETCHES, Ints, in_order
from leanfeed._store import Reader
from leanfeed._system import format_size
from leanfeed._system.ranks import ranks_here

_STRETCH_BYTES = 1_300_000  # a block of rows, in whole pages
_SPARSEST = 16  # stored rows for each position; beyond that, most of what came would be left out


def size_the_cache(rows: ReadingList, options: FeedOptions, step_rows: int) -> None:
    """A shuffle is in a block of each of its stretches at once, and fetches the next ones ahead."""
    ranks = options.share.of
    stretches = max(step_rows, STRETCHES // ranks) * ranks_here(ranks)
    held = sum(store.held_bytes(name) for store in rows.stores for name in store.schema.fields)
    shrinking = held / max(sum(store.nbytes for store in rows.stores), 1)
    working = round(min(stretches * _STRETCH_BYTES, len(rows) * rows.row_bytes) * shrinking)
    limit = cache_limit_for(2 * working)
    if limit < working:
        warn(
            f"This shuffle reads from {format_size(working)} of the store at once, but the cache "
            f"on this machine holds {format_size(limit)}, so bytes will be fetched several times. "
            f"Give it {format_size(2 * working)} with LEANFEED_CACHE_SIZE and LEANFEED_CACHE."
        )


class Announcer:
    """A view's rows may be in any order, so this is a guess: a wrong one only wastes a download."""

    def __init__(self, rows: ReadingList, reader: Reader, epoch: int) -> None:
        self._rows = rows
        self._reader = reader
        self._epoch = epoch
        self._latest: deque[int] = deque(maxlen=8)

    def announce(self, starts: Ints, stops: Ints) -> None:
        """Announce the rows of these runs of positions, unless that was just done."""
        if (key := hash(starts.tobytes() + stops.tobytes())) in self._latest:
            return
        self._latest.append(key)
        probes = np.concatenate([starts, (starts + stops) // 2, stops - 1])
        found = np.empty((2, len(probes)), np.int64)
        for leaf, rows, places in self._rows.locate(probes, self._epoch):
            found[0, places] = leaf
            found[1, places] = rows
        (leaves, middle_leaves, last_leaves), (firsts, middles, lasts) = found.reshape(2, 3, -1)

        is_run = (leaves == last_leaves) & (firsts <= lasts)
        is_run &= lasts - firsts < _SPARSEST * (stops - starts)
        is_run &= (middle_leaves != leaves) | ((firsts <= middles) & (middles <= lasts))
        for number in np.unique(leaves[is_run]).tolist():
            mine = is_run & (leaves == number)
            self._expect(number, firsts[mine], lasts[mine])

    def _expect(self, number: int, firsts: Ints, lasts: Ints) -> None:
        leaf = self._rows.leaves[number]
        if leaf.store.is_fetched:
            starts, order = in_order(firsts)
            stops = np.maximum.accumulate(lasts[order]) + leaf.span  # one run may lie in another
            for expect in (self._reader.expect_rows, self._reader.expect_values):
                for name in leaf.names:
                    expect(leaf.store, name, starts, stops)
