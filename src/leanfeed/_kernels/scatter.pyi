import numpy as np
from numpy.typing import NDArray

SCRATCH_BYTES: int
KEPT_PAGE_BYTES: int

def start_write_back(fd: int) -> None: ...
def bypass_cache(fd: int) -> bool: ...
def scatter(
    fd: int,
    origin: int,
    unit: int,
    firsts: NDArray[np.int64],
    counts: NDArray[np.int64] | int,
    slots: NDArray[np.int64],
    blocks: NDArray[np.uintp],
    shift: int,
    gap: int,
    kept: NDArray[np.uint8] | None = None,
    have: NDArray[np.uint8] | None = None,
    direct: bool = False,
    stride: int = 0,
    tag: int = 0,
    tag_bytes: int = 0,
) -> None: ...
