"""An iterable of dicts, each of which is a row."""

from collections.abc import Iterable, Mapping

import numpy as np

from leanfeed._errors import InputError
from leanfeed._schema.objects import column_of, flattened, size_of
from leanfeed._schema.raw import RawBatch
from leanfeed._sources.source import Replayed
from leanfeed._system import Room

_UNCHANGING = frozenset([int, float, bool, type(None), np.float32, np.float64, np.int64])


class DictSource(Replayed):
    name = "the rows"
    named = True

    def __init__(self, rows: Iterable[object]) -> None:
        super().__init__()
        self._rows = iter(rows)
        self.total = len(rows) if isinstance(rows, list | tuple) else None

    def next_batch(self, room: Room) -> RawBatch | None:
        columns: dict[str, list[object]] = {}
        count = size = 0
        for row in self._rows:
            if not isinstance(row, Mapping):
                raise InputError(
                    f"Row {self.done + count + 1:,} is a {type(row).__name__}, but each row must "
                    'be a dict, such as {"x": features, "y": label}.'
                )
            before = size
            for name, value in flattened(row):
                column = columns.get(name) or columns.setdefault(name, [])
                if len(column) < count:
                    column += [None] * (count - len(column))
                if type(value) in _UNCHANGING:
                    size += 40
                else:
                    size += size_of(value)
                    if size - before > room.block:
                        room.require(f"Row {self.done + count + 1:,}", 5 * (size - before))
                    value = _snapshot(value)
                column.append(value)
            count += 1
            if size >= room.block or count >= room.rows:
                break
        if not count:
            return None
        values = {
            name: column_of(name, column + [None] * (count - len(column)))
            for name, column in columns.items()
        }
        return RawBatch(count, self.name, values=values)


def _snapshot(value: object) -> object:
    """A generator may fill the same array or list again for its next row."""
    if isinstance(value, list | bytearray):
        return value.copy()
    if hasattr(value, "__array__") and not isinstance(value, np.generic):
        return np.asarray(value).copy()
    return value
