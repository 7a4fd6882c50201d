"""What every type of column is set with, and how that is saved in a manifest's `options`."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np

from leanfeed._schema import Column, DType, Field, Shape, Strings
from leanfeed._schema.markers import NUMBER_MARKERS, WORD_MARKERS

Options = dict[str, Any]  # as JSON

_OBJECT = np.dtype(object)


@dataclass(frozen=True, kw_only=True)
class TypeSettings:
    """`dtype` and `shape` are those of one row's values in a batch."""

    name: ClassVar[str]  # in the registry
    kind: ClassVar[str]  # of its columns in a manifest
    has_words: ClassVar[bool] = False  # whether its values are words that repeat, as categories do

    dtype: DType = _OBJECT
    shape: Shape = ()
    field: Field | None = dataclasses.field(default=None, repr=False, compare=False)
    values: Strings | None = dataclasses.field(default=None, repr=False)  # what codes stand for
    role: str | None = None
    day_first: bool | None = None
    zone: str | None = None  # of times, which are then stored in UTC
    markers: tuple[str, ...] = ()  # the user's, for missing
    keeps: tuple[str, ...] = ()  # usual markers that are values here
    default_missing: bool = True
    decimal: str = "."
    thousands: str = ""
    booleans: tuple[str, ...] = ()  # the user's words for true and false

    @classmethod
    def of(cls, options: Mapping[str, object]) -> Self:
        """The type with those of these options that are its settings."""
        known = options.keys() & _names_of(cls)  # type: ignore[arg-type]
        settings: Options = {}
        for key in known:
            value = options[key]
            settings[key] = tuple(value) if isinstance(value, list) else value
        return cls(**settings)

    def options(self) -> Options:
        """A column's `options`: the settings that aren't the usual ones."""
        options: Options = {}
        for name in _SAVED:
            value = getattr(self, name)
            if value != getattr(TypeSettings, name):
                options[name] = list(value) if isinstance(value, tuple) else value
        return options

    def settings(self) -> Options:
        """As JSON, all that converting a value takes but the `values` of codes."""
        shape = {"shape": list(self.shape)} if self.shape else {}
        return {"type": self.name, "dtype": str(self.dtype), **shape, **self.options()}

    def onto(self, column: Column) -> Column:
        """The column with this type's codes and settings."""
        return dataclasses.replace(column, values=self.values, options=self.options())

    @property
    def all_markers(self) -> frozenset[str]:
        """The user's markers for missing, and the usual ones."""
        if not self.default_missing:
            return frozenset(self.markers)
        usual = WORD_MARKERS if self.has_words else NUMBER_MARKERS
        return usual.difference(self.keeps).union(self.markers)


_SAVED = (
    "role",
    "day_first",
    "zone",
    "markers",
    "keeps",
    "default_missing",
    "decimal",
    "thousands",
    "booleans",
)


@cache
def _names_of(kind: type[TypeSettings]) -> set[str]:
    return {field.name for field in dataclasses.fields(kind)}
