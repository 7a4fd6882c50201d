"""Weka's ARFF: a header that declares the columns, then dense or sparse rows."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

import numpy as np

from leanfeed._errors import InputError, quote
from leanfeed._schema.cells import Cells
from leanfeed._schema.raw import BadRow, RawBatch, distinct_names
from leanfeed._sources.opening.inputs import OpenedFile
from leanfeed._sources.source import Jobs
from leanfeed._sources.text.blocks import TextFile, TextReader, at_most, speller
from leanfeed._sources.text.dialect import MOST_COLUMNS
from leanfeed._system import Room

_QUOTED = r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_VALUE = re.compile(rf"""\s*+({_QUOTED}|[^,\t'"][^,\t]*+|) *+(?:,|\t\s*+,?|$)""")
_PAIR = re.compile(rf"\s*+(\d+)\s+({_QUOTED}|[^,]++)\s*+(?:,|$)")
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|[^%])*+")
_WEIGHT = re.compile(r",?\s*\{[^{}\s,]+\}$")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_JAVA_DATES = {
    "yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "dd": "%d", "HH": "%H",
    "hh": "%I", "a": "%p", "mm": "%M", "ss": "%S", "SSS": "%f", "Z": "%z", "XXX": "%z",
}  # fmt: skip
_WEIGHTS = "Left out the instance weights of {} ARFF rows."
_REMEDY = "A row has a value for each @attribute, or pairs of an index and a value in braces."
_CELL_BYTES = 16  # a cell passes through several Python objects


@dataclass(frozen=True)
class Attribute:
    name: str
    kind: str  # "number", "category", "string" or "date"
    default: str | None = None  # what a sparse row leaves out
    values: frozenset[str] = frozenset()  # of a category
    pattern: str = ""  # of a date, for `strptime`


class Arff(TextReader):
    summary = "ARFF"

    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        attributes: list[Attribute] = []
        table: _ArffTable | None = None

        def of_lines(block: bytes, line: int) -> Jobs:
            nonlocal table
            if table is None:
                if (data := _read_header(block, line, attributes, text.name)) is None:
                    return
                block, line = data
                table = _ArffTable(attributes, file.name)
                self.types = {**self.types, **table.types}
                yield table.batch(b"", line)
            for piece, first in at_most(block, line, room.rows_of(_CELL_BYTES * len(attributes))):
                yield partial(table.batch, piece, first)

        with TextFile(file, self.charset, replace(room, block=room.block // 8)) as text:
            yield from text.jobs(of_lines)
        if table is None:
            raise InputError(f"{text.name} has no @data line, which an ARFF file needs.")


class _ArffTable:
    def __init__(self, attributes: list[Attribute], origin: str) -> None:
        self._attributes = attributes
        self._origin = origin
        self._names = distinct_names([attribute.name for attribute in attributes])
        self._defaults = [attribute.default for attribute in attributes]
        self._numbers = [n for n, it in enumerate(attributes) if it.kind == "number"]
        self._others = [n for n, it in enumerate(attributes) if it.kind != "number"]
        self._positions = {self._names[n]: position for position, n in enumerate(self._numbers)}
        kinds = zip(self._names, (attribute.kind for attribute in attributes), strict=True)
        self.types = {name: kind for name, kind in kinds if kind == "category"}

    def batch(self, block: bytes, first: int) -> RawBatch:
        batch = RawBatch(0, self._origin, positions=self._positions, order=self._names)
        rows = []
        lines = []
        for line, text in _statements(block, first):
            plain, weights = _WEIGHT.subn("", text) if text.endswith("}") else (text, 0)
            try:
                rows.append(self._row(plain))
            except ValueError as error:
                batch.bad_rows.append(
                    BadRow(line, f"{error}, in {quote(text)}", _REMEDY, text=text)
                )
            else:
                lines.append(line)
                batch.notes[_WEIGHTS] += weights
        batch.rows = len(rows)
        batch.lines = np.array(lines, np.int64)
        batch.spelled_row = speller(block, first)
        if self._numbers:
            cells = Cells.of([row[n] for row in rows for n in self._numbers], "spelled")
            shape = len(rows), len(self._numbers)
            starts, ends = cells.starts.reshape(shape), cells.ends.reshape(shape)
            batch.grid = replace(cells, starts=starts, ends=ends)
        for n in self._others:
            cells = Cells.of([row[n] for row in rows])
            kind = self._attributes[n].kind
            if kind != "string":
                cells = replace(cells, holds="category" if kind == "category" else "quoted")
            batch.values[self._names[n]] = cells
        return batch

    def _row(self, text: str) -> list[str | None]:
        width = len(self._attributes)
        if text.startswith("{") and text.endswith("}"):
            row = self._defaults.copy()
            for pair in _matches(_PAIR, text[1:-1].strip()):
                if int(pair[1]) >= width:
                    raise ValueError(f"the index {pair[1]} is beyond the {width:,} attributes")
                row[int(pair[1])] = _unquoted(pair[2])
        elif len(row := _values(text)) != width:
            raise ValueError(f"expected {width:,} values, found {len(row):,}")
        for n in self._others:
            attribute = self._attributes[n]
            if value := row[n]:
                if attribute.kind == "category" and value not in attribute.values:
                    raise ValueError(f"{quote(attribute.name)} declares no value {quote(value)}")
                if attribute.pattern:
                    with suppress(ValueError):  # it may still be a time as others write it
                        row[n] = datetime.strptime(value, attribute.pattern).isoformat()
        return row


def _read_header(
    block: bytes, first: int, attributes: list[Attribute], name: str
) -> tuple[bytes, int] | None:
    """Add to `attributes`. Once the header ends, return the rest of the block and its line."""
    for line, text in _statements(block, first):
        if text.lower() == "@data" and attributes:
            return b"".join(block.split(b"\n", line - first + 1)[line - first + 1 :]), line + 1
        try:
            if len(attributes) > MOST_COLUMNS:
                raise ValueError(f"more attributes than the limit of {MOST_COLUMNS:,}")
            if not text.lower().startswith("@relation"):
                attributes.append(_attribute(text))
        except ValueError as error:
            raise InputError(
                f"{name}, line {line:,}: {error}, in {quote(text)}.\n"
                "Mend the ARFF header, or save the table as CSV."
            ) from None
    return None


def _attribute(text: str) -> Attribute:
    if not (declared := _ATTRIBUTE.fullmatch(text)):
        raise ValueError("expected @attribute, with a name and a type")
    name = _unquoted(declared[1]) or ""
    kind = declared[2]
    if kind.startswith("{") and kind.endswith("}"):
        values = [value or "" for value in _values(kind[1:-1].strip())]
        return Attribute(name, "category", next(iter(values), None), frozenset(values))
    if re.match("numeric|real|integer", kind, re.IGNORECASE):
        return Attribute(name, "number", "0")
    if kind.lower() == "string":
        return Attribute(name, "string")
    if kind.lower().startswith("date"):
        pattern = re.sub(r"'([^']*)'|([a-zA-Z])\2*", _directive, _unquoted(kind[4:]) or "")
        return Attribute(name, "date", pattern=pattern)
    raise ValueError("only numeric, nominal, string and date attributes are read")


def _directive(part: re.Match[str]) -> str:
    return part[1] or _JAVA_DATES.get(part[0]) or _JAVA_DATES.get(2 * part[0], part[0])


def _statements(block: bytes, first: int) -> Iterator[tuple[int, str]]:
    """The lines that hold more than a comment, without it."""
    for line, text in enumerate(block.decode().split("\n"), first):
        if "%" in text and (before := _BEFORE_COMMENT.match(text)):
            text = before[0]
        if text := text.strip():
            yield line, text


def _values(text: str) -> list[str | None]:
    words: Sequence[str]
    if re.search("['\"\t]", text):
        words = [value[1] for value in _matches(_VALUE, text)]
    else:
        words = text.split("," if "," in text else None)
    return [*map(_unquoted, words)]


def _matches(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    at = 0
    while at < len(text):
        if not (found := pattern.match(text, at)):
            raise ValueError(f"can't read the value at {quote(text[at:], 20)}")
        yield found
        at = found.end()


def _unquoted(word: str) -> str | None:
    word = word.strip()
    if word.startswith(("'", '"')):
        return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), word[1:-1])
    return None if word == "?" else word
