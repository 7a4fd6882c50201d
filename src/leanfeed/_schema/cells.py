"""Strings as spans of one buffer, which is how every reader hands text on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from leanfeed._kernels.codebook import Codebook
from leanfeed._kernels.records import gather

# "spelled" cells come from a text file, so they may spell numbers, times or missing values.
# "quoted" ones are JSON's strings, which may spell times. "arrays" are those of `nested.Levels`.
Holding = Literal["spelled", "quoted", "text", "category", "bytes", "json", "arrays"]


@dataclass(frozen=True, slots=True)
class Cells:
    """A column of strings, or a grid of them: `text[starts[i]:ends[i]]`. Empty means missing."""

    text: NDArray[np.uint8]
    starts: NDArray[np.int32]
    ends: NDArray[np.int32]
    holds: Holding = "text"

    @classmethod
    def of(cls, strings: Sequence[str | bytes | None], holds: Holding = "text") -> Self:
        encoded = [
            string.encode("utf-8", "backslashreplace") if isinstance(string, str) else string or b""
            for string in strings
        ]
        offsets = offsets_of(np.fromiter(map(len, encoded), np.int64, len(encoded)))
        return cls.between(np.frombuffer(b"".join(encoded), np.uint8), offsets, holds)

    @classmethod
    def between(cls, text: NDArray[Any], offsets: NDArray[Any], holds: Holding = "text") -> Self:
        bounds = (offsets - offsets[0]).astype(np.int32, copy=False)
        return cls(text[offsets[0] : offsets[-1]], bounds[:-1], bounds[1:], holds)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: Any) -> Self:
        return type(self)(self.text, self.starts[index], self.ends[index], self.holds)

    @property
    def lengths(self) -> NDArray[np.int32]:
        return self.ends - self.starts

    def compact(self) -> Self:
        """A grid's column with spans of its own, which are quicker to go through."""
        starts, ends = np.ascontiguousarray(self.starts), np.ascontiguousarray(self.ends)
        return type(self)(self.text, starts, ends, self.holds)

    def emptied(self, where: NDArray[Any]) -> Self:
        """The same cells, but missing at a mask or at row numbers."""
        ends = self.ends.copy()
        ends[where] = self.starts[where]
        return replace(self, ends=ends)

    def joined(self) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """A copy of the cells' bytes, end to end, and the offsets between them."""
        offsets = offsets_of(self.lengths)
        text = np.empty(offsets[-1], np.uint8)
        gather(self.text, self.starts, self.ends, text)
        return text, offsets

    def raw(self) -> list[bytes]:
        view = self.text.data
        spans = zip(self.starts.tolist(), self.ends.tolist(), strict=True)
        return [view[start:end].tobytes() for start, end in spans]

    def strings(self) -> list[str]:
        return [cell.decode("utf-8", "replace") for cell in self.raw()]

    def codes(self, book: Codebook, add: bool = True) -> NDArray[np.int32]:
        return book.encode(self.text, self.starts, self.ends, add)

    def distinct(self) -> tuple[list[str], NDArray[np.int32]]:
        """The distinct strings, led by "", and each cell's place among them."""
        book = Codebook()
        codes = self.codes(book)
        return ["", *(value.decode("utf-8", "replace") for value in book.values())], codes


def offsets_of(lengths: NDArray[Any]) -> NDArray[np.int64]:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets
