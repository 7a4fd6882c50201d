"""A cross-validation's splits, made one at a time."""

import copy
from collections.abc import Iterator, Sequence

import numpy as np

from leanfeed._data import Dataset
from leanfeed._errors import InputError
from leanfeed._views.leaks import positions_in
from leanfeed.search._foreign import ArrayLike, Params, Splitter
from leanfeed.search._inputs.rows import Examples, Indices

Split = tuple[Indices, Indices]


class ViewFolds:
    """Pairs of views as a splitter. Their rows are found by their places in the store."""

    def __init__(self, folds: Sequence[Sequence[Dataset]], data: ArrayLike) -> None:
        if not isinstance(data, Dataset):
            raise InputError(
                "cv has pairs of Datasets, so fit needs the one that they are made of."
            )
        if not all(len(fold) == 2 for fold in folds):
            raise InputError("cv must be a list of (train, valid) pairs, as folds() gives.")
        self._folds = folds
        self._data = data

    @staticmethod
    def are_given(cv: Splitter) -> bool:
        is_listed = isinstance(cv, list | tuple) and cv and isinstance(cv[0], list | tuple)
        return bool(is_listed and cv[0] and isinstance(cv[0][0], Dataset))

    def get_n_splits(self, *_: object, **params: object) -> int:
        return len(self._folds)

    def split(self, *_: object, **params: object) -> Iterator[Split]:
        for train, valid in self._folds:
            yield self._positions(train), self._positions(valid)

    def _positions(self, side: Dataset) -> Indices:
        if (positions := positions_in(self._data._view, side._view)) is None:
            raise InputError(
                "cv has rows that the data lacks. Make the folds of the data that you search on."
            )
        return positions


class Splits:
    """Sent to another machine, they go as a list, so that an unseeded splitter can't differ."""

    def __init__(
        self, splitter: Splitter, X: ArrayLike, y: ArrayLike, params: Params, rows: int
    ) -> None:
        self.rows = rows
        self.most_trained_on = 1  # in any split made so far
        self.count = int(splitter.get_n_splits(X, y, **params))
        if self.count < 1:
            raise InputError("No fits were performed, since cv gives no splits.")
        self._splitter = splitter
        self._given = Examples(X, y, params)
        self._listed: list[Split] | None = None

    def __iter__(self) -> Iterator[Split]:
        return self._make(self._splitter) if self._listed is None else iter(self._listed)

    def __getstate__(self) -> dict[str, object]:
        self._listed = list(self)
        return vars(self) | {"_splitter": None, "_given": None}

    def largest(self) -> tuple[int, int]:
        """The training and test rows of the largest split."""
        return max(((len(train), len(test)) for train, test in self._rehearse()), key=sum)

    def first(self) -> "Splits":
        """Only the first split."""
        only = object.__new__(Splits)
        vars(only).update(vars(self), count=1, _listed=[next(self._rehearse())])
        return only

    def _rehearse(self) -> Iterator[Split]:
        """The splits, without moving on the splitter's own random generator."""
        return iter(self._listed) if self._listed else self._make(copy.deepcopy(self._splitter))

    def _make(self, splitter: Splitter) -> Iterator[Split]:
        given = self._given
        made = 0
        for made, (train, test) in enumerate(
            splitter.split(given.X, given.y, **given.params), start=1
        ):
            if made <= self.count:
                split = self._indices(train), self._indices(test)
                self.most_trained_on = max(self.most_trained_on, len(split[0]))
                yield split
        if made != self.count:
            raise InputError(
                "cv.split and cv.get_n_splits return inconsistent results. "
                f"Expected {self.count} splits, got {made}."
            )

    def _indices(self, chosen: ArrayLike) -> Indices:
        rows = np.asarray(chosen)
        if rows.dtype == bool:
            return np.flatnonzero(rows)
        return np.where(rows < 0, rows + self.rows, rows).astype(np.intp, copy=False)
