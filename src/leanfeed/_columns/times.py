"""Dates and times, as datetime64 in UTC, with NaT for missing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leanfeed._columns.base import ColumnType
from leanfeed._columns.packing.conversion import Conversion, as_times
from leanfeed._columns.packing.output import AnyOutput, Output
from leanfeed._columns.packing.plans import AnyTarget, Target, Terms
from leanfeed._schema import Array, DType, Field
from leanfeed._system import Room

_MICROSECONDS = np.dtype("datetime64[us]")


@dataclass(frozen=True, kw_only=True)
class Time(ColumnType):
    name = "time"
    kind = "time"
    is_time = True

    dtype: DType = _MICROSECONDS
    ambiguous: str = ""  # a date that may be day first or month first, until that is settled

    def writer(self, targets: Sequence[Target[Time]], terms: Terms, room: Room) -> AnyOutput:
        return _Times(targets, terms, room)

    def read(self, rows: Conversion, target: AnyTarget) -> Array:
        return as_times(rows, target)


class _Times(Output[Time, Array]):
    def start(self) -> None:
        self.field = Field(self.storable_dtype)

    def convert(self, rows: Conversion) -> Array:
        return self.type.read(rows, self.target)

    def commit(self, values: Array) -> Array:
        self.count(values == values)
        return values
