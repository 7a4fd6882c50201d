"""libsvm and SVMlight: a label, then index:value pairs with the zeros left out.

Narrow data becomes the columns c0 (the label), c1, c2...; wide data stays sparse, as `x`.
A `qid` names the row's group, so it is an exact field of its own.
"""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from leanfeed._errors import InputError, printable, quote
from leanfeed._schema import Array
from leanfeed._schema.cells import Cells, offsets_of
from leanfeed._schema.raw import UNKNOWN_INDICES, BadRow, Lists, RawBatch
from leanfeed._schema.spelling import GAP, Spelling, read_floats, read_integers
from leanfeed._sources.opening.inputs import OpenedFile
from leanfeed._sources.source import Jobs, LookAgain, Reading
from leanfeed._sources.text.blocks import TextFile, TextReader, at_most, speller
from leanfeed._system import Room

_SAMPLE_BYTES = 1 << 16
_ALWAYS_DENSE, _EVER_DENSE = 128, 4096  # columns
_REMEDY = "A line has a label, then index:value pairs with rising indices."


class _ParsedLines(NamedTuple):
    lines: Array
    labels: Cells
    queries: Array | None
    offsets: Array
    indices: Array
    values: Array
    bad_rows: list[BadRow]


class Libsvm(TextReader):
    summary = "libsvm"
    label = "c0"

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self.types = {"qid": "int64"}
        self._base = 1  # the first index
        self._width: int | None = None  # of dense rows; 0 for sparse ones
        self._positions: dict[str, int] = {}
        self._most: int | None = None  # the width of a store to be like
        if "libsvm" in reading.remembered:
            self._settle(*reading.remembered["libsvm"])
            self._most = self._width or None

    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        def of_lines(block: bytes, line: int) -> Jobs:
            for piece, first in at_most(block, line, room.rows_of(4 * (self._width or 0))):
                yield partial(self._batch, piece, first, file.name)

        # Each pair passes through several arrays, and dense rows may be mostly zeros.
        with TextFile(file, self.charset, replace(room, block=room.block // 4)) as text:
            if self._width is None and text.head.strip():
                end = text.head.find(b"\n", _SAMPLE_BYTES) + 1 or len(text.head)
                self._choose(_parse(text.head[:end], 1), file.repeatable)
            yield from text.jobs(of_lines)

    def _choose(self, rows: _ParsedLines, repeatable: bool) -> None:
        self._base = self._base if rows.indices.all() else 0
        width = int(rows.indices.max(initial=0)) + 1 - self._base
        full = len(rows.indices) >= 0.25 * width * len(rows.lines)
        dense = width <= _ALWAYS_DENSE or (width <= _EVER_DENSE and full)
        self._settle(self._base, width if dense and repeatable else 0)

    def _settle(self, base: int, width: int) -> None:
        self._base = base
        self._width = width
        self.remember["libsvm"] = base, width
        self._positions = {f"c{position + 1}": position for position in range(width)}
        self.summary = f"libsvm, indices from {base}{'' if width else ', kept sparse'}"

    def _batch(self, block: bytes, line: int, origin: str) -> RawBatch:
        rows = _parse(block, line)
        count = len(rows.lines)
        indices = rows.indices - self._base
        width = int(indices.max(initial=-1)) + 1
        if indices.min(initial=0) < 0:
            if "libsvm" in self.reading.remembered:
                raise InputError(f"{printable(origin)} has the index 0; the other store had none.")
            raise LookAgain(
                f"{printable(origin)} has the index 0, which its first rows lack.\n"
                "Save it as a file, so that it can be read twice.",
                partial(self._settle, 0, self._width + 1 if self._width else 0),
            )
        batch = RawBatch(count, origin, values={"c0": rows.labels}, lines=rows.lines, optional=True)
        batch.bad_rows = rows.bad_rows
        batch.spelled_row = speller(block, line)
        if rows.queries is not None:
            batch.values["qid"] = rows.queries
        if not self._width:
            batch.values["x"] = Lists.sparse(indices, rows.values, rows.offsets, width)
            return batch
        if width > self._width and not self._most:
            # Narrow rows stay dense; there can be only so many new starts.
            wider = width if width <= _ALWAYS_DENSE else 0
            raise LookAgain("A late index is higher.", partial(self._settle, self._base, wider))
        known = indices < self._width
        batch.notes[UNKNOWN_INDICES] = len(known) - int(known.sum())
        batch.grid = np.zeros((count, self._width))
        batch.positions = self._positions
        owners = np.repeat(np.arange(count), np.diff(rows.offsets))
        batch.grid[owners[known], indices[known]] = rows.values[known]
        return batch


def _parse(block: bytes, first: int) -> _ParsedLines:
    """Cut a block into words at spaces and colons. What stands around a word tells its role."""
    plain = re.sub(rb"#[^\n]*", b"", block) if b"#" in block else block
    text = np.frombuffer(b"\n" + plain + b"\n", np.uint8)
    breaks = np.flatnonzero((text <= 32) | (text == 58)).astype(np.int32)
    marks = text[breaks]
    filled = np.flatnonzero(np.diff(breaks) > 1)
    words = Cells(text, breaks[filled] + 1, breaks[filled + 1], "spelled")
    lines = np.cumsum(marks == 10, dtype=np.int32)[filled]
    is_label = np.diff(lines, prepend=0) > 0
    is_index = marks[filled + 1] == 58
    is_value = marks[filled] == 58
    followed = np.append(is_value[1:] & (np.diff(filled) == 1), False)
    wrong = (is_label.view(np.uint8) + is_index + is_value != 1) | (is_index != followed)
    pairs = np.flatnonzero(is_index & followed)
    is_query = text[words.starts[pairs]] == ord("q")
    indices, _, _ = read_integers(words[pairs], Spelling(), ())
    values, unreadable = read_floats(words[pairs + 1, None], [0], Spelling(), ("nan", "NaN", "NA"))
    unordered = (np.diff(indices, prepend=GAP // 2) <= 0) & (np.diff(lines[pairs], prepend=0) == 0)
    unordered &= ~np.append(False, is_query[:-1])
    wrong[pairs] |= ~is_query & ((indices < 0) | (indices >= 2**31 - 1) | unordered)
    if unreadable is not None:
        wrong[pairs] |= unreadable[:, 0]
    ids, _, _ = read_integers(words[pairs[is_query] + 1], Spelling(), ())
    wrong[pairs[is_query]] |= ids == GAP
    if wrong.any():
        return _without(block, first, lines[wrong], words[wrong])
    owners = (np.cumsum(is_label) - 1)[pairs]
    count = int(is_label.sum())
    queries = None
    if is_query.any():
        queries = np.ma.MaskedArray(np.zeros(count, np.int64), True)
        queries[owners[is_query]] = ids
    offsets = offsets_of(np.bincount(owners[~is_query], minlength=count))
    features = indices[~is_query], values[~is_query, 0]
    return _ParsedLines(
        lines[is_label] + (first - 1), words[is_label], queries, offsets, *features, []
    )


def _without(block: bytes, first: int, lines: Array, words: Cells) -> _ParsedLines:
    """Parse a block again, with its bad lines blanked."""
    texts = block.split(b"\n")
    bad_rows = []
    for line, word in zip(lines.tolist(), words.strings(), strict=True):
        if spelled := texts[line - 1].decode("utf-8", "replace").rstrip("\r"):
            problem = f"can't read the pair at {quote(word)}, in {quote(spelled)}"
            bad_rows.append(BadRow(first + line - 1, problem, _REMEDY, text=spelled))
            texts[line - 1] = b""
    if not bad_rows:
        raise InputError(f"Line {first:,} is not in libsvm's format. {_REMEDY}")
    return _parse(b"\n".join(texts), first)._replace(bad_rows=bad_rows)
