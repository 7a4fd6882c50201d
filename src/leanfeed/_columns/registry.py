"""The types by name, and the type of any column or field. A type is imported on first use."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from importlib import import_module

import numpy as np

from leanfeed._columns.base import ColumnType
from leanfeed._columns.packing.finding import Finding
from leanfeed._columns.settings import Options
from leanfeed._errors import StoreError, printable, quote
from leanfeed._schema import Column, DType, Field, Schema, Shape, Strings

NAMEABLE = {
    "number": "numbers.Number",
    "category": "categories.Category",
    "categories": "lists.Categories",
    "classes": "lists.ClassLists",
    "multi_hot": "lists.MultiHot",
    "text": "strings.Text",
    "time": "times.Time",
    "boolean": "numbers.Boolean",
    "bytes": "strings.Bytes",
    "json": "strings.Json",
    "ragged": "arrays.RaggedArray",
    "image": "media.images.Image",
    "mask": "media.images.Mask",
    "audio": "media.audio.Audio",
    "nested": "nested.Nested",
    "bfloat16": "bfloat.Bfloat16",
}
"""The types that `types=` may name. A new one's name is also the `kind` of its fields."""

TYPES = NAMEABLE | {
    "integer": "numbers.Integer",
    "cut": "categories.Cut",
    "hashed": "categories.Hashed",
    "cut categories": "lists.CutLists",
    "hashed categories": "lists.HashedLists",
    "class": "classes.Class",
    "tags": "tags.Tags",
    "array": "arrays.FixedArray",
    "sparse": "sparse.Sparse",
    "tokens": "tokens.Tokens",
    "chat": "chats.Chat",
}

# A manifest tells these types from others of their kind by an option.
_BY_OPTION = {"boolean": "boolean", "json": "json", "buckets": "hashed", "other": "cut"}
_BY_DTYPE = {"f": "number", "M": "time", "O": "text", "U": "text", "S": "bytes", "c": "array"}


@cache
def named(name: str) -> type[ColumnType]:
    if name not in TYPES:
        raise _too_new("This data", name)
    module, _, title = TYPES[name].rpartition(".")
    found: type[ColumnType] = getattr(import_module(f".{module}", __package__), title)
    return found


def check_known(schema: Schema, location: str) -> None:
    """Refuse a store with a type of a later release."""
    for kind in [it.kind for it in schema.fields.values()] + [it.kind for it in schema.columns]:
        if kind not in TYPES and kind != "list":
            raise _too_new(printable(location), kind)


def type_of(column: Column, schema: Schema) -> ColumnType:
    field = schema.fields[column.field]
    dtype, shape = batch_form(field)
    if column.index is not None:
        name = column.kind
        shape = shape[:-1]
    elif field.kind != "array" or column.kind == "list":
        name = _name_of(field)
    else:
        name = column.kind
    if variant := next((_BY_OPTION[key] for key in column.options if key in _BY_OPTION), None):
        name = f"{variant} {name}" if f"{variant} {name}" in TYPES else variant
    form = {"dtype": dtype, "shape": shape, "field": field, "values": column.values}
    return named(name).of({**field.options, **column.options, **form})


def field_type(field: Field) -> ColumnType:
    """The type of a field as a whole, whatever columns lie in it."""
    dtype, shape = batch_form(field)
    form = {"dtype": dtype, "shape": shape, "field": field}
    return named(_name_of(field)).of({**field.options, **form})


def type_found(finding: Finding) -> ColumnType:
    """The type for what a sample showed. Without a dtype, it is still open."""
    settings = {name: it for name, it in vars(finding).items() if it is not None}
    return named(finding.kind).of({**settings, "is_open": finding.dtype is None})


def from_settings(settings: Options, values: Iterable[str] | None = None) -> ColumnType:
    """The type whose `settings()` these are."""
    form: Mapping[str, object] = {
        "dtype": np.dtype(settings["dtype"]),
        "values": None if values is None else Strings.of(values),
    }
    return named(settings["type"]).of({**settings, **form})


def batch_form(field: Field) -> tuple[DType, Shape]:
    """A field's type in a batch, and the shape of one row there."""
    if field.kind == "array":
        return field.dtype, field.shape
    if field.options.get("undecoded"):
        return np.dtype(object), ()
    return named(field.kind).batch_form(field)


def kind_of(field: Field) -> str:
    """The kind of a column that is a whole field."""
    found = field_type(field)
    return "list" if found.shape else found.kind


def undecoded_field(field: Field) -> Field:
    """The field itself, or, where decoding is costly, one that a feed gives as its stored bytes."""
    if field.kind == "array" or not field_type(field).is_costly:
        return field
    return replace(field, options={**field.options, "undecoded": True})


def _name_of(field: Field) -> str:
    if field.kind != "array":
        return field.kind
    if field.shape:
        return "ragged" if field.ragged else "array"
    return _BY_DTYPE.get(field.dtype.kind, "integer")


def _too_new(what: str, kind: str) -> StoreError:
    return StoreError(
        f"{what} has a column of the type {quote(kind)}, which this leanfeed doesn't know.\n"
        "Upgrade it with: pip install --upgrade leanfeed"
    )
