"""What a schema says of its label."""

from leanfeed._columns import batch_form, type_of
from leanfeed._schema import Schema, Shape, Strings


def label_shape(schema: Schema) -> Shape | None:
    """The shape of a row of `y`, if there is one and it holds numbers or codes."""
    if "y" not in schema.fields:
        return None
    dtype, shape = batch_form(schema.fields["y"])
    return shape if dtype.kind in "biuf" else None


def is_multi_hot(schema: Schema) -> bool:
    return any(type_of(column, schema).is_multi_hot for column in schema.columns_of("y"))


def class_names(schema: Schema, field: str = "y") -> Strings | None:
    """What the codes in a field stand for, or `None` if it holds no classes."""
    types = (type_of(column, schema) for column in schema.columns_of(field))
    return next((it.values for it in types if it.is_class), None)
