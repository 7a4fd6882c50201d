"""Rows of unequal length, and lists of strings that are kept that way."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, Self, overload

import numpy as np
from numpy.typing import NDArray


class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`. The first offset needn't be 0."""

    __slots__ = ("offsets", "values")

    def __init__(self, values: NDArray[Any], offsets: NDArray[np.int64]) -> None:
        self.values = values
        self.offsets = offsets

    @classmethod
    def from_lengths(cls, values: NDArray[Any], lengths: Iterable[int] | NDArray[Any]) -> Self:
        counts = lengths if isinstance(lengths, np.ndarray) else np.fromiter(lengths, np.int64)
        offsets = np.zeros(len(counts) + 1, np.int64)
        np.cumsum(counts, out=offsets[1:])
        return cls(values, offsets)

    @classmethod
    def from_bytes(cls, rows: Sequence[bytes]) -> Self:
        return cls.from_lengths(np.frombuffer(b"".join(rows), np.uint8), map(len, rows))

    @classmethod
    def from_strings(cls, rows: Iterable[str]) -> Self:
        return cls.from_bytes([row.encode() for row in rows])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: slice) -> "Ragged":
        start, stop, _ = rows.indices(len(self))
        return Ragged(self.values, self.offsets[start : max(start, stop) + 1])

    @property
    def lengths(self) -> NDArray[np.int64]:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def flat(self) -> NDArray[Any]:
        """The values of all rows, one after another."""
        return self.values[self.offsets[0] : self.offsets[-1]]

    def to_bytes(self) -> list[bytes]:
        whole = self.values.data
        return [bytes(whole[start:stop]) for start, stop in pairwise(self.offsets.tolist())]

    def to_strings(self) -> list[str]:
        whole = self.values.data
        return [str(whole[start:stop], "utf-8") for start, stop in pairwise(self.offsets.tolist())]


class Strings(Sequence[str]):
    """A list of strings, such as a column's categories, that is read only when it is needed.

    `key` names the content of a list that came from a store: equal keys mean equal lists.
    """

    def __init__(self, count: int, load: Callable[[], Ragged], key: str | None = None) -> None:
        self._count = count
        self._load = load
        self.key = key

    @classmethod
    def of(cls, strings: Iterable[str] | Ragged, key: str | None = None) -> Self:
        ragged = strings if isinstance(strings, Ragged) else Ragged.from_strings(strings)
        return cls(len(ragged), lambda: ragged, key)

    @cached_property
    def ragged(self) -> Ragged:
        return self._load()

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self[i] for i in range(self._count)[index]]
        at = range(self._count)[index]
        return self.ragged[at : at + 1].to_strings()[0]

    def __iter__(self) -> Iterator[str]:
        for start in range(0, self._count, 4096):
            yield from self.ragged[start : start + 4096].to_strings()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Strings) or len(self) != len(other):
            return False
        if self.key and other.key:
            return self.key == other.key
        return all(mine == theirs for mine, theirs in zip(self, other, strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return Strings.of, (self.ragged,)
