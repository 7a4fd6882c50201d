"""Finds how a delimited file is written, from its first lines."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from leanfeed._errors import printable
from leanfeed._kernels.records import split_records
from leanfeed._schema.cells import Cells
from leanfeed._schema.spelling import NUMBER_MARKERS, nanoseconds

MOST_COLUMNS = 100_000

_SEPARATORS = ("\t", "\x01", "::", "|", ";", ",", " ")  # the earlier one wins a tie
_NAMES = {"\t": "tabs", "|": "pipes", ";": "semicolons", ",": "commas", " ": "spaces"}
_NUMBER = re.compile(r"[-+\u2212]?([.,]?\d[\d.,\u00a0\u202f]*(e[-+]?\d+)?|inf)|true|false", re.I)
_SAMPLE_RECORDS = 200


@dataclass(frozen=True)
class Dialect:
    """What cuts text into cells. An empty `quote` or `escape` means that there is none."""

    separator: str = ","
    quote: str = '"'
    escape: str = ""
    newline: str = "\n"

    @property
    def for_kernel(self) -> tuple[bytes, int, int, int]:
        quote, escape = (ord(mark) if mark else -1 for mark in (self.quote, self.escape))
        return self.separator.encode(), quote, escape, ord(self.newline)

    @property
    def may_be_unquoted(self) -> bool:
        """Tools that separate by tabs or pipes often don't quote, and apostrophes are common."""
        return self.separator not in ",;" or self.quote == "'"

    def __str__(self) -> str:
        parts = [f"separated by {_NAMES.get(self.separator) or printable(self.separator)}"]
        if self.quote != '"':
            parts.append(f"quoted with {self.quote}" if self.quote else "no quoting")
        if self.escape:
            parts.append(f"escaped with {self.escape}")
        return ", ".join(parts)


class Record(NamedTuple):
    line: int  # from 0
    start: int
    end: int
    width: int  # 0 after a stray quote, and -1 if a quote is left open


def records(head: bytes, whole: bool, dialect: Dialect) -> list[Record]:
    """The first records of `head` that aren't blank."""
    text = np.frombuffer(bytearray(head), np.uint8)
    starts, ends = np.empty((2, 1, 1), np.int32)
    place = np.empty((1, 3), np.int64)
    found: list[Record] = []
    at = line = 0
    while len(found) < _SAMPLE_RECORDS:
        # With room for one cell, every wider record is reported with its width.
        rows, after, lines, _, _, odd = split_records(
            text, at, whole, *dialect.for_kernel, b"", 0, 0, starts, ends, place
        )
        if rows:
            first, start, end = place[0].tolist()
            odd.append((first, start, end, 1))
        found += [Record(line + first, *rest) for first, *rest in odd]
        if after == at:
            break
        at = after
        line += lines
    return found[:_SAMPLE_RECORDS]


def cells_of(head: bytes, record: Record, dialect: Dialect) -> list[str]:
    text = np.frombuffer(bytearray(head[record.start : record.end]), np.uint8)
    width = max(record.width, 1)
    if width > MOST_COLUMNS:
        return []
    starts, ends = np.zeros((2, 1, width), np.int32)
    place = np.empty((1, 3), np.int64)
    rows = split_records(text, 0, True, *dialect.for_kernel, b"", 0, 0, starts, ends, place)[0]
    return Cells(text, starts[0], ends[0]).strings() if rows else []


def find_dialect(
    head: bytes, whole: bool, separator: str | None, quote: str | None, escape: str | None
) -> Dialect:
    """The dialect that cuts `head` into the most rows of one width. Given parts are kept."""
    newline = "\r" if b"\r" in head and b"\n" not in head.rstrip(b"\n") else "\n"
    if separator is None and (told := re.match(rb'"?sep=([\x01-\x7f])"?[\r\n]', head)):
        separator = told[1].decode()
    separators = [separator] if separator else [s for s in _SEPARATORS if s.encode() in head]
    best = Dialect(separator or ",", quote or '"', escape or "", newline)
    best_score = (0, 0.0)
    for candidate in separators:
        for marks in _quotings(head, candidate, quote, escape):
            dialect = Dialect(candidate, *marks, newline)
            if (score := _score(head, whole, dialect)) > best_score:
                best = dialect
                best_score = score
    if not best_score[0] and not separator:  # one column, whose cells may hold commas
        best = replace(best, separator=next((s for s in ",\t" if s.encode() not in head), "\x1f"))
    return best if quote is None else replace(best, quote=quote)


def _quotings(
    head: bytes, separator: str, quote: str | None, escape: str | None
) -> Iterator[tuple[str, str]]:
    escapes = [escape] if escape is not None else ["", "\\"] if b'\\"' in head else [""]
    edge = re.escape(separator.encode())
    if quote is None and b'"' not in head and b"'" in head:
        opened = len(re.findall(rb"(?:^|%b) ?'" % edge, head, re.M))
        closed = len(re.findall(rb"'(?:\r?$|%b)" % edge, head, re.M))
        if opened > 1 and abs(opened - closed) <= 1:
            yield "'", escape or ""
    yield from (('"' if quote is None else quote, mark) for mark in escapes)
    if quote is None and b'"' in head and Dialect(separator).may_be_unquoted:
        yield "", ""


def _score(head: bytes, whole: bool, dialect: Dialect) -> tuple[int, float]:
    found = records(head, whole, dialect)
    width = usual_width(found)
    if width < 2:
        return 0, 0.0
    widths = Counter(record.width for record in found)
    # A spreadsheet's rows may end early; see _full_width.
    alike = {width} | {w for w, n in widths.items() if n >= 3 and 0.7 * width <= w <= width / 0.7}
    fitting = [record for record in found if record.width in alike]
    body = found[found.index(fitting[0]) :]
    rows = [cells_of(head, record, dialect) for record in fitting[-5:]]
    cells = [cell for row in rows for cell in row[:200]]
    values = sum(map(is_value, cells)) / max(len(cells), 1)
    lines = sum(lines_in(head, record, dialect) for record in fitting)
    if dialect.separator == " ":  # prose has spaces too, and so have times
        are_times = all(is_value(" ".join(row)) for row in rows)
        is_named = found[0].width == 1 and width == 2 and values < 1  # as in "weight", "12 kg"
        plausible = len(fitting) >= 0.9 * len(body) and values >= 0.5
        plausible = plausible and not (are_times or is_named)
    elif dialect.separator == "," and fitting[0] != found[0] and _is_one_column(found, rows):
        plausible = False
    else:
        regular = len(fitting) >= max(2, 0.6 * len(body))
        plausible = regular or (fitting[0] == found[0] and len(fitting) >= 0.2 * len(body))
    lines -= len(alike) - 1
    return (min(lines, _SAMPLE_RECORDS), values) if plausible else (0, 0.0)


def lines_in(head: bytes, record: Record, dialect: Dialect) -> int:
    """A quoted line break shouldn't cost a dialect a row, against one that ignores quotes."""
    return 1 + head.count(dialect.newline.encode(), record.start, record.end)


def _is_one_column(found: list[Record], rows: list[list[str]]) -> bool:
    """Whether a single name stands over values with a comma, as "1,5" and "Jan 31, 2024" have."""
    pairs = all(re.fullmatch(r"-?\d+,\d+", ",".join(row)) for row in rows)
    dates = all(len(row) == 2 and _is_date(", ".join(row)) for row in rows)
    return (pairs or dates) and found[0].width == 1 and found[1].line == 1


def usual_width(found: Sequence[Record]) -> int:
    widths = Counter(record.width for record in found if record.width > 1)
    return widths.most_common(1)[0][0] if widths else 1


def could_be_value(cell: str) -> bool:
    return not cell or cell in NUMBER_MARKERS or is_value(cell)


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number, a boolean or a date, rather than like a name."""
    return bool(_NUMBER.fullmatch(cell)) or _is_date(cell)


def _is_date(cell: str) -> bool:
    return any(nanoseconds(cell, day_first) is not None for day_first in (True, False))
