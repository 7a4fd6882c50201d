"""Dealing rows to sides in given shares, at random, for splits and mixtures.

The smaller of two sides gets one row, at a keyed place, from every stratum of `1 / share` rows. So
the sides of any first n rows are right to within a row, and more rows never move an earlier one.
"""

from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from leanfeed._order.keys import Ints, derive, draw

_FINEST = 1 << 22  # keeps products with row numbers inside 63 bits


class _Pair:
    """Deals rows to a first side, which gets `share` of them, and to the rest."""

    def __init__(self, share: float, key: int) -> None:
        self._first_is_fewer = share <= 0.5
        fewer = Fraction(min(share, 1 - share)).limit_denominator(_FINEST)
        self._few = fewer.numerator
        self._all = fewer.denominator
        self._key = key

    def deal(self, rows: Ints) -> tuple[NDArray[np.bool_], Ints]:
        """Whether each row goes to the first side, and how many before it went there."""
        if self._few:
            strata = ((rows + 1) * self._few - 1) // self._all
            picks = self._picks(strata)
            fewer = rows == picks
            before = np.where(rows > picks, strata + 1, strata)
        else:
            fewer = np.zeros(len(rows), bool)
            before = np.zeros_like(rows)
        return (fewer, before) if self._first_is_fewer else (~fewer, rows - before)

    def rows(self, first: bool, numbers: Ints) -> Ints:
        """The rows that one side gets as its `numbers`th."""
        if not self._few:
            return numbers
        if first == self._first_is_fewer:
            return self._picks(numbers)
        strata = ((numbers + 1) * self._few - 1) // (self._all - self._few)
        rows = numbers + strata
        rows += rows >= self._picks(strata)  # steps over the pick, in place: this is a hot path
        return rows

    def _picks(self, strata: Ints) -> Ints:
        starts = strata * self._all // self._few
        picks = draw(self._key, strata, (strata + 1) * self._all // self._few - starts)
        picks += starts
        return picks


class _TurnedPair(_Pair):
    """Gives every row the same chance, which strata of unequal sizes don't.

    The strata repeat after a round of `_all` rows, so each round is turned by a keyed offset.
    """

    def deal(self, rows: Ints) -> tuple[NDArray[np.bool_], Ints]:
        rounds, within = np.divmod(rows, self._all)
        turns, skipped = self._turns(rounds)
        laps, within = np.divmod(within + turns, self._all)
        first, before = super().deal(rounds * self._all + within)
        return first, before - skipped + laps * self._each_round(True)

    def rows(self, first: bool, numbers: Ints) -> Ints:
        if not self._few:
            return numbers
        each = self._each_round(first)
        rounds = numbers // each
        turns, skipped = self._turns(rounds)
        if not first:
            skipped = turns - skipped
        turned = super().rows(first, rounds * each + (numbers + skipped) % each)
        rows: Ints = rounds * self._all + (turned - turns) % self._all
        return rows

    def _each_round(self, first: bool) -> int:
        return self._few if first == self._first_is_fewer else self._all - self._few

    def _turns(self, rounds: Ints) -> tuple[Ints, Ints]:
        """Each round's offset, and how many of the first side's rows lie before it."""
        turns = draw(derive(self._key, "turn"), rounds, np.full(len(rounds), self._all))
        _, before = super().deal(rounds * self._all + turns)
        return turns, before - rounds * self._each_round(True)


class Dealer:
    """Deals rows to several sides: to the first or the rest, then to the second or the rest..."""

    def __init__(self, shares: Sequence[float], key: int, fair: bool = False) -> None:
        pair = _TurnedPair if fair else _Pair
        self._pairs = [
            pair(share / sum(shares[side:]) if share else 0.0, derive(key, side))
            for side, share in enumerate(shares[:-1])
        ]

    def counts(self, rows: int) -> list[int]:
        """How many of the first `rows` rows each side gets."""
        counts = []
        for pair in self._pairs:
            counts.append(int(pair.deal(np.array([rows]))[1][0]))
            rows -= counts[-1]
        return [*counts, rows]

    def deal(self, rows: Ints) -> tuple[Ints, Ints]:
        """The side that each row goes to, and its number there."""
        sides = np.full(len(rows), len(self._pairs))
        numbers = rows.copy()
        left = np.arange(len(rows))
        for side, pair in enumerate(self._pairs):
            first, before = pair.deal(numbers[left])
            numbers[left] = np.where(first, before, numbers[left] - before)
            sides[left[first]] = side
            left = left[~first]
            if not len(left):
                break
        return sides, numbers

    def rows(self, side: int, numbers: Ints) -> Ints:
        """The rows that a side gets as its `numbers`th. They rise with `numbers`."""
        for level in reversed(range(min(side + 1, len(self._pairs)))):
            numbers = self._pairs[level].rows(level == side, numbers)
        return numbers


def spread(numbers: Ints, count: int, rows: int, key: int, epoch: int) -> Ints:
    """Some of `count` rows that are spread over all `rows`. Each epoch moves on to other ones."""
    # Floats keep the products in range, and only have to give the same rising cuts every time.
    starts, stops = (np.floor(n * (rows / count)).astype(np.int64) for n in (numbers, numbers + 1))
    sizes = np.where(numbers + 1 == count, rows, stops) - starts
    chosen: Ints = starts + (draw(key, numbers, sizes) + epoch) % sizes
    return chosen
