from typing import Any

import numpy as np
from numpy.typing import NDArray

_Ints = NDArray[np.int64]

TO_THE_END: int

class Padder:
    def __init__(
        self,
        fill: NDArray[Any],
        start: int | None,
        end: int | None,
        most: int,
        closing: int | None = None,
        left: bool = False,
    ) -> None: ...
    def widest(self, offsets: _Ints, pieces: _Ints | None = None) -> int: ...
    def pad(
        self,
        values: NDArray[Any],
        offsets: _Ints,
        width: int,
        packed: _Ints | None = None,
        pieces: _Ints | None = None,
    ) -> list[NDArray[Any]]: ...
