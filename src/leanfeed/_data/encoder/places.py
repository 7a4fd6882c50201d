"""Where an encoder's columns lie in some batches, and how to read them there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leanfeed._columns import ColumnType, batch_form, type_of
from leanfeed._data.encoder.rules import OTHER, UNKNOWABLE, Holds, Learned, Rule, as_packed, holds
from leanfeed._data.encoder.times import part_of
from leanfeed._data.floats import as_floats
from leanfeed._data.labels import class_names
from leanfeed._errors import InputError, quote, suggest
from leanfeed._schema import Array, Batch, Column, Schema
from leanfeed._schema.zones import to_local
from leanfeed._views.names import all_columns
from leanfeed._views.steps import dense


class Block(NamedTuple):
    """A field, or one part of its times, as a matrix. `width` is `None` for a single column."""

    field: str
    width: int | None = None
    gap: int | None = None
    part: str | None = None
    zone: str | None = None  # whose clocks the part is read from

    def read(self, batch: Batch) -> Array:
        values = batch[self.field]
        values = values if type(values) is np.ndarray else dense(values)
        if self.width is None:
            values = values.reshape(-1, 1)
        elif values.shape[-1] != self.width or values.ndim < 2:
            raise InputError(
                f"The encoder expects {self.width:,} columns in {quote(self.field)}, but the batch "
                f"has the shape {values.shape}.\nEncode only once, and use data.map(encoder) for "
                "data whose columns lie otherwise."
            )
        elif values.ndim > 2:  # the rows of windows
            values = values.reshape(-1, self.width)
        return values if self.part is None else part_of(to_local(values, self.zone), self.part)

    def floats(self, batch: Batch) -> Array:
        return as_floats(self.read(batch), self.gap)

    def words(self, batch: Batch, index: int) -> tuple[list[str], Array]:
        """A column as words, empty for missing, and which of them each row has."""
        values = self.read(batch)[:, index]
        if values.dtype.kind in "OU":
            return values.tolist(), np.arange(len(values))
        from leanfeed._schema.objects import spell

        distinct, which = np.unique(values, return_inverse=True)
        gaps = (distinct != distinct) | (self.gap is not None and distinct == self.gap)
        return ["" if gap else spell(it) for it, gap in zip(distinct, gaps, strict=True)], which

    def rows_of(self, batch: Batch) -> tuple[int, ...]:
        shape: tuple[int, ...] = np.shape(batch[self.field])
        return shape if self.width is None else shape[:-1]


class Spot(NamedTuple):
    """`table` turns a store's codes into the rule's. Its last entry is for all later codes."""

    block: Block
    column: int = 0
    table: Array | None = None

    @classmethod
    def of(cls, column: Column, type_: ColumnType, part: str | None) -> "Spot":
        width = None if column.index is None else batch_form(type_.stored)[1][-1]
        return cls(Block(column.field, width, type_.gap, part, type_.zone), column.index or 0)


@dataclass(frozen=True)
class Seating:
    """A place for each rule, the fields that they use up, and the classes that `y` indexes."""

    places: Sequence[Spot]
    used: Sequence[str] = ()
    classes: Sequence[str] | None = None

    @classmethod
    def of(cls, learned: Learned, schema: Schema) -> "Seating":
        columns = {column.name: column for column in all_columns(schema)}
        places = [_spot_of(rule, columns, schema) for rule in learned.rules]
        used = [place.block.field for place in places]
        used += [columns[name].field for name in learned.dropped if name in columns]
        classes = class_names(schema)
        return cls(places, list(dict.fromkeys(used)), None if classes is None else list(classes))


def _spot_of(rule: Rule, columns: Mapping[str, Column], schema: Schema) -> Spot:
    name = rule.origin.column
    if name not in columns:
        raise InputError(
            f"The encoder was fitted on a column {quote(name)}, which this data lacks. "
            f"{suggest(name, columns)}\nIt takes data as it was packed, not data that is encoded."
        )
    type_ = type_of(columns[name], schema)
    if rule.origin.type.is_time:
        wanted = [Holds.TIMES]
    else:
        wanted = [Holds.WORDS, Holds.NUMBERS] if rule.takes_words else [Holds.NUMBERS]
    if holds(type_) not in wanted:
        raise InputError(
            f"The encoder needs {' or '.join(wanted)} in column {quote(name)}, but here it is of "
            f"the kind {type_.kind}.\nPack it with like= the data that the encoder was fitted on."
        )
    place = Spot.of(columns[name], type_, rule.part)
    if rule.origin.type.is_time:
        return place._replace(block=place.block._replace(zone=rule.origin.type.zone))
    if type_.values is None:
        return place
    words = as_packed(type_.values, type_.buckets, rule.origin)
    later = UNKNOWABLE if rule.buckets else OTHER
    table = np.concatenate([[0], rule.codes_of(words), [later]], dtype=np.int32)
    return place._replace(table=table)
