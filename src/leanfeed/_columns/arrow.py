"""The parts of a conversion to Arrow that types share."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from leanfeed._schema import Array, Ragged

ArrowArray: TypeAlias = Any  # pyarrow has no annotations


def plain(values: Array, gaps: Array) -> ArrowArray:
    """Numbers, booleans or times."""
    if values.dtype.kind in "Mm" and np.datetime_data(values.dtype)[0] not in ("ms", "us", "ns"):
        values = values.astype(f"{values.dtype.kind}8[s]")
    elif values.dtype == np.float16:  # which few readers of Arrow take
        values = values.astype(np.float32)
    return pa.array(values, mask=gaps if gaps.any() else None)


def strings(values: Array, is_binary: bool) -> ArrowArray:
    kind = pa.binary() if is_binary else pa.string()
    return pa.array([value or None for value in values.tolist()], kind)


def nested(values: Array, mask: Array | None, cells: Callable[[Array], ArrowArray]) -> ArrowArray:
    """A list for each axis of a row. `mask` marks the real items, if the first axis is padded."""
    items = values if mask is None else values[mask]
    array = cells(np.ascontiguousarray(items).reshape(-1))
    for axis in range(items.ndim - 1, 0, -1):
        kind = pa.list_(array.type, items.shape[axis])
        array = pa.Array.from_buffers(kind, math.prod(items.shape[:axis]), [None], children=[array])
    if mask is None:
        return array
    offsets = Ragged.from_lengths(items, mask.sum(axis=1)).offsets
    return pa.ListArray.from_arrays(offsets.astype(np.int32), array)
