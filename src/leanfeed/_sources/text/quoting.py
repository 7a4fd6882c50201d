"""Tells quotes that enclose a cell from quotes that are only part of its text."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leanfeed._schema import Array
from leanfeed._sources.text.blocks import TextFile
from leanfeed._sources.text.dialect import Dialect, cells_of, could_be_value, is_value, records

_MOST_SUSPECTS = 4  # of one batch, the longest ones
_SHARE = 0.8  # of a record's lines, which must look like rows


@dataclass
class QuoteJudge:
    text: TextFile
    dialect: Dialect
    width: int

    @cached_property
    def is_quoting_proved(self) -> bool:
        """Whether the first rows were written by something that quotes."""
        head = self.text.head
        mark = re.escape(self.dialect.quote.encode())
        opening = re.compile(rb"(^|%b) *%b" % (re.escape(self.dialect.separator.encode()), mark))
        found = records(head, self.text.whole, self.dialect)
        rows = [head[it.start : it.end] for it in found if it.width == self.width]
        quoted = [row for row in rows if opening.search(row) and not self.holds_rows(row)]
        doubled = 2 * self.dialect.quote.encode()
        is_needed = any(doubled in row or not self.fits_unquoted(row) for row in quoted)
        return is_needed or 2 * len(quoted) > len(rows)

    def fits_unquoted(self, line: bytes) -> bool:
        return [len(row) for row in self._unquoted(line)] == [self.width]

    def holds_rows(self, record: bytes) -> bool:
        """Whether a record's lines, with quotes as mere text, would be rows of their own."""
        lines = self._unquoted(record)
        rows = [row for row in lines if len(row) == self.width]
        if len(rows) < max(2, _SHARE * len(lines)):
            return False
        columns = list(zip(*rows, strict=True))[:50]
        numeric = [column for column in columns if is_value(column[0]) or is_value(column[-1])]
        return all(sum(map(could_be_value, it)) >= _SHARE * len(it) for it in numeric)

    def swallower(self, block: Array, places: Array) -> tuple[int, int] | None:
        """The line of a row that holds other rows, and how many. Separators rule most out."""
        if not len(places):
            return None
        first = places[0, 1]
        text = block[first : places[-1, 2]]
        separator = self.dialect.separator.encode()
        breaks, separators = (
            np.diff(np.flatnonzero(text == byte).searchsorted(places[:, 1:] - first))[:, 0]
            for byte in (ord(self.dialect.newline), separator[0])
        )
        expected = (breaks + 1) * (self.width - 1) * separator.count(separator[:1])
        is_suspect = (breaks > 0) & (separators >= _SHARE * expected)
        if separator != b" ":
            is_suspect &= _SHARE * separators <= expected
        longest = np.argsort(-breaks[is_suspect], kind="stable")[:_MOST_SUSPECTS]
        for line, start, end in places[is_suspect][longest].tolist():
            if self.holds_rows(record := block[start:end].tobytes()):
                return line, record.count(self.dialect.newline.encode())
        return None

    def _unquoted(self, text: bytes) -> list[list[str]]:
        plain = replace(self.dialect, quote="", escape="")
        return [cells_of(text, record, plain) for record in records(text, True, plain)]
