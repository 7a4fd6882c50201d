from typing import Any

from numpy.typing import NDArray

def add_rows(values: NDArray[Any], sums: NDArray[Any], extremes: NDArray[Any]) -> None:
    """Add float32 or float64 rows to the running figures of their columns, passing over NaN.

    `sums` (float64) has the rows origin, count, sum and sum of squares, where the sums are of the
    finite distances from the origin. `extremes` (the type of `values`) has the least value, the
    next distinct one, the greatest, and the next.
    """
