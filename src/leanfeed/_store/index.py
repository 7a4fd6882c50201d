"""A view's chosen rows, as ascending numbers in a file beside the store, where workers find it."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from leanfeed._files import Folder, cache_folder, folder_at
from leanfeed._store.arrays import ArrayWriter, StoredArray
from leanfeed._store.reading import Chain, Ints, Reader, Target

VIEWS = "views"


class Index:
    """`count` numbers below `limit`. The file is named by its content, so equal views share it."""

    def __init__(self, location: str, name: str, count: int, limit: int) -> None:
        self._recipe = location, name, count, limit
        self._array = StoredArray(folder_at(location), name, _number_type(limit), (count,))
        self.count = count
        self._limit = limit

    def __reduce__(self) -> tuple[Any, ...]:
        return Index, self._recipe

    def __getitem__(self, places: Ints) -> Ints:
        """The numbers at some ascending places."""
        found = np.empty(len(places), self._array.dtype)
        slots = np.arange(len(places))
        self._reader.read(Chain.of([self._array]), places, 1, slots, Target.of(found))
        numbers = found.astype(np.int64)
        if found.max(initial=0) >= max(self._limit, 1) or (found[1:] < found[:-1]).any():
            raise self._array.damaged("is damaged; remove it and make the view again")
        return numbers

    def identity_of(self, count: int) -> str:
        """The name that an index of only the first `count` numbers has."""
        if count == self.count:
            return self._array.name
        return self._array.name_of_first(count)

    @cached_property
    def _reader(self) -> Reader:
        return Reader(check=True)


class IndexWriter:
    """Writes an index into a store's folder, or into the user's cache if that is read-only."""

    def __init__(self, store: Folder, limit: int) -> None:
        self._limit = limit
        try:
            self._folder = folder_at(f"{store.location}/{VIEWS}")
            self._writer = ArrayWriter(self._folder, _number_type(limit), ())
        except OSError:
            self._folder = folder_at(cache_folder(VIEWS))
            self._writer = ArrayWriter(self._folder, _number_type(limit), ())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._writer.discard()

    def write(self, numbers: Ints) -> None:
        self._writer.write(numbers)

    def finish(self) -> Index:
        return Index(self._folder.location, self._writer.finish(), self._writer.items, self._limit)


def _number_type(limit: int) -> np.dtype[Any]:
    return np.dtype("<u4" if limit <= 1 << 32 else "<u8")
