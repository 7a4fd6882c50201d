"""From one group's stored rows to their batch: forms, then steps, padded where the steps allow."""

from dataclasses import replace
from functools import partial

import numpy as np

from leanfeed._columns.forms import COMPANIONS, Arrangement, Sequences, Unreadable
from leanfeed._errors import InputError, quote
from leanfeed._feeding.forms import forms_for
from leanfeed._feeding.options import FeedOptions, Padding
from leanfeed._feeding.rows import Context, Group
from leanfeed._feeding.unpadding import Collator, Unpadded
from leanfeed._kernels.keyed import mix_each
from leanfeed._order import Ints, derive
from leanfeed._schema import Array, Batch


def stored_options(group: Group, options: FeedOptions) -> FeedOptions:
    """Those for a group's stored fields. Before a function of rows, they are padded plainly."""
    if all(step.row_fields is None for step in group.steps):
        return options
    return replace(_plain(options), by_row=group.steps[0].row_fields is not None)


def _plain(options: FeedOptions) -> FeedOptions:
    return replace(options, padding=Padding(), batch_size=1, tokens=None)


class Maker:
    def __init__(self, group: Group, options: FeedOptions) -> None:
        self._group = group
        self._options = options
        self._stored = stored_options(group, options)
        self.forms = forms_for(group.fields, self._stored)
        by_row = {n: it.row_fields for n, it in enumerate(group.steps) if it.row_fields is not None}
        self._unpadded_steps = max(by_row, default=-1) + 1
        self._collators = {
            number: Collator(fields, options if number == max(by_row) else _plain(options))
            for number, fields in by_row.items()
            if number + 1 not in by_row
        }
        self.stored_sequences = [it for it in self.forms.values() if isinstance(it, Sequences)]
        self.sequences = self.stored_sequences
        """The forms of the sequences that the feed's options lay out."""
        if by_row:
            self.sequences = list(self._collators[max(by_row)].sequences.values())

    @property
    def by_row(self) -> bool:
        return self._unpadded_steps > 0

    def make(self, raw: Batch, context: Context, arrangement: Arrangement) -> Batch:
        if self.by_row:
            rows = self.unpadded(raw, context)
            batch = self._collators[self._unpadded_steps - 1](rows, arrangement)
        else:
            batch = self._formed(raw, context, arrangement)
        if (packed := arrangement.packed) is not None:
            padded = {form.name + suffix for form in self.sequences for suffix in COMPANIONS}
            for name in batch.keys() - padded:
                batch[name] = by_packed_row(batch[name], packed, 0, self._options.padding.spare)
            context = context._replace(rows=len(packed))
        for step in self._group.steps[self._unpadded_steps :]:
            batch = step(batch, context)
        return batch

    def unpadded(self, raw: Batch, context: Context) -> Batch:
        """The rows as the last function of rows returns them."""
        batch = self._formed(raw, context, Arrangement())
        for number, step in enumerate(self._group.steps[: self._unpadded_steps]):
            batch = step(batch, context)
            if number in self._collators and number < self._unpadded_steps - 1:
                batch = self._collators[number](batch, Arrangement())
        return batch

    def _formed(self, raw: Batch, context: Context, arrangement: Arrangement) -> Batch:
        if self._options.imaging.is_random:
            assert context.keys is not None
            draws = mix_each(derive("images", context.seed, context.epoch), context.keys)
            arrangement = arrangement._replace(draws=np.repeat(draws, self._group.span))
        batch: Batch = {}
        for name in self._group.fields:
            form = self.forms.get(name)
            if form is None:
                batch[name] = raw[name]
            elif self._stored.by_row and form.has_rows:
                batch[name] = Unpadded(len(raw[name]), partial(form.row, raw[name], arrangement))
            else:
                batch |= form.make(raw[name], arrangement)
        return batch


def unreadable(row: str, error: Unreadable) -> InputError:
    return InputError(
        f"{row}, field {quote(error.field)}: {error.reason}.\n"
        "Mend that row in the source and pack again, or leave it out with a view."
    )


def by_packed_row(values: Array, packed: Ints, fill: int, spare: int) -> Array:
    """A value for each sequence, as (rows, segments) where several sequences share a row."""
    segments = packed.max() + spare
    out = np.full((len(packed), segments, *values.shape[1:]), fill, values.dtype)
    out[np.arange(segments) < packed[:, None]] = values
    return out
