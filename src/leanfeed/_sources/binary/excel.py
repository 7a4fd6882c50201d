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
from itertools import chain, islice
from typing import Any, BinaryIO

from leanfeed._errors import Error, InputError, printable, quote, require
from leanfeed._sources.opening.inputs import OpenedFile, damaged, peek
from leanfeed._sources.reader import FormatReader
from leanfeed._sources.source import Jobs, Reading
from leanfeed._sources.text.delimited import Delimited
from leanfeed._system import Room

Row = Sequence[object]
Sheets = dict[str, Callable[[], Iterable[Row]]]

_TOP_ROWS = 30  # among which the header is
_TOP_CELLS = 20_000  # that show how wide the table is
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
_UNCOMPUTED = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")


class Excel(FormatReader):
    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        as_csv = replace(reading, separator=",", quote='"', escape="", encoding="utf-8")
        self._text = Delimited(as_csv)
        self.remember = self._text.remember

    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        workbook = self._xlsx if file.head.startswith(b"PK") else _xls
        with file.seekable() as raw, workbook(raw, file, room) as sheets:
            with _naming_faults(file.name):
                tops = {name: _top(rows()) for name, rows in sheets.items()}
            name = self.chosen_table(file, [it for it in tops if tops[it]], tops.__getitem__)
            self.summary = f"Excel, sheet {quote(name)}"
            stream = _Spelled(_lines(sheets[name], file.name))
            sheet = OpenedFile(f"{file.name}, sheet {quote(name)}", *peek(stream))
            yield from self._text.read(sheet, room, wanted)

    @contextmanager
    def _xlsx(self, raw: BinaryIO, file: OpenedFile, room: Room) -> Iterator[Sheets]:
        openpyxl = require("openpyxl", "excel")
        with _naming_faults(file.name):
            held = self._survey(zipfile.ZipFile(raw), file.name)
            room.take("workbook", f"{printable(file.name)}: its strings and rows", held, _INSTEAD)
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
    with _naming_faults(file.name):
        book = xlrd.open_workbook(file_contents=raw.read(), logfile=io.StringIO(), ragged_rows=True)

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


def _top(rows: Iterable[Row]) -> set[str]:
    filled = filter(None, map(_cells, rows))
    return {cell.strip() for row in islice(filled, _TOP_ROWS) for cell in row}


def _lines(sheet: Callable[[], Iterable[Row]], origin: str) -> Iterator[bytes]:
    """Rows of one width, without the empty columns on the left. Titles stay short."""
    with _naming_faults(origin):
        rows = map(_cells, sheet())
        top: list[list[str]] = []
        count = 0
        while count < _TOP_CELLS and (row := next(rows, None)) is not None:
            top.append(row)
            count += len(row)
        left = min(next(n for n, cell in enumerate(row) if cell) for row in top if row)
        width = max(map(len, top))
        header = next(n for n, row in enumerate(top) if _is_full(row, top, width - left))
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        for number, row in enumerate(chain(top, rows)):
            if row and number >= header:
                row += [""] * (width - len(row))
            writer.writerow(row if any(row[:left]) else row[left:])
            if text.tell() > 1 << 14:
                yield text.getvalue().encode("utf-8", "replace")
                text.seek(0)
                text.truncate()
        yield text.getvalue().encode("utf-8", "replace")


def _is_full(row: list[str], top: list[list[str]], width: int) -> bool:
    return 2 * sum(map(bool, row)) > width or len(row) == max(map(len, top))


def _cells(row: Row) -> list[str]:
    cells = [_spelled(value) for value in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _spelled(value: object) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, datetime | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return repr(value.total_seconds())
    return "" if value is None else str(value)


class _Spelled(io.RawIOBase):
    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._piece = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not (size := self._piece.readinto(buffer)):
            self._piece = io.BytesIO(next(self._pieces, b""))
            size = self._piece.readinto(buffer)
        return size
