from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

def hash_cells(text: NDArray[Any], starts: NDArray[Any], ends: NDArray[Any]) -> NDArray[Any]:
    """A uint64 for each cell, the same on every machine and in every release."""

class Codebook:
    """Gives byte strings the codes 1, 2, 3... as they first appear, and counts them.

    It takes about 50 bytes a value, besides the text. `reserve` is called with the size of each
    new array before it is made, and may raise. One thread at a time may add to it.
    """

    def __init__(self, reserve: Callable[[int], None] | None = None) -> None: ...
    def __len__(self) -> int: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def text(self) -> NDArray[Any]:
        """The values, end to end."""

    @property
    def offsets(self) -> NDArray[Any]:
        """Code c is `text[offsets[c - 1] : offsets[c]]`."""

    @property
    def counts(self) -> NDArray[Any]: ...
    def values(self) -> list[bytes]: ...
    def encode(
        self, text: NDArray[Any], starts: NDArray[Any], ends: NDArray[Any], add: bool = True
    ) -> NDArray[Any]:
        """Each cell's int32 code: 0 if it is empty, and -1 if it is new and `add` is false."""
