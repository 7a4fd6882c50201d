"""Parts written anew from parts: with a field converted, joined, or in another compression."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from leanfeed._files import Folder
from leanfeed._schema import Array, Field
from leanfeed._store.arrays import StoredArray
from leanfeed._store.coding import Compression
from leanfeed._store.manifest import Part
from leanfeed._store.writer import PieceWriter, frames_for, part_bytes, rows_bytes

_CHUNK_BYTES = 1 << 20
_LEAST_JOINED = 4  # fewer parts aren't worth writing again


def rewrite(
    folder: Folder,
    parts: Iterable[Part],
    name: str,
    old: Field,
    new: Field,
    convert: Callable[[Array], Array],
) -> list[Part]:
    """The same parts with one field's items converted, a megabyte at a time: to recode or widen."""
    rewritten = []
    for part in parts:
        piece = part.pieces[name]
        with PieceWriter(folder, new, piece.compression, keeps_offsets=True) as writer:
            for chunk in _chunks(piece.arrays(folder, old, part.rows)[0]):
                writer.write_values(convert(chunk))
            piece = writer.finish(piece.frames(folder, old, part.rows), offsets_from=piece)
        rewritten.append(Part(part.rows, {**part.pieces, name: piece}))
    return rewritten


def joined(
    source: Folder,
    parts: Sequence[Part],
    fields: Mapping[str, Field],
    target: Folder,
    compression: Compression,
) -> Part:
    """One part with the rows of all these."""
    size = sum(rows_bytes(part, fields) for part in parts)
    pieces = {}
    for name, field in fields.items():
        with PieceWriter(target, field, compression) as writer:
            for part in parts:
                values, *offsets = part.pieces[name].arrays(source, field, part.rows)
                before = writer.items
                for chunk in _chunks(values):
                    writer.write_values(chunk)
                for number, chunk in enumerate(_chunks(offsets[0]) if offsets else ()):
                    writer.write_ends(before + (chunk if number else chunk[1:]))
            pieces[name] = writer.finish(frames_for(size))
    return Part(sum(part.rows for part in parts), pieces)


def runs_to_join(parts: Sequence[Part], fields: Mapping[str, Field]) -> list[Sequence[Part]]:
    """The parts in runs, each no larger than one process would have made a part."""
    runs: list[Sequence[Part]] = []
    start = 0
    while start < len(parts):
        stop = start + 1
        room = part_bytes(len(runs)) - rows_bytes(parts[start], fields)
        while stop < len(parts) and (room := room - rows_bytes(parts[stop], fields)) >= 0:
            stop += 1
        if stop - start < _LEAST_JOINED:
            stop = start + 1
        runs.append(parts[start:stop])
        start = stop
    return runs


def _chunks(array: StoredArray) -> Iterable[Array]:
    return array.chunks(max(_CHUNK_BYTES // max(array.item_bytes, 1), 1))
