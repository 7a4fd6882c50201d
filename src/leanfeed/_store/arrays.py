"""One array in one plain file: a `.npy` header, the items, then a checksum for each block of them.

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
from leanfeed._files import File, Folder, Frames, new_file
from leanfeed._kernels.scatter import start_write_back
from leanfeed._schema import Array

HEADER_BYTES = 256
BLOCK_BYTES = 1 << 16
CHECKSUM_BYTES = 8
PARTS = "parts"
_WRITE_BACK_BYTES = 1 << 23  # or one sync of a whole part would stall the writer
FILE_NAME = re.compile(r"[0-9a-f]{32}\.(npy|bin)")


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
    def unit(self) -> int:
        """The bytes of an item in the file."""
        return self.item_bytes

    @property
    def coding(self) -> str:
        return ""

    @property
    def file_bytes(self) -> int:
        return HEADER_BYTES + self.nbytes + CHECKSUM_BYTES * self.blocks

    @property
    def held_bytes(self) -> int:
        """Of the file as it is read, which is once it is inflated."""
        return HEADER_BYTES + self.nbytes

    @property
    def is_fetched(self) -> bool:
        """Whether it is read through the cache, which must be told the bytes that are wanted."""
        return self.folder.remote

    def ranges(self, firsts: Array, stops: Array) -> tuple[Array, Array]:
        """The bytes that reading some runs of the file's items takes."""
        return HEADER_BYTES + firsts * self.item_bytes, HEADER_BYTES + stops * self.item_bytes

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
        if size != self.file_bytes:
            raise self.damaged(f"has {size:,} bytes, but should have {self.file_bytes:,}")

    def cut_short(self) -> StoreError:
        return self.damaged("was cut short while it was being read")

    def open(self) -> File:
        file = self._opened(None)
        # At a URL this would take a request, and no row depends on it.
        if not self.folder.remote and file.read(0, HEADER_BYTES) != _header(self.dtype, self.shape):
            raise self.damaged("has a damaged header")
        return file

    def _opened(self, framing: Frames | None) -> File:
        try:
            file = self.folder.open(self.path, self.file_bytes, framing)
        except FileNotFoundError:
            raise self._missing() from None
        if not self.folder.remote:
            self.check_size(None if framing else file.size)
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
            if start + items >= self.shape[0]:
                next(blocks, None)  # some checks come after the last block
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


class ContentName:
    """Follows an array's items, for the checksums and the name that its plain file has."""

    def __init__(self, dtype: np.dtype[Any], item_shape: tuple[int, ...]) -> None:
        _header(dtype, (2**62, *item_shape))  # refuses too many axes before any work is done
        self._dtype = dtype
        self._item_shape = item_shape
        self._block = xxh3_64()
        self._block_room = BLOCK_BYTES
        self._checksums = bytearray()
        self.items = 0

    def add(self, items: Array) -> Array:
        """Gives their bytes."""
        if items.shape[1:] != self._item_shape:
            raise ValueError(f"expected items of shape {self._item_shape}, not {items.shape[1:]}")
        whole = np.ascontiguousarray(items, self._dtype).reshape(-1).view(np.uint8)
        self.items += len(items)
        data = whole.data
        while len(data) >= self._block_room:
            self._block.update(data[: self._block_room])
            data = data[self._block_room :]
            self._checksums += self._block.digest()
            self._block.reset()
            self._block_room = BLOCK_BYTES
        self._block.update(data)
        self._block_room -= len(data)
        return whole

    def header(self) -> bytes:
        return _header(self._dtype, (self.items, *self._item_shape))

    def checksums(self) -> bytes:
        last = self._block.digest() if self._block_room < BLOCK_BYTES else b""
        return bytes(self._checksums) + last

    def name(self) -> str:
        return _name(self.header(), self.checksums())


class Scratch:
    """A file on its way into a folder. One that `is_final` goes to the disk as it is written."""

    def __init__(self, folder: Folder, is_final: bool) -> None:
        self._folder = folder
        self._path = folder.scratch()
        self.file = new_file(self._path)
        self.is_final = is_final
        self.size = self._on_its_way = 0

    def write(self, data: bytes | memoryview) -> None:
        self.size += self.file.write(data)
        if self.is_final and self.size - self._on_its_way > _WRITE_BACK_BYTES:
            self._on_its_way = self.size
            start_write_back(self.file.fileno())

    def rewound(self) -> BinaryIO:
        self.file.seek(0)
        return self.file

    def put(self, name: str) -> None:
        self.file.close()
        self._folder.put(self._path, name)

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
        self.file.raw.close()  # without a flush, which a full disk would refuse again


class ArrayWriter:
    """Writes an array of yet unknown length, item after item, holding none of it."""

    def __init__(self, folder: Folder, dtype: np.dtype[Any], item_shape: tuple[int, ...]) -> None:
        self._naming = ContentName(dtype, item_shape)
        self._scratch = Scratch(folder, is_final=True)
        self._scratch.file.seek(HEADER_BYTES)

    @property
    def items(self) -> int:
        return self._naming.items

    def write(self, items: Array) -> None:
        self._scratch.write(self._naming.add(items).data)

    def finish(self) -> str:
        """Put the file among the folder's parts, and return its name."""
        self._scratch.write(self._naming.checksums())
        self._scratch.rewound().write(self._naming.header())
        name = self._naming.name()
        self._scratch.put(f"{PARTS}/{name}")
        return name

    def discard(self) -> None:
        self._scratch.discard()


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
