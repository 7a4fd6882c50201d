"""A row or two at once, on the caller's thread. A feed takes longer just to start."""

import numpy as np

from leanfeed._columns.forms import Unreadable
from leanfeed._errors import InputError, quote
from leanfeed._feeding.forms import forms_for
from leanfeed._feeding.options import FeedOptions, Padding
from leanfeed._feeding.rows import Context, ReadingList
from leanfeed._schema import Batch, Ragged
from leanfeed._store import Reader


class Fetcher:
    """`spare` adds cells to every padded axis, which shows the axes that vary."""

    def __init__(self, rows: ReadingList, spare: int = 0) -> None:
        self._rows = rows
        self._reader = Reader(idle=True)
        options = FeedOptions(1, False, padding=Padding(spare=spare))
        groups, numbers = rows.grouping
        forms = [forms_for(group.fields, options) for group in groups]
        self._forms = [forms[number] for number in numbers]

    def __call__(self, *positions: int) -> Batch:
        """The batch of these positions in epoch 0, or of as many as one leaf has."""
        run = self._rows.locate(np.array(positions), 0)[0]
        leaf = self._rows.leaves[run.leaf]
        rows = run.rows.tolist()
        batch: Batch = {}
        for name in leaf.names:
            values = self._reader.rows(leaf.store, name, rows, leaf.span)
            if not isinstance(values, Ragged):
                batch[name] = values
                continue
            try:
                batch |= self._forms[run.leaf][name].make(values, None)
            except Unreadable as error:
                place, reason = error.args
                row = self._rows.name_of(positions[run.places[place // leaf.span]], 0)
                raise unreadable(row, name, reason) from error
        context = Context(len(rows), seed=0, epoch=0, step=positions[0], rank=0)
        for step in leaf.steps:
            batch = step(batch, context)
        return batch


def unreadable(row: str, field: str, reason: str) -> InputError:
    return InputError(
        f"{row}, field {quote(field)}: {reason}.\n"
        "Mend that row in the source and pack again, or leave it out with a view."
    )
