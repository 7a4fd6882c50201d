"""Taking rows from what the user passed as X: arrays, frames, sparse matrices or lists."""

import mmap
import sys
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy import sparse
from sklearn.utils import _safe_indexing as safe_indexing  # public, despite its name

from leanfeed._system import MB
from leanfeed.search._foreign import ArrayLike, Params
from leanfeed.search._inputs.layouts import MatrixLayout
from leanfeed.search._scheduling.shared import Order, Space

Indices = NDArray[np.intp]
TrainAndTest = tuple[ArrayLike, ArrayLike]

_CHUNK = 1 * MB


@dataclass
class Examples:
    """Some rows with their labels, and the parameters that go with them."""

    X: ArrayLike
    y: ArrayLike
    params: Params

    @property
    def arguments(self) -> tuple[ArrayLike, ...]:
        return (self.X,) if self.y is None else (self.X, self.y)


class Samples(Protocol):
    """The features of a search, wherever they are."""

    def split(
        self, train: Indices, test: Indices, layout: MatrixLayout, space: Space
    ) -> TrainAndTest: ...

    def whole(self, layout: MatrixLayout) -> ArrayLike: ...

    def bytes_per_row(self, layout: MatrixLayout) -> float: ...

    def in_place(self, layout: MatrixLayout) -> bool:
        """Whether `split` writes straight into its space, without a private copy on the way."""


class MemoryRows:
    def __init__(self, X: ArrayLike) -> None:
        self._X = X

    def split(
        self, train: Indices, test: Indices, layout: MatrixLayout, space: Space
    ) -> TrainAndTest:
        X = self._X
        if not layout.pairwise:
            return self._take(train, layout, space), self._take(
                test, MatrixLayout(layout.dtype), space
            )
        if not hasattr(X, "shape") or X.shape[0] != X.shape[1]:
            raise ValueError("X should be a square kernel matrix, as an array or a sparse matrix.")
        return space.adopt(X[np.ix_(train, train)]), space.adopt(X[np.ix_(test, train)])

    def whole(self, layout: MatrixLayout) -> ArrayLike:
        X = self._X
        if self._converts(layout) and getattr(X, "dtype", None) != layout.dtype:
            return self._take(np.arange(len(X)), layout, Space())
        return X

    def bytes_per_row(self, layout: MatrixLayout) -> float:
        X = self._X
        count = max(length(X) or 0, 1)
        if self._converts(layout):
            return float(X.shape[1] * np.dtype(layout.dtype).itemsize)
        if sparse.issparse(X):
            return float(X.data.nbytes + X.indices.nbytes + X.indptr.nbytes) / count
        if _is_frame(X):
            return float(X.memory_usage(index=False).sum()) / count
        if isinstance(X, list | tuple):
            sample = X[:: max(count // 100, 1)]
            size = sum(len(row) if isinstance(row, str) else 8 for row in sample)
            return size / max(len(sample), 1)
        return float(getattr(X, "nbytes", 0)) / count

    def _converts(self, layout: MatrixLayout) -> bool:
        X = self._X
        if layout.dtype is None or not (_is_array(X) or _is_frame(X)) or X.ndim != 2:
            return False
        dtypes = [X.dtype] if _is_array(X) else X.dtypes
        return all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in dtypes)

    def in_place(self, layout: MatrixLayout) -> bool:
        return self._target(layout) is not None

    def _target(self, layout: MatrixLayout) -> tuple[DTypeLike, Order] | None:
        """The type and order of the one matrix that rows can be gathered in, if there is one."""
        X = self._X
        if self._converts(layout):
            return np.dtype(layout.dtype), layout.order
        if _is_array(X) and X.ndim == 2:
            return X.dtype, "C"
        if self._converts(MatrixLayout("float64")) and len(X) and X.dtypes.nunique() == 1:
            # Sums round by the order, so it must be the one that pandas' own indexing gives.
            sample = safe_indexing(X, np.zeros(2, np.intp)).to_numpy()
            return sample.dtype, "C" if sample.flags.c_contiguous else "F"
        return None

    def _take(self, rows: Indices, layout: MatrixLayout, space: Space) -> ArrayLike:
        X = self._X
        if (target := self._target(layout)) is None:
            return space.adopt(safe_indexing(X, rows))
        dtype, order = target
        taken = space.empty((len(rows), X.shape[1]), dtype, order)
        step = max(_CHUNK // max(8 * X.shape[1], 1), 16)
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            taken[start : start + step] = X[some] if _is_array(X) else X.take(some).to_numpy(dtype)
            _release_pages(X)
        if _is_array(X):
            return taken
        return type(X)(taken, index=X.index[rows], columns=X.columns, copy=False)


def length(value: ArrayLike) -> int | None:
    """The number of rows of an array-like, and None for anything else."""
    shape = getattr(value, "shape", None)
    if shape is not None:
        return int(shape[0]) if len(shape) else None
    if isinstance(value, str | bytes | dict | set):
        return None
    if hasattr(value, "__len__"):
        return len(value)
    return length(np.asarray(value)) if hasattr(value, "__array__") else None


def take(value: ArrayLike, rows: Indices) -> ArrayLike:
    return None if value is None else safe_indexing(value, rows)


def take_params(params: Params, rows: Indices, count: int) -> Params:
    """Parameters for some of `count` rows: those with a value for each row are sliced."""
    return {
        name: take(value, rows) if length(value) == count else value
        for name, value in params.items()
    }


def _is_array(X: ArrayLike) -> bool:
    return type(X) in (np.ndarray, np.memmap)


def _is_frame(X: ArrayLike) -> bool:
    return type(X) is getattr(sys.modules.get("pandas"), "DataFrame", None)


def _release_pages(X: ArrayLike) -> None:
    """The pages of a mapped file count as resident for as long as they stay mapped."""
    if isinstance(X, np.memmap) and X.mode != "c":
        base: object = X
        while isinstance(base, np.ndarray):
            base = base.base
        if isinstance(base, mmap.mmap):
            base.madvise(mmap.MADV_DONTNEED)
