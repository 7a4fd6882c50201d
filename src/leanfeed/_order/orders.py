"""The three orders of an epoch. None holds an array as long as the data."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from leanfeed._kernels.keyed import permute, shuffle_lanes, visited_blocks
from leanfeed._order.keys import Ints, derive, draw

VERSION = 2
"""The newest order. It differs from version 1 only where rows are grouped by their lengths."""

Shuffle = bool | Literal["full"]

STRETCHES = 1024
WINDOW_BYTES = 16_000_000
_BLOCK_BYTES = 1 << 20
_MOST_CHUNK_ROWS = 256
_AHEAD_BYTES = 1 << 25  # of rows in their own order, that are announced at once
_MOST_AHEAD_RUNS = 1024


class Order:
    """Rows in their own order, in batches of `width`: row `t * width + lane` at step `t`."""

    window = 1
    """How many steps share their reads."""
    chunk = 1
    """The fewest neighbouring rows that one lane takes."""
    scattered = False

    def __init__(self, rows: int, width: int, row_bytes: int = 1) -> None:
        self.rows = rows
        self.width = width
        self._row_bytes = row_bytes

    def working_bytes(self, lanes: int) -> int:
        return 80 * self.width + 8 * min(lanes, 8) * self.window

    def lanes(self, steps: range, lanes: range) -> Ints:
        """The rows of some lanes in some full batches, a step to a line."""
        firsts = np.arange(steps.start, steps.stop, steps.step)[:, None] * self.width
        places = firsts + np.arange(lanes.start, lanes.stop)
        return self._at(places.ravel()).reshape(places.shape)

    def between(self, start: int, stop: int) -> Ints:
        """The rows from place `start` up to `stop` of the whole epoch."""
        return self._at(np.arange(start, stop))

    def blocks(self, steps: range, lanes: range) -> Iterator[tuple[Ints, Ints]]:
        """Starts and stops of long runs of rows that these lanes go through, during these steps."""
        step_bytes = self._row_bytes * len(lanes)
        span = max(_AHEAD_BYTES // max(step_bytes, 1), 1)
        if len(lanes) < self.width:
            span = min(span, _MOST_AHEAD_RUNS)
        for number in range(steps.start // span, (steps.stop - 1) // span + 2):
            if len(lanes) == self.width:
                starts = np.array([number * span * self.width])
                stops = starts + span * self.width
            else:
                starts = np.arange(number * span, (number + 1) * span) * self.width + lanes.start
                stops = starts + len(lanes)
            stops = np.minimum(stops, self.rows)
            if (stops > starts).any():
                yield starts[stops > starts], stops[stops > starts]

    def _at(self, places: Ints) -> Ints:
        return places


class InRuns(Order):
    """Each rank's lanes go through one run of the rows. It alone depends on the ranks."""

    def lanes(self, steps: range, lanes: range) -> Ints:
        firsts = np.arange(steps.start, steps.stop, steps.step)[:, None] * len(lanes)
        return self._run_of(lanes).start + firsts + np.arange(len(lanes))

    def blocks(self, steps: range, lanes: range) -> Iterator[tuple[Ints, Ints]]:
        run = self._run_of(lanes)
        own = Order(len(run), len(lanes), self._row_bytes)
        for starts, stops in own.blocks(steps, range(len(lanes))):
            yield run.start + starts, run.start + stops

    def _run_of(self, lanes: range) -> range:
        steps = self.rows // self.width
        return range(lanes.start * steps, lanes.stop * steps)


class FullShuffle(Order):
    """A keyed permutation of all rows."""

    scattered = True

    def __init__(self, rows: int, width: int, key: int) -> None:
        super().__init__(rows, width)
        self._key = key

    def blocks(self, steps: range, lanes: range) -> Iterator[tuple[Ints, Ints]]:
        return iter(())

    def _at(self, places: Ints) -> Ints:
        return permute(self._key, places, self.rows)


class LaneShuffle(Order):
    """The default shuffle: every row of a batch comes from another stretch of the data.

    Each stretch is rotated, and visited block by block in keyed order. At every block the stretches
    are dealt anew to the lanes. A window takes the next chunk of every stretch, and each lane
    shuffles the rows of its chunks. The rows that don't divide evenly come last.
    """

    scattered = True

    def __init__(self, rows: int, width: int, key: int, row_bytes: int) -> None:
        super().__init__(rows, width)
        self._key = key
        self._per_lane = max(1, STRETCHES // width)
        stretches = np.arange(self._per_lane * width)
        self._length, extra = divmod(rows, len(stretches))
        chunk = WINDOW_BYTES // (len(stretches) * row_bytes)
        self.chunk = max(1, min(chunk, _MOST_CHUNK_ROWS, self._length))
        self.window = self.chunk * self._per_lane
        # Blocks are made equal, since a short one would be a small request to a remote store.
        chunks = max(1, -(-self._length // self.chunk))
        blocks = min(chunks, max(1, self._length * row_bytes // _BLOCK_BYTES))
        self._block = self.chunk * -(-chunks // blocks)

        # Some stretches have one row more: the last of their rotation, which is left over.
        longer = permute(derive(key, "longer"), stretches[:extra], len(stretches))
        self._sizes = np.full(len(stretches), self._length)
        self._sizes[longer] += 1
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._turns = draw(derive(key, "turn"), stretches, np.maximum(self._sizes, 1))
        last = (self._turns[longer] + self._length) % (self._length + 1)
        self._left_over = self._starts[longer] + last

    def lanes(self, steps: range, lanes: range) -> Ints:
        out = np.empty((len(steps), len(lanes)), np.int64)
        filled = 0
        visit = -1
        while (left := steps[filled:]) and left.start < self._length * self._per_lane:
            window, skip = divmod(left.start, self.window)
            done = window * self.chunk
            if done // self._block != visit:
                visit = done // self._block
                dealt = self._dealt(visit, lanes)
            chunk = min(self.chunk, self._length - done)
            into = out[filled:][: len(range(skip, chunk * self._per_lane, steps.step))]
            key = derive(self._key, "window", window)
            offset = done % self._block
            shuffle_lanes(into, key, lanes.start, skip, steps.step, *dealt, offset, chunk)
            filled += len(into)
        out[filled:] = super().lanes(steps[filled:], lanes)
        return out

    def between(self, start: int, stop: int) -> Ints:
        full = range(start // self.width, min(-(-stop // self.width), self.rows // self.width))
        short = np.arange(max(full.stop, full.start) * self.width, stop)
        rows = np.concatenate([self.lanes(full, range(self.width)).ravel(), self._at(short)])
        return rows[start - full.start * self.width :][: stop - start]

    def blocks(self, steps: range, lanes: range) -> Iterator[tuple[Ints, Ints]]:
        per_visit = self._block * self._per_lane
        last = min(steps.stop, self._length * self._per_lane) - 1
        for visit in range(steps.start // per_visit, last // per_visit + 1):
            starts, sizes, turns = (array.ravel() for array in self._dealt(visit, lanes))
            left = self._length - visit * self._block
            if self._length <= self._block:
                turns = np.zeros_like(turns)  # the whole stretch is one run
            if left <= self._block:
                stops = turns + left + sizes - self._length  # with the row that is left over
            else:
                stops = turns + self._block
            # A block that wraps at its stretch's end is two runs.
            firsts = np.concatenate([starts + turns, starts])
            ends = np.concatenate([starts + np.minimum(stops, sizes), starts + stops - sizes])
            yield firsts[ends > firsts], ends[ends > firsts]

    def _dealt(self, visit: int, lanes: range) -> tuple[Ints, Ints, Ints]:
        """The start, size and block's first row of each stretch that each lane is dealt."""
        hands = np.arange(lanes.start * self._per_lane, lanes.stop * self._per_lane)
        dealt = permute(derive(self._key, "deal", visit), hands, len(self._sizes))
        whole_blocks = self._length // self._block
        blocks = visited_blocks(derive(self._key, "visit"), dealt, visit, whole_blocks)
        turns = (self._turns[dealt] + blocks * self._block) % self._sizes[dealt]
        shape = (len(lanes), self._per_lane)
        starts = self._starts[dealt]
        sizes = self._sizes[dealt]
        return starts.reshape(shape), sizes.reshape(shape), turns.reshape(shape)

    def _at(self, places: Ints) -> Ints:
        rows: Ints = self._left_over[places - self._length * len(self._sizes)]
        return rows


def _first_shuffle(shuffle: Shuffle, rows: int, width: int, key: int, row_bytes: int) -> Order:
    if shuffle == "full":
        return FullShuffle(rows, width, key)
    return LaneShuffle(rows, width, key, row_bytes)


SHUFFLES = {1: _first_shuffle, 2: _first_shuffle}
"""By version. Saved states name theirs, so none may ever change or go."""


def order_for(
    shuffle: Shuffle, rows: int, width: int, key: int, row_bytes: int, version: int
) -> Order:
    width = min(width, rows + 1)  # one short batch is the same at any greater width
    if not shuffle:
        return Order(rows, width, row_bytes)
    return SHUFFLES[version](shuffle, rows, width, key, row_bytes)
