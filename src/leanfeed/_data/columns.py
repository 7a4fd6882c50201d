"""A schema's values column by column, for the code that describes, encodes or exports them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from leanfeed._feeding import ReadingList, batch_form
from leanfeed._schema import Array, Column, Field, Schema
from leanfeed._schema.fields import ColumnKind
from leanfeed._store import Store
from leanfeed._views.view import View

_MOST_DENSE = 4096  # columns of a sparse field that are still shown side by side
_KINDS: dict[str, ColumnKind] = {"f": "number", "M": "time", "O": "text", "U": "text", "S": "bytes"}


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


def kind_of(field: Field) -> ColumnKind:
    """The kind of a column that is a whole field."""
    dtype, shape = batch_form(field)
    if shape:
        return "list"
    return "bytes" if field.kind == "bytes" else _KINDS.get(dtype.kind, "integer")


def cell_shape(column: Column, schema: Schema) -> tuple[int | None, ...]:
    """The shape of a column's values in one row: (), or more in a list or a window."""
    shape = batch_form(schema.fields[column.field])[1]
    return shape if column.index is None else shape[:-1]


def undecoded(view: View) -> View:
    """The same rows, but with pictures and wide sparse rows as the bytes that are stored.

    Such a field says what it was in `options["was"]`. A map needs them decoded, so it keeps them.
    """

    def raw(schema: Schema) -> Schema:
        fields = dict(schema.fields)
        for name, it in fields.items():
            if it.kind == "image" or (it.kind == "sparse" and it.options["width"] > _MOST_DENSE):
                fields[name] = replace(it, kind="bytes", options={"was": it.kind})
        inside = (it for it in schema.columns if it.index is not None)
        lost = {it.name for it in inside if "was" in fields[it.field].options}
        return Schema(fields, tuple(it for it in schema.columns if it.name not in lost))

    def reopened(store: Store) -> Store:
        return Store(store.folder, replace(store.manifest, schema=raw(store.schema)))

    if not view.plain or not any(
        it.kind in ("image", "sparse") for it in view.schema.fields.values()
    ):
        return view
    leaves = tuple(replace(leaf, store=reopened(leaf.store)) for leaf in view.rows.leaves)
    return replace(view, rows=ReadingList(view.rows.positions, leaves), known=raw(view.schema))


def dense(values: Any) -> Array:
    """A batch's field as an array, also where the feed gives sparse ones."""
    return np.asarray(values.toarray() if hasattr(values, "toarray") else values)


def as_floats(values: Array, gap: int | None = None) -> Array:
    """Contiguous float32 or float64, with NaN for `gap`. Times become seconds since 1970."""
    if values.dtype.kind == "M":
        values = (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    elif gap is not None:
        values = np.where(values == gap, np.nan, values)
    is_small = values.dtype.itemsize <= (4 if values.dtype.kind == "f" else 2)
    return np.ascontiguousarray(values, np.float32 if is_small else np.float64)
