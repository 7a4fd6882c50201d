"""Rows for `partial_fit`, a chunk at a time: from a `Dataset`, or from memory."""

import functools
import itertools
import math
import warnings
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from leanfeed._data import Dataset
from leanfeed._errors import DataWarning, InputError, whole_number
from leanfeed._system import MB
from leanfeed.search._cv.fits import Part
from leanfeed.search._inputs.given import read_inputs
from leanfeed.search._inputs.layouts import Layout
from leanfeed.search._inputs.rows import Indices, take, take_params
from leanfeed.search._inputs.stored import StoredRows, column_pieces, roles_in, small_feed

_CHUNK_BYTES = 4 * MB
_CHUNK_ROWS = 65_536


class Stream(Protocol):
    chunk_bytes: int
    weighted: bool

    def training(self, position: Any) -> Iterator[tuple[Part, Any]]:
        """Shuffled chunks without end, each with the position after it. None is the start."""

    def held_out(self) -> Iterator[Part]: ...

    def classes(self) -> NDArray[Any] | None: ...


def stream_of(
    X: Any, y: Any, params: dict[str, Any], chunk_size: int | None, test_size: Any, seed: int
) -> Stream:
    kind = _StoredStream if isinstance(X, Dataset) else _MemoryStream
    return kind(X, y, params, chunk_size, test_size, seed)


def _sizes(rows: int, row_bytes: float, chunk_size: int | None, test_size: Any) -> tuple[int, int]:
    """The rows in a chunk, and those held out. Neither depends on the budget, so nor do scores."""
    if chunk_size is None:
        chunk_size = int(min(max(_CHUNK_BYTES // max(row_bytes, 1), 1), _CHUNK_ROWS))
    chunk = whole_number("chunk_size", chunk_size, 1)
    if test_size is None:
        held = min(math.ceil(rows / 5), max(chunk, 2000))
    elif isinstance(test_size, Integral):
        held = int(test_size)
    else:
        held = math.ceil(rows * float(test_size)) if isinstance(test_size, Real) else 0
    if not 0 < held < rows:
        raise InputError(
            f"test_size={test_size!r} leaves no rows to train on or none to test on, "
            f"with n_samples={rows}. Give a share between 0 and 1, or a number of rows."
        )
    return min(chunk, rows), held


class _MemoryStream:
    def __init__(
        self, X: Any, y: Any, params: dict[str, Any], chunk_size: Any, test_size: Any, seed: int
    ) -> None:
        inputs = read_inputs(X, y, params)
        self._all = Part(inputs.X, inputs.y, inputs.params)
        self._seed = seed
        row_bytes = inputs.rows.bytes_per_row(Layout())
        self._chunk, held = _sizes(inputs.count, row_bytes, chunk_size, test_size)
        self.chunk_bytes = int(self._chunk * row_bytes)
        self.weighted = params.get("sample_weight") is not None
        order = np.random.RandomState(seed).permutation(inputs.count)
        self._test = order[:held]
        self._train = order[held:]

    def training(self, position: int | None) -> Iterator[tuple[Part, int]]:
        steps = math.ceil(len(self._train) / self._chunk)
        first_epoch, skipped = divmod(position or 0, steps)
        for epoch in itertools.count(first_epoch):
            order = np.random.RandomState([self._seed, epoch]).permutation(self._train)
            for step in range(skipped if epoch == first_epoch else 0, steps):
                yield self._part(order, step * self._chunk), epoch * steps + step + 1

    def held_out(self) -> Iterator[Part]:
        return (self._part(self._test, at) for at in range(0, len(self._test), self._chunk))

    def classes(self) -> NDArray[Any] | None:
        return None if self._all.y is None else np.unique(self._all.y)

    def _part(self, order: Indices, start: int) -> Part:
        rows = order[start : start + self._chunk]
        count = len(self._train) + len(self._test)
        whole = self._all
        return Part(
            take(whole.X, rows), take(whole.y, rows), take_params(whole.params, rows, count)
        )


class _StoredStream:
    def __init__(
        self, data: Any, y: Any, params: dict[str, Any], chunk_size: Any, test_size: Any, seed: int
    ) -> None:
        self._roles = roles = roles_in(data, y, params)
        self._params = {name: value for name, value in params.items() if name not in roles.per_row}
        row_bytes = StoredRows(data, roles.features).bytes_per_row(Layout())
        self._chunk, held = _sizes(len(data), row_bytes, chunk_size, test_size)
        self.chunk_bytes = int(self._chunk * row_bytes)
        self._data = data.select(*roles.names)
        self._seed = seed
        self.weighted = "sample_weight" in roles.per_row
        share = held / len(data)
        self._train, self._test = self._data.split(1 - share, share, seed=seed)

    def training(self, position: Any) -> Iterator[tuple[Part, Any]]:
        # Every model is meant to get the same order. The filter lasts only for a worker's task.
        warnings.filterwarnings("ignore", "This feed repeats the order", DataWarning)
        feed = small_feed(self._train, self._chunk, shuffle=True, seed=self._seed)
        if position is not None:
            feed.load_state_dict(position)
        while True:
            for batch in feed:
                yield self._part(batch), feed.state_dict()

    def held_out(self) -> Iterator[Part]:
        return map(self._part, small_feed(self._test, self._chunk, shuffle=False))

    def classes(self) -> NDArray[Any] | None:
        if self._roles.label is None:
            return None
        pieces = map(np.unique, column_pieces(self._data, self._roles.label))
        return functools.reduce(np.union1d, pieces)

    def _part(self, batch: dict[str, Any]) -> Part:
        roles = self._roles
        per_row = {name: batch[field] for name, field in roles.per_row.items()}
        return Part(
            batch[roles.features], roles.label and batch[roles.label], self._params | per_row
        )
