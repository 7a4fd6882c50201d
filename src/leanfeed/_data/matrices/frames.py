"""A matrix of features as a table with names and categories, without a copy of its numbers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from leanfeed._data.matrices.features import Feature, Spelling
from leanfeed._errors import require
from leanfeed._schema import Array, Strings

if TYPE_CHECKING:
    import pyarrow as pa
    from pandas import DataFrame


def as_pandas(matrix: Array, columns: Sequence[Feature], spelled: Spelling = str) -> "DataFrame":
    pandas = require("pandas", "pandas")
    by_name = {}
    for values, feature in zip(matrix.T, columns, strict=True):
        if feature.words is not None:
            codes = np.nan_to_num(values, nan=-1).astype(np.int32)
            values = pandas.Categorical.from_codes(codes, as_typed(feature.words))
        by_name[spelled(feature.name)] = values
    return pandas.DataFrame(by_name, copy=False)


def as_typed(words: Strings) -> list[str] | list[int]:
    """Categories that are all whole numbers, as a user's own DataFrame would have them."""
    listed = list(words)
    if all(it.removeprefix("-").isdecimal() and it == str(int(it[:19])) for it in listed):
        return [int(word) for word in listed]
    return listed


def as_arrow(matrix: Array, columns: Sequence[Feature], spelled: Spelling = str) -> "pa.Table":
    """Built from buffers, since `pyarrow.array` imports pandas."""
    import pyarrow as pa

    def plain(values: Array, present: Array | None = None) -> "pa.Array":
        bits = None if present is None else pa.py_buffer(np.packbits(present, bitorder="little"))
        buffers = [bits, pa.py_buffer(np.ascontiguousarray(values))]
        return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)

    arrays = []
    for values, feature in zip(matrix.T, columns, strict=True):
        if feature.words is None:
            arrays.append(plain(values))
            continue
        ragged = feature.words.ragged
        buffers = map(pa.py_buffer, (ragged.offsets.astype(np.int32), ragged.values))
        words = pa.StringArray.from_buffers(len(ragged), *buffers)
        codes = plain(np.nan_to_num(values).astype(np.int32), values == values)
        arrays.append(pa.DictionaryArray.from_arrays(codes, words, safe=False))
    return pa.Table.from_arrays(arrays, [spelled(feature.name) for feature in columns])
