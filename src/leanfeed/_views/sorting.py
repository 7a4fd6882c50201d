"""`sort`: each row becomes bytes that order as its values do, and runs of those are merged."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

import numpy as np

from leanfeed._columns import ColumnType, type_of
from leanfeed._errors import InputError, quote
from leanfeed._feeding.budget import DEFAULT_BUDGET
from leanfeed._files import scratch_folder
from leanfeed._schema import Array
from leanfeed._store import Index
from leanfeed._system import MB, as_part_of, too_small, trim
from leanfeed._views.filtering import warn_of_freezing
from leanfeed._views.keys import single
from leanfeed._views.names import find_clearly
from leanfeed._views.positions import Sorted
from leanfeed._views.view import View, rows_in
from leanfeed._views.words import Words

_BATCH_BYTES = MB // 4  # of keys
_MOST_BATCH_ROWS = 8192
_WORKING_BYTES = 6 * MB  # for making a batch's keys, and the code that is paged in
_MOST_RUNS = 64  # that are merged at once
_SIGN = np.uint64(1 << 63)
_EXACT_DIGITS = 15
_LEAST_TO_SCAN = 6 * MB


def sort(view: View, names: Sequence[str], memory: int | None) -> View:
    kinds = {name: type_of(find_clearly(view.schema, name), view.schema) for name in names}
    warn_of_freezing(view, "sort")
    chosen = view.select(names)
    keys = [_Key(name, kind, chosen, memory) for name, kind in kinds.items()]
    width = sum(key.width for key in keys) + 8
    rows = max(1, min(_BATCH_BYTES // width, _MOST_BATCH_ROWS))

    feed = chosen.passes(rows, DEFAULT_BUDGET << 10).enough()
    fixed = _WORKING_BYTES + sum(key.held for key in keys)
    least = 2 * feed + fixed + max(MB, 8 * _MOST_RUNS * width)
    budget = memory or max(DEFAULT_BUDGET, 2 * least)
    if budget < least:
        raise too_small("Sorting", least, budget)
    reading = 2 * feed + (budget - least) // 8
    # A merge holds its runs' buffers, their rows again in order, and the positions in those.
    run_rows = (budget - reading - fixed) // (4 * width)

    def records() -> Iterator[Array]:
        start = 0
        for batch in chosen.passes(rows, reading):
            parts = [key.bytes_of(single(batch, key.name, view)) for key in keys]
            positions = np.arange(start, start := start + rows_in(batch), dtype=np.uint64)
            yield np.hstack([*parts, _big_endian(positions)]).view(f"S{width}").ravel()

    ordered = _in_order(records(), np.dtype(f"S{width}"), min(run_rows, max(len(view), 1)))
    positions = (it.view(np.uint8).reshape(-1, width)[:, -8:].copy().view(">i8") for it in ordered)
    index = Index.of(view.store, len(view), (it.ravel() for it in positions))
    trim()
    return view.take(Sorted(index, len(view)))


def _longest_text(view: View, name: str, memory: int | None) -> int:
    """In bytes. A budget that is too small to sort in gets to know it too, for its refusal."""
    with as_part_of(memory, lambda part: 2 * part):
        batches = view.select([name]).passes(memory=memory and max(memory // 2, _LEAST_TO_SCAN))
        texts = (text for batch in batches for text in single(batch, name, view))
        return max((len(text.encode()) for text in texts), default=0)


class _Key:
    """One column as `width` bytes a row, with the missing last. `held` is what its words take."""

    def __init__(self, name: str, kind: ColumnType, view: View, memory: int | None) -> None:
        self.name = name
        self._kind = kind
        self._words = Words(name, kind)
        self._letters = 0
        self.held = 0
        if kind.buckets or kind.is_cut:
            raise InputError(
                f"The column {quote(name)} lost values when it was packed, so it has no order.\n"
                "Pack it without hash=, max_categories= and min_count=."
            )
        if not (kind.is_number or kind.is_time or kind.is_coded or kind.is_text):
            raise InputError(
                f"{quote(name)} holds {kind.name} values.\n"
                "Sort by single columns of numbers, words or times."
            )
        if kind.values is not None:
            self._letters = int(kind.values.ragged.lengths.max(initial=1))
            self.held = kind.values.ragged.values.nbytes + 32 * len(kind.values)
        elif kind.is_text:
            self._letters = _longest_text(view, name, memory) or 1
        self._by_number = not self._letters or self._words.all_numbers
        if self._by_number and self._letters <= _EXACT_DIGITS:
            self._letters = 0
        self.width = 1 + self._letters + (8 if self._by_number else 0)

    def bytes_of(self, values: Array) -> Array:
        places = None
        if self._kind.is_coded:
            values, places = np.unique(values, return_inverse=True)
            values = self._words.decoded(values)
        is_words = self._kind.is_coded or self._kind.is_text
        missing = values == "" if is_words else self._kind.is_missing(values)
        parts = [missing.astype(np.uint8)[:, None]]
        if self._by_number:
            numbers = self._words.numbers(values) if is_words else values
            parts.append(_big_endian(np.where(missing, np.uint64(0), _unsigned(numbers))))
        if self._letters:
            texts = np.array([text.encode() for text in values.tolist()], f"S{self._letters}")
            parts.append(texts.view(np.uint8).reshape(len(texts), -1))
        return np.hstack(parts) if places is None else np.hstack(parts)[places]


def _unsigned(values: Array) -> Array:
    """Numbers or times as uint64, in the same order."""
    if values.dtype.kind == "f":
        bits = (values.astype(np.float64) + 0.0).view(np.uint64)  # -0.0 is 0.0
        return np.where(bits & _SIGN, ~bits, bits | _SIGN)
    if values.dtype.kind in "ub":
        return values.astype(np.uint64)
    return values.astype(np.int64).view(np.uint64) ^ _SIGN


def _big_endian(numbers: Array) -> Array:
    return numbers.astype(">u8").view(np.uint8).reshape(-1, 8)


def _in_order(pieces: Iterable[Array], dtype: np.dtype[np.bytes_], most: int) -> Iterator[Array]:
    """Records that all differ, sorted with `most` of them in memory, twice over."""
    with tempfile.TemporaryFile(dir=scratch_folder()) as file:
        runs = [_written(file, [run]) for run in _sorted_runs(pieces, dtype, most)]
        while len(runs) > _MOST_RUNS:
            merged = _written(file, _merged(file, runs[:_MOST_RUNS], dtype, most))
            runs = [*runs[_MOST_RUNS:], merged]
        yield from _merged(file, runs, dtype, most)


def _sorted_runs(pieces: Iterable[Array], dtype: np.dtype[np.bytes_], most: int) -> Iterator[Array]:
    run = np.empty(most, dtype)
    filled = 0
    for piece in pieces:
        while len(piece):
            count = min(len(piece), most - filled)
            run[filled : filled + count] = piece[:count]
            piece = piece[count:]
            filled += count
            if filled == most:
                run.sort()
                yield run
                filled = 0
    if filled:
        run[:filled].sort()
        yield run[:filled]


def _written(file: BinaryIO, pieces: Iterable[Array]) -> range:
    """Add a run to the file, and return the bytes that it takes there."""
    start = stop = file.seek(0, 2)
    for piece in pieces:
        file.seek(stop)
        stop += file.write(piece.view(np.uint8).data)
    return range(start, stop)


def _merged(
    file: BinaryIO, runs: Sequence[range], dtype: np.dtype[np.bytes_], most: int
) -> Iterator[Array]:
    left = list(runs)
    size = max(most // max(len(runs), 1), 1) * dtype.itemsize
    while left:
        heads = []
        for run in left:
            file.seek(run.start)
            heads.append(np.frombuffer(file.read(min(size, len(run))), dtype))
        # No record that is still on disk comes before the least of the heads' last ones.
        bound = np.sort(np.concatenate([head[-1:] for head in heads]))[:1]
        heads = [head[: head.searchsorted(bound, "right")[0]] for head in heads]
        left = [rest for run, head in zip(left, heads, strict=True) if (rest := run[head.nbytes :])]
        merged = np.concatenate(heads)
        del heads
        merged.sort(kind="stable")  # which finds the runs
        yield merged
