"""Arrays of equal length, side by side: in a dict, or in a file that holds several."""

import mmap
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from leanfeed._errors import InputError, printable, quote
from leanfeed._schema import Array
from leanfeed._schema.cells import Cells
from leanfeed._schema.objects import as_array, as_times, column_of, is_bfloat16, size_of
from leanfeed._schema.raw import Lists, RawBatch, Values, distinct_names
from leanfeed._sources.source import Jobs, Reading, Source
from leanfeed._system import Room

# Whatever has a length and gives its rows by slices: a list, or any library's array.
Sliceable = Any

_ROW_COPIES = 4


def is_sparse(array: object) -> bool:
    return type(array).__module__.startswith("scipy.sparse")


def row_count(array: Sliceable) -> int:
    return int(array.shape[0] if is_sparse(array) else len(array))


def read_arrays(arrays: Mapping[str, Sliceable], origin: str, room: Room) -> Iterator[RawBatch]:
    """Batches from whatever has a length and gives its rows in order, by slices."""
    rows = _common_length(arrays, origin)
    share = room.block / len(arrays) ** 0.5
    fixed = sum(_row_bytes(array) for array in arrays.values())
    halved = [name for name, array in arrays.items() if is_bfloat16(array)]
    start = 0
    while True:
        room.require(f"{printable(origin)}: one row", _ROW_COPIES * (fixed - room.block))
        stop = min(rows, start + room.rows_of(fixed))
        for array in arrays.values():
            stop = _fitting_stop(array, start, stop, share)
        batch = RawBatch(stop - start, origin, start)
        for name, array in arrays.items():
            batch.values.update(_columns(name, _slice(array, start, stop)))
        batch.types = bfloat16_types(halved, batch)
        yield batch
        if (start := stop) == rows:
            return


def bfloat16_types(names: Iterable[str], batch: RawBatch) -> dict[str, str]:
    """Arrays that came as bfloat16 stay so. Single numbers are like any others."""
    columns = {name: batch.values.get(name) for name in names}
    arrays = (n for n, it in columns.items() if isinstance(it, Lists) or getattr(it, "ndim", 1) > 1)
    return dict.fromkeys(arrays, "bfloat16")


def read_matrix(array: Sliceable, origin: str, room: Room, reading: Reading) -> Iterator[RawBatch]:
    """One array without a name: a table where it is one, and otherwise the field `x`."""
    if is_sparse(array) or len(array.shape) > 2:
        yield from read_arrays({"x": array}, origin, room)
        return
    width = array.shape[1] if len(array.shape) == 2 else 1
    names = reading.names_for(width) or [""] * width
    if len(names) != width:
        raise InputError(f"names= has {len(names):,} names, but {printable(origin)} has {width:,}.")
    positions = {name: n for n, name in enumerate(distinct_names(names))}
    is_records = getattr(array.dtype, "names", None)
    for batch in read_arrays({"" if is_records else "c0": array}, origin, room):
        matrix = batch.values.get("c0")
        if len(array.shape) == 2 and not is_records:
            if not isinstance(matrix, np.ndarray):
                raise InputError(f"{printable(origin)} is a matrix, but not of numbers.")
            batch.values = {}
            batch.types = {}
            batch.grid = matrix
            batch.positions = positions
        yield batch


@dataclass
class ArraySource(Source):
    """A dict of arrays or lists, which names its fields itself, or a single array."""

    arrays: Any
    reading: Reading

    def __post_init__(self) -> None:
        self.named = isinstance(self.arrays, Mapping)
        self.name = "the dict" if self.named else "the array"
        if self.named:
            self.arrays = {str(name): _sliceable(name, a) for name, a in self.arrays.items()}
            self.total = _common_length(self.arrays, self.name)
        else:
            self.arrays = _sliceable("x", self.arrays)
            self.total = row_count(self.arrays)

    def read(self, room: Room, wanted: Collection[str] | None = None) -> Jobs:
        reader = read_arrays if self.named else partial(read_matrix, reading=self.reading)
        for batch in reader(self.arrays, self.name, room):
            self.done = batch.first + batch.rows
            yield batch


def _sliceable(name: object, array: Sliceable) -> Sliceable:
    if is_sparse(array):
        return array.tocsr()
    is_single = isinstance(array, str | bytes | Mapping) or getattr(array, "shape", None) == ()
    if is_single or not (hasattr(array, "__len__") and hasattr(array, "__getitem__")):
        raise InputError(
            f"{quote(name)} must be an array or a list with one entry a row, "
            f"not a {type(array).__name__}."
        )
    return array


def _common_length(arrays: Mapping[str, Sliceable], origin: str) -> int:
    lengths = {row_count(array): name for name, array in reversed(list(arrays.items()))}
    if not lengths:
        raise InputError(f"{printable(origin)} holds no arrays.")
    if len(lengths) > 1:
        counts = ", ".join(f"{quote(name)} has {rows:,}" for rows, name in lengths.items())
        raise InputError(
            f"The arrays in {printable(origin)} must have the same number of rows, but {counts}.\n"
            "Name those that belong together with columns=, if it is a file."
        )
    return int(next(iter(lengths)))


def _row_bytes(array: Sliceable) -> int:
    if is_sparse(array) or not hasattr(array, "shape"):
        return 8
    dtype = getattr(array, "dtype", None)
    size = 256 if getattr(dtype, "kind", "") == "O" else getattr(dtype, "itemsize", 8)
    return int(np.prod(array.shape[1:], dtype=np.int64)) * int(size)


def _fitting_stop(array: Sliceable, start: int, stop: int, size: float) -> int:
    """Where a slice of rows of unequal sizes should end, to hold about `size` bytes."""
    if is_sparse(array):
        sizes = 24 * (array.indptr[start + 1 : stop + 1].astype(np.int64) - array.indptr[start])
        return min(stop, start + max(1, int(np.searchsorted(sizes, size))))
    if isinstance(array, list | tuple) or (isinstance(array, np.ndarray) and array.dtype == "O"):
        total = 0
        for row in range(start, stop):
            if (total := total + size_of(array[row])) > size:
                return max(row, start + 1)
    return stop


def _slice(array: Sliceable, start: int, stop: int) -> Sliceable:
    piece = array.iloc[start:stop] if hasattr(array, "iloc") else array[start:stop]
    if isinstance(array, np.memmap) and array.mode != "c" and hasattr(array, "_mmap"):
        piece = np.array(piece)
        array._mmap.madvise(mmap.MADV_DONTNEED)  # mapped pages count as resident
    return piece


def _columns(name: str, piece: Sliceable) -> Iterator[tuple[str, Values]]:
    if is_sparse(piece):
        piece.sum_duplicates()
        yield name, Lists.sparse(piece.indices, piece.data, piece.indptr, piece.shape[1])
    elif isinstance(piece, list | tuple | range):
        yield name, column_of(name, piece)
    elif hasattr(piece, "to_pylist"):
        from leanfeed._sources.arrow import named_columns

        yield from named_columns(name, piece)
    elif not (piece := as_array(piece)).dtype.names:
        yield name, array_column(name, piece)
    else:
        for member in piece.dtype.names:
            yield from _columns(f"{name}.{member}" if name else member, piece[member])


def array_column(name: str, array: Array) -> Values:
    kind = array.dtype.kind
    if kind in "biufc":
        if kind == "f" and isinstance(array, np.ma.MaskedArray):
            return np.asarray(array.filled(np.nan))
        native = array.astype(array.dtype.newbyteorder("="), copy=False)
        return native if isinstance(native, np.ma.MaskedArray) else np.asarray(native)
    if kind == "M":
        return as_times(array)
    if kind == "m":
        return np.asarray(array / np.timedelta64(1, "s"))
    values = array.tolist()
    if kind == "S" and array.ndim == 1:  # how NumPy and HDF5 have long stored text
        return Cells.of([value.decode("utf-8", "backslashreplace") for value in values])
    return column_of(name, values) if values else Cells.of([])
