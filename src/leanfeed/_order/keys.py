"""Keys and draws. NumPy's generators aren't used: they may change between releases."""

import numpy as np
from numpy.typing import NDArray

from leanfeed._kernels.keyed import mix, mix_each

Ints = NDArray[np.int64]


def derive(*parts: int | str) -> int:
    """A 64-bit key from numbers and short words."""
    key = 0
    for part in parts:
        number = int.from_bytes(part.encode(), "little") if isinstance(part, str) else part
        key = mix(key, number % 2**64)
    return key


def draw(key: int, numbers: Ints, below: Ints) -> Ints:
    """For each number, a keyed draw from `range(below)`."""
    return (mix_each(key, numbers) >> np.uint64(1)).view(np.int64) % below
