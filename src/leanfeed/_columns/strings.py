"""Text, bytes and nested values as JSON: a run of bytes a row, which is empty if it is missing."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from leanfeed._columns.base import ColumnType
from leanfeed._columns.forms import Batching, Form, Objects
from leanfeed._columns.packing.conversion import Conversion, as_cells
from leanfeed._columns.packing.plans import AnyTarget
from leanfeed._columns.settings import Options
from leanfeed._schema import Array, DType, Field, Shape

if TYPE_CHECKING:
    from leanfeed._columns.arrow import ArrowArray


class Bytes(ColumnType):
    name = "bytes"
    kind = "bytes"

    @classmethod
    def batch_form(cls, field: Field) -> tuple[DType, Shape]:
        return np.dtype(object), ()

    def is_missing(self, stored: Array) -> Array:
        return ~stored.astype(object).astype(np.bool_)

    def read(self, rows: Conversion, target: AnyTarget) -> Array:
        cells = as_cells(rows, target)
        return np.array(cells.strings() if self.is_text else cells.raw(), object)

    def form(self, name: str, options: Batching) -> Form:
        return Objects(name, self.stored, options, self.is_text)

    def cells_to_arrow(self, values: Array) -> "ArrowArray":
        from leanfeed._columns.arrow import strings

        return strings(values, is_binary=not self.is_text)


class Text(Bytes):
    name = "text"
    kind = "text"
    has_words = True
    is_text = True


class Json(Text):
    name = "json"
    has_words = False

    def options(self) -> Options:
        return {"json": True, **super().options()}

    def to_objects(self, array: "ArrowArray") -> list[object] | None:
        return None if self.shape else [_parsed(text) for text in array.to_pylist()]


@dataclass(frozen=True, kw_only=True)
class Encoded(Bytes):
    """The base of types that are stored as the bytes of a file, and decoded for each batch."""

    undecoded: bool = False

    def decoder(self, name: str, options: Batching) -> Form:
        raise NotImplementedError

    def form(self, name: str, options: Batching) -> Form:
        return super().form(name, options) if self.undecoded else self.decoder(name, options)

    @property
    def scan_rows(self) -> int:
        return super().scan_rows if self.undecoded else 16

    @property
    def is_costly(self) -> bool:
        return True

    def cells_to_arrow(self, values: Array) -> "ArrowArray":
        from leanfeed._columns.arrow import plain

        return super().cells_to_arrow(values) if self.undecoded else plain(values, values != values)


def _parsed(text: str | None) -> object:
    try:
        return text and json.loads(text)
    except ValueError:  # a text file's cells are packed as they stand
        return text
