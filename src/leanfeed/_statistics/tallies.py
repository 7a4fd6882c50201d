"""What one pass learns about the columns of a matrix, in memory that hardly grows with the rows."""

import math

import numpy as np

from leanfeed._kernels.statistics import add_rows
from leanfeed._schema import Array
from leanfeed._system import MB

_LEVEL_BYTES = 2 * MB
_LEVEL_ROWS = 512, 1 << 17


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


class FiniteMoments(Moments):
    """Infinite values are counted, and left out of the other figures."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.infinite = np.zeros(width, np.int64)

    def add(self, values: Array) -> None:
        if (infinite := np.isinf(values)).any():
            self.infinite += infinite.sum(axis=0)
            values = np.where(infinite, np.nan, values)
        super().add(values)

    def of(self, column: int) -> dict[str, float]:
        found = super().of(column)
        present = found["count"] + int(self.infinite[column])
        return found | {"count": present, "missing": self.rows - present}


class Sketch:
    """A weighted sample of each column that keeps its ranks nearly right.

    A level that fills is sorted, and every other value moves up a level, where it counts double.
    Until the first one fills, nothing is lost. Each doubling of the rows adds a level.
    """

    def __init__(self, width: int, dtype: np.dtype[np.floating]) -> None:
        rows = int(np.clip(_LEVEL_BYTES // (width * dtype.itemsize), *_LEVEL_ROWS))
        self._shape, self._dtype = (width, rows - rows % 2), dtype
        self._levels: list[Array] = []
        self._filled: list[int] = []
        self._halvings: list[int] = []
        self.missing = np.zeros(width, np.int64)

    def add(self, values: Array) -> None:
        self.missing += np.isnan(values).sum(axis=0)
        self._add(0, values.T)

    def _add(self, level: int, values: Array) -> None:
        if level == len(self._levels):
            self._levels.append(np.empty(self._shape, self._dtype))
            self._filled.append(0)
            self._halvings.append(0)
        held = self._levels[level]
        size = self._shape[1]
        while values.shape[1]:
            if self._filled[level] == size:
                held.sort(axis=1)
                self._filled[level] = 0
                self._halvings[level] += 1  # odd and even take turns, so that errors cancel
                self._add(level + 1, held[:, (self._halvings[level] + level) % 2 :: 2])
            start = self._filled[level]
            count = min(size - start, values.shape[1])
            held[:, start : start + count] = values[:, :count]
            values = values[:, count:]
            self._filled[level] += count

    def sample(self, column: int) -> tuple[Array, Array]:
        """A column's values in order, without the missing, and how many rows each stands for."""
        levels = zip(self._levels, self._filled, strict=True)
        values = np.concatenate([[], *(held[column, :filled] for held, filled in levels)])
        weights = np.repeat(1 << np.arange(len(self._filled)), np.array(self._filled, np.intp))
        order = np.argsort(values)[: np.count_nonzero(values == values)]
        return values[order], weights[order]

    def edges(self, column: int, bins: int) -> list[float]:
        """Where bins of equal counts meet. A value on an edge belongs above; no bin is empty."""
        values, weights = self.sample(column)
        values, weights = values[np.isfinite(values)], weights[np.isfinite(values)]
        if not len(values):
            return []
        ranks = np.cumsum(weights) * bins
        wanted = np.arange(1, bins) * weights.sum()
        below, above = (values[np.searchsorted(ranks, wanted, side)] for side in ("left", "right"))
        edges = below / 2 + above / 2
        if edges[0] == values[0] < values[-1]:  # a frequent least value gets a bin to itself
            edges[0] = values[np.searchsorted(values, values[0], "right")]
        edges = np.unique(edges[edges > values[0]])
        firsts = np.searchsorted(values, edges)
        return edges[np.diff(firsts, prepend=0) > 0].tolist()  # type: ignore[no-any-return]
