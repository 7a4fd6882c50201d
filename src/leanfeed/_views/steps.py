"""What views do to each batch, and to the schema that describes it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import numpy as np

from leanfeed._errors import InputError, quote, suggest
from leanfeed._feeding import COMPANIONS, Context, Step, batch_form
from leanfeed._schema import Array, Batch, Column, Field, Schema

_THREAD_BYTES = 1 << 18  # a smaller batch is encoded in less time than it takes to change threads


@runtime_checkable
class Bindable(Protocol):
    """A function of batches that wants to know whose batches they are, as an encoder does."""

    def _bind(self, schema: Schema) -> tuple[Callable[[Batch], Batch], Schema]:
        """The function for batches of this schema, and the schema of what it returns."""


class Map(Step):
    """`given` is the function that the user passed, and `function` that bound to a schema."""

    thread_rows = 0.0

    def __init__(self, given: Callable[..., Batch], function: Callable[..., Batch], random: bool):
        self.given = given
        self.function = function
        self.random = random
        self.number = 0  # among a view's random maps, which mustn't share their draws

    def __call__(self, batch: Batch, context: Context) -> Batch:
        if self.random:
            seed = [context.seed, context.epoch, context.step, context.rank, self.number]
            mapped = self.function(batch, np.random.default_rng(seed))
        else:
            mapped = self.function(batch)
        if not isinstance(mapped, Mapping):
            raise InputError(
                f"The function given to map returned {type(mapped).__name__}. "
                "It must return a dict of arrays, such as the batch that it got."
            )
        return {name: _field_of(name, values, context.rows) for name, values in mapped.items()}

    def __getstate__(self) -> bytes:
        import cloudpickle  # lambdas and a notebook's functions must reach workers too

        return bytes(cloudpickle.dumps(vars(self)))

    def __setstate__(self, state: bytes) -> None:
        import pickle

        vars(self).update(pickle.loads(state))


class BoundMap(Map):
    """A map by a function of our own, whose results need no checking and have a known size."""

    def __init__(self, given: Callable[..., Batch], bound: Callable[..., Batch], row_bytes: int):
        super().__init__(given, bound, random=False)
        self.row_bytes = 2 * row_bytes  # the result, and as much again to work in
        self.thread_rows = _THREAD_BYTES / max(row_bytes, 1)

    def __call__(self, batch: Batch, context: Context) -> Batch:
        return self.function(batch)


def _field_of(name: str, values: Any, rows: int) -> Any:
    if not hasattr(values, "tocsr"):
        values = np.asarray(values)
        if not (values.flags.c_contiguous and values.flags.writeable):
            values = values.copy()
    if values.shape[:1] != (rows,):
        raise InputError(
            f"The function given to map got {rows:,} rows, but returned {quote(name)} with shape "
            f"{values.shape}.\nA map keeps the rows; use where to leave some out."
        )
    return values


@dataclass(frozen=True)
class Pick(Step):
    """Keeps `(name, field, index)`: a whole field, or one of its columns as a field."""

    picks: tuple[tuple[str, str, int | None], ...]

    @classmethod
    def of(cls, schema: Schema, names: Sequence[str]) -> "Pick":
        return cls(tuple((name, *place_of(schema, name)) for name in dict.fromkeys(names)))

    def __call__(self, batch: Batch, context: object = None) -> Batch:
        picked = {}
        for name, field, index in self.picks:
            if index is not None:
                picked[name] = column_of(batch[field], index)
                continue
            present = (suffix for suffix in COMPANIONS if field + suffix in batch)
            picked |= {name + suffix: batch[field + suffix] for suffix in present}
        return picked

    def schema(self, before: Schema) -> Schema:
        fields = {}
        columns = []
        for name, field, index in self.picks:
            inside = before.columns_of(field)
            if index is None:
                fields[name] = before.fields[field]
                columns += [replace(column, field=name) for column in inside]
            else:
                dtype, shape = batch_form(before.fields[field])
                fields[name] = Field(dtype, shape[:-1])
                columns += [replace(c, field=name, index=None) for c in inside if c.name == name]
        order = {column.name: number for number, column in enumerate(before.columns)}
        unique = {column.name: column for column in columns}
        return Schema(fields, tuple(sorted(unique.values(), key=lambda c: order[c.name])))


@dataclass(frozen=True, eq=False)
class Recode(Step):
    """Gives some columns other codes: `table[code]`, where a code of -1 takes the last entry."""

    tables: tuple[tuple[Column, Array], ...]

    def __call__(self, batch: Batch, context: Context) -> Batch:
        for column, table in self.tables:
            codes = batch[column.field]
            codes = codes if column.index is None else codes[..., column.index]
            codes[...] = table[codes]
        return batch


def place_of(schema: Schema, name: str) -> tuple[str, int | None]:
    """The field of that name, or else the field that holds the column of that name and where."""
    if not isinstance(name, str):
        raise InputError(f"Name a field or column with a string, not {quote(repr(name))}.")
    if name in schema.fields:
        return name, None
    if column := schema.column(name):
        return column.field, column.index
    names = [*schema.fields, *(column.name for column in schema.columns)]
    raise InputError(f"There is no field or column {quote(name)}. {suggest(name, names)}")


def column_of(values: Any, index: int) -> Array:
    if hasattr(values, "tocsr"):
        return np.asarray(values[:, [index]].toarray().ravel())
    return np.array(values[..., index])


def schema_of(batch: Batch, before: Schema) -> Schema:
    """The schema of a batch that a map returned. Fields of unchanged form keep their columns."""
    fields = {}
    unchanged = set()
    companions = {name + suffix for name in batch for suffix in COMPANIONS[1:]}
    for name, values in batch.items():
        if name in companions and f"{name.rpartition('_')[0]}_mask" in batch:
            continue
        padded = batch[f"{name}_mask"].ndim - 1 if f"{name}_mask" in batch else 0
        form = values.dtype, (*[None] * padded, *values.shape[1 + padded :])
        if name in before.fields and batch_form(before.fields[name]) == form:
            fields[name] = before.fields[name]
            unchanged.add(name)
        else:
            fields[name] = Field(*form)
    return Schema(fields, tuple(column for column in before.columns if column.field in unchanged))
