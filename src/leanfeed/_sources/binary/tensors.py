"""Arrays that are encoded in binary cells, as Petastorm's codecs write them.

Each cell says what it is, so Petastorm's schema, which is a pickle, is never read.
"""

import io
import zipfile
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from leanfeed._errors import Error, InputError, printable, quote, require
from leanfeed._schema import Array
from leanfeed._schema.cells import Cells
from leanfeed._schema.objects import column_of
from leanfeed._schema.raw import RawBatch
from leanfeed._sources.source import Reading
from leanfeed._system import Room

_MEMBER = "arr.npy"
_COPIES = 4  # of a decoded row, between its cell and the store
_ARRAY_BYTES = 200  # for NumPy's own object
_PNG_CHANNELS = {0: 1, 2: 3}  # by colour type


class _CellCodec(NamedTuple):
    recognises: Callable[[bytes], bool]
    size: Callable[[bytes], int]  # once decoded
    decode: Callable[[bytes], Array]


class EncodedArrays:
    """Decodes the columns whose first value is an array, unless they are to stay as bytes."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._codecs: dict[str, _CellCodec | None] = {}
        self._shapes: dict[str, tuple[int, ...]] = {}

    def decoded(
        self, batch: RawBatch, room: Room, wanted: Collection[str] | None
    ) -> Iterator[RawBatch]:
        """The same rows, in pieces that fit a block however well they were compressed."""
        columns = {
            name: (cells, codec)
            for name, cells in batch.values.items()
            if isinstance(cells, Cells) and cells.holds == "bytes"
            if (wanted is None or name in wanted) and (codec := self._codec(name, cells))
        }
        if not columns or not batch.rows:
            yield batch
            return
        start = total = 0
        arrays: dict[str, list[Array | None]] = {name: [] for name in columns}
        for row in range(batch.rows):
            for name, (cells, codec) in columns.items():
                where = f"{batch.where(batch.place(row))}, column {quote(name)}"
                cell = cells.text[cells.starts[row] : cells.ends[row]].tobytes()
                array = self._array(name, codec, cell, where, room) if cell else None
                arrays[name].append(array)
                total += _ARRAY_BYTES + (0 if array is None else array.nbytes)
            if 2 * total >= room.block or row + 1 == batch.rows:
                piece = batch.cut(start, row + 1)
                values = {name: column_of(name, some) for name, some in arrays.items()}
                start = row + 1
                total = 0
                arrays = {name: [] for name in columns}
                yield replace(piece, values=piece.values | values)

    def _codec(self, name: str, cells: Cells) -> _CellCodec | None:
        if name not in self._codecs and cells.lengths.any() and not self._stays_encoded(name):
            start = cells.starts[(cells.lengths > 0).argmax()]
            head = cells.text[start : start + 64].tobytes()
            self._codecs[name] = next((it for it in _CODECS if it.recognises(head)), None)
        return self._codecs.get(name)

    def _stays_encoded(self, name: str) -> bool:
        reading = self._reading
        was_raw = name in reading.remembered.get("encoded", ())
        return was_raw or reading.is_raw(name) or not reading.is_chosen(name)

    def _array(self, name: str, codec: _CellCodec, cell: bytes, where: str, room: Room) -> Array:
        try:
            if not codec.recognises(cell):
                raise ValueError("it is not encoded as the first one is")
            room.require(f"{where}: this array", _COPIES * (codec.size(cell) - room.block))
            array = codec.decode(cell)
            if array.size and array.shape[1:] != self._shapes.setdefault(name, array.shape[1:]):
                raise ValueError(f"only the first axis may vary, and its shape is {array.shape}")
        except (Error, ImportError):
            raise
        except Exception as error:  # three decoders, each with errors of its own
            raise InputError(
                f"{where}: the array can't be read: {printable(error)}.\n"
                f'Mend it, or keep the column encoded with types={{{quote(name)}: "bytes"}}.'
            ) from None
        return array


def _from_npy(cell: bytes) -> Array:
    return np.lib.format.read_array(io.BytesIO(cell), allow_pickle=False)


def _from_npz(cell: bytes) -> Array:
    with zipfile.ZipFile(io.BytesIO(cell)) as archive, archive.open(_MEMBER) as member:
        return np.lib.format.read_array(member, allow_pickle=False)


def _npz_size(cell: bytes) -> int:
    with zipfile.ZipFile(io.BytesIO(cell)) as archive:
        return archive.getinfo(_MEMBER).file_size


def _is_deep_png(cell: bytes) -> bool:
    return cell.startswith(b"\x89PNG") and cell[24:26] in (b"\x10\x00", b"\x10\x02")


def _png_size(cell: bytes) -> int:
    return 4 * _PNG_CHANNELS[cell[25]] * int.from_bytes(cell[16:20]) * int.from_bytes(cell[20:24])


def _from_deep_png(cell: bytes) -> Array:
    """16 bits a channel, which a feed's images don't have, as uint16."""
    pillow = require("PIL.Image", "images")
    with pillow.open(io.BytesIO(cell), formats=["PNG"]) as image:
        high = np.asarray(image).astype(np.uint16)
    if high.ndim == 2:
        return high
    # Pillow keeps the high bytes of colours. Told the other byte order, it keeps the low ones.
    with pillow.open(io.BytesIO(cell), formats=["PNG"]) as image:
        (tile,) = image.tile
        parts = (*tile[:3], "RGB;16L")
        image.tile = [tile._make(parts) if hasattr(tile, "_make") else parts]
        return np.asarray(high << 8 | np.asarray(image))


_CODECS = (
    _CellCodec(lambda cell: cell.startswith(b"\x93NUMPY"), len, _from_npy),
    _CellCodec(lambda cell: cell[:2] + cell[30:37] == b"PKarr.npy", _npz_size, _from_npz),
    _CellCodec(_is_deep_png, _png_size, _from_deep_png),
)
