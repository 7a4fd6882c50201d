"""Rows for `partial_fit`, a chunk at a time: from a `Dataset`, or from memory."""

import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from numbers import Integral, Real
from typing import Any, Protocol, TypeAlias

import numpy as np

from leanfeed._data import Dataset
from leanfeed._errors import DataWarning, InputError, whole_number
from leanfeed._schema import Array
from leanfeed._statistics import Classes
from leanfeed._system import MB
from leanfeed._views.refitting import refitted
from leanfeed._views.splitting import split
from leanfeed.search._inputs.given import read_inputs
from leanfeed.search._inputs.layouts import MatrixLayout
from leanfeed.search._inputs.rows import Examples, Indices, take, take_params
from leanfeed.search._inputs.searched import Searched
from leanfeed.search._inputs.stored import StoredRows, column_pieces, small_feed

Position: TypeAlias = Any  # a stream's own mark: a count of chunks, or a feed's state
_Sizes = Callable[[int, float], tuple[int, int]]

_CHUNK_BYTES = 4 * MB
_CHUNK_ROWS = 65_536


class ChunkStream(Protocol):
    chunk_bytes: int
    weighted: bool

    def training(self, position: Position) -> Iterator[tuple[Examples, Position]]:
        """Shuffled chunks without end, each with the position after it. None is the start."""

    def held_out(self) -> Iterator[Examples]: ...

    def classes(self) -> Array | None: ...


def stream_of(
    given: Examples,
    searched: Searched | None,
    chunk_size: int | None,
    test_size: float | None,
    seed: int,
) -> ChunkStream:
    sizes = partial(_sizes, chunk_size, test_size)
    if searched is None:
        return _MemoryStream(given, sizes, seed)
    return _StoredStream(given, searched, sizes, seed)


def _sizes(
    chunk_size: int | None, test_size: object, rows: int, row_bytes: float
) -> tuple[int, int]:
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
    def __init__(self, given: Examples, sizes: _Sizes, seed: int) -> None:
        inputs = read_inputs(given.X, given.y, given.params)
        self._all = Examples(inputs.X, inputs.y, inputs.params)
        self._seed = seed
        row_bytes = inputs.rows.bytes_per_row(MatrixLayout())
        self._chunk, held = sizes(inputs.count, row_bytes)
        self.chunk_bytes = int(self._chunk * row_bytes)
        self.weighted = given.params.get("sample_weight") is not None
        order = np.random.RandomState(seed).permutation(inputs.count)
        self._test = order[:held]
        self._train = order[held:]

    def training(self, position: int | None) -> Iterator[tuple[Examples, int]]:
        steps = math.ceil(len(self._train) / self._chunk)
        first_epoch, skipped = divmod(position or 0, steps)
        for epoch in itertools.count(first_epoch):
            order = np.random.RandomState([self._seed, epoch]).permutation(self._train)
            for step in range(skipped if epoch == first_epoch else 0, steps):
                yield self._part(order, step * self._chunk), epoch * steps + step + 1

    def held_out(self) -> Iterator[Examples]:
        return (self._part(self._test, at) for at in range(0, len(self._test), self._chunk))

    def classes(self) -> Array | None:
        return None if self._all.y is None else np.unique(self._all.y)

    def _part(self, order: Indices, start: int) -> Examples:
        rows = order[start : start + self._chunk]
        count = len(self._train) + len(self._test)
        whole = self._all
        return Examples(
            take(whole.X, rows), take(whole.y, rows), take_params(whole.params, rows, count)
        )


class _StoredStream:
    def __init__(self, given: Examples, searched: Searched, sizes: _Sizes, seed: int) -> None:
        data, roles = searched.gathered(given.X)
        self._roles = roles
        self._params = {name: it for name, it in given.params.items() if name not in roles.per_row}
        row_bytes = StoredRows(data, roles.features).bytes_per_row(MatrixLayout())
        self._chunk, held = sizes(len(data), row_bytes)
        self.chunk_bytes = int(self._chunk * row_bytes)
        self._data = data.select(*roles.names)
        self._seed = seed
        self.weighted = "sample_weight" in roles.per_row
        share = held / len(data)
        view = self._data._view
        sides = split(view, [1 - share, share], seed, True, None, None)
        honest = refitted(view, sides[0].choice)
        self._train, self._test = (Dataset(honest.take(side.choice)) for side in sides)

    def training(self, position: Position) -> Iterator[tuple[Examples, Position]]:
        # Every model is meant to get the same order. The filter lasts only for a worker's task.
        warnings.filterwarnings("ignore", "This feed repeats the order", DataWarning)
        feed = small_feed(self._train, self._chunk, shuffle=True, seed=self._seed)
        if position is not None:
            feed.load_state_dict(position)
        while True:
            for batch in feed:
                yield self._part(batch), feed.state_dict()

    def held_out(self) -> Iterator[Examples]:
        return map(self._part, small_feed(self._test, self._chunk, shuffle=False))

    def classes(self) -> Array | None:
        if self._roles.label is None:
            return None
        found = Classes()
        dtypes = set()
        for piece in column_pieces(self._data, self._roles.label):
            found.add(piece)
            dtypes.add(piece.dtype)
        return np.array(found.values, np.result_type(*dtypes))

    def _part(self, batch: dict[str, Array]) -> Examples:
        roles = self._roles
        per_row = {name: batch[field] for name, field in roles.per_row.items()}
        labels = batch[roles.label] if roles.label else None
        return Examples(batch[roles.features], labels, self._params | per_row)
