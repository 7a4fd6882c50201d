"""The steps that rearrange a batch: picking fields and columns, and giving columns other codes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from leanfeed._columns import Recoder, batch_form
from leanfeed._columns.forms import COMPANIONS
from leanfeed._errors import InputError, quote
from leanfeed._feeding import Context, Leaf, Step
from leanfeed._schema import Array, Batch, Column, Field, Schema
from leanfeed._store import Annexed
from leanfeed._views.names import all_columns, find, twin

ROLES = ("y", "y_past", "weight")
"""The fields that are no inputs, and that new rows may lack."""


@dataclass(frozen=True)
class Picked:
    """A whole field, one of its columns, or some of them, as the field `name`."""

    name: str
    field: str
    index: int | tuple[int, ...] | None = None


@dataclass(frozen=True)
class Pick(Step):
    picks: tuple[Picked, ...]

    @classmethod
    def of(cls, schema: Schema, names: Sequence[str]) -> Self:
        columns = {name: find(schema, name) for name in names}
        return cls(tuple(Picked(name, it.field, it.index) for name, it in columns.items()))

    @classmethod
    def whole(cls, names: Sequence[str]) -> Self:
        return cls(tuple(Picked(name, name) for name in names))

    @classmethod
    def like(cls, schema: Schema, model: Schema) -> Self:
        """As many of the model's fields as the schema can fill, with their columns in place."""
        picks = (_picked_like(schema, model, name) for name in model.fields)
        return cls(tuple(pick for pick in picks if pick))

    def anew(self, schema: Schema, made: Schema) -> "Pick":
        """What it `made`, of a schema in which the columns may lie elsewhere."""
        picks = (
            pick if pick.index is None else _picked_like(schema, made, pick.name)
            for pick in self.picks
        )
        return Pick(tuple(pick for pick in picks if pick and pick.field in schema.fields))

    @property
    def fields(self) -> tuple[str, ...]:
        """Those that it reads."""
        return tuple(dict.fromkeys(pick.field for pick in self.picks))

    @property
    def is_whole(self) -> bool:
        return all(pick == Picked(pick.name, pick.name) for pick in self.picks)

    def only(self, names: Sequence[str] | None) -> "Pick":
        by_name = {pick.name: pick for pick in self.picks}
        return Pick(tuple(by_name[name] for name in names)) if names else self

    def __call__(self, batch: Batch, context: Context | None = None) -> Batch:
        picked = {}
        for pick in self.picks:
            if pick.index is not None:
                picked[pick.name] = column_of(batch[pick.field], pick.index)
                continue
            present = (suffix for suffix in COMPANIONS if pick.field + suffix in batch)
            picked |= {pick.name + suffix: batch[pick.field + suffix] for suffix in present}
        return picked

    def schema(self, before: Schema) -> Schema:
        fields = {}
        by_name: dict[str, Column] = {}
        twins = []
        # A column that is picked both alone and inside its field is known by the former.
        for pick in sorted(self.picks, key=lambda pick: pick.name == pick.field):
            fields[pick.name] = _field_of(pick, before)
            for column in _columns_of(pick, before):
                is_second = by_name.setdefault(column.name, column) is not column
                if is_second and column.values is not None:
                    twins.append(twin(column, column.field, column.index))
        order = {column.name: number for number, column in enumerate(before.columns)}
        columns = sorted(by_name.values(), key=lambda column: order.get(column.name, len(order)))
        return Schema({pick.name: fields[pick.name] for pick in self.picks}, (*columns, *twins))


def _field_of(pick: Picked, before: Schema) -> Field:
    if pick.index is None:
        return before.fields[pick.field]
    dtype, shape = batch_form(before.fields[pick.field])
    width = () if isinstance(pick.index, int) else (len(pick.index),)
    return Field(dtype, (*shape[:-1], *width))


def _columns_of(pick: Picked, before: Schema) -> list[Column]:
    if pick.index is None:
        return [replace(column, field=pick.name) for column in before.columns_of(pick.field)]
    inside = (column for column in all_columns(before) if column.field == pick.field)
    places = _places(pick.index)
    return [
        replace(column, field=pick.name, index=places[column.index])
        for column in inside
        if column.index in places
    ]


def _places(indices: int | tuple[int, ...]) -> dict[int | None, int | None]:
    """Each picked column's new index, by its old one."""
    if isinstance(indices, int):
        return {indices: None}
    return {index: place for place, index in enumerate(indices)}


def _picked_like(schema: Schema, model: Schema, name: str) -> Picked | None:
    wanted = model.columns_of(name)
    whole = Picked(name, name) if name in schema.fields else None
    if not wanted or name in ROLES:
        return whole
    found = [schema.column(column.name) for column in wanted]
    if wanted[0].index is None:
        if whole is None and found[0]:
            return Picked(name, found[0].field, found[0].index)
        return whole
    width = batch_form(model.fields[name])[1][-1]
    if not any(found) or len(wanted) != width:  # only their places can tell them
        return whole
    indices = []
    for column, theirs in zip(wanted, found, strict=True):
        if theirs is None or theirs.field != name or theirs.index is None:
            raise InputError(
                f"The column {quote(column.name)} should be in {quote(name)}, but in these rows "
                f"it is {f'in {quote(theirs.field)}' if theirs else 'missing'}.\n"
                "Pack them with like= the data that they are to match."
            )
        indices.append(theirs.index)
    if indices == list(range(batch_form(schema.fields[name])[1][-1] or 0)):
        return whole
    return Picked(name, name, tuple(indices))


@dataclass(frozen=True, eq=False)
class Recode(Step):
    """Gives some columns other codes."""

    recoders: dict[str, list[tuple[int | None, Recoder]]]
    """By field: each column's index there, and what recodes it."""

    def __call__(self, batch: Batch, context: Context) -> Batch:
        for field in self.recoders.keys() & batch.keys():
            batch[field] = batch[field].copy()  # a map may have given one array two names
            for index, recode in self.recoders[field]:
                if index is None:
                    batch[field] = recode(batch[field])
                else:
                    batch[field][..., index] = recode(batch[field][..., index])
        return batch


@dataclass(frozen=True)
class Around(Step):
    """An earlier view's step, which a later view has changed the batches of."""

    step: Step
    span: int
    """How many rows it gets for each that the feed counts."""

    def __post_init__(self) -> None:
        vars(self).update(
            thread_rows=self.step.thread_rows / self.span,
            row_bytes=self.step.row_bytes * self.span,
            unfolded=self.step.unfolded or self.span > 1,
            row_fields=self.step.row_fields,
            draws_globally=self.step.draws_globally,
        )


@dataclass(frozen=True)
class Aside(Around):
    """It doesn't see the field `key`, which a later step takes."""

    key: str

    def __call__(self, batch: Batch, context: Context) -> Batch:
        held = batch.pop(self.key)
        return self.step(batch, context) | {self.key: held}


def annexed(leaf: Leaf, store: Annexed, key: str) -> Leaf:
    """The leaf with the store's added field, which its steps so far pass by."""
    steps = tuple(Aside(step, leaf.span, key) for step in leaf.steps)
    return Leaf(store, (*leaf.names, key), leaf.span, steps)


def column_of(values: Array, index: int | tuple[int, ...]) -> Array:
    """One column of a batch's field, or some, as an array of their own."""
    if hasattr(values, "tocsr"):  # which may be too wide to make dense
        columns = dense(values[:, np.atleast_1d(index)])
        return columns.ravel() if isinstance(index, int) else columns
    return np.take(values, index, axis=-1)


def dense(values: object) -> Array:
    """A batch's field as an array, also where the feed gives sparse ones."""
    return np.asarray(values.toarray() if hasattr(values, "toarray") else values)
