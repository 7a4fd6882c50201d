"""Spark ML's vectors, which are dense or sparse at will, as rows of one matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leanfeed._errors import quote
from leanfeed._schema import Array
from leanfeed._schema.raw import BadRow, Lists, RawBatch, Values
from leanfeed._sources.metadata.meaning import Meaning

MEMBERS = ("type", "size", "indices", "values")

_ALWAYS_DENSE = 4096  # wider vectors stay sparse, if most of their values are absent
_DENSE = 1  # a vector's `type`
_SAME_LENGTH = (
    "Make them equally long, or turn them into lists with pyspark.ml.functions.vector_to_array."
)


@dataclass
class Vectors(Meaning):
    """The first vectors that come settle `width` and `is_sparse`."""

    name: str
    width: int = 0
    is_sparse: bool = False

    @property
    def members(self) -> Sequence[str]:
        return [f"{self.name}.{member}" for member in MEMBERS]

    @property
    def usual_type(self) -> str | None:
        return "float32" if self.width else None

    def survey(self, batch: RawBatch) -> tuple[Array, dict[int, BadRow]]:
        is_dense, widths, indices, values = self._stored(batch)
        if not self.width and widths.any():
            self.width = int(widths[widths > 0][0])
            self.is_sparse = self.width > _ALWAYS_DENSE and 4 * len(values.values) < widths.sum()
        faults = {}
        is_unsound = ~is_dense & (indices.lengths != values.lengths)
        outside = np.flatnonzero((indices.values < 0) | (indices.values >= self.width))
        is_unsound[indices.offsets.searchsorted(outside, "right") - 1] = True
        for row in np.flatnonzero(is_unsound).tolist():
            problem = "a sparse vector's indices don't fit its size or its values"
            faults[row] = BadRow(batch.place(row), problem, "Write it again.", self.name)
        for row in np.flatnonzero((widths != self.width) & (widths > 0)).tolist():
            problem = f"expected a vector of {self.width:,} values, found one of {widths[row]:,}"
            faults[row] = BadRow(batch.place(row), problem, _SAME_LENGTH, self.name)
        sizes = 24 * values.lengths
        return sizes if self.is_sparse else sizes + 8 * self.width, faults

    def values(self, batch: RawBatch) -> Values:
        if not self.width:
            return None
        is_dense, widths, given, values = self._stored(batch)
        rows = np.repeat(np.arange(batch.rows), values.lengths)
        indices = np.arange(len(rows)) - values.offsets[rows]
        indices[~is_dense[rows]] = given[~is_dense].values
        if self.is_sparse:
            note = f"{{}} missing vectors were packed as zeros, in column {quote(self.name)}."
            batch.notes[note] += int((widths == 0).sum())
            return Lists.sparse(indices, values.values, values.offsets, self.width)
        matrix = np.zeros((batch.rows, self.width))
        matrix[rows, indices] = values.values
        matrix[widths == 0] = np.nan
        return matrix

    def _stored(self, batch: RawBatch) -> tuple[Array, Array, Lists, Lists]:
        """Which vectors are dense, their widths (0 for a null), their indices and their values."""
        kinds, sizes, indices, values = map(batch.column, self.members)
        assert isinstance(values, Lists)
        if not isinstance(indices, Lists):  # a writer that saw only dense vectors knew no type
            indices = Lists(np.zeros(0, np.int32), np.zeros(batch.rows + 1, np.int64))
        is_dense = _filled(kinds, batch.rows) == _DENSE
        widths = np.where(is_dense, values.lengths, _filled(sizes, batch.rows))
        return is_dense, widths, indices, values


def _filled(numbers: Values, rows: int) -> Array:
    if not isinstance(numbers, np.ndarray):
        return np.zeros(rows, np.int64)
    return np.nan_to_num(np.ma.filled(numbers, 0)).astype(np.int64)
