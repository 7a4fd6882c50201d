"""An array in a file of format 2: items of one size, in blocks that end with a checksum."""

import base64
import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import BinaryIO

import numpy as np

from leanfeed._errors import StoreError
from leanfeed._files import File, Frames, inflated_frames
from leanfeed._kernels import bits
from leanfeed._kernels.blocks import CHECKSUM_BYTES, Damaged, block_shift, unsealed
from leanfeed._kernels.lengths import RECORD_ROWS
from leanfeed._schema import Array, DType
from leanfeed._store.arrays import ContentName, StoredArray

LENGTHS = "lengths"
"""The coding of offsets: for each run of rows, its first offset and then their lengths."""

_CHUNK_BYTES = 1 << 17


@dataclass(frozen=True, slots=True)
class CodedFile:
    """How a file holds its array. An item takes `unit` bytes there.

    `coding` is "" for items as they are, `LENGTHS`, or the text of a plan of bits. With a `frame`,
    every so many bytes are compressed, and the file has `size`.
    """

    name: str
    unit: int
    coding: str = ""
    frame: int = 0
    size: int = 0


def text_of(plan: Array) -> str:
    # Byte by byte, the columns are much alike.
    planes = plan.view(np.uint8).reshape(len(plan), -1).T
    return base64.b64encode(zlib.compress(planes.tobytes(), 9)).decode()


def plan_of(text: str, columns: int) -> Array:
    size = columns * bits.COLUMN.itemsize
    try:
        planes = zlib.decompressobj().decompress(base64.b64decode(text), size + 1)
    except zlib.error as error:
        raise ValueError(error) from None
    return np.frombuffer(planes, np.uint8).reshape(-1, columns).T.copy().view(bits.COLUMN).ravel()


@dataclass(frozen=True)
class BlockedArray(StoredArray):
    """`identity` is the name that a plain file of the same array has."""

    identity: str
    coded: CodedFile

    @property
    def items(self) -> int:
        """Those of the file, which for lengths are records."""
        if self.coded.coding == LENGTHS:
            return -(-(self.shape[0] - 1) // RECORD_ROWS)
        return self.shape[0]

    @property
    def unit(self) -> int:
        return self.coded.unit

    @property
    def coding(self) -> str:
        return self.coded.coding

    @property
    def block_items(self) -> int:
        return 1 << block_shift(self.coded.unit)

    @property
    def file_bytes(self) -> int:
        return self.coded.size or self.held_bytes

    @property
    def held_bytes(self) -> int:
        return self.items * self.coded.unit + CHECKSUM_BYTES * -(-self.items // self.block_items)

    @property
    def is_fetched(self) -> bool:
        return self.folder.remote or self.coded.frame > 0

    @property
    def plan(self) -> Array | None:
        """Of its bits, unless its items are as they were."""
        if not self.coded.coding:
            return None
        columns = math.prod(self.shape[1:])
        try:
            plan = plan_of(self.coded.coding, columns)
        except ValueError:
            plan = np.empty(0, bits.COLUMN)
        is_sound = len(plan) == columns and bits.is_sound(plan, self.dtype)
        if not is_sound or bits.unit_of(plan) != self.coded.unit:
            raise self.damaged("has a coding that doesn't fit its rows")
        return plan

    @property
    def length_type(self) -> DType:
        return np.dtype(f"<u{(self.coded.unit - 8) // RECORD_ROWS}")

    def ranges(self, firsts: Array, stops: Array) -> tuple[Array, Array]:
        step = self.block_items * self.coded.unit + CHECKSUM_BYTES
        starts = firsts // self.block_items * step
        ends = np.minimum(-(-stops // self.block_items) * step, self.held_bytes)
        return starts, np.where(stops > firsts, ends, starts)

    def open(self) -> File:
        framing = None
        if self.coded.frame:
            framing = Frames(self.coded.frame, self.held_bytes, self.damaged)
        return self._opened(framing)

    def failed(self, error: Damaged) -> StoreError:
        step = self.block_items * self.coded.unit + CHECKSUM_BYTES
        start = error.args[0] * step
        stop = min(start + step, self.held_bytes)
        inflated = " of what it inflates to" if self.coded.frame else ""
        return self.damaged(f"is damaged between bytes {start:,} and {stop:,}{inflated}")

    def read(self, file: File, first: int, count: int, check: bool) -> Array:
        """Some of the file's items as they lie, a line of bytes each."""
        unit = self.coded.unit
        per_block = self.block_items
        step = per_block * unit + CHECKSUM_BYTES
        block, skip = divmod(first, per_block)
        size = min(-(-(first + count) // per_block) * step, self.held_bytes) - block * step
        data = file.read(block * step, size) if count else b""
        if count and len(data) < size:
            raise self.cut_short()
        try:
            items = unsealed(data, step - CHECKSUM_BYTES, block, check)
        except Damaged as error:
            raise self.failed(error) from None
        return items.reshape(-1, unit)[skip : skip + count]

    def decoded(self, items: Array) -> Array:
        """Whole items as the array's own. Records give the offsets of their rows' ends."""
        if self.coded.coding == LENGTHS:
            lengths = items[:, 8:].view(self.length_type).cumsum(axis=1, dtype=np.int64)
            return (lengths + items[:, :8].view(np.int64)).ravel()  # type: ignore[no-any-return]
        if self.coded.coding:
            return self._unpack(items)
        return items.view(self.dtype).reshape(len(items), *self.shape[1:])

    def checked_blocks(self) -> Iterator[bytes]:
        """The array's own bytes. After the last, they are held against the name of the whole."""
        self.check_size()
        naming = ContentName(self.dtype, self.shape[1:])
        if self.coded.coding == LENGTHS:
            yield naming.add(np.zeros(1, self.dtype)).tobytes()
        with self.folder.stream(self.path) as stream:
            try:
                for items in in_chunks(self._content(stream), self.coded.unit, self.item_bytes):
                    yield naming.add(self.decoded(items)[: self.shape[0] - naming.items]).tobytes()
            except Damaged as error:
                raise self.failed(error) from None
        if naming.name() != self.identity:
            raise self.damaged("holds other rows than it should")

    @cached_property
    def _unpack(self) -> bits.Unpacker:
        return bits.Unpacker([self.plan], self.dtype, self.shape[1:])

    def _content(self, stream: BinaryIO) -> Iterator[bytes]:
        if self.coded.frame:
            return inflated_frames(stream, Frames(self.coded.frame, self.held_bytes, self.damaged))
        return pieces_of(stream)


def pieces_of(stream: BinaryIO) -> Iterator[bytes]:
    return iter(lambda: stream.read(_CHUNK_BYTES), b"")


def in_chunks(content: Iterator[bytes], unit: int, item_bytes: int = 0) -> Iterator[Array]:
    """A file's items, checked, a line of bytes each. A chunk is small even at `item_bytes` each."""
    block_bytes = unit << block_shift(unit)
    step = block_bytes + CHECKSUM_BYTES
    most = step * max(4 * _CHUNK_BYTES * unit // (block_bytes * max(item_bytes, unit)), 1)
    pending = bytearray()
    block = 0
    for piece in content:
        pending += piece
        while size := min(len(pending) - len(pending) % step, most):
            with memoryview(pending) as view:
                items = unsealed(view[:size], block_bytes, block, True)
            del pending[:size]
            block += size // step
            yield items.reshape(-1, unit)
    if pending:
        yield unsealed(pending, block_bytes, block, True).reshape(-1, unit)
