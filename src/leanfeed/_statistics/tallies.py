"""What one pass learns about the columns of a matrix, in memory that hardly grows with the rows."""

import math

import numpy as np

from leanfeed._kernels.statistics import add_rows
from leanfeed._schema import Array


class Moments:
    """Each column's counts, range, mean and deviation.

    Rows are added one by one, so the figures can't depend on how they were batched.
    """

    def __init__(self, width: int) -> None:
        self.rows = 0
        self._sums = np.zeros((4, width))  # origin, count, sum and squares
        self._extremes = np.repeat([[np.inf], [np.inf], [-np.inf], [-np.inf]], width, axis=1)
        self._unseen = np.arange(width)

    def add(self, values: Array) -> None:
        """Add rows of float32 or float64, always of the same one."""
        if len(self._unseen) and len(values):
            # Measured from a column's first value, the squares lose nothing to a large mean.
            finite = np.isfinite(values[:, self._unseen])
            found = finite.any(axis=0)
            columns = self._unseen[found]
            self._unseen = self._unseen[~found]
            self._sums[0, columns] = values[finite.argmax(axis=0)[found], columns]
        self._extremes = self._extremes.astype(values.dtype, copy=False)
        add_rows(np.ascontiguousarray(values), self._sums, self._extremes)
        self.rows += len(values)

    def extremes(self, column: int) -> list[float]:
        """The least value and the next above it, then the greatest and the next below it."""
        return list(self._extremes[:, column].tolist())

    def of(self, column: int) -> dict[str, float]:
        """`count` and `missing`, and where there are values `min`, `max`, `mean` and `std`."""
        origin, count, total, squares = self._sums[:, column].tolist()
        found: dict[str, float] = {"count": int(count), "missing": self.rows - int(count)}
        if count:
            low, _, high, _ = self.extremes(column)
            offset = total / count
            found |= {"min": low, "max": high, "mean": origin + offset}
            found["std"] = math.sqrt(max(squares / count - offset * offset, 0))
        return found
