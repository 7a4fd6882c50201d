"""Finds how a delimited file is written, from its first lines."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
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
_SAMPLE_CELLS = 12_000
_MOST_TITLES = 100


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
    width: int  # 0 after a stray quote


@dataclass(frozen=True)
class TableStart:
    """Where a file's table starts, and what its columns are called."""

    names: tuple[str, ...]  # "" where a column has none
    start: int = 0  # the bytes before the first row
    line: int = 0  # the lines before it
    header: bytes = b""
    titles: int = 0  # rows above the table that aren't blank
    spare: int = 0  # empty cells that may end a row
    lacking: int = 0  # cells that a row's end may lack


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
    # Tools that separate by tabs or pipes often don't quote at all; with commas, an open quote
    # is damage.
    if quote is None and b'"' in head and separator not in ",;":
        yield "", ""


def _score(head: bytes, whole: bool, dialect: Dialect) -> tuple[int, float]:
    found = records(head, whole, dialect)
    width = _usual_width(found)
    if width < 2:
        return 0, 0.0
    widths = Counter(record.width for record in found)
    # A spreadsheet's rows may end early; see _full_width.
    alike = {width} | {w for w, n in widths.items() if n >= 3 and 0.7 * width <= w <= width / 0.7}
    fitting = [record for record in found if record.width in alike]
    body = found[found.index(fitting[0]) :]
    rows = [cells_of(head, record, dialect) for record in fitting[-5:]]
    cells = [cell for row in rows for cell in row[:200]]
    values = sum(map(_is_value, cells)) / max(len(cells), 1)
    lines = sum(_lines_in(head, record, dialect) for record in fitting)
    if dialect.separator == " ":  # prose has spaces too
        plausible = len(fitting) >= 0.9 * len(body) and values >= 0.5
    elif dialect.separator == "," and fitting[0] != found[0] and _is_one_column(found, rows):
        plausible = False
    else:
        regular = len(fitting) >= max(2, 0.6 * len(body))
        plausible = regular or (fitting[0] == found[0] and len(fitting) >= 0.2 * len(body))
    lines -= len(alike) - 1
    return (min(lines, _SAMPLE_RECORDS), values) if plausible else (0, 0.0)


def _lines_in(head: bytes, record: Record, dialect: Dialect) -> int:
    """A quoted line break shouldn't cost a dialect a row, against one that ignores quotes."""
    return 1 + head.count(dialect.newline.encode(), record.start, record.end)


def _is_one_column(found: list[Record], rows: list[list[str]]) -> bool:
    """Whether these are numbers with decimal commas under a single name, as in "price", "1,5"."""
    pairs = all(re.fullmatch(r"-?\d+,\d+", ",".join(row)) for row in rows)
    return pairs and found[0].width == 1 and found[1].line == 1


def _usual_width(found: Sequence[Record]) -> int:
    widths = Counter(record.width for record in found if record.width > 1)
    return widths.most_common(1)[0][0] if widths else 1


def _is_value(cell: str) -> bool:
    """Whether a cell looks like a number, a boolean or a date, rather than like a name."""
    return bool(_NUMBER.fullmatch(cell)) or any(
        nanoseconds(cell, day_first) is not None for day_first in (True, False)
    )


def find_layout(
    head: bytes,
    whole: bool,
    dialect: Dialect,
    header: bool | None,
    skip_rows: int | None,
    known: Collection[str],
    keep_empty: bool,
) -> TableStart:
    """Find the title rows and the header. `known` are names that the header is likely to hold."""
    start = 0
    for _ in range(skip_rows or 0):
        start = head.find(dialect.newline.encode(), start) + 1 or len(head)
    skipped = skip_rows or 0
    head = head[start:]
    found = records(head, whole, dialect)
    if not found:
        return TableStart((), start + len(head), skipped)
    width = _usual_width(found)
    found = found[: max(_MOST_TITLES // 4, _SAMPLE_CELLS // width)]
    rows = [cells_of(head, record, dialect) for record in found]
    if width > MOST_COLUMNS:
        return TableStart(("",) * (MOST_COLUMNS + 1))
    width, lacking = _full_width(rows, width)
    first, named = _first_row(rows, width, header, skip_rows is not None, known)
    top = found[first]
    names = rows[first] if named else [""] * width
    below = first + 1 if named else first
    body = [row for row in rows[below:] if len(row) == width]
    if named and _lacks_row_name(head[top.start :], names, body):
        names = ["", *names]
    if named and first == 0 and not _fits(names, width):
        width = len(names)
        body = []  # the rows are at fault, and will be reported
    names, spare = _without_empty_end(names, body, width, named, keep_empty)
    end = min(top.end + 1, len(head)) if named else top.start
    line = top.line + _lines_in(head, top, dialect) if named else top.line
    spelled = head[top.start : top.end].removesuffix(b"\r") if named else b""
    titles = sum(not (row and row[0].startswith("sep=")) for row in rows[:first])
    return TableStart(tuple(names), start + end, skipped + line, spelled, titles, spare, lacking)


def _full_width(rows: list[list[str]], usual: int) -> tuple[int, int]:
    """The table's width, and how many last cells its rows may lack.

    Excel leaves out the last separators wherever sixteen rows have nothing in those columns.
    """
    widths = Counter(len(row) for row in rows[1:] if len(row) > 1)
    often = [width for width, count in widths.items() if count >= 3] or [usual]
    full = [row for row in rows[1:] if len(row) == max(often)]
    short = min(often)
    if short < max(often) and 2 * sum(not any(row[short:]) for row in full) > len(full):
        return max(often), max(often) - short
    return usual, 0


def _first_row(
    rows: list[list[str]], width: int, header: bool | None, told: bool, known: Collection[str]
) -> tuple[int, bool]:
    """Which row starts the table, and whether it is a header."""
    fitting = [n for n, row in enumerate(rows[:_MOST_TITLES]) if _fits(row, width)] or [0]
    # A spreadsheet pads its titles with separators, so the header may be the first full row.
    used = max(_filled(rows[n]) for n in fitting)
    full = next(n for n in fitting if _is_full(rows[n], used))
    above = [rows[n] for n in fitting if n < full]
    sparse = all(_filled(row) <= max(2, (used + 1) // 2) for row in above)
    candidates = [0] if told else [full, fitting[0]] if sparse else [fitting[0]]
    if header is not False:
        for n in candidates:
            body = [row for row in rows[n + 1 :] if len(row) == width]
            if _is_header(rows[n], body, known):
                return n, True
    if told:
        return 0, bool(header)
    words = len(rows[0]) > 1 and not any(map(_is_value, rows[0])) and rows[0][0][:1] != "#"
    if header is not False and words and fitting[0] > 0:
        return 0, True
    titles = [len(row) == 1 or "".join(row[:1]).startswith("#") for row in rows[: fitting[0]]]
    is_title = all(titles) and not any(_is_value("".join(row)) for row in rows[: fitting[0]])
    return fitting[0] if is_title else 0, bool(header)


def _fits(row: list[str], width: int) -> bool:
    """Whether a row may head a table of this width: a last or a first cell may be lacking."""
    if len(row) > width:
        return not any(row[width:])
    return len(row) == width or (len(row) == width - 1 > 1 and not any(map(_is_value, row)))


def _filled(row: list[str]) -> int:
    return len(row) - row.count("")


def _is_full(row: list[str], used: int) -> bool:
    """A header's first cell may be empty, above the rows' names."""
    return _filled(row) >= (used - 1 if row[:1] == [""] else used)


def _is_header(row: list[str], body: list[list[str]], known: Collection[str]) -> bool:
    hits = sum(cell in known for cell in row)
    if hits and 2 * hits >= min(len(known), len(row)):
        return True
    body = body[:20]
    shift = len(body[0]) - len(row) if body and any(below[-1] for below in body) else 0
    columns = list(zip(*body, strict=True))[max(shift, 0) :] or [()] * len(row)
    names = 0
    values = []
    for cell, column in list(zip(row, columns, strict=False))[:500]:
        below = [text for text in column if text and text not in NUMBER_MARKERS]
        if cell and cell not in NUMBER_MARKERS and 2 * sum(map(_is_value, below)) > len(below):
            if _is_value(cell):
                values.append((cell, below))
            else:
                names += 1
    if names or values:
        return names >= len(values) or _are_numbered(values, not all(map(_is_value, row)))
    # Nothing but words: names are distinct, and don't come again in their own columns.
    words = [cell for cell in row if cell]
    repeated = any(cell in column for cell, column in zip(row, columns, strict=False) if cell)
    return not repeated and not any(map(_is_value, words)) and 2 * len(set(words)) >= len(row)


def _are_numbered(values: list[tuple[str, list[str]]], beside_names: bool) -> bool:
    """Whether the cells count up, like pandas' 0, 1, 2 or like years, over unlike columns."""
    least = 2 if beside_names else 3
    if len(values) < least or not all(cell.isdecimal() for cell, _ in values):
        return False
    first = int(values[0][0])
    counting = [int(cell) for cell, _ in values] == list(range(first, first + len(values)))
    fractions = any(not text.lstrip("-").isdigit() for _, below in values for text in below)
    years = 1800 < first < 2200 and not any(cell[:2] == below[0][:2] for cell, below in values)
    return counting and (years or (first <= 1 and fractions))


def _lacks_row_name(header: bytes, names: list[str], body: list[list[str]]) -> bool:
    """R writes a name before each row, and nothing for it in its quoted header."""
    short = bool(body) and len(names) == len(body[0]) - 1 and any(row[-1] for row in body)
    return short and header.startswith(b'"') and len({row[0] for row in body}) == len(body)


def _without_empty_end(
    names: list[str], body: list[list[str]], width: int, named: bool, keep_empty: bool
) -> tuple[list[str], int]:
    """Drop the last columns while they have neither name nor values, and count them."""
    widest = max(width, len(names))
    if len(names) < width and any(row[-1] for row in body):
        return names, 0  # the rows are too long, and will be reported
    names = names + [""] * (widest - len(names))
    least = 1 if named else max(width - 1, 1)
    while len(names) > least and not names[-1]:
        if len(names) <= width and (keep_empty or any(row[len(names) - 1] for row in body)):
            break
        names.pop()
    return names, widest - len(names)
