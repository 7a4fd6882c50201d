"""Numbers: floats, exact integers and booleans, side by side in a matrix or each in a field."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from leanfeed._columns.base import ColumnType, unlike
from leanfeed._columns.packing.conversion import Conversion, as_integers, as_numbers, narrowed
from leanfeed._columns.packing.plans import AnyTarget
from leanfeed._columns.settings import Options
from leanfeed._schema import Array
from leanfeed._schema.spelling import GAP

if TYPE_CHECKING:
    from leanfeed._columns.arrow import ArrowArray


@dataclass(frozen=True, kw_only=True)
class Number(ColumnType):
    """Floats have NaN for missing. Of the exact types only int64 can have gaps: its least value."""

    name = "number"
    kind = "number"
    is_number = True

    missing: int | None = None  # GAP, once a value is missing
    least: bool = False  # whether GAP is among the values

    def options(self) -> Options:
        options = super().options()
        if self.missing is not None:
            options["missing"] = self.missing
        if self.least:
            options["least"] = True
        return options

    @property
    def gap(self) -> int | None:
        return self.missing

    def read(self, rows: Conversion, target: AnyTarget) -> Array:
        if not self.is_whole:
            return narrowed(as_numbers(rows, target), self.dtype, [target.name], rows)
        values, gaps = as_integers(rows, target, self.dtype)
        if self.dtype == np.int64:
            return np.where(gaps, GAP, values)
        rows.fault(gaps, target, f"a value of type {self.dtype}")
        return values

    def unite(self, other: ColumnType, name: str) -> tuple[ColumnType, Array | None]:
        united, _ = super().unite(other, name)
        if not isinstance(other, Number) or not isinstance(united, Number):
            return self, None
        if self.is_boolean and not other.is_boolean:
            united = other
        missing = self.missing or other.missing
        least = self.least or other.least
        if missing and least:
            raise unlike(name, "has missing values, and also the least int64, which marks them")
        return replace(united, missing=missing, least=least), None


class Integer(Number):
    name = "integer"
    kind = "integer"


class Boolean(Number):
    """1 and 0, in whichever type its field has."""

    name = "boolean"
    is_boolean = True

    def options(self) -> Options:
        return {"boolean": True, **super().options()}

    def cells_to_arrow(self, values: Array) -> "ArrowArray":
        from leanfeed._columns.arrow import plain

        return plain(values != 0, self.is_missing(values))
