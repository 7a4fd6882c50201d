from typing import Any

from numpy.typing import NDArray

def split(
    text: NDArray[Any], starts: NDArray[Any], ends: NDArray[Any], characters: bool = False
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The starts and ends of the cells' words or characters, and how many each cell has.

    Words are those of `str.split()`. This takes up to 8 bytes for each byte of the cells.
    """
