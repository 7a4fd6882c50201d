"""Rows that are in no store, packed for the time of a call as a model's training rows were."""

import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from leanfeed._data import Dataset
from leanfeed._data.encoder.serving import labels_of
from leanfeed._data.matrices.models import Estimator, library_of, takes_of
from leanfeed._errors import InputError
from leanfeed._files import scratch_folder
from leanfeed._packing import pack
from leanfeed._schema import Column, Field, Schema
from leanfeed._store import Manifest, Store, drafting
from leanfeed._views.placing import without

Packing = Mapping[str, Any]
"""Options of `pack`."""

_UNWANTED = ("positive", "negative", "unlabeled", "bad_rows")


def reading_of(store: Store, unused: Sequence[str] = ()) -> Manifest:
    """How a store's columns were read, but for the `unused` ones. It has no rows."""
    schema = store.schema
    if unused:
        schema = without(schema, [it for it in schema.columns if it.name in unused]).schema(schema)
    return Manifest(schema, (), {"reading": _notes_without(store, unused)})


def inputs_of(store: Store) -> Manifest:
    """Without the label, no row that is to be scored can be dropped or refused for its label."""
    schema = store.schema
    fields = {name: it for name, it in schema.fields.items() if name not in ("y", "weight")}
    gone = [column.name for column in schema.columns if column.field not in fields]
    reading = _notes_without(store, gone)
    reading["options"] = {k: v for k, v in reading.get("options", {}).items() if k not in _UNWANTED}
    columns = tuple(column for column in schema.columns if column.field in fields)
    return Manifest(Schema(fields, columns), (), {"reading": reading})


def _notes_without(store: Store, columns: Sequence[str]) -> dict[str, Any]:
    reading = dict(store.manifest.notes.get("reading", {}))
    reading["left_out"] = [*reading.get("left_out", ()), *columns]
    return reading


@contextmanager
def packed_like(
    source: object, inputs: Manifest, ids: Sequence[str], options: Packing
) -> Iterator[Dataset]:
    """Ids that are no inputs are kept as they stand."""
    source = _as_rows(source)
    schema = inputs.schema
    names = _names_in(source)
    if names and (absent := [it for it in schema.columns if it.name not in names]):
        has_some = len(absent) < len(schema.columns)
        schema = without(schema, absent).schema(schema) if has_some else schema
    extra = [name for name in dict.fromkeys(ids) if schema.column(name) is None]
    added = [Column(name, "text", f"id {number}") for number, name in enumerate(extra)]
    fields = {**schema.fields, **{column.field: Field.of_bytes("text") for column in added}}
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
        with drafting(f"{folder}/like") as draft:
            draft.publish(replace(inputs, schema=Schema(fields, (*schema.columns, *added))))
        yield pack(source, f"{folder}/rows", like=f"{folder}/like", **options)


@contextmanager
def packed_for(
    model: Estimator, source: object, ids: Sequence[str], options: Packing
) -> Iterator[Dataset]:
    """For a booster, which knows its columns' names and which of them are categories."""
    source = _as_rows(source)
    model = getattr(model, "best_estimator_", model)
    takes = takes_of(model) if library_of(model) else None
    names = _names_in(source)
    if takes is None or takes.columns is None or not names:
        raise InputError(
            f"data must be a Dataset, not a {type(source).__name__}. "
            "Make one with lf.pack(source, like=training_data)."
        )
    kinds = {it.name: "number" if it.words is None else "category" for it in takes.columns}
    types: dict[str | int, object] = dict.fromkeys(ids, "text")
    types |= {name: kind for name in names if (kind := kinds.get(takes.spelled(name)))}
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
        yield pack(source, f"{folder}/rows", columns=list(types) or None, types=types, **options)


def _as_rows(source: object) -> object:
    """One row as a list of it, and a dict of columns as a table, whose names aren't fields'."""
    if not isinstance(source, Mapping):
        return source
    if not any(np.ndim(value) for value in source.values()):
        return [source]
    if any(np.ndim(value) != 1 for value in source.values()):
        return source
    import pyarrow as pa

    return pa.table({name: pa.array(values, from_pandas=True) for name, values in source.items()})


def _names_in(source: object) -> Collection[str]:
    """None are known of a file, or of rows that are yet to come."""
    if isinstance(source, list | tuple):
        return {str(name) for row in source if isinstance(row, Mapping) for name in row}
    is_table = hasattr(source, "columns") or hasattr(source, "column_names")
    return labels_of(source) if is_table else ()
