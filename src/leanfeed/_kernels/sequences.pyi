import numpy as np
from numpy.typing import NDArray

_Ints = NDArray[np.int64]

def cut_by_cells(widths: _Ints, cells: int) -> _Ints: ...
def fill_rows(lengths: _Ints, capacity: int, look: int) -> tuple[_Ints, _Ints]: ...
