"""Telling remote stores of the long runs of rows that a pass is nibbling at."""

from collections import deque

import numpy as np

from leanfeed._feeding.rows import ReadingList
from leanfeed._order import Ints, in_order
from leanfeed._store import Reader

_SPARSEST = 16  # stored rows for each position; beyond that, most of what came would be left out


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
