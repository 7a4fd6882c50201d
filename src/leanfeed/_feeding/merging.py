"""Several batches into one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from leanfeed._errors import InputError
from leanfeed._order import Ints
from leanfeed._schema import Batch


class Merger:
    """Builds a batch of `rows` rows from smaller ones, padding each field to its widest."""

    def __init__(self, rows: int, fills: Mapping[str, Any]) -> None:
        self._rows = rows
        self._fills = fills
        self.batch: Batch = {}

    def add(self, batch: Batch, places: Ints | slice) -> None:
        if self.batch and batch.keys() != self.batch.keys():
            raise InputError(
                f"Some rows come with the fields {sorted(batch)}, and others with "
                f"{sorted(self.batch)}.\nUse select or map to give all rows the same fields."
            )
        for name, values in batch.items():
            values = np.asarray(values)
            whole = self.batch[name] = self._with_room(name, values)
            whole[places, *map(slice, values.shape[1:])] = values

    def _with_room(self, name: str, values: Any) -> Any:
        old = self.batch.get(name, values[:0])
        if old.ndim != values.ndim:
            raise InputError(f"{name!r} has {old.ndim} axes in some rows, {values.ndim} in others.")
        shape = (self._rows, *map(max, old.shape[1:], values.shape[1:]))
        dtype = np.result_type(old, values)
        if name in self.batch and (old.shape, old.dtype) == (shape, dtype):
            return old
        new = np.zeros(shape, dtype)
        if fill := self._fills.get(name):
            new.fill(fill)
        new[*map(slice, old.shape)] = old
        return new
