"""An iterable of dicts, each of which is a row."""

from array import array
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from leanfeed._errors import InputError
from leanfeed._schema.objects import (
    MOST_NESTING,
    as_array,
    column_of,
    flattened,
    image_file,
    is_bfloat16,
    is_image,
    size_of,
)
from leanfeed._schema.raw import RawBatch
from leanfeed._sources.frames.arrays import bfloat16_types
from leanfeed._sources.source import Replayed
from leanfeed._system import Room

_UNCHANGING = frozenset([int, float, bool, type(None), np.float32, np.float64, np.int64])
_FLAT = _UNCHANGING | {str, bytes}


class DictSource(Replayed):
    name = "the rows"
    named = True

    def __init__(self, rows: Iterable[object]) -> None:
        super().__init__()
        self._rows = iter(rows)
        self.total = len(rows) if isinstance(rows, list | tuple) else None

    def next_batch(self, room: Room) -> RawBatch | None:
        columns: dict[str, list[object]] = {}
        are_halved: dict[str, bool] = {}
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
                    if name not in are_halved:
                        are_halved[name] = is_bfloat16(value)
                    value = image_file(value) if is_image(value) else value
                    size += size_of(value)
                    if size - before > room.block:
                        whole = max(size - before, sum(size_of(it) for _, it in flattened(row)))
                        if not room.admits(f"Row {self.done + count + 1:,}", 5 * whole):
                            value = None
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
        batch = RawBatch(count, self.name, values=values)
        batch.types = bfloat16_types(filter(are_halved.get, are_halved), batch)
        return batch


def batches_of(rows: Iterable[Mapping[str, object]], origin: str, room: Room) -> Iterator[RawBatch]:
    """Batches from a library that gives one row at a time."""
    source = DictSource(rows)
    source.name = origin
    while (batch := source.next_batch(room)) is not None:
        batch.first = source.done
        source.done += batch.rows
        yield batch


def _snapshot(value: Any, depth: int = 0) -> object:
    """A generator may fill the same array or list again for its next row."""
    if type(value) in _FLAT or depth > MOST_NESTING:
        return value
    if isinstance(value, list | tuple):
        if _FLAT.issuperset(map(type, value)):
            return list(value)
        return [_snapshot(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {key: _snapshot(item, depth + 1) for key, item in value.items()}
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, np.generic):
        return value
    if hasattr(value, "__array__") or isinstance(value, array | deque):
        return as_array(value).copy()
    return value
