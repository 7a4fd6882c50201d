"""Excel's workbooks. A sheet is spelled as CSV, whose reader knows titles, headers and gaps."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime, time, timedelta
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

from leanfeed._errors import Error, InputError, printable, quote, require
from leanfeed._sources.opening.chunks import Chunks
from leanfeed._sources.opening.inputs import OpenedFile, damaged, peek
from leanfeed._sources.reader import FormatReader
from leanfeed._sources.source import Jobs, Reading
from leanfeed._sources.text.delimited import Delimited
from leanfeed._system import MB, Room

Row = Sequence[object]
Spelled = list[str]  # a row, without the empty cells at its end
Sheets = dict[str, Callable[[], Iterable[Row]]]

_MOST_FOOTNOTES = 30
_CELL = 64
_TOP_BYTES = MB  # of the cells that show how wide the table is
_INSTEAD = "Save the sheet as CSV"
# What the libraries keep, in bytes: for each row, for each row with a format of its own, for each
# byte of shared strings and of styles, and for each byte of an .xls file.
_ROW = 100
_FORMATTED_ROW = 900
_STRINGS = 2
_SHARED_STRING = 160
_STYLES = 20
_OLD_WORKBOOK = 8
_FORMATTED = re.compile(rb"<row [^>]*? (?:ht|s|custom\w+|hidden|thick\w+|outlineLevel)=")
_WITH_COMMA = re.compile(r"-?[0-9][0-9. ]*,[0-9][0-9.,]*")
_UNCOMPUTED = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")


class Excel(FormatReader):
    has_plain_numbers = True

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        as_csv = replace(reading, separator=",", quote='"', escape="", encoding="utf-8")
        self._text = Delimited(as_csv)
        self.remember = self._text.remember
        self.reports = self._text.reports
        # Where the options say how numbers in text are written, the others must be written so too.
        self._decimal = reading.decimal or ("," if reading.thousands == "." else ".")

    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        workbook = self._xlsx if file.head.startswith(b"PK") else _xls
        with file.seekable() as raw, workbook(raw, file, room) as sheets:
            with _naming_faults(file.name):
                headers = {name: _header(self._rows(rows())) for name, rows in sheets.items()}
            offered = [name for name in headers if headers[name] or file.table]
            name = self.chosen_table(file, offered, headers.__getitem__)
            self.summary = f"Excel, sheet {quote(name)}"
            origin = f"{file.name}, sheet {quote(name)}"
            if not headers[name]:
                raise InputError(f"{printable(origin)} is empty.\nChoose another with table=.")
            stream = Chunks(self._lines(self._rows(sheets[name]()), origin))
            yield from self._text.read(OpenedFile(origin, *peek(stream)), room, wanted)

    def _rows(self, rows: Iterable[Row]) -> Iterator[Spelled]:
        for row in rows:
            cells = [_spelled(value, self._decimal) for value in row]
            while cells and not cells[-1]:
                cells.pop()
            yield cells

    def _lines(self, rows: Iterator[Spelled], origin: str) -> Iterator[bytes]:
        """Rows of one width, without the empty columns on the left. Titles stay short."""
        with _naming_faults(origin):
            top, left, header = _layout(rows)
            self._check_commas(chain(*top[header + 1 :]), origin)
            width = max(map(len, top))
            body: Iterable[Spelled] = chain(top[header:], rows)
            if width - left > 1:
                body = self._without_footnotes(body, left, origin)
            text = io.StringIO()
            writer = csv.writer(text, lineterminator="\n")
            writer.writerows(row[left:] for row in top[:header])
            for row in body:
                padded = row + [""] * (width - len(row)) if row else row
                writer.writerow(padded if any(row[:left]) else padded[left:])
                if text.tell() > 1 << 14:
                    yield text.getvalue().encode("utf-8", "replace")
                    text.seek(0)
                    text.truncate()
            yield text.getvalue().encode("utf-8", "replace")

    def _check_commas(self, cells: Iterable[str], origin: str) -> None:
        example = next(filter(_WITH_COMMA.fullmatch, cells), None)
        if example and not (self.reading.decimal or self.reading.thousands):
            self.report(
                f"{printable(origin)} has text such as {quote(example)}, which stays text. "
                'If it is a number, pass decimal="," or thousands=",".'
            )

    def _without_footnotes(
        self, rows: Iterable[Spelled], left: int, origin: str
    ) -> Iterator[Spelled]:
        """They end the sheet, after an empty row, and have nothing but their first cell."""
        held: list[Spelled] = []
        for row in rows:
            if (row and not held) or len(row) > left + 1:
                yield from held
                held.clear()
                yield row
            elif not row and held and not any(held):
                yield row  # formatting may leave a million of these
            elif len(held) < _MOST_FOOTNOTES:
                held.append(row)
            elif row:
                yield from held
                held.clear()
                yield row
        if notes := [row[-1] for row in held if row]:
            self.report(
                f"Skipped {len(notes):,} rows of notes below the table in {printable(origin)}, "
                f"such as {quote(notes[0])}."
            )

    @contextmanager
    def _xlsx(self, raw: BinaryIO, file: OpenedFile, room: Room) -> Iterator[Sheets]:
        openpyxl = require("openpyxl", "excel")
        with _naming_faults(file.name):
            held = self._survey(zipfile.ZipFile(raw), file.name)
            what = f"{printable(file.name)}: its strings and rows"
            room.take("workbook", what, held + held // 8, _INSTEAD)  # and room for long rows
            room.take("workbook", what, held)
            with warnings.catch_warnings(action="ignore"):  # of styles and extensions
                book = openpyxl.load_workbook(raw, read_only=True, data_only=True, keep_links=False)
        with closing(book):
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some writers state too few rows
            yield {it.title: partial(it.iter_rows, values_only=True) for it in book.worksheets}

    def _survey(self, archive: zipfile.ZipFile, origin: str) -> int:
        """The bytes that openpyxl will hold: all strings and styles, and a stub of each row."""
        if "xl/workbook.xml" not in archive.NameToInfo:
            raise InputError(
                f"{printable(origin)} is a document, or a binary workbook.\n"
                "Save its table as .xlsx or CSV."
            )
        shared = largest = uncomputed = 0
        for member in archive.infolist():
            size = 0
            if member.filename.startswith("xl/worksheets/"):
                for piece in _pieces(archive, member):
                    size += _ROW * piece.count(b"row>")
                    size += _FORMATTED_ROW * len(_FORMATTED.findall(piece))
                    uncomputed += len(_UNCOMPUTED.findall(piece))
            elif "sharedstrings" in member.filename.lower():
                shared += _STRINGS * member.file_size
                shared += (
                    _SHARED_STRING * sum(it.count(b"si>") for it in _pieces(archive, member)) // 2
                )
            elif member.filename == "xl/styles.xml":
                shared += _STYLES * member.file_size
            largest = max(largest, size)
        if uncomputed:
            self.report(
                f"{printable(origin)} has formulas that were never computed, which are taken as "
                "missing. Open and save it in a spreadsheet first."
            )
        return shared + largest


@contextmanager
def _xls(raw: BinaryIO, file: OpenedFile, room: Room) -> Iterator[Sheets]:
    xlrd = require("xlrd", "excel")
    what = f"{printable(file.name)}, which can only be read whole,"
    room.take("workbook", what, _OLD_WORKBOOK * raw.seek(0, 2), _INSTEAD)
    raw.seek(0)
    content = raw.read()
    if "EncryptedPackage".encode("utf-16-le") in content:
        raise InputError(f"{printable(file.name)} has a password.\nSave it without one.")
    with _naming_faults(file.name):
        book = xlrd.open_workbook(file_contents=content, logfile=io.StringIO(), ragged_rows=True)

    def value(cell: Any) -> object:
        if cell.ctype == xlrd.XL_CELL_DATE:
            moment = xlrd.xldate_as_datetime(cell.value, book.datemode)
            return moment.time() if cell.value < 1 else moment
        if cell.ctype == xlrd.XL_CELL_ERROR:
            return xlrd.error_text_from_code[cell.value]
        return bool(cell.value) if cell.ctype == xlrd.XL_CELL_BOOLEAN else cell.value

    def rows(name: str) -> Iterator[Row]:
        return ([value(cell) for cell in row] for row in book.sheet_by_name(name).get_rows())

    yield {name: partial(rows, name) for name in book.sheet_names()}


@contextmanager
def _naming_faults(name: str) -> Iterator[None]:
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:  # of zip, of XML, and whatever a wrong value leads to
        raise damaged(name, "an Excel workbook", error) from None


def _pieces(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    with archive.open(member) as stream:
        yield from iter(partial(stream.read, 1 << 18), b"")


def _header(rows: Iterator[Spelled]) -> set[str]:
    top, _, header = _layout(rows)
    return {cell.strip() for cell in top[header]} if any(top) else set()


def _layout(rows: Iterator[Spelled]) -> tuple[list[Spelled], int, int]:
    """Take the first rows, and find the table's first column and its first row among them."""
    top = []
    size = 0
    for row in rows:
        top.append(row)
        size += _CELL * len(row) + sum(map(len, row))
        if size >= _TOP_BYTES:
            break
    if not size:
        return top, 0, 0
    left = min(next(n for n, cell in enumerate(row) if cell) for row in top if row)
    width = max(map(len, top))
    full = (n for n, it in enumerate(top) if len(it) == width or 2 * _filled(it) > width - left)
    return top, left, next(full)


def _filled(row: Spelled) -> int:
    return len(row) - row.count("")


def _spelled(value: object, decimal: str) -> str:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal)
    if isinstance(value, datetime | time):
        return value.isoformat()
    return "" if value is None else str(value)
