"""Which stored rows an encoder was fitted on, and the fold of each, for "target" to leave out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from leanfeed._columns import type_of
from leanfeed._data.floats import as_floats
from leanfeed._errors import InputError, printable
from leanfeed._files import folder_at
from leanfeed._order import derive, draw
from leanfeed._schema import Array, Batch, Field, Schema
from leanfeed._store import Store, ViewFile, ViewFileWriter, views_folder
from leanfeed._store.arrays import PARTS
from leanfeed._views.names import find
from leanfeed._views.view import View

FOLDS = 5
FOLD = "<fold>"
LABEL = "<label>"

_BYTE = np.dtype(np.uint8)
_STEP = 1 << 16


@dataclass(frozen=True)
class FittedRows:
    """A byte on disk for each of a store's first `rows`: its fold from 1, or 0 if not fitted."""

    store: str  # the identity of those rows
    rows: int
    location: str
    name: str

    def file_for(self, store: Store) -> ViewFile | None:
        """The same for all rows of a store that starts with these."""
        if store.rows < self.rows or store.identity_of(self.rows) != self.store:
            return None
        file = ViewFile(self._found(store), self.name, _BYTE, (self.rows,))
        if store.rows == self.rows:
            return file
        folds = np.zeros(store.rows, _BYTE)
        folds[: self.rows] = file.read()
        return _written(store, folds)

    def _found(self, store: Store) -> str:
        for location in (self.location, views_folder(store).location):  # it may have been moved
            if self.name in folder_at(location).names(PARTS):
                return location
        raise InputError(
            f"The encoder was fitted on these rows, and kept their folds in {self.name} in "
            f"{printable(self.location)}, which is gone.\nFit it again."
        )


def fitted_rows(view: View) -> list[FittedRows]:
    """A row's fold follows from its number, so that its repeats share it."""
    stores = {leaf.store.identity_of(leaf.store.rows): leaf.store for leaf in view.rows.leaves}
    folds = {identity: np.zeros(store.rows, _BYTE) for identity, store in stores.items()}
    of_leaf = [folds[leaf.store.identity_of(leaf.store.rows)] for leaf in view.rows.leaves]
    for start in range(0, len(view), _STEP):
        for leaf, rows, _ in view.rows.locate(np.arange(start, min(start + _STEP, len(view))), 0):
            of_leaf[leaf][rows] = 1 + draw(derive("target"), rows, np.full(len(rows), FOLDS))
    files = {identity: _written(stores[identity], it) for identity, it in folds.items()}
    return [FittedRows(key, it.shape[0], it.location, it.name) for key, it in files.items()]


def folds_of(fitted: Sequence[FittedRows], store: Store) -> ViewFile | None:
    return next(filter(None, (rows.file_for(store) for rows in fitted)), None)


@dataclass(frozen=True)
class WithFolds:
    """A map that adds the fields `FOLD`, and `LABEL`: the label as a float, or NaN."""

    fitted: Sequence[FittedRows]

    def _bind(self, schema: Schema) -> tuple[Callable[..., Batch], Schema]:
        gap = type_of(find(schema, "y"), schema).gap

        def added(batch: Batch, folds: Array) -> Batch:
            return batch | {FOLD: folds, LABEL: as_floats(batch["y"], gap).astype(np.float64)}

        fields = {**schema.fields, FOLD: Field(_BYTE), LABEL: Field(np.dtype(np.float64))}
        return added, Schema(fields, schema.columns)

    def _folds_of(self, store: Store) -> ViewFile | None:
        return folds_of(self.fitted, store)


def _written(store: Store, folds: Array) -> ViewFile:
    with ViewFileWriter(store, _BYTE) as writer:
        writer.write(folds)
        return writer.finish()
