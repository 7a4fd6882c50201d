"""Matrices are contiguous. Numbers come as float32 or float64, and codes as int32."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike, NDArray

class Scale:
    """`out[:, targets] = (values[:, sources] - shift) * factor`, in float32, clipped at `limit`.

    Whatever is then not finite becomes `fill`.
    """

    def __init__(
        self,
        sources: Sequence[int],
        targets: Sequence[int],
        shift: Sequence[float],
        factor: Sequence[float],
        limit: Sequence[float],
        fill: Sequence[float],
    ) -> None: ...
    def __call__(self, values: NDArray[Any], out: NDArray[Any]) -> None: ...

class Bins:
    """A column of codes for each source: 0 for NaN, else 1 + how many edges are at most it."""

    def __init__(self, sources: Sequence[int], edges: Sequence[ArrayLike]) -> None: ...
    def __call__(self, values: NDArray[Any]) -> NDArray[Any]: ...

class Put:
    """For each source, `table[code]` is a column of `out` and the four bytes to put there.

    A code outside its table takes the last entry. A negative column marks a code that must not
    come: the result is the number of a source that had one, else -1.
    """

    def __init__(self, sources: Sequence[int], tables: Sequence[NDArray[Any]]) -> None: ...
    def __call__(self, codes: NDArray[Any], out: NDArray[Any]) -> int: ...
