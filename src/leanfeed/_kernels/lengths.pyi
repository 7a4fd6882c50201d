from typing import Any

import numpy as np
from numpy.typing import NDArray

_Ints = NDArray[np.int64]

RECORD_ROWS: int

def locate(records: NDArray[Any], rows: _Ints, firsts: _Ints, lengths: _Ints) -> None: ...
