from typing import Any

from numpy.typing import NDArray

def parse_floats(
    text: NDArray[Any],
    starts: NDArray[Any],
    ends: NDArray[Any],
    columns: NDArray[Any],
    point: int,
    out: NDArray[Any],
    unknown: NDArray[Any],
) -> int:
    """Read `columns` of a grid of cells into `out`, as `float` would. An empty cell gives NaN.

    Cells that are not plain numbers are set in `unknown`, and their count is returned.
    """

def narrow(values: NDArray[Any], out: NDArray[Any]) -> bool:
    """Round float64 into float32, and say whether any result is 2**24 or more in size."""

def parse_integers(
    text: NDArray[Any],
    starts: NDArray[Any],
    ends: NDArray[Any],
    times: bool,
    out: NDArray[Any],
    unknown: NDArray[Any],
) -> int:
    """The same for one column of whole numbers, or of ISO times as microseconds since 1970.

    An empty cell gives the least int64.
    """
