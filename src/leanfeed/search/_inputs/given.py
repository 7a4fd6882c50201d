"""What was passed to `fit`, whether in memory or a `Dataset`, in one form."""

import zlib
from dataclasses import dataclass

import numpy as np
from sklearn.utils import indexable

from leanfeed._data import Dataset
from leanfeed._errors import InputError
from leanfeed.search._foreign import ArrayLike, Params
from leanfeed.search._inputs.rows import MemoryRows, Samples, length
from leanfeed.search._inputs.searched import Searched
from leanfeed.search._inputs.stored import StoredRows, read_column, read_groups


@dataclass
class Inputs:
    """`X` is for splitters, and for a `Dataset` it is only a stand-in of the right length."""

    rows: Samples
    count: int
    X: ArrayLike
    y: ArrayLike
    params: Params


def code_in(X: ArrayLike, y: ArrayLike) -> tuple[object, ...]:
    """What stands for the code that workers will run in order to read the rows."""
    return (X,) if isinstance(X, Dataset) else (type(X), type(y))


def read_inputs(X: ArrayLike, y: ArrayLike, params: Params) -> Inputs:
    X, y = indexable(_computed(X), _computed(y))
    count = length(X)
    if count is None:
        raise InputError(f"X must be array-like or a Dataset, not {type(X).__name__}.")
    params = {name: _computed(value) for name, value in params.items()}
    params |= {
        name: indexable(value)[0] for name, value in params.items() if length(value) == count
    }
    return Inputs(MemoryRows(X), count, X, y, params)


def seed_from_global_state() -> int:
    """A seed that follows `np.random.seed`, without disturbing draws that are yet to be made."""
    return zlib.crc32(repr([np.asarray(part).tolist() for part in np.random.get_state()]).encode())


def stored_inputs(data: Dataset, searched: Searched, params: Params) -> Inputs:
    for name, column in searched.roles.per_row.items():
        read = read_groups if name.endswith("groups") else read_column
        params = params | {name: read(data, column)}
    roles = searched.roles
    labels = read_column(data, roles.label) if roles.label else None
    stand_in = np.broadcast_to(0.0, (len(data), 1))
    return Inputs(stored_rows(data, searched), len(data), stand_in, labels, params)


def stored_rows(data: Dataset, searched: Searched) -> StoredRows:
    gathered, roles = searched.gathered(data)
    return StoredRows(gathered, roles.features)


def _computed(value: ArrayLike) -> ArrayLike:
    return value.compute() if hasattr(value, "__dask_graph__") else value
