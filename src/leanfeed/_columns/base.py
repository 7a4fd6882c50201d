"""What every type of column answers. The defaults are those of a plain array."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from leanfeed._columns.forms import Batching, Form, Padded, Sequences, representable
from leanfeed._columns.settings import TypeSettings
from leanfeed._errors import InputError, quote
from leanfeed._schema import Array, Batch, DType, Field, Ragged, Shape
from leanfeed._system import Room

if TYPE_CHECKING:
    from leanfeed._columns.arrow import ArrowArray
    from leanfeed._columns.packing.conversion import Conversion
    from leanfeed._columns.packing.output import AnyOutput
    from leanfeed._columns.packing.plans import AnyTarget, Target, Terms
    from leanfeed._schema.raw import Values

ABSENT = -2
"""The code of a value that a column lacks."""

Typed = Sequence[object] | Array
"""Values as a user types them."""

Recoder = Callable[[Array], Array]
"""Turns a batch's values in one dataset's codes into those of another."""


class ColumnType(TypeSettings, ABC):
    """One type of column, from a source's values to a batch's, and back out to a table."""

    # Other code asks these, and never which type it has.
    is_number: ClassVar[bool] = False
    is_boolean: ClassVar[bool] = False
    is_id: ClassVar[bool] = False  # whether its numbers are kept exact, and so may be names
    is_time: ClassVar[bool] = False
    is_text: ClassVar[bool] = False
    is_coded: ClassVar[bool] = False
    is_class: ClassVar[bool] = False
    is_cut: ClassVar[bool] = False
    is_multi_hot: ClassVar[bool] = False
    is_tokens: ClassVar[bool] = False
    is_medium: ClassVar[bool] = False  # whether its cells are files, which a feed decodes
    is_sparse: ClassVar[bool] = False
    is_binary: ClassVar[bool] = False  # whether a source's cells are stored as they are
    is_shaped: ClassVar[bool] = False  # whether a source has an array a row
    is_padded: ClassVar[bool] = False  # whether a batch may hold a mask beside it
    first: ClassVar[int] = 0  # the code of `values[0]`
    buckets: int | None = None  # that values are hashed into
    undecoded: bool = False  # whether a feed gives the bytes that are stored

    @property
    def stored(self) -> Field:
        """The `field` of a type that came from a schema."""
        assert self.field is not None
        return self.field

    @property
    def is_whole(self) -> bool:
        return self.is_number and self.dtype.kind in "biu"

    @property
    def gap(self) -> int | None:
        """The whole number that stands for a missing value, if one does."""
        return None

    def is_missing(self, stored: Array) -> Array:
        return np.asarray(stored != stored if self.gap is None else stored == self.gap)

    def as_codes(self, values: Array) -> Array:
        """A batch's values as what `decode` takes, in the same shape."""
        return values

    def decode(self, stored: Array) -> Array:
        """Stored values as objects, with words for codes, and None where they are missing."""
        return np.where(self.is_missing(stored), np.array(None), stored)

    # Packing

    @classmethod
    def claims(cls, sample: Sequence[Values]) -> bool:
        """Whether a sample's binary cells are of this type, and not mere bytes."""
        return False

    def seeing(self, sample: Sequence[Values]) -> Self:
        """The type that a user named, with the settings that only the values can tell."""
        return self

    @abstractmethod
    def writer(self, targets: Sequence[Target[Self]], terms: Terms, room: Room) -> AnyOutput:
        """What makes the field of these columns, the first of which has this type."""

    def widened(self, other: Field) -> Field:
        """The field for this one's rows and another partition's, where only the rows can tell."""
        return other if other.dtype.kind == "f" else self.stored

    def read(self, rows: Conversion, target: AnyTarget) -> Array:
        """A batch's column as stored values, one a row."""
        raise InputError(f"Column {quote(target.name)} holds {self.name} values, not single ones.")

    def convert(self, values: Typed, name: str = "") -> Array:
        """A user's values as `pack` would have stored them. `name` is for messages."""
        from leanfeed._columns.packing.typed import read_typed

        return read_typed(values, name, self.as_typed, self.read)

    def spell(self, values: Typed, name: str = "") -> list[str]:
        """A user's values as the words that `pack` would have seen, with "" for missing."""
        from leanfeed._columns.packing.typed import read_typed, read_words

        return list(read_typed(values, name, self.as_typed, read_words))

    @property
    def as_typed(self) -> Self:
        """The type as it reads a user's values."""
        return self

    def lacks(self, values: Typed) -> Array:
        """Which of a user's values are not among `values`."""
        return np.zeros(len(values), np.bool_)

    # Uniting

    def unite(self, other: ColumnType, name: str) -> tuple[ColumnType, Recoder | None]:
        """The type for the rows of both, and what recodes the other's, if anything must."""
        is_alike = (self.dtype, self.shape) == (other.dtype, other.shape)
        if not is_alike or self.is_coded != other.is_coded:
            raise unlike(name, f"holds {self._form} in one dataset, but {other._form} in another")
        if getattr(self.field, "words", None) != getattr(other.field, "words", None):
            raise unlike(name, "is in two vocabularies")
        is_special_case = isinstance(self, type(other)) and type(self) is not type(other)
        return other if is_special_case else self, None

    def field_for(self, field: Field) -> Field:
        """The field, once its column has this type's `values`."""
        return field

    @property
    def _form(self) -> str:
        what = f"{self.dtype} codes" if self.is_coded else str(self.dtype)
        return f"{what} of shape {self.shape}"

    # Feeding

    @classmethod
    def batch_form(cls, field: Field) -> tuple[DType, Shape]:
        """A field's type in a batch, and the shape of one row there."""
        return field.dtype, field.shape

    def form(self, name: str, options: Batching) -> Form:
        """What makes a batch of a ragged field's rows."""
        return Sequences(name, self.stored, options, self.dtype, self.fill(options.padding))

    def fill(self, padding: Padded) -> float:
        """What a field is padded with."""
        if padding.pad_id is None or self.shape[:1] != (None,):
            return self.stored.options.get("pad") or 0
        return representable("pad_id", padding.pad_id, self.dtype)

    @property
    def scan_rows(self) -> int:
        """The most rows in a batch of a scan."""
        return 1024 if self.field and self.field.ragged else 32_768

    @property
    def is_costly(self) -> bool:
        """Whether code that only counts or copies rows should take them `undecoded`."""
        return False

    def after_a_map(self) -> Field:
        """The field to save rows in that a function has had, and may have made larger."""
        return self.stored

    def stored_from(self, batch: Batch, name: str) -> Array | Ragged:
        """`to_stored`, for a type that may need more of the batch than a field and its mask."""
        return self.to_stored(batch[name], batch.get(f"{name}_mask"))

    def to_stored(self, values: Array, mask: Array | None) -> Array | Ragged:
        """A field of a batch as the rows that a store's writer takes: the inverse of `form`."""
        if not self.stored.ragged:
            return values
        if mask is None:
            mask = np.ones(values.shape[:2], np.bool_)
        items = values[mask]
        stored = items.astype(self.stored.dtype, copy=False)
        if self.stored.dtype.kind in "iu" and stored is not items and (stored != items).any():
            raise InputError(f"A value of this {self.name} field doesn't fit {stored.dtype}.")
        return Ragged.from_lengths(stored, mask.sum(axis=1))

    # Describing and exporting

    @property
    def label(self) -> str:
        """What a table of fields shows as the type."""
        if self.field and self.field.kind != "array":
            return self.field.kind
        return self.kind if self.is_text else str(self.dtype)

    def contents(self, names: str) -> str:
        """What a table of fields says that it holds, given the names of its columns."""
        return names

    @property
    def by_length(self) -> bool:
        """Whether it is described by the lengths of its rows, and not by their values."""
        return None in self.shape or self.dtype.kind in "OUS"

    def measured(self, values: Array, mask: Array | None) -> tuple[Array, int | None]:
        """The numbers or times that describe a batch's values, and the one that marks a gap."""
        if self.by_length and mask is not None:
            return mask.reshape(len(mask), -1).sum(axis=1), None
        if self.by_length:
            return np.array([len(it) if hasattr(it, "__len__") else 0 for it in values.flat]), 0
        if values.dtype.kind == "c":
            values = np.abs(values)
        elif values.dtype.kind == "m":
            values = values / np.timedelta64(1, "s")
        return values.reshape(-1), self.gap

    def to_arrow(self, values: Array, mask: Array | None) -> ArrowArray:
        """A batch's values, with nulls for what is missing."""
        from leanfeed._columns.arrow import nested

        return nested(values, mask if self.shape[:1] == (None,) else None, self.cells_to_arrow)

    def cells_to_arrow(self, values: Array) -> ArrowArray:
        """The same for single values, end to end."""
        from leanfeed._columns.arrow import plain

        return plain(values, self.is_missing(values))

    def to_objects(self, array: ArrowArray) -> list[object] | None:
        """What a DataFrame should hold, where Arrow's own conversion won't do."""
        return None


def unlike(name: str, reason: str) -> InputError:
    return InputError(
        f"{quote(name)} {reason}.\n"
        "Pack the later ones with like= the first, or select the fields that they share."
    )
