"""Plain text: each line is a row of the column "text"."""

import re
from collections.abc import Collection
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from leanfeed._schema.cells import Cells, Holding
from leanfeed._schema.raw import RawBatch, Values
from leanfeed._sources.opening.inputs import OpenedFile
from leanfeed._sources.reader import FormatReader
from leanfeed._sources.source import Jobs, Reading
from leanfeed._sources.text.blocks import TextFile, first_invalid
from leanfeed._sources.text.encoding import Charset
from leanfeed._sources.text.recognising import marked_encoding
from leanfeed._system import Room

_TABLE_NAME = re.compile(r"\.(csv|tsv|psv|tab|svm|libsvm)(\.\w+)?$", re.IGNORECASE)
_LINE_FEED = 10
_RETURN = 13


class Lines(FormatReader):
    """Only a line feed ends a line, and takes a carriage return before it along."""

    summary = "lines of text"
    named = True

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self.types = {"text": "text"}
        self.remember = {"lines": True}

    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        # A guess at the encoding would hide damage, so only a byte-order mark changes it.
        charset = Charset(self.reading.encoding or marked_encoding(file.head) or "utf-8")
        with TextFile(file, charset, room) as text:
            block = text.first_block()
            line = 1
            skipped = self.reading.skip_rows or 0
            while True:
                cells, used = _lines_of(block, text.whole)
                holds = self._checked(text, block[:used], line)
                for start in range(max(skipped + 1 - line, 0), len(cells), room.rows):
                    some = cells[start : start + room.rows]
                    values: dict[str, Values] = {"text": replace(some, holds=holds)}
                    lines = np.arange(line + start, line + start + len(some))
                    yield RawBatch(len(some), file.name, line + start - 1, values, lines=lines)
                if text.whole:
                    return
                line += len(cells)
                block = text.next_block(block[used:], line, b"\n")

    def _checked(self, text: TextFile, block: NDArray[np.uint8], line: int) -> Holding:
        """Where bad rows are skipped, they go on as bytes, so that their pairs go with them."""
        if self.reading.keep_lines:
            return "text" if first_invalid(block) is None else "bytes"
        text.check_encoding(block, line)
        return "text"


def _lines_of(block: NDArray[np.uint8], is_last: bool) -> tuple[Cells, int]:
    """A block's whole lines, and the bytes that they take."""
    feeds = np.flatnonzero(block == _LINE_FEED).astype(np.int32)
    starts = np.append(np.int32(0), feeds + 1)
    ends = feeds - ((block[feeds - 1] == _RETURN) & (feeds > starts[:-1]))
    if is_last and starts[-1] < len(block):
        return Cells(block, starts, np.append(ends, np.int32(len(block)))), len(block)
    return Cells(block, starts[:-1], ends), int(starts[-1])


def is_prose(file: OpenedFile, reading: Reading) -> bool:
    """Whether a text file holds sentences, and not a table."""
    if reading.remembered.get("names"):
        return bool(reading.remembered.get("lines"))
    is_told = reading.separator or reading.header or reading.names or reading.is_table
    if is_told or _TABLE_NAME.search(file.name):
        return False
    if reading.tokenized == ("*",) or reading.tokenized == ("text",):
        return not _has_header(file, "text")
    sample = file.head[:65536].decode("utf-8", "replace")
    lines = [line for line in sample.split("\n") if line.strip()]
    if reading.tokenized or any(sum(m in it for it in lines) >= 0.9 * len(lines) for m in ",;|\t"):
        return False
    words = [len(line.split()) for line in lines[:-1] or lines]
    is_even = max(map(words.count, {*words})) > 0.8 * len(words)
    has_letters = sum(map(str.isalpha, sample)) > 0.6 * len(sample)
    return has_letters and not is_even and sum(words) >= 3 * len(words)


def _has_header(file: OpenedFile, column: str) -> bool:
    names = re.split(rb"[,;|\t]", file.head.partition(b"\n")[0].rstrip())
    return len(names) > 1 and column.encode() in names
