"""One value a row of a column, for the views that group or order rows by it."""

from collections.abc import Iterable, Iterator

import numpy as np
from xxhash import xxh3_64_intdigest

from leanfeed._errors import InputError, quote
from leanfeed._order import Ints
from leanfeed._schema import Array, Batch
from leanfeed._views.names import look_up, warn_if_unclear
from leanfeed._views.view import View, source_of


def single(batch: Batch, name: str, view: View) -> Array:
    """A window has the value of its last row."""
    values: Array = batch[name]
    if view.traits.span > 1 and values.ndim > 1:
        values = values[:, -1]
    if values.size != len(values):
        raise InputError(f"{quote(name)} has several values a row. Name one column.")
    return values.ravel()


def column_to_split_by(view: View, name: str) -> View:
    """A field of the view, or a column as it was before any encoder."""
    if look_up(view.schema, name):
        warn_if_unclear(view.schema, name)
    if name in view.schema.fields:
        return view.select([name])
    return source_of(view, name) or view.select([name])


def in_pieces(arrays: Iterable[Array], size: int) -> Iterator[Array]:
    """The same values, `size` at a time."""
    held: list[Array] = []
    for array in arrays:
        held.append(array)
        while sum(map(len, held)) >= size:
            whole = np.concatenate(held)
            yield whole[:size]
            held = [whole[size:]]
    if sum(map(len, held)):
        yield np.concatenate(held)


def values_of(view: View, name: str) -> Iterator[Array]:
    return (single(batch, name, view) for batch in view.select([name]).passes())


def keys_of(view: View, name: str) -> Iterator[Ints]:
    """Integers that are equal where a column's values are."""
    for values in values_of(view, name):
        if values.dtype.kind in "OUS":
            texts = (value if isinstance(value, bytes) else str(value).encode() for value in values)
            yield np.fromiter(map(xxh3_64_intdigest, texts), np.uint64).view(np.int64)
        elif values.dtype.kind == "f":  # one pattern of bits for all zeros, and one for all NaNs
            yield np.where(np.isnan(values), np.nan, values.astype(np.float64) + 0.0).view(np.int64)
        else:
            yield values.astype(np.int64)
