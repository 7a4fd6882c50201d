import numpy as np
from numpy.typing import NDArray

def resize(
    image: NDArray[np.uint8],
    box: tuple[float, float, float, float],
    out: NDArray[np.uint8],
    mirrored: bool,
) -> None: ...
