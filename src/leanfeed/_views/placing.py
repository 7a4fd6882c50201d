"""Where an assigned column goes, and as what."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property

import numpy as np

from leanfeed._columns import batch_form, field_type, kind_of, type_of
from leanfeed._errors import InputError, quote, warn
from leanfeed._schema import Array, Batch, Column, DType, Field, Schema, Strings
from leanfeed._store import storable
from leanfeed._views.comparing import meaning_of
from leanfeed._views.names import all_columns, find_clearly, look_up
from leanfeed._views.steps import Pick, Picked

_MOST_WORDS = 1_000_000
_TEXT = Field.of_bytes("text")
_FLOAT = np.dtype(np.float32)
_WHOLE = np.dtype(np.int64)
_CODE = np.dtype(np.int32)


def as_column(given: object, name: str) -> Array:
    """What a user's function returned, or their array: numbers, times, or words as objects."""
    values = np.asarray(given)
    if meaning := meaning_of(given):
        values = meaning.with_gaps(np.positive, values, values)
    if np.ma.isMaskedArray(given):
        values = np.where(np.ma.getmaskarray(given), np.array(None), values)
    if values.dtype.kind in "UT":
        return values.astype(object)
    if values.dtype.kind != "O":
        return values
    items = values.ravel()
    example = next(filter(_is_a_value, items), "")
    if isinstance(example, str):
        return np.array(field_type(_TEXT).spell(items, name), object).reshape(values.shape)
    dtype = "datetime64[us]" if isinstance(example, date | np.datetime64) else "float64"
    return field_type(Field(np.dtype(dtype))).convert(items, name).reshape(values.shape)


def _is_a_value(item: object) -> bool:
    """Unlike None, NaN and NaT."""
    return isinstance(item, str | int | float | date | np.generic) and bool(item == item)


def without(schema: Schema, dropped: Sequence[Column]) -> Pick:
    """All but some columns. A field goes with the last of its own."""
    picks = []
    for name, field in schema.fields.items():
        indices = {column.index for column in dropped if column.field == name}
        if not indices:
            picks.append(Picked(name, name))
        elif None not in indices:
            width = batch_form(field)[1][-1] or 0
            if kept := tuple(index for index in range(width) if index not in indices):
                picks.append(Picked(name, name, kept))
    return Pick(tuple(picks))


class Placing:
    """A number joins `x`, and a word `categories`. A column that is replaced keeps its role.

    `all_values` is gone through only if the `sample` has words. `schema` is the one after it.
    """

    def __init__(
        self,
        name: str,
        sample: Array,
        before: Schema,
        all_values: Iterable[Array],
        keeps_text: bool = True,
    ) -> None:
        self._name = name
        self._is_words = sample.dtype.kind == "O"
        if not self._is_words and not storable(sample.dtype):
            raise InputError(f"{quote(name)} holds {sample.dtype}. Give numbers, words or times.")
        old = find_clearly(before, name) if look_up(before, name) else None
        is_text = bool(keeps_text and old and self._is_words and type_of(old, before).is_text)
        field, is_shared = (
            (old.field, False) if old and is_text else self._home(old, sample, before)
        )
        self._replaces = bool(old and old.field == field and is_shared == (old.index is not None))
        self._moving = without(before, [old]) if old and not self._replaces else None
        schema = self._moving.schema(before) if self._moving else before

        self._dtype = np.dtype(object) if is_text else self._type(field, is_shared, sample, schema)
        made = Field(self._dtype, sample.shape[1:])
        if is_text and not made.shape:
            made = _TEXT
        self.column = Column(old.name if old else name, kind_of(made), field)
        if is_shared:
            width = _width(schema, field)
            index = old.index if old and self._replaces else width
            made = Field(self._dtype, (*made.shape, width if self._replaces else width + 1))
            self.column = replace(self.column, kind="number", index=index)
        if self._is_words and not is_text:
            self.column = self._coded(all_values)
        self.schema = _with_column(schema, self.column, made)
        self.row_bytes = 4 * made.item_bytes

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_codes"}

    def _home(self, old: Column | None, sample: Array, schema: Schema) -> tuple[str, bool]:
        """The field that it goes in, and whether as one of several columns."""
        name = self._name
        role = old.field if old else name
        if role in ("y", "weight"):
            return role, bool(old and old.index is not None)
        matrix = "categories" if self._is_words else "x"
        if old and old.index is None and (name == matrix or not self._is_words):
            if sample.ndim == 1 and name in ("x", "categories") and _width(schema, old.field):
                raise InputError(
                    f"{quote(name)} is a field of several columns, and can't become a single one."
                    "\nName one of its columns, or choose another name."
                )
            return old.field, False
        if (self._is_words or sample.dtype.kind in "biuf") and _can_join(matrix, sample, schema):
            return matrix, True
        return name, False

    def _type(self, field: str, is_shared: bool, sample: Array, schema: Schema) -> DType:
        if self._is_words and (field == "weight" or (field == "y" and is_shared)):
            raise InputError(f"{quote(self._name)} must be numbers, not words.")
        if is_shared and field in schema.fields:
            return schema.fields[field].dtype
        if field == "y":
            return _FLOAT if sample.dtype.kind == "f" else _WHOLE
        if self._is_words:
            return _CODE
        return _FLOAT if is_shared or field == "weight" else sample.dtype

    def _coded(self, all_values: Iterable[Array]) -> Column:
        words = {"": None}
        for values in all_values:
            words |= dict.fromkeys(values.ravel().tolist())
            if len(words) > _MOST_WORDS:
                raise InputError(
                    f"{quote(self._name)} has more than {_MOST_WORDS:,} different words, too many "
                    "for a category.\nMake it with map, which keeps it as text."
                )
        found = list(words)[1:]
        if self.column.field == "y":
            from leanfeed._columns.classes import in_order  # which a feed needn't import

            return replace(self.column, kind="class", values=Strings.of(in_order(found)))
        return replace(self.column, kind="category", values=Strings.of(found))

    @cached_property
    def _codes(self) -> dict[str, int]:
        first = type_of(self.column, self.schema).first
        return {
            word: code for code, word in enumerate(["", *(self.column.values or ())], first - 1)
        }

    def stored(self, values: Array) -> Array:
        """Values as a batch holds them."""
        if self.column.values is not None:
            try:
                codes = np.fromiter(
                    map(self._codes.__getitem__, values.ravel().tolist()), self._dtype
                )
            except KeyError as error:
                raise self._unsteady(f"the new value {quote(error.args[0])}") from None
            return codes.reshape(values.shape)
        if (values.dtype.kind == "O") != self._is_words:
            raise self._unsteady("words for some rows, and numbers for others")
        with np.errstate(invalid="ignore", over="ignore"):
            cast = values.astype(self._dtype)
            if self._dtype.kind == "f" and values.dtype.kind in "iu":
                if (cast.astype(values.dtype) != values).any():
                    warn(
                        f"Some whole numbers in {quote(self._name)} are too large for "
                        f"{self._dtype}, and were rounded."
                    )
            elif self._dtype.kind in "biu" and (cast != values).any():
                raise self._unsteady("whole numbers for the first rows, and others later")
        return cast

    def put(self, batch: Batch, stored: Array) -> Batch:
        field = self.column.field
        batch = self._moving(batch) if self._moving else batch
        if self.column.index is None:
            batch[field] = np.ascontiguousarray(stored)
            batch.pop(f"{field}_mask", None)
        elif self._replaces:
            batch[field] = batch[field].copy()
            batch[field][..., self.column.index] = stored
        else:
            earlier = [batch[field]] if field in batch else []
            batch[field] = np.concatenate([*earlier, stored[..., None]], axis=-1)
        return batch

    def _unsteady(self, what: str) -> InputError:
        return InputError(
            f"The function for {quote(self._name)} gave {what}.\n"
            "It must always give a row the same value, and all rows values of one type."
        )


def _width(schema: Schema, field: str) -> int:
    """The columns along a field's last axis; 0 if there is no such field or axis."""
    shape = batch_form(schema.fields[field])[1] if field in schema.fields else ()
    return (shape[-1] or 0) if shape else 0


def _with_column(schema: Schema, new: Column, field: Field) -> Schema:
    """The new column stands where the one that it replaces stood, or else last."""
    columns = list(schema.columns)
    if new.index is not None and not schema.columns_of(new.field):  # c0, c1 and so on
        columns += [it for it in all_columns(schema) if it.field == new.field]
    gone = [it for it in columns if it.field == new.field and new.index in (None, it.index)]
    place = columns.index(gone[0]) if gone else len(columns)
    columns = [it for it in columns if it not in gone]
    if new.field != "x" or new.index is not None:  # a whole x has no column of its own
        columns.insert(place, new)
    return Schema({**schema.fields, new.field: field}, tuple(columns))


def _can_join(matrix: str, sample: Array, schema: Schema) -> bool:
    """Whether values have the shape of a matrix's columns, which in windows have an axis."""
    if matrix not in schema.fields:
        other = schema.fields.get("categories" if matrix == "x" else "x")
        return sample.ndim == 1 or (other is not None and other.shape[:-1] == sample.shape[1:])
    kind = field_type(schema.fields[matrix])
    if kind.is_sparse or kind.dtype.kind != ("f" if matrix == "x" else "i"):
        return False
    is_table = bool(schema.columns_of(matrix)) or len(kind.shape) == 1
    return is_table and _width(schema, matrix) > 0 and kind.shape[:-1] == sample.shape[1:]
