import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

def anonymous_memory(size: int) -> mmap.mmap: ...

class Lease:
    address: int
    def array(self, rows: int) -> NDArray[Any]: ...

class Pool:
    def __init__(
        self, dtype: np.dtype[Any], item_shape: tuple[int, ...], rows: int, limit: int
    ) -> None: ...
    def lend(self, count: int) -> tuple[list[Lease], NDArray[np.uintp]]: ...
    def close(self) -> None: ...
