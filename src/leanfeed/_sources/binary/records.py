"""Batches from a library that gives one row at a time."""

from collections.abc import Iterable, Iterator, Mapping

from leanfeed._schema.raw import RawBatch
from leanfeed._sources.frames.rows import DictSource
from leanfeed._system import Room


def batches_of(rows: Iterable[Mapping[str, object]], origin: str, room: Room) -> Iterator[RawBatch]:
    source = DictSource(rows)
    source.name = origin
    while (batch := source.next_batch(room)) is not None:
        batch.first = source.done
        source.done += batch.rows
        yield batch
