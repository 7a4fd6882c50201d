"""What views keep beside a store, where workers find it: chosen rows, columns and copies.

A file is named by its content, so equal views share it.
"""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from leanfeed._files import Folder, cache_folder, folder_at
from leanfeed._schema import Array, DType, Field, Schema
from leanfeed._store.arrays import FILE_NAME, ArrayWriter, StoredArray
from leanfeed._store.manifest import Manifest
from leanfeed._store.reading import Chain, Destination, Ints, Reader
from leanfeed._store.store import Store

VIEWS = "views"
_ANY_NUMBER = 1 << 62


def views_folder(store: Store) -> Folder:
    """A folder in the store's, or in the user's cache if that is read-only."""
    folder = folder_at(f"{store.folder.location}/{VIEWS}")
    return folder if folder.is_writable() else folder_at(cache_folder(VIEWS))


class ViewFile(NamedTuple):
    """A `StoredArray` that pickles."""

    location: str
    name: str
    dtype: DType
    shape: tuple[int, ...]

    def opened(self) -> StoredArray:
        return StoredArray(folder_at(self.location), self.name, self.dtype, self.shape)

    def read(self) -> Array:
        return Reader().items(self.opened(), 0, self.shape[0], True)


class ViewFileWriter:
    def __init__(self, store: Store, dtype: DType, item_shape: tuple[int, ...] = ()) -> None:
        self._folder = views_folder(store)
        self._dtype = dtype
        self._item_shape = item_shape
        self._writer = ArrayWriter(self._folder, dtype, item_shape)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._writer.discard()

    def write(self, items: Array) -> None:
        self._writer.write(items)

    def finish(self) -> ViewFile:
        shape = (self._writer.items, *self._item_shape)
        return ViewFile(self._folder.location, self._writer.finish(), self._dtype, shape)


class Index:
    """Numbers below `limit`."""

    def __init__(self, file: ViewFile, limit: int) -> None:
        self.file = file
        self.limit = limit

    @classmethod
    def writer(cls, store: Store, limit: int) -> ViewFileWriter:
        return ViewFileWriter(store, np.dtype("<u4" if limit <= 1 << 32 else "<u8"))

    @classmethod
    def of(cls, store: Store, limit: int, pieces: Iterable[Ints]) -> Self:
        with cls.writer(store, limit) as writer:
            for numbers in pieces:
                writer.write(numbers)
            return cls(writer.finish(), limit)

    def __reduce__(self) -> tuple[object, ...]:
        return Index, (self.file, self.limit)

    def __len__(self) -> int:
        return self.file.shape[0]

    def __getitem__(self, places: Ints) -> Ints:
        """The numbers at some ascending places."""
        if len(places) == 1:
            found = self._reader.items(self._array, int(places[0]), 1, True)
        else:
            found = np.empty(len(places), self._array.dtype)
            slots = np.arange(len(places))
            self._reader.read(
                Chain.of([self._array], check=True), places, 1, slots, Destination.of(found)
            )
        if found.max(initial=0) >= max(self.limit, 1):
            raise self._array.damaged("is damaged; remove it and make the view again")
        return found.astype(np.int64)

    def ascending(self, places: Ints) -> Ints:
        """The same, of an index that was written in order. Reading relies on that."""
        numbers = self[places]
        if len(numbers) > 1 and (numbers[1:] < numbers[:-1]).any():
            raise self._array.damaged("is damaged; remove it and make the view again")
        return numbers

    def identity_of(self, count: int) -> str:
        """The name that an index of only the first `count` numbers has."""
        if count == len(self):
            return self.file.name
        return self._array.name_of_first(count)

    @cached_property
    def _array(self) -> StoredArray:
        return self.file.opened()

    @cached_property
    def _reader(self) -> Reader:
        return Reader(idle=True)


def remembered_index(store: Store, key: str, make: Callable[[], Iterable[Ints]]) -> Index:
    """The index that `key` stands for. It is made unless an earlier call, anywhere, has left it."""
    name = f"{key}.json"
    for place in (f"{store.folder.location}/{VIEWS}", None):
        folder = folder_at(place or cache_folder(VIEWS))
        with suppress(OSError, ValueError, TypeError):
            file_name, count = json.loads(folder.read(name))
            if FILE_NAME.fullmatch(file_name):
                file = ViewFile(folder.location, file_name, np.dtype("<u8"), (count,))
                file.opened().check_size()
                return Index(file, _ANY_NUMBER)
    index = Index.of(store, _ANY_NUMBER, make())
    with folder_at(index.file.location).writing(name) as note:
        note.write(json.dumps([index.file.name, len(index)]).encode())
    return index


class Annexed(Store):
    """A store with one more field, of fixed shape, whose file covers its rows from `first` on."""

    def __init__(self, base: Store, name: str, file: ViewFile, first: int) -> None:
        field = Field(file.dtype, file.shape[1:])
        schema = Schema({**base.schema.fields, name: field}, base.schema.columns)
        super().__init__(base.folder, replace(base.manifest, schema=schema))
        self._base = base
        self._name = name
        self._file = file
        self._first = first
        self._array = file.opened()
        self.identity = f"{base.identity} {file.name} {first}"
        self.nbytes = base.nbytes  # on which the shuffle depends

    def __reduce__(self) -> tuple[object, ...]:
        return Annexed, (self._base, self._name, self._file, self._first)

    @property
    def origin(self) -> str:
        return self._base.origin

    def chain(self, name: str, which: int) -> tuple[Sequence[StoredArray], int]:
        if name == self._name:
            return [self._array], self._first
        return self._base.chain(name, which)


class Copied(Store):
    """Rows that a view wrote. No folder has their manifest, so it travels with them."""

    def __init__(self, location: str, manifest: Manifest) -> None:
        super().__init__(folder_at(location), manifest)

    def __reduce__(self) -> tuple[object, ...]:
        return Copied, (self.folder.location, self.manifest)

    @property
    def origin(self) -> str:
        return self.identity
