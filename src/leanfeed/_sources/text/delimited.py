"""Delimited text: CSV, TSV, Shifu's part files and their like."""

import io
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from leanfeed._errors import InputError, quote
from leanfeed._schema.cells import Cells
from leanfeed._schema.raw import RawBatch, distinct_names
from leanfeed._sources.opening.inputs import OpenedFile
from leanfeed._sources.opening.listing import SHIFU_HEADER
from leanfeed._sources.source import Jobs, Reading
from leanfeed._sources.text.blocks import TextFile, TextReader
from leanfeed._sources.text.dialect import MOST_COLUMNS, Dialect
from leanfeed._sources.text.encoding import Utf8Stream
from leanfeed._sources.text.header import TableStart, find_table
from leanfeed._sources.text.splitting import RowSplitter
from leanfeed._system import Room

_TITLES = (
    "Skipped {} title rows or comments above the table. If they belong to it, pass skip_rows=0."
)


class Delimited(TextReader):
    """The first file settles the dialect; each later one may bring a header of its own."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._dialect = Dialect()
        self._layout: TableStart | None = None
        self._preamble = b""
        self._positions: dict[str, int] = {}
        self._keep_empty = False
        self._names_found = ""
        self._doubt = ""  # reports on the header and on quoting
        self._corrected = ""

    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        with TextFile(file, self.charset, room, 25, self.reading.separator) as text:
            dialect, layout = self._arrangement(text, file, room)
            if not layout.names:
                if not text.whole:
                    raise InputError(f"{text.name} starts with nothing but blank lines.")
                return
            self.summary = self.summary or self._summary(text)
            same = self._layout is not None and layout.names == self._layout.names
            positions = self._positions if same else _positions(layout)
            notes = Counter(filter(None, [self._doubt, self._corrected]))
            notes[_TITLES] = layout.titles
            yield RawBatch(0, file.name, grid=_no_cells(layout), positions=positions, notes=notes)
            may_drop = file.repeatable and self.reading.quote is None and dialect.may_be_unquoted
            keep_empty = None if self._keep_empty else self._keep_empty_columns
            drop_quoting = self._drop_quoting if may_drop else None
            splitter = RowSplitter(
                text, dialect, layout, self.reading, room, keep_empty, drop_quoting
            )
            for batch in splitter.batches():
                batch.origin = file.name
                batch.positions = positions
                yield batch
            for batch in text.reports():
                if text.encoding != "utf-8":  # its first accent may have come late
                    self.summary = self._summary(text)
                yield batch

    def _summary(self, text: TextFile) -> str:
        told = str(self._dialect) if len(self._positions) > 1 else "in one column"
        return f"text {told}, {text.encoding}, {self._names_found}"

    def _arrangement(
        self, text: TextFile, file: OpenedFile, room: Room
    ) -> tuple[Dialect, TableStart]:
        first = self._layout
        if first is None:
            return self._settle(text, file, room)
        if self._preamble and text.head.startswith(self._preamble):
            return self._dialect, first
        plain = replace(first, start=0, line=0, titles=0)
        if not (self._preamble or self.reading.skip_rows or first.titles):
            return self._dialect, plain
        reading = self.reading if self._preamble else replace(self.reading, header=False)
        dialect, layout = self._find(text, reading, first.names)
        if not self._preamble or reading.names:
            below = replace(plain, start=layout.start, line=layout.line, titles=layout.titles)
            return self._dialect, below
        spelled = {name.casefold(): name for name in first.names if name}
        names = [n if n in first.names else spelled.get(n.casefold(), n) for n in layout.names]
        if not reading.header and not {*names} & {*spelled.values()}:
            return self._dialect, plain  # only the first part has the header
        return dialect, replace(layout, names=tuple(names))

    def _settle(self, text: TextFile, file: OpenedFile, room: Room) -> tuple[Dialect, TableStart]:
        reading = self.reading
        names = reading.names
        named_in = "names="
        if names is None and reading.header is not True:
            names = self._shifu_names(file, room)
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
        has_header = bool(layout.header)
        self._names_found = "a header" if has_header else "no header"
        self._doubt = "" if layout.is_sure else _doubt(layout, text)
        if not names and not layout.header:
            names = reading.names_for(len(layout.names))
            named_in = "the other store"
        if names:
            layout = _named(layout, names, named_in, dialect, text)
            self._names_found = f"names from {named_in}"
        self._dialect = dialect
        self._layout = layout
        self._positions = _positions(layout)
        self.separator = dialect.separator if len(layout.names) > 1 else ""
        self._preamble = (
            text.head[: layout.start] if (has_header and not names) or reading.header else b""
        )
        if self._preamble and not self._preamble.endswith(dialect.newline.encode()):
            self._preamble += dialect.newline.encode()
        self.summary = ""
        return dialect, layout

    def _find(
        self, text: TextFile, reading: Reading, known: Collection[str]
    ) -> tuple[Dialect, TableStart]:
        dialect, layout = find_table(text.head, text.whole, reading, known, self._keep_empty)
        table = text.head.split(b"\n", layout.line)[-1]
        if not layout.names and table.strip(b' \t\r\n,;|"') and dialect.quote:
            raise text.open_quote(layout.line + 1, "in the first lines")
        text.check_encoding(np.frombuffer(layout.header, np.uint8), layout.line)
        return dialect, layout

    def _shifu_names(self, file: OpenedFile, room: Room) -> list[str] | None:
        """The names in the header file beside a part, without Pig's "alias::" prefixes."""
        content = file.beside(SHIFU_HEADER)
        if not content or not content.strip():
            return None
        beside = OpenedFile(SHIFU_HEADER, content, io.BytesIO(content))
        line = Utf8Stream(beside, self.charset, room).readall().decode("utf-8", "replace")
        line = line.strip("\ufeff\r\n")
        separator = max("|\t,;\x01\n", key=line.count)
        names = [name.strip() for name in line.split(separator)]
        short = [name.rpartition("::")[2] for name in names]
        return short if len(set(short)) == len(short) else names

    def _keep_empty_columns(self) -> None:
        self._keep_empty = True
        self._layout = None

    def _drop_quoting(self, place: str) -> None:
        self.reading = replace(self.reading, quote="")
        self._layout = None
        self._corrected = (
            f"{place}: a quote stands where quoting would have none, so all quotes were read as "
            f"text. If cells are quoted, pass quote={self._dialect.quote!r}."
        )


def _doubt(layout: TableStart, text: TextFile) -> str:
    if layout.header:
        return (
            f"Took {quote(layout.header.decode(), 50)} for the header of {text.name}. "
            "If it is a row, pass header=False; if it is neither, skip_rows=."
        )
    return f"Took the first line of {text.name} for a row. If it is a header, pass header=True."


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
