"""All rows in the order of their scores, in memory that hardly grows with them."""

from typing import NamedTuple

import numpy as np

from leanfeed._schema import Array

_MOST_WAITING = 1 << 16
_FINENESS = 2000  # a merged run has at most this part of what ranks above it, in either class


class Ranked(NamedTuple):
    """From the highest score down: each score, and the weight of either class that has it."""

    scores: Array
    negatives: Array
    positives: Array

    def auc(self) -> float:
        above = self.positives.cumsum() - self.positives / 2
        return float(self.negatives @ above / self.negatives.sum() / self.positives.sum())

    def average_precision(self) -> float:
        return float(self.positives @ self.precision() / self.positives.sum())

    def precision(self) -> Array:
        return np.asarray(self.positives.cumsum() / (self.positives + self.negatives).cumsum())

    def rates(self) -> tuple[Array, Array]:
        """The shares of the negatives and of the positives, down to each score."""
        negatives, positives = self.negatives.cumsum(), self.positives.cumsum()
        return negatives / negatives[-1], positives / positives[-1]

    def ks(self) -> float:
        false, true = self.rates()
        return float(np.abs(true - false).max())


class Ranking:
    """Exact to 65,536 distinct scores. Beyond that, neighbours get merged where it matters least.

    What is merged goes by rank and not by value, so crowded scores and rare positives stay apart.
    """

    def __init__(self) -> None:
        self._pieces: list[Ranked] = []
        self._waiting = 0
        self._rows = np.zeros(2)

    def add(self, scores: Array, is_positive: Array, weights: Array) -> None:
        self._pieces.append(Ranked(scores, weights * ~is_positive, weights * is_positive))
        self._rows += np.bincount(is_positive, minlength=2)
        self._waiting += len(scores)
        if self._waiting > _MOST_WAITING:
            ranked = self.ranked()
            self._pieces = [self._thinned(ranked) if len(ranked.scores) > _MOST_WAITING else ranked]
            self._waiting = 0

    def ranked(self) -> Ranked:
        scores, negatives, positives = map(np.concatenate, zip(*self._pieces, strict=True))
        distinct, places = np.unique(-scores, return_inverse=True)
        return Ranked(-distinct, np.bincount(places, negatives), np.bincount(places, positives))

    def _thinned(self, ranked: Ranked) -> Ranked:
        is_first = np.zeros(len(ranked.scores) + 1, bool)
        for weights, rows in zip(ranked[1:], self._rows, strict=True):
            if total := weights.sum():
                above = np.append(0, weights.cumsum()) * (rows / total)  # in rows of mean weight
                steps = _FINENESS * np.log1p(above / _FINENESS)
                is_first[1:] |= np.diff(np.floor(steps)) > 0
                is_first[:-1] |= np.diff(steps) > 1  # a heavy tie keeps its very score
        is_first[0] = True
        firsts = np.flatnonzero(is_first[:-1])
        middles = (firsts + np.append(firsts[1:], len(ranked.scores))) // 2
        sums = (np.add.reduceat(weights, firsts) for weights in ranked[1:])
        return Ranked(ranked.scores[middles], *sums)
