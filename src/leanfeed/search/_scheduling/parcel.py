"""A value that travels between machines without being opened on the way."""

import pickle
from typing import Any, Generic, SupportsIndex, TypeVar

from leanfeed.search._scheduling.shared import pickled

T = TypeVar("T")


class Parcel(Generic[T]):
    """Once sent, it is unpickled only by the workers that use it, with its arrays in place.

    So the process that forks them never starts the threads of a library such as Polars.
    """

    def __init__(self, value: T) -> None:
        self._value: T | None = value
        self._packed: tuple[bytes, list[Any]] | None = None

    def open(self) -> T:
        if self._value is not None:
            return self._value
        assert self._packed is not None
        value: T = pickle.loads(self._packed[0], buffers=self._packed[1])
        return value

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        packed = self._packed or pickled(self._value, by_name=False)
        return Parcel, (None,), {"_packed": packed}
