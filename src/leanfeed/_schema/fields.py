"""Fields, the columns that lie in them, and the schema that holds both."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leanfeed._schema.ragged import Strings

Array = NDArray[Any]
Batch = dict[str, Any]
DType = np.dtype[Any]
Shape = tuple[int | None, ...]
ColumnKind = str


@dataclass(frozen=True)
class Field:
    """One named array of a store, as it lies on disk.

    `shape` is one row's; it starts with `None` where rows differ in length. What `kind` adds:

    - `tokens`: ragged ids. `words` and `options` describe the vocabulary; `options` has at least
      the ids `pad`, `unknown`, `start` and `end` (each may be `None`).
    - `text`, `bytes`, `image`: ragged uint8, holding UTF-8, anything, or an encoded picture.
      An image's `options` may give `mode` and `size` (height, width) to decode to.
    - `sparse`: ragged records of `index` (int32) and `value`, in rows of `options["width"]`.
    """

    dtype: DType
    shape: Shape = ()
    kind: str = "array"
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    words: Strings | None = None

    @classmethod
    def of_bytes(cls, kind: str, **options: Any) -> "Field":
        return cls(np.dtype(np.uint8), (None,), kind, options)

    @classmethod
    def of_sparse(cls, dtype: DType, width: int) -> "Field":
        record = np.dtype([("index", np.int32), ("value", dtype)])
        return cls(record, (None,), "sparse", {"width": width})

    @property
    def ragged(self) -> bool:
        return self.shape[:1] == (None,)

    @cached_property
    def item_shape(self) -> tuple[int, ...]:
        """The shape of an item: a row of a fixed field, or one value of a ragged row."""
        return tuple(size for size in self.shape if size is not None)

    @cached_property
    def item_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.item_shape)


@dataclass(frozen=True)
class Column:
    """One column of the source, and where it lies: `field[:, index]`, or the whole field.

    A `category` holds `1 +` an index into `values`, and 0 for missing. A `class` holds an index
    into `values`, and -1 for missing. `options` holds whatever else decoding it takes.
    """

    name: str
    kind: str
    field: str
    index: int | None = None
    values: Strings | None = None
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)


@dataclass(frozen=True)
class Schema:
    """Fields by name, and the source's columns in its order. A field needn't have columns."""

    fields: Mapping[str, Field]
    columns: tuple[Column, ...] = ()

    def columns_of(self, name: str) -> list[Column]:
        """The columns in a field, in their order there."""
        inside = [column for column in self.columns if column.field == name]
        return sorted(inside, key=lambda column: column.index or 0)

    def column(self, name: str) -> Column | None:
        return self._by_name.get(name)

    @cached_property
    def _by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}
