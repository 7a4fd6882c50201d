"""What the sides of a split have in common, and shouldn't."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from leanfeed._errors import InputError, quote, warn
from leanfeed._schema import Array
from leanfeed._views.keys import values_of
from leanfeed._views.view import View, source_of

_MOST_CHECKED = 1 << 26  # stored rows, at a byte each
_STEP = 1 << 16


def refuse_overlap(view: View, remedy: str) -> None:
    """Refuse to deal windows out at random, if they share rows."""
    if view.traits.stride < view.traits.span:
        raise InputError(
            "These windows overlap, so a random split would put the same rows on both sides.\n"
            f"{remedy}, or split the rows before windows()."
        )


def warn_of_shared_rows(view: View, sides: Sequence[View], shuffled: bool) -> None:
    traits = view.traits
    if traits.mixed:
        warn("A mixture repeats rows, so they may land on both sides. Split before you mix.")
        return
    may_repeat = traits.repeats or _has_a_store_twice(view)
    # Windows that start closer than this share a target, or, if they are shuffled, any row.
    reach = traits.span if shuffled and traits.stride >= traits.span else max(traits.horizon, 1)
    if not may_repeat and reach <= traits.stride:
        return
    is_checked = sum(store.rows for store in view.rows.stores) <= _MOST_CHECKED
    if is_checked and not _meet(sides, reach):
        return
    are = "are" if is_checked else "may be"
    if reach > traits.stride:
        skipped = (reach - 1) // traits.stride
        warn(
            f"Some rows {are} the targets of windows on two sides of this split. Split the rows "
            f"before windows(), or leave out the later sides' first ones: valid[{skipped}:]."
        )
    else:
        warn(
            f"Some rows come more than once, and {are} on two sides of this split. Split before "
            "you repeat them, or keep them together with group=."
        )


def may_share_rows(view: View) -> bool:
    """Whether a stored row comes twice, or in two windows, as far as a few megabytes can tell."""
    traits = view.traits
    if traits.saved_twice or traits.stride < traits.span:
        return True
    if not (traits.repeats or traits.mixed or _has_a_store_twice(view)):
        return False
    sizes = _sizes(view)
    if sum(sizes.values()) > _MOST_CHECKED // 32:
        return True
    seen = {origin: np.zeros(rows, bool) for origin, rows in sizes.items()}
    for origin, rows, _ in _stored_rows(view):
        seen[origin][rows] = True
    return sum(int(it.sum()) for it in seen.values()) < len(view)


def warn_of_seen_labels(view: View) -> None:
    if view.traits.saw_labels:
        warn(
            "These rows went through an encoder that learned from the label. If it was fitted on "
            "them, every side will score too well: split first, and fit it on the training side."
        )


def warn_of_series_apart(view: View, sides: Sequence[View]) -> None:
    """Cutting windows in their order is a cut in time only if they are in the order of time."""
    time = view.traits.time
    if time:
        spans = [span for side in sides if (span := _time_span(side, time))]
        if any(earlier[1] > later[0] for earlier, later in pairwise(spans)):
            warn(
                f"The sides of this split overlap in {quote(time)}, since the windows come series "
                f"by series. For a cut in time, call sort({quote(time)}) on the windows first."
            )
    elif view.traits.series and not view.traits.sorted:
        warn(
            f"These windows come series by series, so this split parts the values of "
            f"{quote(view.traits.series)}, and not earlier from later. For a cut in time, sort "
            "the windows by their time first; to part the series, pass group=."
        )


def positions_in(view: View, part: View) -> Array | None:
    """Where a view has the stored rows of another; or None, if it lacks some."""
    own = _sizes(view)
    sizes = {origin: max(size, own.get(origin, 0)) for origin, size in _sizes(part).items()}
    wanted = {origin: np.zeros(size, bool) for origin, size in sizes.items()}
    for origin, rows, _ in _stored_rows(part):
        wanted[origin][rows] = True
    lacking = {origin: marks.copy() for origin, marks in wanted.items()}
    is_chosen = np.zeros(len(view), bool)
    for origin, rows, positions in _stored_rows(view):
        if origin in wanted:
            is_chosen[positions] = wanted[origin][rows]
            lacking[origin][rows] = False
    return None if any(it.any() for it in lacking.values()) else np.flatnonzero(is_chosen)


def _meet(sides: Sequence[View], reach: int) -> bool:
    """Whether two sides have rows of one store that are fewer than `reach` apart."""
    sizes = _sizes(sides[0])
    owners = {name: np.zeros(rows, np.min_scalar_type(len(sides))) for name, rows in sizes.items()}
    for number, side in enumerate(sides, 1):
        for origin, rows, _ in _stored_rows(side):
            before = owners[origin][rows]
            if ((before != 0) & (before != number)).any():
                return True
            owners[origin][rows] = number
    for owner in owners.values() if reach > 1 else ():
        for start in range(0, len(owner), _STEP):
            piece = owner[start : start + _STEP + reach]
            rows = np.flatnonzero(piece)
            if ((np.diff(rows) < reach) & (piece[rows[1:]] != piece[rows[:-1]])).any():
                return True
    return False


def _has_a_store_twice(view: View) -> bool:
    return len(_sizes(view)) < len(view.rows.leaves)


def _sizes(view: View) -> dict[str, int]:
    """The rows of each store, by its origin."""
    sizes: dict[str, int] = {}
    for leaf in view.rows.leaves:
        sizes[leaf.store.origin] = max(leaf.store.rows, sizes.get(leaf.store.origin, 0))
    return sizes


def _stored_rows(view: View) -> Iterator[tuple[str, Array, Array]]:
    """Runs of a store's rows: its origin, their numbers there, and their positions here."""
    for start in range(0, len(view), _STEP):
        for run in view.rows.locate(np.arange(start, min(start + _STEP, len(view))), 0):
            yield view.rows.leaves[run.leaf].store.origin, run.rows, start + run.places


def _time_span(side: View, time: str) -> tuple[Array, Array] | None:
    times = source_of(side, time)
    ends = []
    for values in values_of(times, time) if times else ():
        ends += [np.nanmin(values), np.nanmax(values)]
    return (min(ends), max(ends)) if ends else None
