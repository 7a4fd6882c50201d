"""Between a batch and its rows, each of which has its own length."""

from collections.abc import Callable, Mapping, Sequence
from typing import overload

import numpy as np

from leanfeed._columns.forms import Arrangement, Sequences
from leanfeed._errors import InputError, quote
from leanfeed._feeding.forms import forms_for
from leanfeed._feeding.options import FeedOptions
from leanfeed._order import runs
from leanfeed._schema import Array, Batch, Field, Ragged


class Unpadded(Sequence[Array]):
    """A field of a batch that isn't padded yet. A row is made when it is asked for."""

    def __init__(self, count: int, row: Callable[[int], Array]) -> None:
        self._count = count
        self._row = row

    @classmethod
    def of(cls, rows: Sequence[Array]) -> "Unpadded":
        return cls(len(rows), rows.__getitem__)

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, place: int) -> Array: ...
    @overload
    def __getitem__(self, place: slice) -> list[Array]: ...
    def __getitem__(self, place: int | slice) -> Array | list[Array]:
        places = range(self._count)[place]
        return self._row(places) if isinstance(places, int) else list(map(self._row, places))


def row_of(batch: Batch, place: int) -> Batch:
    """One row, without its padding. It doesn't hold on to the batch."""
    row = {name: values[place] for name, values in batch.items()}
    for name in batch:
        values = row.get(name)
        if not isinstance(values, np.ndarray) or isinstance(batch[name], Unpadded):
            continue
        if (mask := row.get(f"{name}_mask")) is not None:
            real = tuple(slice(int(places.max(initial=-1)) + 1) for places in mask.nonzero())
            values = values[real]
            row[f"{name}_mask"] = mask[real].copy()
            if mask[real].all():  # or else it has sequences of unequal lengths, as a window may
                del row[f"{name}_mask"]
            if (answers := row.get(f"{name}_answers")) is not None:
                row[f"{name}_answers"] = answers[real]
        if not name.endswith("_mask"):
            row[name] = values.copy()
    return row


class Collator:
    """Pads the rows that a function returned. `fields` is what a trial of it showed."""

    def __init__(self, fields: Mapping[str, Field], options: FeedOptions) -> None:
        self._fields = fields
        self._spare = options.padding.spare
        sequences = {
            name: field
            for name, field in fields.items()
            if field.ragged and None not in field.shape[1:] and field.dtype.kind in "biuf"
        }
        forms = forms_for(sequences, options)
        self.sequences = {name: it for name, it in forms.items() if isinstance(it, Sequences)}

    def __call__(self, batch: Batch, arrangement: Arrangement) -> Batch:
        made: Batch = {}
        for name, rows in batch.items():
            if not isinstance(rows, Unpadded):
                made[name] = rows
            elif name in self.sequences:
                made |= self._sequences(name, rows[:], arrangement)
            else:
                made |= stacked(name, rows[:], self._fields[name], self._spare)
        return made

    def _sequences(self, name: str, rows: list[Array], arrangement: Arrangement) -> Batch:
        form = self.sequences[name]
        filled = [row for row in rows if np.size(row)]
        for row in filled:
            if np.ndim(row) == 0 or row.shape[1:] != form.field.item_shape:
                raise _unlike(name, form.field.shape, np.shape(row))
        values = np.concatenate(filled or [np.empty((0, *form.field.item_shape), form.dtype)])
        if not np.can_cast(values.dtype, form.dtype, "same_kind"):
            raise _unlike(name, form.dtype, values.dtype)
        ragged = Ragged.from_lengths(values.astype(form.dtype, copy=False), map(len, rows))
        if arrangement.pieces is not None:
            firsts, lengths = form.trimmed(ragged.offsets[:-1], ragged.lengths, arrangement.pieces)
            ragged = Ragged.from_lengths(ragged.values[runs(firsts, lengths)], lengths)
        return form.make(ragged, arrangement)


def stacked(name: str, rows: Sequence[Array], field: Field | None = None, spare: int = 0) -> Batch:
    """One array of the rows. If their shapes differ, it is padded with 0 and has a mask."""
    if any(row is None or isinstance(row, str | bytes) for row in rows):
        objects = np.empty(len(rows), object)
        objects[:] = rows
        return {name: objects}
    shapes = set(map(np.shape, rows))
    expected = np.shape(rows[0]) if field is None else field.shape
    for shape in shapes:
        if len(shape) != len(expected):
            raise _unlike(name, expected, shape)
    dtype = np.result_type(
        *{np.asarray(row).dtype for row in rows}, *[field.dtype] if field else []
    )
    if shapes == {expected}:
        return {name: np.array(rows, dtype)}
    sizes = np.array(list(shapes))
    varies = (sizes != np.array(expected, object)).any(axis=0)
    largest = np.where(varies, sizes.max(axis=0) + spare, sizes[0]).tolist()
    axes = int(np.flatnonzero(varies)[-1]) + 1
    out = np.zeros((len(rows), *largest), dtype)
    mask = np.zeros(out.shape[: axes + 1], np.bool_)
    for place, row in enumerate(rows):
        cells = tuple(map(slice, row.shape))
        out[place][cells] = row
        mask[place][cells[:axes]] = True
    return {name: out, f"{name}_mask": mask}


def _unlike(name: str, first: object, later: object) -> InputError:
    return InputError(
        f"The function gave {quote(name)} as {first} for some rows, and as {later} for others.\n"
        "Give all rows the same type and the same number of axes."
    )
