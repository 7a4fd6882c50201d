"""Columns, fields, codes and vocabularies: what rows are made of, apart from where they lie."""

from leanfeed._schema.fields import Array, Batch, Column, DType, Field, Schema, Shape
from leanfeed._schema.ragged import Ragged, Strings

__all__ = ["Array", "Batch", "Column", "DType", "Field", "Ragged", "Schema", "Shape", "Strings"]
