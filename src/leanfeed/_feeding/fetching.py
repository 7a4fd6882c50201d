"""A row or two at once, on the caller's thread. A feed takes longer just to start."""

from collections.abc import Callable

import numpy as np

from leanfeed._columns.forms import Arrangement, Unreadable
from leanfeed._feeding.making import Maker, unreadable
from leanfeed._feeding.options import FeedOptions, Padding
from leanfeed._feeding.rows import Context, ReadingList
from leanfeed._schema import Batch
from leanfeed._store import Reader


class Fetcher:
    """`spare` adds cells to every padded axis, which shows the axes that vary."""

    def __init__(
        self, rows: ReadingList, spare: int = 0, options: FeedOptions | None = None
    ) -> None:
        self._rows = rows
        self._reader = Reader(idle=True)
        self._options = options or FeedOptions(1, False, padding=Padding(spare=spare))
        groups, numbers = rows.grouping
        makers = [Maker(group, self._options) for group in groups]
        self._makers = [makers[number] for number in numbers]

    def __call__(self, *positions: int) -> Batch:
        """The batch of these positions in epoch 0, or of as many as one leaf has."""

        def finished(maker: Maker, raw: Batch, context: Context) -> Batch:
            batch = maker.make(raw, context, Arrangement())
            for step in self._rows.shared_steps:
                batch = step(batch, context)
            return batch

        return self._fetched(positions, 0, finished)

    def unpadded(self, position: int, epoch: int) -> Batch:
        """One row, as its last function of rows returns it."""
        return self._fetched((position,), epoch, Maker.unpadded)

    def _fetched(
        self, positions: tuple[int, ...], epoch: int, make: Callable[[Maker, Batch, Context], Batch]
    ) -> Batch:
        run = self._rows.locate(np.array(positions), epoch)[0]
        leaf = self._rows.leaves[run.leaf]
        rows = run.rows.tolist()
        raw = {name: self._reader.rows(leaf.store, name, rows, leaf.span) for name in leaf.names}
        context = Context(len(rows), self._options.seed, epoch, positions[0], 0, run.keys)
        try:
            return make(self._makers[run.leaf], raw, context)
        except Unreadable as error:
            row = self._rows.name_of(positions[run.places[error.place // leaf.span]], epoch)
            raise unreadable(row, error) from error
