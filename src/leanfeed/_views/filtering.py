"""Views that a scan chooses: `where`, and dropping sequences that are too long."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from leanfeed._errors import InputError, warn
from leanfeed._feeding import FeedOptions, Widths
from leanfeed._order import Ints
from leanfeed._schema import Batch
from leanfeed._store import Index
from leanfeed._views.names import find_clearly
from leanfeed._views.offering import ByValue
from leanfeed._views.positions import Indexed, Rotating, Unrolled
from leanfeed._views.view import View, rows_in

_MOST_SCANS = 100  # of as many rows as the stores have, to see all of a mixture


def only(view: View, chosen: Iterable[Ints]) -> View:
    """The rows at some ascending positions, which go into an index on disk."""
    return view.take(Indexed(Index.of(view.store, len(view), chosen)))


def all_epochs(view: View) -> View:
    """As many of a mixture's epochs as give all its rows, one after another."""
    epochs = view.traits.epochs
    if epochs == 1 or not len(view):
        return view
    most = _MOST_SCANS * sum(store.rows for store in view.rows.stores) // len(view) + 1
    if epochs > most:
        warn(
            f"This mixture takes {epochs:,} epochs to give all its rows, and only the first "
            f"{most:,} are scanned. Filter and assign before you mix."
        )
    return view.take(Unrolled(len(view), min(epochs, most) * len(view)))


def warn_of_freezing(view: View, call: str) -> None:
    if view.traits.epochs > 1:
        warn(
            f"This mixture has other rows in each epoch, but after {call} it always has those of "
            f"the first. Call {call} before you mix."
        )


def _filtered(view: View, choose: Callable[[View], Iterable[Ints]]) -> View:
    """A mixture keeps the length of its first epoch, and goes on through the later ones' rows."""
    scanned = all_epochs(view)
    count = 0

    def counted() -> Iterator[Ints]:
        nonlocal count
        for positions in choose(scanned):
            count += int(np.searchsorted(positions, len(view)))
            yield positions

    kept = only(scanned, counted())
    return kept if len(kept) == count else kept.take(Rotating(len(kept), count))


def where(view: View, keep: Callable[[Batch], object], columns: Sequence[str] | None) -> View:
    for name in columns or ():
        find_clearly(view.schema, name)

    def kept(scanned: View) -> Iterator[Ints]:
        seen = scanned.select(columns) if columns else scanned
        offer = ByValue(seen.schema)
        start = 0
        for batch in seen.passes():
            rows = rows_in(batch)
            mask = np.asarray(keep(offer(batch)))
            if mask.dtype != bool or mask.shape not in ((rows,), (rows, 1)):
                raise InputError(
                    f"The function given to where got {rows:,} rows, and returned {mask.dtype} of "
                    f"shape {mask.shape}.\nIt must return one boolean a row, such as "
                    f'batch["age"] > 17.{offer.hint()}'
                )
            yield np.flatnonzero(mask) + start
            start += rows
        offer.warn_of_absent(scanned=True)

    return _filtered(view, kept)


def within_length(view: View, options: FeedOptions) -> View:
    """Say how many rows `max_length` cuts or drops, and drop them if that was asked for."""
    padding = options.padding
    most = padding.max_length
    widest = None if isinstance(padding.pad_to, int) else padding.pad_to[-1]
    if most is None and widest is None:
        return view
    widths = Widths(view.rows, options)
    if widest and widest < (most or np.inf) and widths.may_exceed(widest):
        too_long = len(view) - sum(map(len, widths.within(widest)))
        if too_long:
            raise InputError(
                f"{too_long:,} rows are longer than {widest}, the widest of pad_to.\n"
                f'Add a greater width, or pass max_length={widest} with too_long="cut" or "drop".'
            )
    if most is None or not widths.may_exceed(most):
        return view
    if padding.too_long == "drop":
        kept = _filtered(view, lambda scanned: Widths(scanned.rows, options).within(most))
        too_long = len(view) - len(kept)
    else:
        kept = view
        too_long = len(view) - sum(map(len, widths.within(most)))
    if too_long:
        fate = "dropped" if padding.too_long == "drop" else "cut"
        warn(
            f"{too_long:,} of {len(view):,} rows are longer than max_length={most}, and are {fate}."
        )
    return kept
