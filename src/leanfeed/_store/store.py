"""An open store: the rows that were there when it was opened."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh3_128

from leanfeed._errors import StoreError
from leanfeed._files import Folder, Location, folder_at
from leanfeed._store import manifest as manifests
from leanfeed._store.arrays import FILE_NAME, PARTS, StoredArray
from leanfeed._store.manifest import OFFSET, Manifest


class Store:
    """A manifest and its folder. It pickles as a path and the identity of its rows."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self.folder = folder
        self.manifest = manifest
        self.schema = manifest.schema
        self.starts = np.cumsum([0, *(part.rows for part in manifest.parts)], dtype=np.int64)
        self.rows = int(self.starts[-1])
        self._codings: dict[str, dict[str, StoredArray]] = {}
        self._held: dict[str, int] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.folder.location, self.rows, self.identity)

    @cached_property
    def identity(self) -> str:
        return self.identity_of(self.rows)

    @property
    def origin(self) -> str:
        """The same for all stores that number the same rows alike."""
        return self.folder.location

    def identity_of(self, rows: int) -> str:
        """A hash of the parts that hold the first `rows` rows, which appending leaves alone."""
        digest = xxh3_128()
        for part in self.manifest.parts[: np.searchsorted(self.starts, rows)]:
            digest.update(repr([(n, p.values, p.offsets) for n, p in part.pieces.items()]).encode())
        return digest.hexdigest()

    def arrays(self, name: str, part: int) -> list[StoredArray]:
        """A field's values in one part, then its offsets if it is ragged."""
        found = self.manifest.parts[part]
        return found.pieces[name].arrays(self.folder, self.schema.fields[name], found.rows)

    def chain(self, name: str, which: int) -> tuple[Sequence[StoredArray], int]:
        """All files of a field's values or offsets, and the number of their first item."""
        return [self.arrays(name, part)[which] for part in range(len(self.manifest.parts))], 0

    def codings(self, name: str) -> dict[str, StoredArray]:
        """One file of a fixed field for each way in which its parts are coded."""
        if name not in self._codings:
            self._codings[name] = {array.coding: array for array in self.chain(name, 0)[0]}
        return self._codings[name]

    def held_bytes(self, name: str) -> int:
        """What a field's files take in memory."""
        if name not in self._held:
            files = range(2 if self.schema.fields[name].ragged else 1)
            self._held[name] = sum(it.held_bytes for n in files for it in self.chain(name, n)[0])
        return self._held[name]

    @cached_property
    def file_bytes(self) -> int:
        return sum(array.file_bytes for array in self.manifest.arrays(self.folder))

    @cached_property
    def is_fetched(self) -> bool:
        """Whether rows come through the cache, from a URL or out of compressed frames."""
        pieces = (piece for part in self.manifest.parts for piece in part.pieces.values())
        return self.folder.remote or any(piece.compression == "zstd" for piece in pieces)

    def items(self, name: str) -> int:
        """How many items a field has: its rows, or all the values of its ragged rows."""
        return self._items.get(name, self.rows)

    @cached_property
    def _items(self) -> dict[str, int]:
        ragged = (name for name, field in self.schema.fields.items() if field.ragged)
        return {name: sum(p.pieces[name].items for p in self.manifest.parts) for name in ragged}

    def longest(self, name: str) -> int:
        return max((part.pieces[name].longest for part in self.manifest.parts), default=0)

    def longest_row(self, name: str) -> int:
        """The number of a ragged field's longest row. Finding it reads one part's offsets."""
        longest = self.longest(name)
        part = [part.pieces[name].longest for part in self.manifest.parts].index(longest)
        row = int(self.starts[part]) - 1
        before = 0
        for offsets in self.arrays(name, part)[1].chunks(1 << 14):
            found = np.flatnonzero(np.diff(offsets, prepend=before) == longest)
            if len(found):
                return max(row + int(found[0]), 0)
            row = row + len(offsets)
            before = offsets[-1]
        raise self.arrays(name, part)[1].damaged("has damaged offsets")

    def bytes_of(self, name: str) -> int:
        field = self.schema.fields[name]
        return self.items(name) * field.item_bytes + field.ragged * self.rows * OFFSET.itemsize

    @cached_property
    def nbytes(self) -> int:
        return sum(map(self.bytes_of, self.schema.fields))

    def damage(self, advance: Callable[[int], object] = id) -> Iterator[StoreError]:
        """Read every byte, and give an error for each file that isn't as it was written."""
        for array in {array.name: array for array in self.manifest.arrays(self.folder)}.values():
            try:
                for block in array.checked_blocks():
                    advance(len(block))
            except StoreError as error:
                yield error


def is_store(folder: Folder) -> bool:
    """Whether a folder is a store, though perhaps a damaged or a newer one."""
    try:
        with folder.stream(manifests.NAME) as file:
            if manifests.FORMAT.encode() in file.read(256):
                return True
        parts = folder.names(PARTS)
        return bool(parts) and all(map(FILE_NAME.fullmatch, parts))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return False


def open_store(location: Location, *, check_sizes: bool = True) -> Store:
    """Open a store. On a local disk, missing and cut files are found at once."""
    folder = folder_at(location)
    try:
        store = Store(folder, manifests.load(folder))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        raise StoreError(
            f"There is no store at {folder.location}: it has no {manifests.NAME}.\n"
            "Check the path, or make a store with pack(source, path)."
        ) from None
    try:
        for array in store.manifest.arrays(folder) if check_sizes and not folder.remote else ():
            array.check_size()
    except StoreError:
        if manifests.load(folder).parts == store.manifest.parts:
            raise
        return open_store(location)  # it was replaced just now
    return store


def _reopen(location: str, rows: int, identity: str) -> Store:
    store = open_store(location)
    if rows not in store.starts or store.identity_of(rows) != identity:
        raise StoreError(
            f"{location} no longer holds the rows that this dataset was made from.\n"
            "It was packed again; open it anew."
        )
    parts = store.manifest.parts[: np.searchsorted(store.starts, rows)]
    return Store(store.folder, replace(store.manifest, parts=parts))
