"""One array in one file: a `.npy` header, the items, then a checksum for each block of them.

A file is named by the hash of its header and checksums. So a name never means two contents, and
replacing a store can't mix old rows with new.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from xxhash import xxh3_64, xxh3_64_digest, xxh3_128_hexdigest

from leanfeed._errors import InputError, StoreError
from leanfeed._files import File, Folder, new_file
from leanfeed._kernels.scatter import start_write_back
from leanfeed._schema import Array

HEADER_BYTES = 256
BLOCK_BYTES = 1 << 16
CHECKSUM_BYTES = 8
PARTS = "parts"
_WRITE_BACK_BYTES = 1 << 23  # or one sync of a whole part would stall the writer
FILE_NAME = re.compile(r"[0-9a-f]{32}\.npy")


@dataclass(frozen=True)
class StoredArray:
    """An array's file in a folder, and what the manifest says that it holds."""

    folder: Folder
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    @property
    def path(self) -> str:
        return f"{PARTS}/{self.name}"

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)

    @property
    def item_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape[1:])

    @property
    def blocks(self) -> int:
        return -(-self.nbytes // BLOCK_BYTES)

    def damaged(self, how: str) -> StoreError:
        return StoreError(
            f"{self.folder.location}: {self.path} {how}.\n"
            "Restore the store from a copy, or pack it again with overwrite=True."
        )

    def check_size(self, size: int | None = None) -> None:
        try:
            size = self.folder.size(self.path) if size is None else size
        except FileNotFoundError:
            raise self._missing() from None
        expected = HEADER_BYTES + self.nbytes + CHECKSUM_BYTES * self.blocks
        if size != expected:
            raise self.damaged(f"has {size:,} bytes, but should have {expected:,}")

    def open(self) -> File:
        try:
            file = self.folder.open(self.path)
        except FileNotFoundError:
            raise self._missing() from None
        self.check_size(file.size)
        if file.read(0, HEADER_BYTES) != _header(self.dtype, self.shape):
            raise self.damaged("has a damaged header")
        return file

    def check_block(self, block: int, data: bytes | memoryview, checksum: bytes) -> None:
        if xxh3_64_digest(data) != checksum:
            start = HEADER_BYTES + block * BLOCK_BYTES
            raise self.damaged(f"is damaged between bytes {start:,} and {start + len(data):,}")

    def checksums(self, stream: BinaryIO) -> bytes:
        """The blocks' checksums, once the file's name has vouched for them and for the header."""
        header = stream.read(HEADER_BYTES)
        stream.seek(HEADER_BYTES + self.nbytes)
        checksums = stream.read(CHECKSUM_BYTES * self.blocks)
        if header != _header(self.dtype, self.shape) or _name(header, checksums) != self.name:
            raise self.damaged("has a damaged header or checksum")
        return checksums

    def checked_blocks(self) -> Iterator[bytes]:
        """The array's bytes from first to last, each block held against its checksum."""
        self.check_size()
        with self.folder.stream(self.path) as stream:
            checksums = self.checksums(stream)
            stream.seek(HEADER_BYTES)
            for block in range(self.blocks):
                data = stream.read(min(BLOCK_BYTES, self.nbytes - block * BLOCK_BYTES))
                at = block * CHECKSUM_BYTES
                self.check_block(block, data, checksums[at : at + CHECKSUM_BYTES])
                yield data

    def chunks(self, items: int) -> Iterator[Array]:
        """The array, checked, at most `items` of its first axis at a time."""
        blocks = self.checked_blocks()
        pending = bytearray()
        for start in range(0, self.shape[0], items):
            shape = (min(items, self.shape[0] - start), *self.shape[1:])
            size = self.dtype.itemsize * math.prod(shape)
            while len(pending) < size:
                pending += next(blocks)
            chunk = pending
            pending = pending[size:]
            yield np.frombuffer(chunk, self.dtype, math.prod(shape)).reshape(shape)

    def load(self, items: int | None = None) -> Array:
        """The array, or its first `items` items."""
        items = self.shape[0] if items is None else items
        return next(self.chunks(items)) if items else np.empty((0, *self.shape[1:]), self.dtype)

    def begins_with(self, other: "StoredArray") -> bool:
        return other.shape[0] <= self.shape[0] and self.name_of_first(other.shape[0]) == other.name

    def name_of_first(self, items: int) -> str:
        """The name that a file of only the first `items` items has."""
        whole, rest = divmod(items * self.item_bytes, BLOCK_BYTES)
        with self.folder.stream(self.path) as stream:
            checksums = self.checksums(stream)[: whole * CHECKSUM_BYTES]
            stream.seek(HEADER_BYTES + whole * BLOCK_BYTES)
            checksums += xxh3_64_digest(stream.read(rest)) if rest else b""
        return _name(_header(self.dtype, (items, *self.shape[1:])), checksums)

    def _missing(self) -> StoreError:
        return self.damaged("is missing: the store is damaged, or was replaced after it was opened")


class ArrayWriter:
    """Writes an array of yet unknown length, item after item, holding none of it."""

    def __init__(self, folder: Folder, dtype: np.dtype[Any], item_shape: tuple[int, ...]) -> None:
        _header(dtype, (2**62, *item_shape))  # refuses too many axes before any work is done
        self._folder = folder
        self._dtype = dtype
        self._item_shape = item_shape
        self._scratch = folder.scratch()
        self._file = new_file(self._scratch)
        self._file.seek(HEADER_BYTES)
        self._block = xxh3_64()
        self._block_room = BLOCK_BYTES
        self._checksums = bytearray()
        self.items = self._on_its_way = 0

    def write(self, items: Array) -> None:
        if items.shape[1:] != self._item_shape:
            raise ValueError(f"expected items of shape {self._item_shape}, not {items.shape[1:]}")
        data = np.ascontiguousarray(items, self._dtype).reshape(-1).view(np.uint8).data
        self._file.write(data)
        self.items += len(items)
        if self._file.tell() - self._on_its_way > _WRITE_BACK_BYTES:
            self._on_its_way = self._file.tell()
            start_write_back(self._file.fileno())
        while len(data) >= self._block_room:
            self._block.update(data[: self._block_room])
            data = data[self._block_room :]
            self._end_block()
        self._block.update(data)
        self._block_room -= len(data)

    def finish(self) -> str:
        """Put the file among the folder's parts, and return its name."""
        if self._block_room < BLOCK_BYTES:
            self._end_block()
        header = _header(self._dtype, (self.items, *self._item_shape))
        with self._file:
            self._file.write(self._checksums)
            self._file.seek(0)
            self._file.write(header)
        name = _name(header, bytes(self._checksums))
        self._folder.put(self._scratch, f"{PARTS}/{name}")
        return name

    def discard(self) -> None:
        self._scratch.unlink(missing_ok=True)
        self._file.raw.close()  # without a flush, which a full disk would refuse again

    def _end_block(self) -> None:
        self._checksums += self._block.digest()
        self._block.reset()
        self._block_room = BLOCK_BYTES


def _header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    description = dtype.descr if dtype.names else dtype.str
    sizes = tuple(map(int, shape))
    text = f"{{'descr': {description!r}, 'fortran_order': False, 'shape': {sizes!r}, }}"
    room = HEADER_BYTES - 10
    if len(text) >= room:
        raise InputError(f"Rows of shape {shape[1:]} have too many axes. Flatten some of them.")
    return b"\x93NUMPY\x01\x00" + room.to_bytes(2, "little") + f"{text:<{room - 1}}\n".encode()


def _name(header: bytes, checksums: bytes) -> str:
    return f"{xxh3_128_hexdigest(header + checksums)}.npy"
