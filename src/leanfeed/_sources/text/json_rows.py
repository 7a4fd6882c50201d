"""Parsed JSON objects, gathered into columns."""

from collections.abc import Mapping
from dataclasses import replace

from leanfeed._errors import InputError
from leanfeed._schema.cells import Cells
from leanfeed._schema.objects import column_of
from leanfeed._schema.raw import Values
from leanfeed._system import Room

MOST_KEYS = 10_000
OBJECT_BYTES = 40  # for each byte of JSON, at worst


class JsonRows:
    """Keys may come and go. `where` names the file and the unit in which places are counted."""

    def __init__(self, where: str, room: Room) -> None:
        self.places: list[int] = []
        self._columns: dict[str, list[object]] = {}
        self._where = where
        self._most_cells = (room.spare + 8 * room.block) // 24

    def add(self, row: Mapping[str, object], place: int) -> None:
        columns = self._columns
        count = len(self.places)
        for name, value in row.items():
            column = columns.get(name) or columns.setdefault(name, [])
            if len(column) < count:
                column += [None] * (count - len(column))
            column.append(value)
        self.places.append(place)
        if len(columns) > MOST_KEYS or len(columns) * (count + 1) > self._most_cells:
            raise InputError(
                f"{self._where} {place:,}: the objects have {len(columns):,} different "
                f"keys by now, and each would be a column. The limit is {MOST_KEYS:,}, memory "
                "allowing.\nIf the keys are data, such as ids, store them as values."
            )

    def columns(self) -> dict[str, Values]:
        count = len(self.places)
        return {
            name: column_of(name, column + [None] * (count - len(column)), stack=False)
            for name, column in self._columns.items()
        }


def dated(columns: dict[str, Values]) -> dict[str, Values]:
    """JSON has no times of its own, so its strings may spell them."""
    return {
        name: replace(it, holds="quoted") if isinstance(it, Cells) and it.holds == "text" else it
        for name, it in columns.items()
    }
