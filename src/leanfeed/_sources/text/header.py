"""Finds where a delimited table starts: comments, titles and the header."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from leanfeed._schema.spelling import NUMBER_MARKERS
from leanfeed._sources.source import Reading
from leanfeed._sources.text.dialect import (
    MOST_COLUMNS,
    Dialect,
    cells_of,
    find_dialect,
    is_value,
    lines_in,
    records,
    usual_width,
)

Row = list[str]

_SAMPLE_CELLS = 12_000
_MOST_TITLES = 100
_NEAR_ROWS = 20  # below a header, which tell what its columns hold
_COMMENT = re.compile(rb"\s*+((?:#|%|//)[^\r\n]*+)(?:\r\n?|\n)")
_PROSE_COMMENT = re.compile(rb"(#+|%+|//+)(\s|$)")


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
    is_sure: bool = True  # whether the first line is clearly a header, or clearly a row
    has_comments: bool = False  # above it, and so perhaps among its rows too
    has_hashes: bool = False  # whether rows start with "#", which then marks no comment


class _Verdict(NamedTuple):
    is_header: bool
    is_sure: bool = True


def find_table(
    head: bytes, whole: bool, reading: Reading, known: Collection[str], keep_empty: bool
) -> tuple[Dialect, TableStart]:
    """`known` are names that the header is likely to hold."""
    comments = _comments(head) if reading.skip_rows is None else []
    start = comments[-1].end() if comments else 0
    table = head[start:].split(b"\n", reading.skip_rows or 0)[-1] or head
    dialect = find_dialect(table, whole, reading.separator, reading.quote, reading.escape)
    newline = dialect.newline.encode()
    for _ in range(reading.skip_rows or 0):
        start = head.find(newline, start) + 1 or len(head)
    found = _table_start(head[start:], whole, dialect, reading, known, keep_empty)
    if not (found.header and found.is_sure) and (
        own := _of_table(comments, dialect, found, reading)
    ):
        start = comments[-own].start()
        found = _table_start(head[start:], whole, dialect, reading, known, keep_empty)
        if _PROSE_COMMENT.match(found.header) and not {*known} & {*found.names}:
            found = replace(found, is_sure=False)
        del comments[-own:]
    line = found.line + head.count(newline, 0, start)
    titles = found.titles + len(comments)
    found = replace(found, has_comments=bool(comments))
    return dialect, replace(found, start=start + found.start, line=line, titles=titles)


def _comments(head: bytes) -> list[re.Match[bytes]]:
    """The first lines while they look like comments, unless all do."""
    comments = []
    at = 0
    while comment := _COMMENT.match(head, at):
        comments.append(comment)
        at = comment.end()
    rest = head[at:].strip()
    return comments if rest and not rest.startswith((b"#", b"%", b"//")) else []


def _of_table(
    comments: list[re.Match[bytes]], dialect: Dialect, below: TableStart, reading: Reading
) -> int:
    """How many of the last comments belong to the table, as "#id,name" or "#ff0000,red" may."""
    width = len(below.names)
    for count, comment in enumerate(reversed(comments)):
        found = records(comment[1], True, dialect)
        if not found or not width <= found[0].width <= width + below.spare:
            return count
        if _PROSE_COMMENT.match(comment[1]):  # only as the header, which NumPy writes so
            return 1 if count == 0 and width > 1 and reading.header is not False else count
    return len(comments)


def _table_start(
    head: bytes,
    whole: bool,
    dialect: Dialect,
    reading: Reading,
    known: Collection[str],
    keep_empty: bool,
) -> TableStart:
    found = records(head, whole, dialect)
    if not found:
        return TableStart((), len(head))
    width = usual_width(found)
    if width > MOST_COLUMNS:
        return TableStart(("",) * (MOST_COLUMNS + 1))
    found = found[: max(_MOST_TITLES // 4, _SAMPLE_CELLS // width)]
    rows = [cells_of(head, record, dialect) for record in found]
    width, lacking = _full_width(rows, width)
    first, (named, is_sure) = _first_row(rows, width, reading, known)
    top = found[first]
    names = rows[first] if named else [""] * width
    body = _below(rows, first if named else first - 1, width)
    has_hashes = 10 * sum(row[0].startswith("#") for row in body) > len(body)
    if named and _lacks_row_name(head[top.start :], names, body):
        names = ["", *names]
    if named and first == 0 and not _fits(names, width):
        width = len(names)
        body = []  # the rows are at fault, and will be reported
    names, spare = _without_empty_end(names, body, width, named, keep_empty)
    return TableStart(
        tuple(names),
        start=min(top.end + 1, len(head)) if named else top.start,
        line=top.line + lines_in(head, top, dialect) if named else top.line,
        header=head[top.start : top.end].removesuffix(b"\r") if named else b"",
        titles=sum(not (row and row[0].startswith("sep=")) for row in rows[:first]),
        spare=spare,
        lacking=lacking,
        is_sure=is_sure or reading.header is not None or not body,
        has_hashes=has_hashes,
    )


def _full_width(rows: list[Row], usual: int) -> tuple[int, int]:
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
    rows: list[Row], width: int, reading: Reading, known: Collection[str]
) -> tuple[int, _Verdict]:
    """Which row starts the table, and whether it is a header."""
    is_told = reading.skip_rows is not None
    fitting = [n for n, row in enumerate(rows[:_MOST_TITLES]) if _fits(row, width)] or [0]
    verdict = _Verdict(False)
    if reading.header is not False:
        for n in [0] if is_told else _possible_headers(rows, fitting):
            verdict = _judge(rows[n], _below(rows, n, width), known)
            if verdict.is_header:
                if not is_told and _is_junk_above_header(rows[n:], verdict, width, known):
                    return n + 1, _Verdict(True)
                return n, verdict
    verdict = verdict._replace(is_header=bool(reading.header))
    if is_told:
        return 0, verdict
    if all(_is_title(row, width) for row in rows[: fitting[0]]):
        return fitting[0], verdict
    if reading.header is not False and len(rows[0]) > 1 and not any(map(is_value, rows[0])):
        return 0, _Verdict(True)
    return 0, verdict


def _possible_headers(rows: list[Row], fitting: list[int]) -> list[int]:
    """A spreadsheet pads its titles with separators, so the header may be the first full row."""
    used = max(_filled(rows[n]) for n in fitting)
    full = next(n for n in fitting if _is_full(rows[n], used))
    are_sparse = all(_filled(rows[n]) <= max(2, (used + 1) // 2) for n in fitting if n < full)
    return [full, fitting[0]] if are_sparse else [fitting[0]]


def _is_junk_above_header(
    rows: list[Row], verdict: _Verdict, width: int, known: Collection[str]
) -> bool:
    """Whether the second row is the better header, though the first has the table's width."""
    if len(rows) < 3 or len(rows[1]) != width or any(map(is_value, rows[1])):
        return False
    first, second = (sum(cell in known for cell in row) for row in rows[:2])
    is_odd = not verdict.is_sure and any(map(is_value, rows[0]))
    is_better = second > first or (second == first and is_odd)
    return is_better and _judge(rows[1], _below(rows, 1, width), ()) == _Verdict(True)


def _is_title(row: Row, width: int) -> bool:
    """Whether a row of another width is too unlike the table to be a damaged part of it."""
    if row and (len(row) == 1 or 2 * len(row) < width or row[0].startswith("#")):
        return True
    return (
        len(row) > width + 1 and 2 * sum(map(is_value, row)) < len(row) and any(map(is_value, row))
    )


def _below(rows: list[Row], number: int, width: int) -> list[Row]:
    return [row for row in rows[number + 1 :] if len(row) == width]


def _fits(row: Row, width: int) -> bool:
    """Whether a row may head a table of this width: a last or a first cell may be lacking."""
    if len(row) > width:
        return not any(row[width:])
    return len(row) == width or (len(row) == width - 1 > 1 and not any(map(is_value, row)))


def _filled(row: Row) -> int:
    return len(row) - row.count("")


def _is_full(row: Row, used: int) -> bool:
    """A header's first cell may be empty, above the rows' names."""
    return _filled(row) >= (used - 1 if row[:1] == [""] else used)


def _judge(row: Row, body: list[Row], known: Collection[str]) -> _Verdict:
    hits = sum(cell in known for cell in row)
    if hits and 2 * hits >= min(len(known), len(row)):
        return _Verdict(True)
    shift = len(body[0]) - len(row) if any(below[-1] for below in body[:_NEAR_ROWS]) else 0
    columns = list(zip(*body, strict=True))[max(shift, 0) :] or [()] * len(row)
    pairs = [(cell, column) for cell, column in zip(row, columns, strict=False) if cell][:500]
    names = 0
    values = []
    for cell, column in pairs:
        below = [text for text in column[:_NEAR_ROWS] if text and text not in NUMBER_MARKERS]
        if cell not in NUMBER_MARKERS and 2 * sum(map(is_value, below)) > len(below):
            if is_value(cell):
                values.append((cell, below))
            else:
                names += 1
    if _are_numbered(values, not all(map(is_value, row))):
        return _Verdict(True)
    if names < len(values):
        is_scale = _is_scale(row) and len(body) >= 5 and not any(map(_is_scale, body[:5]))
        return _Verdict(False, not is_scale)
    # Names don't come again in their own columns, unless the whole header does.
    again = sum(column.count(cell) - body.count(row) for cell, column in pairs)
    if names:
        return _Verdict(True, not values and again < 2)
    words = [cell for cell in row if cell]
    if any(map(is_value, words)) or 2 * len(set(words)) < len(row):
        return _Verdict(False)
    is_near = any(cell in column[:_NEAR_ROWS] for cell, column in pairs)
    if is_near or again > 2:
        return _Verdict(False, again > 1)
    return _Verdict(True, not again and any(_stands_out(*pair) for pair in pairs))


def _stands_out(cell: str, column: Sequence[str]) -> bool:
    """Whether a word is new to a column of few kinds, or is the only one that isn't prose."""
    counts = Counter(filter(None, column))
    is_closed = min(counts.values(), default=0) > 1
    is_prose = " " not in cell and all(" " in text for text in counts)
    return counts.total() >= 10 and (is_closed or is_prose)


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


def _is_scale(row: Row) -> bool:
    """Whether a row's numbers go in even steps, as positions or wavelengths do in a header."""
    numbers = [float(cell) for cell in row[:50] if re.fullmatch(r"\d{1,9}(\.\d+)?", cell)]
    steps = {round(after - before, 6) for before, after in pairwise(numbers)}
    return len(steps) == 1 and steps != {0} and (len(numbers) >= 5 or numbers[:3] == [0, 1, 2])


def _lacks_row_name(header: bytes, names: list[str], body: list[Row]) -> bool:
    """R writes a name before each row, and nothing for it in its quoted header."""
    short = bool(body) and len(names) == len(body[0]) - 1 and any(row[-1] for row in body)
    return short and header.startswith(b'"') and len({row[0] for row in body}) == len(body)


def _without_empty_end(
    names: list[str], body: list[Row], width: int, named: bool, keep_empty: bool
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
