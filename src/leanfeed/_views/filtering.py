"""Views that a scan chooses: `where`, and dropping sequences that are too long."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from leanfeed._errors import InputError, warn
from leanfeed._feeding import FeedOptions, Padding, Widths
from leanfeed._feeding.widths import Overflow
from leanfeed._order import TO_THE_END, Ints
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
    """Say how much `max_length` cuts or drops, and drop it if that was asked for."""
    padding = options.padding
    if not padding.is_limited:
        return view
    widths = Widths(view.rows, options)
    for form, count in widths.exceeding_widths():
        widest = form.rounded(TO_THE_END)
        raise InputError(
            f"{count:,} rows are longer than {widest}, the widest of pad_to.\n"
            f'Add a greater width, or pass max_length={widest} with too_long="cut" or "drop".'
        )
    if padding.splits or not widths.may_overflow():
        return view
    kept = view
    if any(it.too_long == "drop" for it in padding.each):
        if widths.calls_function and (view.traits.random_rows or view.rows.draws_globally):
            raise InputError(
                "A random function gives these rows other lengths in each epoch, so none can be "
                'dropped ahead.\nPass too_long="cut", or shorten them in the function.'
            )
        kept = _filtered(view, lambda scanned: Widths(scanned.rows, options).kept())
    _report(widths.overflow(), len(view), len(view) - len(kept), padding)
    return kept


def _report(seen: Overflow, rows: int, dropped: int, padding: Padding) -> None:
    limits = {name: padding.of(name).max_length for name in padding.by_field}
    limit = padding.max_length or {name: most for name, most in limits.items() if most}
    about = "" if seen.rows == rows else "About "
    cut = round(seen.cut_rows * rows / max(seen.rows, 1))
    fates = (
        [f"{dropped:,} of {rows:,} rows are longer than max_length={limit}, and are dropped."]
        if dropped
        else []
    )
    if cut:
        fates.append(
            f"{about}{cut:,} of {rows:,} rows are longer than max_length={limit}, and are cut."
        )
    if fates:
        share = f"{about.lower()}{seen.lost_cells / max(seen.cells, 1):.1%}"
        warn(
            f'{" ".join(fates)} That loses {share} of the tokens; too_long="split" keeps them all.'
        )
    elif about and all(it.too_long == "cut" for it in padding.each):
        warn(f"Rows longer than max_length={limit} are cut. A sample of {seen.rows:,} had none.")
