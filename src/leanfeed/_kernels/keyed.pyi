import numpy as np
from numpy.typing import NDArray

_Ints = NDArray[np.int64]

def mix(key: int, number: int) -> int: ...
def mix_each(key: int, numbers: _Ints) -> NDArray[np.uint64]: ...
def permute(key: int, numbers: _Ints, count: int) -> _Ints: ...
def visited_blocks(key: int, stretches: _Ints, visit: int, blocks: int) -> _Ints: ...
def shuffle_lanes(
    out: _Ints,
    key: int,
    first_lane: int,
    skip: int,
    every: int,
    starts: _Ints,
    sizes: _Ints,
    turns: _Ints,
    offset: int,
    chunk: int,
) -> None: ...
