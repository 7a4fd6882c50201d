"""What categories and classes share: whole numbers that stand for words."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from leanfeed._columns.base import ABSENT, ColumnType, Typed, unlike
from leanfeed._columns.packing.conversion import Conversion, as_cells
from leanfeed._columns.packing.plans import AnyTarget
from leanfeed._kernels.codebook import Codebook
from leanfeed._schema import Array, Ragged, Strings
from leanfeed._schema.cells import Cells

if TYPE_CHECKING:
    from leanfeed._columns.arrow import ArrowArray


class Coded(ColumnType):
    """`values[0]` has the code `first`, and the code below that stands for missing."""

    has_words = True
    is_coded = True

    @property
    def gap(self) -> int:
        return self.first - 1

    @property
    def cells(self) -> Cells:
        return Cells.of([]) if self.values is None else cells_of(self.values.ragged)

    @cached_property
    def all_markers(self) -> frozenset[str]:
        """A usual marker that is among the values came from a typed source, where it is a word."""
        markers = sorted(super().all_markers)
        is_value = self.places(Cells.of(markers)) > 0
        return frozenset(it for it, found in zip(markers, is_value, strict=True) if not found)

    def places(self, cells: Cells) -> Array:
        """Each cell's place among the values, from 1; 0 if it is empty, and -1 if absent."""
        book = Codebook()
        asked = cells.codes(book)
        # The values may be millions, so they are looked for among the cells, which are few.
        found = self.cells.codes(book, add=False)
        (rows,) = np.nonzero(found > 0)
        places = np.full(len(book) + 1, -1)
        places[0] = 0
        places[found[rows]] = rows + 1
        return places[asked]

    def encode(self, cells: Cells) -> Array:
        places = self.places(cells)
        return np.where(places < 0, ABSENT, places + self.gap)

    def read(self, rows: Conversion, target: AnyTarget) -> Array:
        return self.encode(as_cells(rows, target)).astype(self.dtype)

    def lacks(self, values: Typed) -> Array:
        return self.places(Cells.of(self.spell(values))) < 0

    def decode(self, stored: Array) -> Array:
        distinct, places = np.unique(stored, return_inverse=True)
        is_present = distinct >= self.first
        words = np.full(len(distinct), None, object)
        words[is_present] = self.cells[distinct[is_present].astype(np.intp) - self.first].strings()
        return words[places].reshape(stored.shape)

    def unite(self, other: ColumnType, name: str) -> tuple[ColumnType, Array | None]:
        super().unite(other, name)
        assert isinstance(other, Coded)
        if self.first != other.first:
            raise unlike(name, "holds classes in one dataset, but categories in another")
        if self.buckets != other.buckets:
            ways = [f"in {it.buckets:,} buckets" if it.buckets else "not" for it in (self, other)]
            raise unlike(
                name, "is hashed in unlike ways: {} in one dataset, but {} in another".format(*ways)
            )
        if self.buckets or self.values == other.values:
            return other if other.is_cut else self, None
        book = Codebook()
        self.cells.codes(book)
        table = other.cells.codes(book) + self.gap
        for cut in (self, other):
            if cut.is_cut and len(cut.cells) < len(book):
                reason = "keeps unlike values in two datasets, so <other> would mean two things"
                raise unlike(name, reason)
        values = Strings.of(Ragged(book.text, book.offsets))
        united = replace(other if other.is_cut else self, values=values)
        if (table == np.arange(len(table)) + self.first).all():
            return united, None
        return united, np.append(table, -1) if self.is_class else np.append(0, table)

    @property
    def _way(self) -> str:
        return f"hashed into {self.buckets:,} buckets" if self.buckets else "not hashed"

    def cells_to_arrow(self, values: Array) -> "ArrowArray":
        import pyarrow as pa

        places = values - self.first
        return self._arrow_values.take(pa.array(places, mask=places < 0)).cast(pa.string())

    @cached_property
    def _arrow_values(self) -> "ArrowArray":
        import pyarrow as pa

        assert self.values is not None
        ragged = self.values.ragged
        buffers = map(pa.py_buffer, (ragged.offsets, ragged.values))
        words = pa.LargeStringArray.from_buffers(len(ragged), *buffers)
        words.validate(full=True)
        return words


def cells_of(values: Ragged) -> Cells:
    return Cells.between(values.values, values.offsets)
