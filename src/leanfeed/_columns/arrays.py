"""An array of numbers a row: all of one shape, or differing in their first axis."""

from leanfeed._columns.base import ColumnType


class FixedArray(ColumnType):
    name = "array"
    kind = "list"


class RaggedArray(ColumnType):
    name = "ragged"
    kind = "list"
