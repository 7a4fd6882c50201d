"""Counts, ranges, means and deviations.

An infinite value is counted as present, and is left out of every other figure.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from leanfeed._kernels.statistics import add_rows
from leanfeed._schema import Array


@dataclass(frozen=True)
class Figures:
    """Of one column. A figure is `None` without finite values, and where it overflowed."""

    count: int
    missing: int
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None
    infinite: int = 0

    def merge(self, other: "Figures") -> "Figures":
        """The figures of two runs of rows, taken together."""
        mine = self.count - self.infinite
        theirs = other.count - other.infinite
        both = replace(
            self if mine else other,
            count=self.count + other.count,
            missing=self.missing + other.missing,
            infinite=self.infinite + other.infinite,
        )
        if not mine or not theirs:
            return both
        if self.min is None or self.max is None or other.min is None or other.max is None:
            return Figures(both.count, both.missing, infinite=both.infinite)
        both = replace(both, min=min(self.min, other.min), max=max(self.max, other.max))
        if self.mean is None or self.std is None or other.mean is None or other.std is None:
            return replace(both, mean=None, std=None)
        share = theirs / (mine + theirs)
        step = other.mean - self.mean
        within = (1 - share) * self.std * self.std + share * other.std * other.std
        std = math.sqrt(within + share * (1 - share) * step * step)
        return replace(both, mean=_finite(self.mean + share * step), std=_finite(std))

    def to_json(self) -> dict[str, float]:
        """The figures that say something, from which `Figures(**saved)` restores all."""
        saved = vars(self) | {"infinite": self.infinite or None}
        return {name: figure for name, figure in saved.items() if figure is not None}


class Moments:
    """Gathers the figures of a matrix's columns.

    Rows are added one by one, so the figures can't depend on how they were batched.
    """

    def __init__(self, width: int) -> None:
        self._rows = 0
        self._sums = np.zeros((4, width))  # origin, count, sum and squares
        self._extremes = np.repeat([[np.inf], [np.inf], [-np.inf], [-np.inf]], width, axis=1)
        self._infinite = np.zeros(width, np.int64)
        self._unseen = np.arange(width)

    def add(self, values: Array) -> None:
        """Add rows of float32 or float64, always of the same one."""
        if not len(values):
            return
        if len(self._unseen):
            # Measured from a column's first value, the squares lose nothing to a large mean.
            finite = np.isfinite(values[:, self._unseen])
            found = finite.any(axis=0)
            columns = self._unseen[found]
            self._unseen = self._unseen[~found]
            self._sums[0, columns] = values[finite.argmax(axis=0)[found], columns]
        # An infinity is rare, and shows in the extremes. Adding twice then spares a search for it.
        sums, extremes = self._with(values)
        if extremes[0].min() == -np.inf or extremes[2].max() == np.inf:
            infinite = np.isinf(values)
            self._infinite += infinite.sum(axis=0)
            sums, extremes = self._with(np.where(infinite, np.nan, values))
        self._sums = sums
        self._extremes = extremes
        self._rows += len(values)

    def _with(self, values: Array) -> tuple[Array, Array]:
        sums = self._sums.copy()
        extremes = self._extremes.astype(values.dtype)
        add_rows(np.ascontiguousarray(values), sums, extremes)
        return sums, extremes

    def extremes(self, column: int) -> list[float]:
        """The least value and the next above it, then the greatest and the next below it."""
        return list(self._extremes[:, column].tolist())

    def of(self, column: int) -> Figures:
        origin, finite, total, squares = self._sums[:, column].tolist()
        infinite = int(self._infinite[column])
        count = int(finite) + infinite
        if not finite:
            return Figures(count, self._rows - count, infinite=infinite)
        low, _, high, _ = self.extremes(column)
        offset = total / finite
        std = math.sqrt(max(squares / finite - offset * offset, 0))
        mean = origin + offset
        return Figures(count, self._rows - count, low, high, _finite(mean), _finite(std), infinite)


def _finite(figure: float) -> float | None:
    return figure if math.isfinite(figure) else None
