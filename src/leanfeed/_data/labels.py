"""What a schema says of its label."""

from leanfeed._columns import type_of
from leanfeed._schema import Schema, Strings


def class_names(schema: Schema, field: str = "y") -> Strings | None:
    """What the codes in a field stand for, or `None` if it holds no classes."""
    types = (type_of(column, schema) for column in schema.columns_of(field))
    return next((it.values for it in types if it.is_class), None)
