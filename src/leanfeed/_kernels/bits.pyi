from collections.abc import Sequence
from typing import Any

import numpy as np
from _typeshed import ReadableBuffer
from numpy.typing import NDArray

from leanfeed._kernels.pool import Lease

_Bytes = NDArray[np.uint8]
_Plan = NDArray[np.void]

COLUMN: np.dtype[np.void]
PLAN_BYTES: int

def use_portable(portable: bool) -> None: ...

class Survey:
    def __init__(self, dtype: np.dtype[Any], columns: int) -> None: ...
    def add(self, data: ReadableBuffer | _Bytes) -> float: ...
    def plan(self) -> _Plan: ...

def pack(plan: _Plan, dtype: np.dtype[Any], data: _Bytes) -> _Bytes: ...
def unit_of(plan: _Plan) -> int: ...
def is_sound(plan: _Plan, dtype: np.dtype[Any]) -> bool: ...

class Unpacker:
    stride: int
    tag_bytes: int
    def __init__(
        self, plans: Sequence[_Plan | None], dtype: np.dtype[Any], item_shape: tuple[int, ...]
    ) -> None: ...
    def __call__(self, packed: _Bytes) -> NDArray[Any]: ...
    def leased(self, lease: Lease, rows: int) -> NDArray[Any]: ...
