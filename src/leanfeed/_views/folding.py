"""Folds for cross-validation: at random, stratified, by group, and forward in time."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from leanfeed._columns import type_of
from leanfeed._errors import InputError, quote, warn
from leanfeed._kernels.keyed import mix_each
from leanfeed._order import Dealer, Ints, derive
from leanfeed._schema import Array
from leanfeed._store import Index
from leanfeed._views.filtering import warn_of_freezing
from leanfeed._views.keys import column_to_split_by, in_pieces, keys_of, values_of
from leanfeed._views.leaks import refuse_overlap, warn_of_shared_rows
from leanfeed._views.names import find
from leanfeed._views.positions import Indexed
from leanfeed._views.refitting import refitted
from leanfeed._views.sorting import sort
from leanfeed._views.splitting import stratified
from leanfeed._views.view import View
from leanfeed._views.windows import Gap, gap_in

_STEP = 1 << 15
_MOST_GROUPS = 1 << 16  # beyond which groups are bundled by their hashes
_MOST_CLASSES = 100  # that are balanced among groups

_Sides = list[tuple[Array, Array]]
"""For each fold, which of some rows it trains on, and which it validates on."""


@dataclass(frozen=True)
class Folding:
    """The arguments of `folds`."""

    count: int
    stratify: str | None
    group: str | None
    time: str | None
    gap: Gap | None
    seed: int


def folds(view: View, folding: Folding) -> list[tuple[View, View]]:
    if folding.gap is not None and folding.time is None:
        raise InputError("gap needs time=, the column that it is a gap in.")
    if folding.time and (folding.stratify or folding.group):
        raise InputError("Folds in time take all rows of a period. Leave out stratify= and group=.")
    if len(view) < folding.count:
        raise InputError(f"{len(view):,} rows are too few for {folding.count:,} folds.")
    warn_of_freezing(view, "folds")
    if folding.time:
        sides = _forward(view, folding, folding.time)
    else:
        if not folding.group:
            refuse_overlap(view, "Pass time= or group=")
        sides = (_one_against_the_rest(it, folding.count) for it in _dealt(view, folding))
    choices = _written(view, sides, folding.count)
    if not all(train.count and valid.count for train, valid in choices):
        raise _empty_side(folding)
    last = [view.take(choice) for choice in choices[-1]]
    warn_of_shared_rows(view, last, shuffled=not folding.time)
    pairs: list[tuple[View, View]] = []
    for train, valid in choices:
        honest = refitted(view, train)
        pairs.append((honest.take(train), honest.take(valid)))
    return pairs


def cut_in_time(view: View, name: str, share: float) -> tuple[View, View]:
    """About this share of the rows, all earlier than any of the rest."""
    times = Periods(view, name)
    start = times.start_at(share)
    ((before, after),) = _written(view, ([(it < start, it >= start)] for it in times.values()), 1)
    return view.take(before), view.take(after)


def _empty_side(folding: Folding) -> InputError:
    name = folding.time or folding.group or folding.stratify
    remedy = "Use fewer folds or a shorter gap" if folding.gap else "Use fewer folds"
    what = f"{quote(name)} has too few different values" if name else "There are too few rows"
    return InputError(f"{what} for {folding.count:,} folds, so one would be empty.\n{remedy}.")


def _written(view: View, pieces: Iterable[_Sides], count: int) -> list[tuple[Indexed, Indexed]]:
    with ExitStack() as stack:
        writers = [
            [stack.enter_context(Index.writer(view.store, len(view))) for _ in ("train", "valid")]
            for _ in range(count)
        ]
        start = 0
        for sides in pieces:
            for pair, masks in zip(writers, sides, strict=True):
                for writer, mask in zip(pair, masks, strict=True):
                    writer.write(np.flatnonzero(mask) + start)
            start += len(sides[0][0])
        return [
            (Indexed(Index(train.finish(), len(view))), Indexed(Index(valid.finish(), len(view))))
            for train, valid in writers
        ]


def _one_against_the_rest(dealt: Ints, count: int) -> _Sides:
    return [(dealt != fold, dealt == fold) for fold in range(count)]


def _keys(view: View, name: str) -> Iterator[Ints]:
    return in_pieces(keys_of(column_to_split_by(view, name), name), _STEP)


def _dealt(view: View, folding: Folding) -> Iterator[Ints]:
    """The fold that validates on each row."""
    shares = [1 / folding.count] * folding.count
    if folding.group:
        return _by_group(view, folding, folding.group)
    if name := folding.stratify:
        return map(stratified(shares, folding.seed, name, fair=True), _keys(view, name))
    dealer = Dealer(shares, derive("folds", folding.seed), True)
    starts = range(0, len(view), _STEP)
    return (dealer.deal(np.arange(at, min(at + _STEP, len(view))))[0] for at in starts)


class _Groups:
    """How many rows of each class each group has. A group is known by a keyed hash."""

    def __init__(self, seed: int) -> None:
        self._key = derive("groups", seed)
        self._mask = np.int64(-1)
        self._classes: dict[int, int] = {}
        self.hashes = np.empty(0, np.int64)
        self.rows = np.zeros((0, 0))

    def hashed(self, groups: Ints) -> Ints:
        return mix_each(self._key, groups).view(np.int64) & self._mask

    def add(self, groups: Ints, classes: Ints, name: str | None) -> None:
        distinct, which = np.unique(classes, return_inverse=True)
        numbers = [self._classes.setdefault(it, len(self._classes)) for it in distinct.tolist()]
        if len(self._classes) > _MOST_CLASSES:
            raise InputError(
                f"{quote(name)} has more than {_MOST_CLASSES} values, too many to balance among "
                "groups.\nStratify by a column of classes, or leave stratify= out."
            )
        hashes = np.append(self.hashes, self.hashed(groups))
        if len(np.unique(hashes)) > _MOST_GROUPS:
            self._mask = np.int64(_MOST_GROUPS - 1)
        before = self.rows
        self.hashes, places = np.unique(hashes & self._mask, return_inverse=True)
        self.rows = np.zeros((len(self.hashes), len(self._classes)))
        np.add.at(self.rows[:, : before.shape[1]], places[: len(before)], before)
        np.add.at(self.rows, (places[len(before) :], np.array(numbers)[which]), 1)

    def balanced(self, count: int) -> Ints:
        """A fold for each. The largest go first, each where its classes are most lacking."""
        shares = self.rows / self.rows.sum(axis=0)
        held = np.zeros((count, shares.shape[1]))
        chosen = np.empty(len(shares), np.int64)
        for group in np.argsort(-shares.max(axis=1), kind="stable").tolist():
            fold = np.lexsort((held.sum(axis=1), held @ shares[group]))[0]
            held[fold] += shares[group]
            chosen[group] = fold
        return chosen


def _by_group(view: View, folding: Folding, name: str) -> Iterator[Ints]:
    groups = _Groups(folding.seed)
    classes = _keys(view, folding.stratify) if folding.stratify else None
    for keys in _keys(view, name):
        groups.add(keys, next(classes) if classes else np.zeros_like(keys), folding.stratify)
    chosen = groups.balanced(folding.count)
    for keys in _keys(view, name):
        yield chosen[groups.hashes.searchsorted(groups.hashed(keys))]


def _forward(view: View, folding: Folding, name: str) -> Iterator[_Sides]:
    """Each fold validates on one period, and trains on all that came before its gap."""
    times = Periods(view, name)
    starts = [times.start_at((fold + 1) / (folding.count + 1)) for fold in range(folding.count)]
    ends = [*starts[1:], None]
    train_ends = starts
    if folding.gap is not None:
        gap = gap_in(folding.gap, starts[0].dtype, name, "gap")
        train_ends = [start - gap for start in starts]
    for values in times.values():
        yield [
            (values < train_end, times.between(values, start, end))
            for train_end, start, end in zip(train_ends, starts, ends, strict=True)
        ]


class Periods:
    """Cuts rows by a column of times or numbers. Equal values stay together."""

    def __init__(self, view: View, name: str) -> None:
        self._name = name
        self._column = column_to_split_by(view, name)
        self._type = type_of(find(self._column.schema, name), self._column.schema)
        if not (self._type.is_time or self._type.is_number):
            raise InputError(
                f"{quote(name)} holds neither times nor numbers, so it gives no order in time.\n"
                f'Pack it with types={{{quote(name)}: "time"}}.'
            )
        known = sum(int((~self._type.is_missing(it)).sum()) for it in values_of(self._column, name))
        if not known:
            raise InputError(f"{quote(name)} is missing in every row.")
        if known < len(view):
            warn(f"Left out {len(view) - known:,} rows in which {quote(name)} is missing.")
        self._known = known
        self._sorted = sort(self._column, [name], None)

    def start_at(self, share: float) -> Array:
        """The value that this share of the rows come before, as far as ties allow."""
        position = min(int(share * self._known), self._known - 1)
        (values,) = values_of(self._sorted.slice(range(position, position + 1)), self._name)
        return self._comparable(values)

    def values(self) -> Iterator[Array]:
        return map(self._comparable, values_of(self._column, self._name))

    @staticmethod
    def between(values: Array, start: Array, end: Array | None) -> Array:
        later = values >= start
        return later if end is None else later & (values < end)

    def _comparable(self, values: Array) -> Array:
        """With missing values that are neither less nor greater than any other."""
        if self._type.is_time or self._type.gap is None:
            return values
        return np.where(self._type.is_missing(values), np.nan, values)
