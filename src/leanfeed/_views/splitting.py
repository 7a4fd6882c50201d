"""Splits: at random, in order, stratified and by group."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import accumulate, pairwise
from numbers import Real

import numpy as np
from xxhash import xxh3_64_intdigest

from leanfeed._errors import InputError, quote, warn
from leanfeed._order import Dealer, Ints, derive, draw
from leanfeed._schema import Array
from leanfeed._views.positions import Indexed, Side, Sliced, is_mixture
from leanfeed._views.view import View

_MOST_COUNTED = 100_000


def split(
    view: View,
    fractions: Sequence[float],
    seed: int,
    shuffle: bool,
    stratify: str | None,
    group: str | None,
) -> list[View]:
    shares = _shares(fractions)
    if (stratify and group) or (not shuffle and (stratify or group)):
        raise InputError("Give split only one of shuffle=False, stratify= and group=.")
    if view.overlapping and shuffle and not group:
        raise InputError(
            "These windows overlap, so a random split would put the same rows on both sides.\n"
            "Pass shuffle=False to split them in time order, or split the rows before windows()."
        )
    if is_mixture(view.rows.positions):
        warn("A mixture repeats rows, so they may land on both sides. Split before you mix.")
    parent = view.rows.positions
    if stratify or group:
        sides = _stratified(shares, seed, stratify) if stratify else _grouped(shares, seed)
        views = _scanned(view, stratify or group or "", sides, len(shares))
    elif shuffle:
        views = [view.at(Side(parent, shares, seed, side)) for side in range(len(shares))]
    else:
        cuts = [round(share * len(view)) for share in accumulate(shares[:-1], initial=0)]
        views = [view.at(Sliced(parent, range(*ends))) for ends in pairwise([*cuts, len(view)])]
    return views


def _shares(fractions: Sequence[float]) -> list[float]:
    if not all(isinstance(share, Real) and 0 <= share <= 1 for share in fractions):
        raise InputError(f"split takes fractions between 0 and 1, not {tuple(fractions)!r}.")
    if not math.isclose(total := sum(fractions), 1, abs_tol=1e-6):
        raise InputError(
            f"The fractions add up to {total:g}, not 1. Name every side, as in split(0.8, 0.2)."
        )
    return [float(share) for share in fractions]


def _scanned(view: View, name: str, sides_of: Callable[[Ints], Ints], sides: int) -> list[View]:
    with ExitStack() as stack:
        writers = [stack.enter_context(view.index_writer()) for _ in range(sides)]
        start = 0
        for keys in keys_of(view, name):
            dealt = sides_of(keys)
            for side, writer in enumerate(writers):
                writer.write(np.flatnonzero(dealt == side) + start)
            start += len(keys)
        return [view.at(Indexed(view.rows.positions, writer.finish())) for writer in writers]


def values_of(view: View, name: str) -> Iterator[Array]:
    """One value a row, in order. A window has that of its last row."""
    for batch in view.select([name]).scan():
        values = batch[name]
        if view.rows.leaves[0].span > 1 and values.ndim > 1:
            values = values[:, -1]
        if values.size != len(values):
            raise InputError(f"{quote(name)} has several values a row. Name one column.")
        yield values.ravel()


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


def _stratified(shares: Sequence[float], seed: int, name: str) -> Callable[[Ints], Ints]:
    """Each class is dealt by itself, as a plain split deals all rows."""
    counts: dict[int, int] = {}
    dealer = Dealer(shares, derive("stratify", seed))

    def sides_of(keys: Ints) -> Ints:
        classes, which, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        # Each class starts at its own place in the deal, so that rare ones don't all go one way.
        starts = draw(derive("class", seed), classes, np.full(len(classes), 1 << 20)) * 1000
        for number, (key, size) in enumerate(zip(classes.tolist(), sizes.tolist(), strict=True)):
            starts[number] += counts.get(key, 0)
            counts[key] = counts.get(key, 0) + size
        if len(counts) > _MOST_COUNTED:
            raise InputError(
                f"{quote(name)} has more than {_MOST_COUNTED:,} values, too many to stratify by.\n"
                "Stratify by a column of classes, or keep equal values together with group=."
            )
        numbers = np.empty_like(keys)
        within = np.arange(len(keys)) + np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
        numbers[np.argsort(which, kind="stable")] = within
        return dealer.deal(numbers)[0]

    return sides_of


def _grouped(shares: Sequence[float], seed: int) -> Callable[[Ints], Ints]:
    """The first groups are dealt as they appear, in exact shares; any later ones by a hash."""
    numbers: dict[int, int] = {}
    dealer = Dealer(shares, derive("group", seed))

    def sides_of(keys: Ints) -> Ints:
        groups, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
        for key in groups[np.argsort(firsts)].tolist():
            if len(numbers) < _MOST_COUNTED:
                numbers.setdefault(key, len(numbers))
        hashed = draw(derive("group", seed), groups, np.full(len(groups), 1 << 40)).tolist()
        dealt = np.array(list(map(numbers.get, groups.tolist(), hashed)))
        return dealer.deal(dealt)[0][which]

    return sides_of
