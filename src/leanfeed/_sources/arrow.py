"""Arrow arrays as columns. Buffers are read directly, since `to_numpy` would import pandas."""

import re
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from leanfeed._errors import Error, InputError, quote
from leanfeed._files import scratch_file
from leanfeed._schema import Array
from leanfeed._schema.cells import Cells
from leanfeed._schema.nested import NULL, Levels, all_missing
from leanfeed._schema.objects import MOST_NESTING, as_json, as_times, column_of, spell
from leanfeed._schema.raw import Lists, RawBatch, Values, distinct_names, null_lists
from leanfeed._schema.spelling import GAP
from leanfeed._schema.zones import zoned
from leanfeed._sources.opening.inputs import damaged
from leanfeed._system import Room

_GRID_FROM = 64  # columns of numbers; more than this are copied in one call
_IN_GRID = frozenset(
    pa.type_for_alias(name).id for name in ("f4", "f8", "i1", "i2", "i4", "u1", "u2", "u4")
)
_BLOCKS = 1.9  # to a batch: typed values are copied half as often as text is
_SPOOL_BUFFER = 1 << 18
_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_LIST_TYPES = (
    *(pa.ListType, pa.LargeListType, pa.FixedSizeListType),
    *(pa.ListViewType, pa.LargeListViewType),
)
is_a = pa.types


def pool() -> pa.MemoryPool:
    """Arrow's default allocator keeps what is freed, so it can't keep a budget."""
    return pa.system_memory_pool()


@contextmanager
def naming_faults(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, struct.error) as error:
        if isinstance(error, Error | MemoryError) or getattr(error, "errno", None):
            raise
        raise damaged(name, kind, error) from None


def batch_rows(room: Room, row_bytes: float, columns: int, idle: int = 0) -> int:
    """Rows to ask for. Each column of a batch has a fixed cost, so wide tables get more.

    `idle` bytes are set aside, but for something that is done before the batches are made.
    """
    roomy = int(min(4 * columns, (room.spare / 12 + idle / 2) / max(row_bytes, 1), 2048))
    return max(room.rows_of(row_bytes / _BLOCKS), roomy)


def batch_of(arrays: pa.RecordBatch, origin: str, first: int = 0) -> RawBatch:
    """A `pyarrow.RecordBatch` as a batch."""
    batch = RawBatch(arrays.num_rows, origin, first)
    names = distinct_names(arrays.schema.names)
    types = arrays.schema.types
    plain = [n for n, kind in enumerate(types) if kind.id in _IN_GRID]
    if len(plain) > _GRID_FROM and batch.rows:
        numbers = arrays.select(plain).to_tensor(null_to_nan=True, memory_pool=pool())
        batch.grid = np.asarray(memoryview(numbers))
        batch.positions = {names[n]: position for position, n in enumerate(plain)}
    order = []
    for n, name in enumerate(names):
        if name in batch.positions:
            order.append(name)
            continue
        for leaf, array in _leaves(name, arrays.column(n)):
            while leaf != name and (leaf in names or leaf in batch.values):
                leaf += "_"
            batch.values[leaf] = values = _values(leaf, array)
            order.append(leaf)
            if isinstance(values, Lists) and array.null_count:
                batch.notes[null_lists(leaf)] += array.null_count
    batch.order = order
    return batch


def empty_batch(schema: pa.Schema, origin: str) -> RawBatch:
    """No rows, but the columns and their types."""
    arrays = [pa.nulls(0, kind, memory_pool=pool()) for kind in schema.types]
    return batch_of(pa.RecordBatch.from_arrays(arrays, schema=schema), origin)


def named_columns(name: str, column: pa.Array | pa.ChunkedArray) -> Iterator[tuple[str, Values]]:
    """An array, chunked or not, as a column, or as one for each member of a struct."""
    if message := unclear_axes(name, column.type):
        raise InputError(message)
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks(pool())
    return ((leaf, _values(leaf, array)) for leaf, array in _leaves(name, column))


def unclear_axes(name: str, kind: pa.DataType) -> str:
    """Why tensors can't be read, if their permutation differs from its inverse.

    Arrow's specification means the one, and pyarrow writes the other for a NumPy array.
    """
    while isinstance(kind, _LIST_TYPES):
        kind = kind.value_type
    axes = kind.permutation if isinstance(kind, pa.FixedShapeTensorType) else None
    if not axes or [axes[axis] for axis in axes] == sorted(axes):
        return ""
    return (
        f"Column {quote(name)} has tensors with the permutation {axes}, which some writers mean "
        "forwards and others backwards.\nMake them from np.ascontiguousarray(tensors), or leave "
        "the column out with exclude=."
    )


def side_by_side(
    groups: Sequence[Callable[[], Iterable[pa.RecordBatch]]],
) -> Iterator[pa.RecordBatch]:
    """Join record batches of the same rows and different columns.

    Each group is read to its end, onto disk, before the next starts. So only one group's
    decoders are ever in memory.
    """
    with (
        scratch_file() as spool,
        pa.BufferedOutputStream(pa.PythonFile(spool, "w"), _SPOOL_BUFFER, pool()) as sink,
    ):
        spans = []
        for group in groups:
            start = sink.tell()
            writer = None
            for arrays in group():
                writer = writer or pa.ipc.new_stream(sink, arrays.schema)
                writer.write_batch(arrays)
            if writer is None:
                return
            writer.close()
            spans.append((start, sink.tell() - start))
        sink.flush()
        source = pa.PythonFile(spool, "r")
        readers = [pa.ipc.open_stream(source.get_stream(*span)) for span in spans]
        names = [name for reader in readers for name in reader.schema.names]
        for pieces in zip(*readers, strict=True):
            # By way of structs, no Python object is made for each column.
            structs = pa.table([piece.to_struct_array() for piece in pieces], [""] * len(pieces))
            yield from structs.flatten(pool()).rename_columns(names).to_batches()


def _leaves(name: str, array: pa.Array, depth: int = 0) -> Iterator[tuple[str, pa.Array]]:
    if depth > MOST_NESTING:
        raise InputError(f"Column {quote(name)} is nested deeper than the limit of {MOST_NESTING}.")
    if is_a.is_struct(array.type):
        for field, member in zip(array.type, array.flatten(pool()), strict=True):
            yield from _leaves(f"{name}.{field.name}", member, depth + 1)
    else:
        yield name, array


def _values(name: str, array: pa.Array) -> Values:
    kind = array.type
    if is_a.is_integer(kind) or is_a.is_floating(kind) or is_a.is_boolean(kind):
        return _numbers(array)
    if is_a.is_null(kind):
        return None
    if is_a.is_string_view(kind) or is_a.is_binary_view(kind) or is_a.is_fixed_size_binary(kind):
        wider = pa.large_string() if is_a.is_string_view(kind) else pa.large_binary()
        return _cells(array.cast(wider, memory_pool=pool()))
    if kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return _cells(array)
    if is_a.is_dictionary(kind):
        return _decoded(name, array)
    if is_a.is_decimal(kind):
        return _decimals(name, array)
    if is_a.is_timestamp(kind) or is_a.is_date(kind) or is_a.is_duration(kind):
        return _times(array)
    if _is_block(kind):
        return _block(array)
    if getattr(kind, "extension_name", None) == "arrow.variable_shape_tensor":
        return _uneven_tensors(name, array)
    if isinstance(kind, pa.BaseExtensionType):
        return _values(name, array.storage)
    if _is_numeric(kind):
        return _lists(array)
    if is_a.is_nested(kind):
        return Cells.of([as_json(name, value) for value in array.to_pylist()], "json")
    return column_of(name, array.to_pylist())


def _bits(buffer: pa.Buffer | None, array: pa.Array) -> NDArray[np.bool_]:
    skip = array.offset % 8
    stop = -(-(array.offset + len(array)) // 8)
    packed = np.frombuffer(buffer or b"", np.uint8)[array.offset // 8 : stop]
    return np.unpackbits(packed, bitorder="little")[skip : skip + len(array)].view(np.bool_)


def _gaps(array: pa.Array) -> NDArray[np.bool_] | None:
    return ~_bits(array.buffers()[0], array) if array.null_count else None


def _raw(array: pa.Array, dtype: DTypeLike, more: int = 0) -> Array:
    if not len(array):
        return np.zeros(more, dtype)
    size = np.dtype(dtype).itemsize
    return np.frombuffer(array.buffers()[1], dtype, len(array) + more, array.offset * size)


def _numbers(array: pa.Array) -> Array:
    kind = array.type
    if is_a.is_boolean(kind):
        values = _bits(array.buffers()[1], array)
    else:
        letter = "f" if is_a.is_floating(kind) else "i" if is_a.is_signed_integer(kind) else "u"
        values = _raw(array, f"{letter}{kind.bit_width // 8}")
    return _with_gaps(values, _gaps(array))


def _with_gaps(values: Array, gaps: NDArray[np.bool_] | None) -> Array:
    if gaps is None:
        return values
    if values.dtype.kind == "f":
        return np.where(gaps, np.nan, values)
    return np.ma.MaskedArray(np.asarray(values), gaps)


def _cells(array: pa.Array) -> Cells:
    is_large = array.type in (pa.large_string(), pa.large_binary())
    offsets = _raw(array, np.int64 if is_large else np.int32, more=1)
    if offsets[-1] - offsets[0] >= 2**31:
        raise InputError("One batch holds more than 2 GiB of text. Give smaller batches.")
    text = np.frombuffer(array.buffers()[2] or b"", np.uint8)
    is_text = array.type in (pa.string(), pa.large_string())
    cells = Cells.between(text, offsets, "text" if is_text else "bytes")
    gaps = _gaps(array)
    return cells if gaps is None else cells.emptied(gaps)


def _decoded(name: str, array: pa.Array) -> Values:
    """A dictionary column as categories, without copying any string."""
    values = _values(name, array.dictionary) if len(array.dictionary) else Cells.of([None])
    if not isinstance(values, Cells):
        values = Cells.of([None if v is None else spell(v) for v in array.dictionary.to_pylist()])
    codes = np.asarray(_numbers(array.indices))
    gaps = _gaps(array.indices)
    cells = values[codes] if gaps is None else values[np.where(gaps, 0, codes)].emptied(gaps)
    return replace(cells, holds="category") if cells.holds == "text" else cells


def _decimals(name: str, array: pa.Array) -> Values:
    kind = array.type
    gaps = _gaps(array)
    if kind.byte_width >= 8 and 0 <= kind.scale <= 22:
        words = _raw(array, (np.int64, (kind.byte_width // 8,)))
        digits = words[:, 0] if gaps is None else np.where(gaps, 0, words[:, 0])
        fits = (words[:, 1:] == words[:, :1] >> 63).all(axis=1)
        if (fits if gaps is None else fits | gaps).all():
            if kind.scale == 0:
                return _with_gaps(digits, gaps)
            if (np.abs(digits) <= 2**53).all():  # so that there is only one rounding
                return _with_gaps(digits / 10.0**kind.scale, gaps)
    return np.array(array.to_pylist(), np.float64)


def _times(array: pa.Array) -> Array:
    kind = array.type
    gaps = _gaps(array)
    ticks = _raw(array, f"i{kind.bit_width // 8}").astype(np.int64)
    if is_a.is_duration(kind):
        return _with_gaps(ticks / _TICKS[kind.unit], gaps)
    if gaps is not None:
        ticks[gaps] = GAP
    unit = kind.unit if is_a.is_timestamp(kind) else "D" if is_a.is_date32(kind) else "ms"
    zone = kind.tz if is_a.is_timestamp(kind) else None
    return zoned(as_times(ticks.view(f"datetime64[{unit}]")), zone)


def _is_block(kind: pa.DataType) -> bool:
    """Whether a type is a number, or an array of numbers of fixed shape."""
    if is_a.is_fixed_size_list(kind) or isinstance(kind, pa.FixedShapeTensorType):
        return _is_block(kind.value_type)
    return bool(is_a.is_integer(kind) or is_a.is_floating(kind) or is_a.is_boolean(kind))


def _is_numeric(kind: pa.DataType) -> bool:
    """Whether a type is lists of numbers, to any depth. Empty lists may have no type of item."""
    if isinstance(kind, _LIST_TYPES) and not is_a.is_map(kind):
        return is_a.is_null(kind.value_type) or _is_numeric(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType) and not _is_block(kind):
        return _is_numeric(kind.storage_type)
    return _is_block(kind)


def _block(array: pa.Array) -> Array:
    """What is missing is NaN among floats, and masked among whole numbers."""
    kind = array.type
    if isinstance(kind, pa.FixedShapeTensorType):
        stored = _block(array.storage).reshape(len(array), *kind.shape)
        axes = kind.permutation or range(len(kind.shape))
        return stored.transpose(0, *(axis + 1 for axis in axes))
    if not is_a.is_fixed_size_list(kind):
        return _numbers(array)
    size = kind.list_size
    inner = _block(array.values.slice(array.offset * size, len(array) * size))
    values = inner.reshape(len(array), size, *inner.shape[1:])
    if (gaps := _gaps(array)) is None:
        return values
    rows = gaps.reshape(-1, *[1] * (values.ndim - 1))
    return _with_gaps(values, rows | np.ma.getmaskarray(values))


def _lists(array: pa.Array) -> Lists | Cells:
    lengths = []
    while not (_is_block(array.type) or is_a.is_null(array.type)):
        if isinstance(array.type, pa.BaseExtensionType):
            array = array.storage
        level, array = _items(array)
        lengths.append(level)
    values = all_missing(len(array)) if is_a.is_null(array.type) else _block(array)
    whole = Levels.of_array(values) if len(lengths) > 1 else None
    if whole is None or not values.size:
        return Levels(lengths, values).column()
    return Levels([*lengths, *whole.lengths[1:]], whole.values).column()


def _items(array: pa.Array) -> tuple[Array, pa.Array]:
    """The lengths of lists, and their items end to end."""
    kind = array.type
    gaps = _gaps(array)
    if is_a.is_list(kind) or is_a.is_large_list(kind):
        offsets = _raw(array, np.int64 if is_a.is_large_list(kind) else np.int32, more=1)
        lengths = np.diff(offsets).astype(np.int64)
        if gaps is None or not lengths[gaps].any():
            items = array.values.slice(offsets[0], offsets[-1] - offsets[0])
            return lengths if gaps is None else np.where(gaps, NULL, lengths), items
    elif is_a.is_fixed_size_list(kind):
        lengths = np.full(len(array), kind.list_size)
    else:
        lengths = _numbers(array.sizes).astype(np.int64)
    return lengths if gaps is None else np.where(gaps, NULL, lengths), array.flatten()


def _uneven_tensors(name: str, array: pa.Array) -> Values:
    # pyarrow has no attribute for this type's permutation.
    found = re.search(r"permutation=\[([\d,]+)]", str(array.type))
    axes = tuple(map(int, found[1].split(","))) if found else None
    numbers, shapes = array.storage.flatten(pool())
    lengths, items = _items(numbers)
    pieces = np.split(_block(items), np.maximum(lengths, 0).cumsum()[:-1])
    rows = zip(pieces, shapes.to_pylist(), strict=False)
    tensors = [shape and piece.reshape(shape).transpose(axes) for piece, shape in rows]
    return column_of(name, tensors, stack=False)
