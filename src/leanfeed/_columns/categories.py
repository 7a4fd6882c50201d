"""Categories: a code for each value, for the commonest values only, or for each hash."""

from dataclasses import dataclass

import numpy as np

from leanfeed._columns.base import ABSENT, Typed
from leanfeed._columns.codes import Coded
from leanfeed._columns.settings import Options
from leanfeed._kernels.codebook import hash_cells
from leanfeed._schema import Array
from leanfeed._schema.cells import Cells

OTHER = "<other>"


class Category(Coded):
    name = "category"
    kind = "category"
    first = 1


@dataclass(frozen=True, kw_only=True)
class Cut(Category):
    """The most frequent values keep codes of their own, and the rest share that of `OTHER`."""

    name = "cut"
    is_cut = True

    max_categories: int | None = None
    min_count: int = 1

    def options(self) -> Options:
        return {**super().options(), "other": OTHER}

    def encode(self, cells: Cells) -> Array:
        codes = super().encode(cells)
        return np.where(codes == ABSENT, super().encode(Cells.of([OTHER])), codes)


@dataclass(frozen=True, kw_only=True)
class Hashed(Category):
    """A value's code is 1 + its hash modulo the buckets, which are named by their numbers."""

    name = "hashed"

    buckets: int = 1

    def options(self) -> Options:
        return {**super().options(), "buckets": self.buckets}

    def places(self, cells: Cells) -> Array:
        return np.full(len(cells), -1)  # the buckets' names are no values

    def lacks(self, values: Typed) -> Array:
        return np.zeros(len(values), np.bool_)

    def encode(self, cells: Cells) -> Array:
        hashes = hash_cells(cells.text, cells.starts, cells.ends)
        return np.where(cells.lengths > 0, hashes % np.uint64(self.buckets) + 1, 0)
