"""Splits: at random, in order, stratified and by group."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import accumulate, pairwise
from numbers import Real

import numpy as np

from leanfeed._errors import InputError, quote, warn
from leanfeed._order import Dealer, Ints, Shuffle, derive, draw
from leanfeed._store import Index
from leanfeed._views.filtering import warn_of_freezing
from leanfeed._views.keys import keys_of
from leanfeed._views.leaks import refuse_overlap, warn_of_series_apart, warn_of_shared_rows
from leanfeed._views.names import warn_if_unclear
from leanfeed._views.positions import Indexed, Side
from leanfeed._views.view import Take, View

_MOST_COUNTED = 100_000


def split(
    view: View,
    fractions: Sequence[float],
    seed: int,
    shuffle: Shuffle,
    stratify: str | None,
    group: str | None,
) -> list[Take]:
    shares = _shares(fractions)
    if isinstance(shuffle, str) and shuffle != "full":
        raise InputError(f'shuffle must be True, "full" or False, not {shuffle!r}.')
    if (stratify and group) or (not shuffle and (stratify or group)):
        raise InputError("Give split only one of shuffle=False, stratify= and group=.")
    if shuffle and not group:
        refuse_overlap(view, "Pass shuffle=False to split them in time order")
    fair = shuffle == "full"
    if name := stratify or group:
        warn_if_unclear(view.schema, name)
        warn_of_freezing(view, "split")
        sides_of = (
            stratified(shares, seed, name, fair) if stratify else _grouped(shares, seed, fair)
        )
        sides = _scanned(view, name, sides_of, len(shares))
    elif shuffle:
        sides = [view.take(Side(len(view), shares, seed, n, fair)) for n in range(len(shares))]
    else:
        cuts = [round(share * len(view)) for share in accumulate(shares[:-1], initial=0)]
        sides = [view.slice(range(*ends)) for ends in pairwise([*cuts, len(view)])]
        warn_of_series_apart(view, sides)
    if view.traits.saved_twice and shuffle and not group:
        warn(
            "This store was saved from a view whose rows repeat or overlap, so they may land on "
            "both sides. Split before you save, or keep them together with group=."
        )
    warn_of_shared_rows(view, sides, bool(shuffle))
    _warn_of_empty(sides, shares, group)
    return sides


def _warn_of_empty(sides: Sequence[View], shares: Sequence[float], group: str | None) -> None:
    rows = sum(map(len, sides))
    empty = [share for side, share in zip(sides, shares, strict=True) if share and not len(side)]
    if not rows or not empty:
        return
    cause = f"There are only {rows:,} in all."
    if group:
        cause = (
            f"{quote(group)} has too few different values. If it holds long ids, pack it with "
            f'types={{{quote(group)}: "int64"}}, which keeps them apart.'
        )
    warn(f"The side of this split with the share {empty[0]:g} has no rows. {cause}")


def _shares(fractions: Sequence[float]) -> list[float]:
    if not all(isinstance(share, Real) and 0 <= share <= 1 for share in fractions):
        raise InputError(f"split takes fractions between 0 and 1, not {tuple(fractions)!r}.")
    if not math.isclose(total := sum(fractions), 1, abs_tol=1e-6):
        raise InputError(
            f"The fractions add up to {total:g}, not 1. Name every side, as in split(0.8, 0.2)."
        )
    return [float(share) for share in fractions]


def _scanned(view: View, name: str, sides_of: Callable[[Ints], Ints], sides: int) -> list[Take]:
    with ExitStack() as stack:
        writers = [stack.enter_context(Index.writer(view.store, len(view))) for _ in range(sides)]
        start = 0
        for keys in keys_of(view, name):
            dealt = sides_of(keys)
            for side, writer in enumerate(writers):
                writer.write(np.flatnonzero(dealt == side) + start)
            start += len(keys)
        return [view.take(Indexed(Index(it.finish(), len(view)))) for it in writers]


def stratified(shares: Sequence[float], seed: int, name: str, fair: bool) -> Callable[[Ints], Ints]:
    """Each class is dealt by itself, as a plain split deals all rows."""
    counts: dict[int, int] = {}
    dealer = Dealer(shares, derive("stratify", seed), fair)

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


def _grouped(shares: Sequence[float], seed: int, fair: bool) -> Callable[[Ints], Ints]:
    """The first groups are dealt as they appear, in exact shares; any later ones by a hash."""
    numbers: dict[int, int] = {}
    dealer = Dealer(shares, derive("group", seed), fair)

    def sides_of(keys: Ints) -> Ints:
        groups, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
        for key in groups[np.argsort(firsts)].tolist():
            if len(numbers) < _MOST_COUNTED:
                numbers.setdefault(key, len(numbers))
        hashed = draw(derive("group", seed), groups, np.full(len(groups), 1 << 40)).tolist()
        dealt = np.array(list(map(numbers.get, groups.tolist(), hashed)))
        return dealer.deal(dealt)[0][which]

    return sides_of
