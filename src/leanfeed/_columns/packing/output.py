"""What makes one field out of the source's columns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

import numpy as np

from leanfeed._columns.packing.remarks import Remark
from leanfeed._columns.settings import TypeSettings
from leanfeed._errors import InputError, quote
from leanfeed._files import Folder
from leanfeed._schema import Array, Column, DType, Field, Ragged
from leanfeed._store import Part, storable
from leanfeed._system import Room

if TYPE_CHECKING:
    from leanfeed._columns.packing.conversion import Conversion
    from leanfeed._columns.packing.plans import Target, Terms

T = TypeVar("T", bound=TypeSettings)
V = TypeVar("V")
Statistics = dict[str, dict[str, float]]  # by column


class Output(ABC, Generic[T, V]):
    """A batch is converted on any thread, then committed in the rows' order, one at a time.

    `T` is the columns' type, and `V` the form that converted values have. `field` is what the
    committed rows are written as. `finish` may rewrite them, and change it.
    """

    field: Field

    def __init__(self, targets: Sequence[Target[T]], terms: Terms, room: Room) -> None:
        self.targets = targets
        self.terms = terms
        self.room = room
        self.target = targets[0]
        self.type = targets[0].type
        self.name = targets[0].field
        self.present = 0
        self.missing = 0
        self.start()

    @abstractmethod
    def start(self) -> None:
        """Set `field`, and whatever else the rows need."""

    def meet(self, outputs: Sequence[AnyOutput]) -> None:
        """Find what is shared with the other fields, before any row comes."""

    @abstractmethod
    def convert(self, rows: Conversion) -> V:
        """The field's values, in a form whose rows can be chosen with a mask. Changes nothing."""

    @abstractmethod
    def commit(self, values: V) -> Array | Ragged:
        """The rows to write, from converted values without the bad rows."""

    def review(self) -> None:
        """Raise a `Surprise` if all rows together show a type to be wrong."""

    def finish(self, folder: Folder, parts: list[Part]) -> list[Part]:
        return parts

    def columns(self) -> Iterable[Column]:
        return [self.column(self.type)]

    def statistics(self) -> Statistics:
        return {self.target.name: {"count": self.present, "missing": self.missing}}

    def remarks(self) -> Iterable[Remark]:
        return ()

    def close(self) -> None:
        """Release temporary files, whether or not the pack succeeded."""

    @property
    def storable_dtype(self) -> DType:
        if not storable(self.type.dtype):
            raise InputError(
                f"Column {quote(self.target.name)} has the type {self.type.dtype}, which a store "
                'can\'t hold.\nChoose another with types=, such as "float64".'
            )
        return self.type.dtype

    def count(self, is_present: Array) -> None:
        """Count rows for the `statistics`."""
        present = int(np.count_nonzero(is_present))
        self.present += present
        self.missing += len(is_present) - present

    def column(self, settled: TypeSettings, index: int | None = None) -> Column:
        """A column, with all that a later pack needs to read it alike."""
        target = self.targets[index or 0]
        if index is None and target.role != "field":
            settled = replace(settled, role=target.role)
        return settled.onto(Column(target.name, settled.kind, self.name, index))


AnyOutput: TypeAlias = Output[Any, Any]
