"""Text, bytes and nested values as JSON: a run of bytes a row, which is empty if it is missing."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from leanfeed._columns.base import ColumnType
from leanfeed._columns.forms import Batching, Form, Objects
from leanfeed._columns.packing.output import AnyOutput, Output
from leanfeed._columns.settings import Options
from leanfeed._errors import InputError, quote
from leanfeed._schema import Array, DType, Field, Ragged, Shape
from leanfeed._schema.cells import Cells
from leanfeed._schema.raw import Lists
from leanfeed._system import Room

if TYPE_CHECKING:
    from leanfeed._columns.arrow import ArrowArray
    from leanfeed._columns.packing.conversion import Conversion
    from leanfeed._columns.packing.plans import AnyTarget, Target, Terms


class Bytes(ColumnType):
    name = "bytes"
    kind = "bytes"
    is_binary = True

    @classmethod
    def batch_form(cls, field: Field) -> tuple[DType, Shape]:
        return np.dtype(object), ()

    def is_missing(self, stored: Array) -> Array:
        return ~stored.astype(object).astype(np.bool_)

    def writer(self, targets: Sequence[Target[Self]], terms: Terms, room: Room) -> AnyOutput:
        return _Runs(targets, terms, room)

    def cells(self, rows: Conversion, target: AnyTarget) -> Cells:
        from leanfeed._columns.packing.conversion import as_cells

        return as_cells(rows, target)

    def read(self, rows: Conversion, target: AnyTarget) -> Array:
        cells = self.cells(rows, target)
        return np.array(cells.strings() if self.is_text else cells.raw(), object)

    def form(self, name: str, options: Batching) -> Form:
        return Objects(name, self.stored, options, self.is_text)

    def to_stored(self, values: Array, mask: Array | None) -> Ragged:
        return Ragged.from_bytes([self._encoded(value) for value in values.tolist()])

    def _encoded(self, value: object) -> bytes:
        if isinstance(value, str):
            return value.encode("utf-8", "backslashreplace")
        if isinstance(value, bytes) and not self.is_text:
            return value
        if value is None or (isinstance(value, float) and value != value):
            return b""
        raise InputError(
            f"A field of {self.name} can't hold {quote(value)}, which is {type(value).__name__}.\n"
            "Give all of its rows one type."
        )

    def cells_to_arrow(self, values: Array) -> ArrowArray:
        from leanfeed._columns.arrow import strings

        return strings(values, is_binary=not self.is_text)


class Text(Bytes):
    name = "text"
    kind = "text"
    is_binary = False
    is_text = True

    def cells(self, rows: Conversion, target: AnyTarget) -> Cells:
        cells = super().cells(rows, target)
        rows.drop_empty(cells)
        return cells


class Json(Bytes):
    name = "json"
    kind = "text"
    is_binary = False
    is_text = True

    def options(self) -> Options:
        return {"json": True, **super().options()}

    def to_objects(self, array: ArrowArray) -> list[object] | None:
        return None if self.shape else [_parsed(text) for text in array.to_pylist()]


@dataclass(frozen=True, kw_only=True)
class Encoded(Bytes):
    """The base of types that are stored as the bytes of a file, and decoded for each batch."""

    is_medium = True

    undecoded: bool = False

    def files(self, rows: Conversion, target: AnyTarget) -> Cells:
        """A batch's column, with an empty cell where a file is missing."""
        cells = rows.column(target)
        if cells is None:
            return Cells.of([None] * rows.batch.rows)
        if not isinstance(cells, Cells):
            raise rows.mismatch(target, cells)
        return cells

    @abstractmethod
    def decoder(self, name: str, options: Batching) -> Form:
        """What decodes a batch's rows."""

    @abstractmethod
    def encode_row(self, row: Array, mask: Array | None) -> bytes:
        """A decoded row, with its part of the mask, as a file that decodes to just that."""

    def form(self, name: str, options: Batching) -> Form:
        return super().form(name, options) if self.undecoded else self.decoder(name, options)

    def to_stored(self, values: Array, mask: Array | None) -> Ragged:
        if self.undecoded:
            return super().to_stored(values, mask)
        masks = [None] * len(values) if mask is None else mask
        return Ragged.from_bytes(list(map(self.encode_row, values, masks)))

    @property
    def scan_rows(self) -> int:
        return super().scan_rows if self.undecoded else 16

    @property
    def is_costly(self) -> bool:
        return True

    def cells_to_arrow(self, values: Array) -> ArrowArray:
        from leanfeed._columns.arrow import plain

        return super().cells_to_arrow(values) if self.undecoded else plain(values, values != values)


def _parsed(text: str | None) -> object:
    try:
        return text and json.loads(text)
    except ValueError:  # a text file's cells are packed as they stand
        return text


class _Runs(Output[Bytes, Lists]):
    def start(self) -> None:
        self.field = Field.of_bytes(self.type.kind)

    def convert(self, rows: Conversion) -> Lists:
        return Lists(*self.type.cells(rows, self.target).joined())

    def commit(self, values: Lists) -> Ragged:
        self.count(values.lengths)
        return Ragged(values.values, values.offsets)
