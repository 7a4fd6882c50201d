"""Cuts a delimited file into batches, so that each line is in a row or in a report."""

import codecs
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from leanfeed._errors import quote
from leanfeed._kernels.records import split_records
from leanfeed._schema import Array
from leanfeed._schema.cells import Cells
from leanfeed._schema.raw import BadRow, RawBatch
from leanfeed._sources.source import LookAgain, Reading
from leanfeed._sources.text.blocks import TextFile, first_invalid
from leanfeed._sources.text.dialect import Dialect, Record
from leanfeed._sources.text.header import TableStart
from leanfeed._sources.text.quoting import QuoteJudge
from leanfeed._system import Room

_FILLERS = "Skipped {} rows that hold nothing but separators, or that repeat the header."
_PADDED = "{} rows end early, and have missing values in the last columns."
_COMMENTS = 'Skipped {} comment lines, which start with "#", among the rows.'
_EMPTY = "Skipped {} empty lines, which in a file of one column may be missing values."
_UNQUOTED = 'If quotes mean nothing in this file, pass quote="".'
_TOTALS = {"total", "totals", "total:", "grand total", "sum", "summe", "gesamt"}


@dataclass
class _Stretch:
    """What one call of the kernel found. Lines count from 0, at the stretch's start."""

    cells: Cells
    places: Array  # each row's line, start and end
    end: int
    lines: int
    fillers: int
    padded: int
    odd: list[Record]
    comments: int = 0  # that have the width of a row

    @property
    def skipped(self) -> int:
        return self.fillers + self.comments


@dataclass
class RowSplitter:
    """One pass over one file. The two functions correct a guess, where that is still possible."""

    text: TextFile
    dialect: Dialect
    table: TableStart
    reading: Reading
    room: Room
    keep_empty_columns: Callable[[], None] | None
    drop_quoting: Callable[[str], None] | None

    def __post_init__(self) -> None:
        self._width = len(self.table.names)
        self._newline = self.dialect.newline.encode()
        self._judge = QuoteJudge(self.text, self.dialect, self._width)
        self._line = self.table.line + 1
        self._has_warned = False

    def batches(self) -> Iterator[RawBatch]:
        text = self.text
        block = text.first_block(self.table.start)
        barren = 0
        while True:
            # Escapes are undone in place, and a bad row should be kept as it was written.
            original = block.copy() if self.reading.keep_lines else block
            at = 0
            while at < len(block) and (found := self._next_stretch(block, original, at)).end > at:
                if self.table.has_comments or text.is_marked:
                    self._drop_later_starts(found, original)
                batch = self._batch(found, original)
                if text.first_invalid(block[at : found.end]) is not None:
                    _set_aside_undecodable(batch, found.places, block, text)
                if text.whole and found.end == len(block):
                    _note_totals(batch, text.name)
                barren = 0 if len(found.places) or found.odd else barren + found.end - at
                text.check_blank_run(barren, self._line)
                yield batch
                at = found.end
                self._line += found.lines
            if text.whole:
                if at < len(block):
                    raise text.open_quote(self._line)
                return
            block = text.next_block(block[at:], self._line, self._newline)

    def _split(self, block: Array, at: int, is_last: bool) -> _Stretch:
        width = self._width
        most = min(self.room.rows_of(width * 4), (len(block) - at) // width + 1)
        lacking = {None: self.table.lacking, True: width, False: 0}[self.reading.pad_rows]
        starts, ends = np.empty((2, most, width), np.int32)
        places = np.empty((most, 3), np.int64)
        rows, end, lines, fillers, padded, odd = split_records(
            block, at, is_last, *self.dialect.for_kernel, self.table.header, lacking,
            self.table.spare, starts, ends, places,
        )  # fmt: skip
        cells = Cells(block, starts[:rows], ends[:rows], "spelled")
        return _Stretch(
            cells, places[:rows], end, lines, fillers, padded, [*map(Record._make, odd)]
        )

    def _next_stretch(self, block: Array, original: Array, at: int) -> _Stretch:
        """A quote that is left open spoils its own line, and not the ones that it took in."""
        found = self._split(block, at, self.text.whole)
        suspects = found.odd
        if found.end == at and (self.text.whole or self.text.is_too_long(len(block) - at)):
            suspects = [Record(0, at, len(block), -1)]
        for record in suspects if self.dialect.quote else ():
            spelled = block[record.start : min(record.end, record.start + (1 << 20))].tobytes()
            first, is_several, _ = spelled.partition(self._newline)
            is_stray = record.width == 0 or (record.width < 0 and self.text.whole)
            is_runaway = bool(is_several) and (is_stray or self._judge.holds_rows(spelled))
            if (is_runaway or is_stray or not is_several) and self._judge.fits_unquoted(first):
                self._doubt_quoting(record.line)
            if self.reading.keep_lines and (is_runaway or (is_stray and record.width < 0)):
                block[at : found.end] = original[at : found.end]
                return self._up_to(block, at, record._replace(end=record.start + len(first)))
        return found

    def _up_to(self, block: Array, at: int, line: Record) -> _Stretch:
        """The stretch that ends with one line, on which a quote is left open."""
        found = self._split(block[: line.start + 1], at, is_last=False)
        if found.end == line.start:
            found.odd.append(line._replace(width=-1))
            found.end = min(line.end + 1, len(block))
            found.lines += 1
        return found

    def _drop_later_starts(self, found: _Stretch, block: Array) -> None:
        """Files that were joined repeat their comments, or their header after a byte-order mark."""
        is_row = np.ones(len(found.places), np.bool_)
        for row in np.flatnonzero(np.isin(block[found.places[:, 1]], (ord("#"), 0xEF))):
            spelled = _spelled(block[slice(*found.places[row, 1:])])
            if spelled.encode() == codecs.BOM_UTF8 + self.table.header:
                found.fillers += 1
                is_row[row] = False
            elif self.table.has_comments and spelled.startswith("# ") and self._is_comment(spelled):
                found.comments += 1
                is_row[row] = False
        if not is_row.all():
            found.cells = found.cells[is_row]
            found.places = found.places[is_row]

    def _is_comment(self, spelled: str) -> bool:
        is_one_line = self.dialect.newline not in spelled
        return spelled.startswith("#") and is_one_line and not self.table.has_hashes

    def _doubt_quoting(self, line: int) -> None:
        if self.drop_quoting and self._width > 1 and not self._judge.is_quoting_proved:
            place = f"{self.text.name}, line {self._line + line:,}"
            message = f"{place}: a quote stands where quoting would have none.\n{_UNQUOTED}"
            raise LookAgain(message, partial(self.drop_quoting, place))

    def _batch(self, found: _Stretch, original: Array) -> RawBatch:
        batch = RawBatch(len(found.places), "", grid=found.cells)
        batch.lines = found.places[:, 0] + self._line
        batch.spelled_row = partial(_row_at, original, batch.lines, found.places)
        batch.notes.update(
            {_FILLERS: found.fillers, _PADDED: found.padded, _COMMENTS: found.comments}
        )
        if found.lines > batch.rows + found.skipped + len(found.odd):
            self._account_for_lines(batch, found, original)
        for record in found.odd:
            spelled = _spelled(original[record.start : record.end])
            if self._is_comment(spelled):
                batch.notes[_COMMENTS] += 1
            else:
                batch.bad_rows.append(self._bad_row(record, spelled))
        return batch

    def _account_for_lines(self, batch: RawBatch, found: _Stretch, block: Array) -> None:
        """There are more lines than records: blank ones, or line breaks within quotes."""
        if self._width == 1:
            spans = np.array([*found.places.tolist(), *(it[:3] for it in found.odd)], np.int64)
            breaks = np.flatnonzero(block[: found.end] == self._newline[0])
            inner = np.diff(breaks.searchsorted(spans.reshape(-1, 3)[:, 1:])).sum()
            batch.notes[_EMPTY] = max(found.lines - found.skipped - len(spans) - int(inner), 0)
        if self.dialect.quote and not self._has_warned:
            lines = np.diff(found.places[:, 0], append=found.lines)
            if (record := self._judge.swallower(block, found.places[lines > 1])) is not None:
                line, more = record
                self._doubt_quoting(line)
                self._has_warned = True
                batch.notes[
                    f"{self.text.name}, line {self._line + line:,}: a quoted cell runs on over "
                    f"{more:,} lines that look like rows, and was packed as one cell. {_UNQUOTED}"
                ] = 1

    def _bad_row(self, record: Record, text: str) -> BadRow:
        line = self._line + record.line
        width = self._width
        if width < record.width <= width + self.table.spare and self.keep_empty_columns:
            raise LookAgain(
                f"Line {line:,} has a value in column {record.width}, which has no name and was "
                "empty in the first rows.\nName every column with names=.",
                self.keep_empty_columns,
            )
        if record.width < 0:
            problem = "a quote opens and does not close"
            remedy = _UNQUOTED
        elif record.width == 0:
            problem = "text follows a closing quote"
            is_escaped = f"\\{self.dialect.quote}" in text and not self.dialect.escape
            remedy = (
                'If backslashes escape quotes, pass escape="\\\\".' if is_escaped else _UNQUOTED
            )
        else:
            problem = f"expected {width:,} cells, found {record.width:,}"
            remedy = "Mend the row, or check separator= and skip_rows=."
            if record.width < width:
                remedy += " If rows may end early, pass pad_rows=True."
        if more := text.count(self.dialect.newline):
            problem += f" (the row goes on to line {line + more:,})"
        return BadRow(line, f"{problem}, in {quote(text)}", remedy, text=text)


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
            batch.bad_rows.append(text.undecodable(line, batch.spelled_row(line)))
    batch.grid = batch.grid[sound]
    batch.lines = batch.lines[sound]
    batch.rows = int(sound.sum())


def _note_totals(batch: RawBatch, name: str) -> None:
    if batch.rows and isinstance(batch.grid, Cells):
        for cell in batch.grid[-1, :3].strings():
            if cell.lower() in _TOTALS:
                note = f"The last row of {name} says {quote(cell)}. If it holds totals, remove it."
                batch.notes[note] = 1
