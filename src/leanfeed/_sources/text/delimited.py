"""Delimited text: CSV, TSV, Shifu's part files and their like."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from leanfeed._errors import InputError, quote
from leanfeed._kernels.records import split_records
from leanfeed._schema import Array
from leanfeed._schema.cells import Cells
from leanfeed._schema.raw import BadRow, RawBatch, distinct_names
from leanfeed._sources.opening.inputs import OpenedFile
from leanfeed._sources.opening.listing import SHIFU_HEADER
from leanfeed._sources.reader import FormatReader
from leanfeed._sources.source import Jobs, LookAgain, Reading
from leanfeed._sources.text.blocks import ENCODING_REMEDY, TextFile
from leanfeed._sources.text.dialect import (
    MOST_COLUMNS,
    Dialect,
    TableStart,
    find_dialect,
    find_layout,
)
from leanfeed._sources.text.encoding import find_encoding, first_invalid
from leanfeed._system import Room

_FILLERS = "Skipped {} rows that hold nothing but separators, or that repeat the header."
_PADDED = "{} rows end early, and have missing values in the last columns."
_TITLES = "Skipped {} title rows above the table. If they belong to it, pass skip_rows=0."
_TOTALS = {"total", "totals", "total:", "grand total", "sum", "summe", "gesamt"}


class Delimited(FormatReader):
    """The first file settles the dialect; each later one may bring a header of its own."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._dialect = Dialect()
        self._layout: TableStart | None = None
        self._preamble = b""
        self._positions: dict[str, int] = {}
        self._keep_empty = False

    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        with TextFile(file, self.reading.encoding, room, lines=25) as text:
            dialect, layout = self._arrangement(text, file)
            if not layout.names:
                if not text.whole:
                    raise InputError(f"{text.name} starts with nothing but blank lines.")
                return
            same = self._layout is not None and layout.names == self._layout.names
            positions = self._positions if same else _positions(layout)
            notes = Counter({_TITLES: layout.titles})
            yield RawBatch(0, file.name, grid=_no_cells(layout), positions=positions, notes=notes)
            for batch in self._batches(text, dialect, layout, room):
                batch.origin = file.name
                batch.positions = positions
                yield batch

    def _arrangement(self, text: TextFile, file: OpenedFile) -> tuple[Dialect, TableStart]:
        first = self._layout
        if first is None:
            return self._settle(text, file)
        if self._preamble and text.head.startswith(self._preamble):
            return self._dialect, first
        plain = replace(first, start=0, line=0, titles=0)
        if not self._preamble and not self.reading.skip_rows:
            return self._dialect, plain
        dialect, layout = self._find(text, self.reading, first.names)
        if not self._preamble or self.reading.names:
            return self._dialect, replace(plain, start=layout.start, line=layout.line)
        spelled = {name.casefold(): name for name in first.names if name}
        names = [n if n in first.names else spelled.get(n.casefold(), n) for n in layout.names]
        if not self.reading.header and not {*names} & {*spelled.values()}:
            return self._dialect, plain  # only the first part has the header
        return dialect, replace(layout, names=tuple(names))

    def _settle(self, text: TextFile, file: OpenedFile) -> tuple[Dialect, TableStart]:
        reading = self.reading
        names = reading.names
        named_in = "names="
        if names is None and reading.header is not True:
            names = _shifu_names(file)
            named_in = SHIFU_HEADER
            if names:  # Shifu's parts have no header, and it knows no quoting
                reading = replace(reading, header=False)
                if not reading.separator and text.head.count(b"|") >= len(names) - 1 > 0:
                    reading = replace(reading, separator="|")
        dialect, layout = self._find(text, reading, names or reading.expected)
        if len(layout.names) > MOST_COLUMNS:
            raise InputError(
                f"{text.name} has more columns than the limit of {MOST_COLUMNS:,}.\n"
                "Check its separator and line ends, or save it as .npy or libsvm."
            )
        if not layout.names:
            return dialect, layout
        found = "a header" if layout.header else "no header"
        if not names and not layout.header:
            names = reading.names_for(len(layout.names))
            named_in = "the other store"
        if names:
            layout = _named(layout, names, named_in, dialect, text)
            found = f"names from {named_in}"
        self._dialect = dialect
        self._layout = layout
        self._positions = _positions(layout)
        self._preamble = text.head[: layout.start] if found == "a header" or reading.header else b""
        if self._preamble and not self._preamble.endswith(dialect.newline.encode()):
            self._preamble += dialect.newline.encode()
        told = str(dialect) if len(layout.names) > 1 else "in one column"
        self.summary = f"text {told}, {text.encoding}, {found}"
        return dialect, layout

    def _find(
        self, text: TextFile, reading: Reading, known: Collection[str]
    ) -> tuple[Dialect, TableStart]:
        head = text.head
        whole = text.whole
        table = head.split(b"\n", reading.skip_rows or 0)[-1] or head
        dialect = find_dialect(table, whole, reading.separator, reading.quote, reading.escape)
        layout = find_layout(
            head, whole, dialect, reading.header, reading.skip_rows, known, self._keep_empty
        )
        if not layout.names and table.strip(b' \t\r\n,;|"') and dialect.quote:
            raise text.open_quote(layout.line + 1, "in the first lines")
        text.check_encoding(np.frombuffer(layout.header, np.uint8), layout.line)
        return dialect, layout

    def _batches(
        self, text: TextFile, dialect: Dialect, layout: TableStart, room: Room
    ) -> Iterator[RawBatch]:
        block = text.first_block(layout.start)
        line = layout.line + 1
        width = len(layout.names)
        barren = 0
        lacking = {None: layout.lacking, True: width, False: 0}[self.reading.pad_rows]
        while True:
            # Escapes are undone in place, and a bad row should be kept as it was written.
            original = block.copy() if self.reading.keep_lines else block
            at = 0
            while at < len(block):
                most = min(room.rows_of(width * 4), (len(block) - at) // width + 1)
                starts, ends = np.empty((2, most, width), np.int32)
                places = np.empty((most, 3), np.int64)
                rows, end, lines, fillers, padded, odd = split_records(
                    block, at, text.whole, *dialect.for_kernel, layout.header, lacking,
                    layout.spare, starts, ends, places,
                )  # fmt: skip
                if end == at:
                    break
                places = places[:rows]
                batch = RawBatch(rows, "", grid=Cells(block, starts[:rows], ends[:rows], "spelled"))
                batch.lines = places[:, 0] + line
                batch.notes.update({_FILLERS: fillers, _PADDED: padded})
                batch.bad_rows = [self._odd(layout, original, line, *record) for record in odd]
                batch.spelled_row = partial(_row_at, original, batch.lines, places)
                if first_invalid(block[at:end]) is not None:
                    _set_aside_undecodable(batch, places, block, text)
                if text.whole and end == len(block):
                    _note_totals(batch, text.name)
                barren = 0 if rows or odd else barren + end - at
                text.check_blank_run(barren, line)
                yield batch
                at = end
                line += lines
            if text.whole:
                if at < len(block):
                    raise text.open_quote(line)
                return
            block = text.next_block(block[at:], line, dialect.newline.encode())

    def _odd(self, layout: TableStart, block: Array, base: int, line: int, *record: int) -> BadRow:
        start, end, cells = record
        text = _spelled(block[start:end])
        width = len(layout.names)
        if width < cells <= width + layout.spare and not self._keep_empty:
            raise LookAgain(
                f"Line {base + line:,} has a value in column {cells}, which has no name and was "
                "empty in the first rows.\nName every column with names=.",
                self._keep_empty_columns,
            )
        if cells == 0:
            problem = "text follows a closing quote"
            remedy = 'If quotes mean nothing in this file, pass quote="".'
        else:
            problem = f"expected {width:,} cells, found {cells:,}"
            remedy = "Mend the row, or check separator= and skip_rows=."
            if cells < width:
                remedy += " If rows may end early, pass pad_rows=True."
        return BadRow(base + line, f"{problem}, in {quote(text)}", remedy, text=text)

    def _keep_empty_columns(self) -> None:
        self._keep_empty = True
        self._layout = None


def _row_at(block: Array, lines: Array, places: Array, line: int) -> str:
    _, start, end = places[np.searchsorted(lines, line)]
    return _spelled(block[start:end])


def _spelled(record: Array) -> str:
    return record.tobytes().decode("utf-8", "backslashreplace").removesuffix("\r")


def _set_aside_undecodable(batch: RawBatch, places: Array, block: Array, text: TextFile) -> None:
    assert isinstance(batch.grid, Cells) and batch.lines is not None and batch.spelled_row
    sound = np.ones(batch.rows, np.bool_)
    for row, (_, start, end) in enumerate(places.tolist()):
        # Undoing escapes leaves stale bytes between cells, so it is the cells that count.
        if first_invalid(block[start:end]) is not None and any(
            cell.decode("utf-8", "ignore").encode() != cell for cell in batch.grid[row].raw()
        ):
            sound[row] = False
            line = batch.place(row)
            spelled = batch.spelled_row(line)
            problem = f"{text.encoding_problem}, in {quote(spelled)}"
            batch.bad_rows.append(BadRow(line, problem, ENCODING_REMEDY, text=spelled))
    batch.grid = batch.grid[sound]
    batch.lines = batch.lines[sound]
    batch.rows = int(sound.sum())


def _note_totals(batch: RawBatch, name: str) -> None:
    if batch.rows and isinstance(batch.grid, Cells):
        for cell in batch.grid[-1, :3].strings():
            if cell.lower() in _TOTALS:
                note = f"The last row of {name} says {quote(cell)}. If it holds totals, remove it."
                batch.notes[note] = 1


def _positions(layout: TableStart) -> dict[str, int]:
    return {name: position for position, name in enumerate(distinct_names(layout.names))}


def _no_cells(layout: TableStart) -> Cells:
    spans = np.empty((0, len(layout.names)), np.int32)
    return Cells(np.empty(0, np.uint8), spans, spans, "spelled")


def _named(
    layout: TableStart, names: Sequence[str], origin: str, dialect: Dialect, text: TextFile
) -> TableStart:
    width = len(layout.names)
    if not width <= len(names) <= width + layout.spare:
        raise InputError(
            f"{origin} has {len(names):,} names, but the rows of {text.name} have {width:,} "
            "cells.\nGive one name a column with names=, or check separator=."
        )
    header = layout.header or dialect.separator.join(names).encode()
    spare = width + layout.spare - len(names)
    return replace(layout, names=tuple(names), header=header, spare=spare)


def _shifu_names(file: OpenedFile) -> list[str] | None:
    """The names in the header file beside a part, without Pig's "alias::" prefixes."""
    content = file.beside(SHIFU_HEADER)
    if not content or not content.strip():
        return None
    line = content.decode(find_encoding(content), "replace").strip("\ufeff\r\n")
    separator = max("|\t,;\x01\n", key=line.count)
    names = [name.strip() for name in line.split(separator)]
    short = [name.rpartition("::")[2] for name in names]
    return short if len(set(short)) == len(short) else names
