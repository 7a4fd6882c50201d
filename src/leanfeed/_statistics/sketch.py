"""The quantiles of a matrix's columns, in memory that hardly grows with the rows."""

from collections.abc import Sequence

import numpy as np

from leanfeed._schema import Array
from leanfeed._system import MB

_LEVEL_BYTES = 2 * MB
_LEVEL_ROWS = 512, 1 << 17


class Sketch:
    """A weighted sample of each column that keeps its ranks nearly right.

    A level that fills is sorted, and every other value moves up a level, where it counts double.
    Until the first one fills, nothing is lost. Each doubling of the rows adds a level.
    """

    def __init__(self, width: int, dtype: np.dtype[np.floating]) -> None:
        rows = int(np.clip(_LEVEL_BYTES // (width * dtype.itemsize), *_LEVEL_ROWS))
        self._shape = width, rows - rows % 2
        self._dtype = dtype
        self._levels: list[Array] = []
        self._filled: list[int] = []
        self._halvings: list[int] = []
        self._missing = np.zeros(width, np.int64)

    def add(self, values: Array) -> None:
        self._missing += np.isnan(values).sum(axis=0)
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

    def _sample(self, column: int) -> tuple[Array, Array]:
        """A column's values in order, without the missing, and how many rows each stands for."""
        levels = zip(self._levels, self._filled, strict=True)
        values = np.concatenate([[], *(held[column, :filled] for held, filled in levels)])
        weights = np.repeat(1 << np.arange(len(self._filled)), np.array(self._filled, np.intp))
        order = np.argsort(values)[: np.count_nonzero(values == values)]
        return values[order], weights[order]

    def counts(self, column: int, edges: Sequence[float]) -> Array:
        """The rows that are missing, then those in each bin."""
        values, weights = self._sample(column)
        counts = np.bincount(np.searchsorted(edges, values, "right"), weights, len(edges) + 1)
        return np.append(self._missing[column], counts)

    def edges(self, column: int, bins: int) -> list[float]:
        """Where bins of equal counts meet. A value on an edge belongs above; no bin is empty."""
        values, weights = self._sample(column)
        weights = weights[np.isfinite(values)]
        values = values[np.isfinite(values)]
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
        return list(edges[np.diff(firsts, prepend=0) > 0].tolist())
