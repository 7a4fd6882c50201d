"""Batches of stored columns as batches of what those mean."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from leanfeed._schema.raw import BadRow, RawBatch, null_lists
from leanfeed._sources.metadata.meaning import Meaning
from leanfeed._sources.source import Reading
from leanfeed._system import Room

_COPIES = 3  # of a row that has grown, between here and the store


def interpreted(
    batch: RawBatch,
    meanings: Iterable[Meaning],
    reading: Reading,
    room: Room,
    wanted: Collection[str] | None,
) -> Iterator[RawBatch]:
    """The same rows, in pieces that fit a block however much they grow."""
    settled = (it.under(reading) for it in meanings if _has(batch, it.members))
    present = [it for it in settled if it is not None]
    if not present:
        yield batch
        return
    is_wanted = reading.is_chosen if wanted is None else wanted.__contains__
    needed = [it for it in present if is_wanted(it.name)]
    sizes = np.zeros(batch.rows, np.int64)
    faults: dict[int, BadRow] = {}
    for meaning in needed:
        added, found = meaning.survey(batch)
        sizes += added
        faults = found | faults
    sizes[list(faults)] = room.block + 1  # so that each is a piece of its own
    ends = sizes.cumsum()
    start = 0
    while start < batch.rows:
        stop = int(ends.searchsorted(ends[start] - sizes[start] + room.block, "right"))
        stop = max(stop, start + 1)
        if start in faults:
            piece = batch.cut(start, start)
            piece.bad_rows = [*piece.bad_rows, faults[start]]
        else:
            what = f"{batch.where(batch.place(start))}: this row"
            room.require(what, _COPIES * (int(sizes[start]) - room.block))
            piece = batch.cut(start, stop)
        yield _with(piece, present, needed)
        start = stop
    if not batch.rows:
        yield _with(batch, present, needed)


def _has(batch: RawBatch, names: Sequence[str]) -> bool:
    return all(name in batch.values or name in batch.positions for name in names)


def _with(batch: RawBatch, present: list[Meaning], needed: list[Meaning]) -> RawBatch:
    """Each column takes the place of its first member."""
    owners = {member: it.name for it in present for member in it.members}
    batch = replace(batch, notes=Counter(batch.notes))
    values = {name: column for name, column in batch.values.items() if name not in owners}
    values |= dict.fromkeys(it.name for it in present)
    values |= {it.name: it.values(batch) for it in needed}
    for member in owners.keys() - values.keys():
        del batch.notes[null_lists(member)]
    return replace(
        batch,
        values=values,
        positions={name: at for name, at in batch.positions.items() if name not in owners},
        order=list(dict.fromkeys(owners.get(name, name) for name in batch.names)),
        classes={**batch.classes, **{it.name: it.classes for it in needed if it.classes}},
        types={**batch.types, **{it.name: it.usual_type for it in needed if it.usual_type}},
    )
