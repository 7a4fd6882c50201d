from typing import Any

from numpy.typing import NDArray

def split_records(
    text: NDArray[Any],
    at: int,
    final: bool,
    separator: bytes,
    quote: int,
    escape: int,
    newline: int,
    header: bytes,
    lacking: int,
    spare: int,
    starts: NDArray[Any],
    ends: NDArray[Any],
    places: NDArray[Any],
) -> tuple[int, int, int, int, int, list[tuple[int, int, int, int]]]:
    """Fill `starts` and `ends`, both (rows, width), with the cells of `text[at:]`.

    Cells lose their padding and quotes, and escapes are undone in place. `quote` and `escape` are
    byte values, or -1; the separator b" " means any run of spaces and tabs. A record may lack its
    last `lacking` cells, or end in `spare` more that are empty.
    `places` gets each row's line (from 0), start and end.

    Returns the rows filled, where to go on, the lines passed, the counts of fillers (bare
    separators, or `header` again) and of rows that lacked cells, and the records that don't fit,
    as (line, start, end, cells), where 0 cells means a stray quote.
    A last line without an end is read only if `final`.
    """

def gather(text: NDArray[Any], starts: NDArray[Any], ends: NDArray[Any], out: NDArray[Any]) -> None:
    """Copy the cells into `out`, end to end."""

def is_ascii(text: NDArray[Any]) -> bool: ...
