"""Rows by their numbers: single ones without their padding, and lists of them."""

from collections.abc import Iterator

import numpy as np

from leanfeed._feeding import row_of
from leanfeed._schema import Batch
from leanfeed._store import Index
from leanfeed._views.filtering import warn_of_freezing
from leanfeed._views.positions import Listed
from leanfeed._views.view import View, rows_in

_MOST_HELD = 1 << 16  # a longer list goes into an index on disk, and not into every pickle


def row_at(view: View, position: int) -> Batch:
    if not -len(view) <= position < len(view):
        raise _beyond(position, view)
    return row_of(view.fetch(position % len(view)), 0)


def listed(view: View, given: object) -> View:
    """The rows with these numbers, or those where a mask is true."""
    positions = np.asarray(given)
    if positions.ndim != 1 or (positions.size and positions.dtype.kind not in "biu"):
        raise TypeError(
            "A Dataset takes a row's number, a slice, or a list of numbers or booleans, as in "
            "data[3], data[:100] and data[[3, 5]]. For fields and columns, use select()."
        )
    if positions.dtype == bool:
        if len(positions) != len(view):
            raise IndexError(f"The mask has {len(positions):,} items for {len(view):,} rows.")
        positions = np.flatnonzero(positions)
    for position in (positions.min(), positions.max()) if len(positions) else ():
        if not -len(view) <= int(position) < len(view):
            raise _beyond(int(position), view)
    positions = positions.astype(np.int64) % max(len(view), 1)
    warn_of_freezing(view, "data[[...]]")
    repeats = len(np.unique(positions)) < len(positions)
    if len(positions) > _MOST_HELD:
        return view.take(Listed(Index.of(view.store, len(view), [positions]), len(view), repeats))
    return view.take(Listed(positions, len(view), repeats))


def all_rows(view: View) -> Iterator[Batch]:
    for batch in view.scan():
        for place in range(rows_in(batch)):
            yield row_of(batch, place)


def _beyond(position: int, view: View) -> IndexError:
    return IndexError(f"There is no row {position:,} among {len(view):,}.")
