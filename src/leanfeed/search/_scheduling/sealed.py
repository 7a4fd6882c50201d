"""A value that travels between machines without being opened on the way."""

import pickle
from typing import Any, Generic, SupportsIndex, TypeVar

from leanfeed._workers.sending import unwrap, wrap

T = TypeVar("T")


class Sealed(Generic[T]):
    """Once sent, it is unpickled only by the workers that use it, with its arrays in place.

    So the process that forks them never starts the threads of a library such as Polars.
    """

    def __init__(self, value: T) -> None:
        self._value: T | None = value
        self._packed: list[Any] = []

    def open(self) -> T:
        if self._value is not None:
            return self._value
        value: T = unwrap(self._packed)
        return value

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        head, *buffers = self._packed or wrap(self._value)
        return Sealed, (None,), {"_packed": [head, *map(pickle.PickleBuffer, buffers)]}
