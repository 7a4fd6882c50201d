"""A column's values as floats, for the code that describes or encodes them."""

import numpy as np

from leanfeed._schema import Array


def as_floats(values: Array, gap: int | None = None) -> Array:
    """Contiguous float32 or float64, with NaN for `gap`. Times become seconds since 1970."""
    if values.dtype.kind == "M":
        values = (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    elif gap is not None:
        values = np.where(values == gap, np.nan, values)
    is_small = values.dtype.itemsize <= (4 if values.dtype.kind == "f" else 2)
    return np.ascontiguousarray(values, np.float32 if is_small else np.float64)
