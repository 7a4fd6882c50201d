"""Several batches into one."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from leanfeed._errors import InputError, quote, require
from leanfeed._order import Ints
from leanfeed._schema import Array, Batch

SparseRows = Any  # SciPy's, which a feed imports only on request


class Merger:
    """Builds a batch of `rows` rows from smaller ones, padding each field to its widest."""

    def __init__(self, rows: int, fills: Mapping[str, float], left: Collection[str] = ()) -> None:
        """The fields in `left` are padded at the start of their first axis."""
        self._left = left
        self._rows = rows
        self._fills = fills
        self._sparse: dict[str, list[tuple[SparseRows, Ints]]] = {}
        self.batch: Batch = {}
        """Whole once all rows are added."""

    def add(self, batch: Batch, places: Ints | slice) -> None:
        if self.batch and batch.keys() != self.batch.keys():
            raise InputError(
                f"Some rows come with the fields {sorted(batch)}, and others with "
                f"{sorted(self.batch)}.\nUse select or map to give all rows the same fields."
            )
        for name, values in batch.items():
            is_sparse = hasattr(values, "tocsr")
            if name in self.batch and is_sparse != (name in self._sparse):
                raise InputError(
                    f"{quote(name)} is sparse in some rows and dense in others.\n"
                    "Map all rows alike, or leave sparse=True out."
                )
            if is_sparse:
                self._add_sparse(name, values, places)
            else:
                values = np.asarray(values)
                whole = self.batch[name] = self._with_room(name, values)
                whole[places, *self._cells(name, values, whole)] = values

    def _add_sparse(self, name: str, values: SparseRows, places: Ints | slice) -> None:
        pieces = self._sparse.setdefault(name, [])
        pieces.append((values.tocsr(copy=True), np.arange(self._rows)[places]))
        self.batch[name] = None
        if sum(len(places) for _, places in pieces) < self._rows:
            return
        matrices, all_places = zip(*pieces, strict=True)
        width = max(matrix.shape[1] for matrix in matrices)
        for matrix in matrices:
            matrix.resize(matrix.shape[0], width)
        stacked = require("scipy.sparse", "sparse").vstack(matrices, format="csr")
        self.batch[name] = stacked[np.argsort(np.concatenate(all_places))]

    def _with_room(self, name: str, values: Array) -> Array:
        old: Array = self.batch.get(name, values[:0])
        if old.ndim != values.ndim:
            raise InputError(f"{name!r} has {old.ndim} axes in some rows, {values.ndim} in others.")
        shape = (self._rows, *map(max, old.shape[1:], values.shape[1:]))
        dtype = np.result_type(old, values)
        if name in self.batch and (old.shape, old.dtype) == (shape, dtype):
            return old
        new: Array = np.zeros(shape, dtype)
        if fill := self._fills.get(name):
            new.fill(fill)
        new[: len(old), *self._cells(name, old, new)] = old
        return new

    def _cells(self, name: str, part: Array, whole: Array) -> list[slice]:
        cells = list(map(slice, part.shape[1:]))
        if cells and name in self._left:
            cells[0] = slice(whole.shape[1] - part.shape[1], None)
        return cells
