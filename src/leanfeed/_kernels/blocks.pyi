import numpy as np
from _typeshed import ReadableBuffer
from numpy.typing import NDArray

_Ints = NDArray[np.int64]
_Bytes = NDArray[np.uint8]

CHECKSUM_BYTES: int
MOST_DIRECT_UNIT: int
KEPT_BLOCKS: int

class Damaged(Exception): ...

def use_portable(portable: bool) -> None: ...
def block_shift(unit: int) -> int: ...
def sealed(data: ReadableBuffer | _Bytes, block_bytes: int, first: int) -> _Bytes: ...
def unsealed(data: ReadableBuffer, block_bytes: int, first: int, check: bool) -> _Bytes: ...
def gather(
    fd: int,
    items: int,
    unit: int,
    first_item: int,
    firsts: _Ints,
    counts: _Ints | int,
    slots: _Ints,
    blocks: NDArray[np.uintp],
    shift: int,
    gap: int,
    kept: _Bytes | None = None,
    have: _Bytes | None = None,
    direct: bool = False,
    check: bool = True,
    stride: int = 0,
    tag: int = 0,
    tag_bytes: int = 0,
) -> None: ...
