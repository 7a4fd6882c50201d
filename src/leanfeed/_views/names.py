"""What a user's name for a field or a column stands for."""

from collections.abc import Iterator
from dataclasses import replace

from leanfeed._columns import batch_form, kind_of
from leanfeed._errors import InputError, quote, suggest, warn
from leanfeed._schema import Column, Schema


def all_columns(schema: Schema, axes: int | None = None) -> Iterator[Column]:
    """The source's columns in its order, then columns for the fields that have none.

    The columns of a nameless `x` are c0, c1 and so on, along its last axis, unless a row of it has
    more than `axes` axes.
    """
    yield from schema.columns
    named = {column.field for column in schema.columns}
    for name, field in schema.fields.items():
        if name in named:
            continue
        dtype, shape = batch_form(field)
        is_table = name == "x" and None not in shape and dtype.kind in "biuf"
        if is_table and 0 < len(shape) <= (axes or len(shape)):
            for index in range(shape[-1] or 0):
                label = f"c{index}"
                taken = label in schema.fields or schema.column(label)
                yield Column(f"x[{index}]" if taken else label, "number", name, index)
        else:
            yield Column(name, kind_of(field), name)


def look_up(schema: Schema, name: str) -> Column | None:
    """The column of that name; but where a field has the name, that field as one column."""
    if name in schema.fields:
        whole = (it for it in schema.columns if it.field == name and it.index is None)
        return next(whole, None) or Column(name, kind_of(schema.fields[name]), name)
    if column := schema.column(name):
        return column
    spellings = ((it, (it.name, in_full(it))) for it in all_columns(schema, axes=1))
    return next((column for column, names in spellings if name in names), None)


def find(schema: Schema, name: str) -> Column:
    if not isinstance(name, str):
        raise InputError(f"Name a field or column with a string, not {quote(repr(name))}.")
    if column := look_up(schema, name):
        return column
    names = [*schema.fields, *(column.name for column in schema.columns)]
    raise InputError(f"There is no field or column {quote(name)}. {suggest(name, names)}")


def find_clearly(schema: Schema, name: str) -> Column:
    """Refuse the name of a field that is also that of a column in another one."""
    column = find(schema, name)
    if doubt := _doubt(schema, name):
        raise InputError(doubt)
    return column


def warn_if_unclear(schema: Schema, name: str) -> None:
    """For calls in which such a name has always meant the field."""
    find(schema, name)
    if doubt := _doubt(schema, name):
        warn(f"{doubt} The field was taken.")


def in_full(column: Column) -> str:
    """A name that is clear even where a field is called as the column is."""
    return f"{column.field}.{column.name}"


def twin(column: Column, field: str, index: int | None = None) -> Column:
    """A column for a copy of some codes, so that it keeps their meaning."""
    copy = replace(column, field=field, index=index)
    return replace(copy, name=field if index is None else in_full(copy))


def _doubt(schema: Schema, name: str) -> str | None:
    column = schema.column(name)
    if name not in schema.fields or column is None or column.field == name:
        return None
    inside = schema.columns_of(name)
    other = f", and {quote(inside[0].name)} for the other" if len(inside) == 1 else ""
    return (
        f"{quote(name)} is unclear: it names a column in {quote(column.field)}, and also a field."
        f"\nWrite {quote(in_full(column))} for the column{other}."
    )
