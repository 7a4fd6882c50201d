"""Dates and times, as datetime64 in UTC, with NaT for missing."""

from leanfeed._columns.base import ColumnType
from leanfeed._columns.packing.conversion import Conversion, as_times
from leanfeed._columns.packing.plans import AnyTarget
from leanfeed._schema import Array


class Time(ColumnType):
    name = "time"
    kind = "time"
    is_time = True

    def read(self, rows: Conversion, target: AnyTarget) -> Array:
        return as_times(rows, target)
