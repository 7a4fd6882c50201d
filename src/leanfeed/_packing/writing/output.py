"""What makes one field out of the source's columns."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from leanfeed._files import Folder
from leanfeed._packing.blueprint import Blueprint, Target
from leanfeed._packing.writing.values import Conversion
from leanfeed._schema import Array, Column, Field, Ragged
from leanfeed._schema.fields import ColumnKind
from leanfeed._store import Part
from leanfeed._system import Room

Statistics = dict[str, dict[str, Any]]  # by column


class Output(ABC):
    """A batch is converted on any thread, then committed in the rows' order, one at a time.

    `field` is what the committed rows are written as. `finish` may rewrite them, and change it.
    """

    field: Field

    def __init__(self, targets: list[Target], plan: Blueprint, room: Room) -> None:
        self.targets = targets
        self.plan = plan
        self.room = room
        self.target = targets[0]
        self.name = targets[0].field

    def meet(self, outputs: Sequence["Output"]) -> None:  # noqa: B027
        """Find what is shared with the other fields, before any row comes."""

    @abstractmethod
    def convert(self, rows: Conversion) -> Any:
        """The field's values, in any form whose rows can be chosen with a mask. Changes nothing."""

    def commit(self, values: Any) -> Array | Ragged:
        """The rows to write, from converted values without the bad rows."""
        rows: Array = values
        return rows

    def finish(self, folder: Folder, parts: list[Part]) -> list[Part]:
        return parts

    @abstractmethod
    def columns(self) -> Iterable[Column]: ...

    def statistics(self) -> Statistics:
        return {}

    def reports(self) -> Iterable[str]:
        return ()

    def close(self) -> None:  # noqa: B027
        """Release temporary files, whether or not the pack succeeded."""

    def describe(
        self,
        target: Target,
        kind: ColumnKind,
        index: int | None = None,
        values: Any = None,
        **options: Any,
    ) -> Column:
        """A column, with all that a later pack needs to read it alike."""
        finding = target.finding
        known: Mapping[str, Any] = {
            "role": target.role if index is None and target.role != "field" else None,
            "boolean": finding.kind == "boolean" or None,
            "json": finding.kind == "json" or None,
            "day_first": finding.day_first,
            "markers": list(target.missing) or None,
            "keeps": sorted(finding.keeps) or None,
        }
        told = {key: value for key, value in {**known, **options}.items() if value is not None}
        return Column(target.name, kind, self.name, index, values, told)
