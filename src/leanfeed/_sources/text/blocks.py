"""Text files in blocks of UTF-8, within the limit on a row's length."""

import codecs
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, suppress
from functools import cache, partial
from typing import NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from leanfeed._errors import BudgetError, InputError, printable, quote
from leanfeed._kernels.records import is_ascii
from leanfeed._schema.raw import BadRow, RawBatch
from leanfeed._sources.opening.inputs import OpenedFile, fill
from leanfeed._sources.reader import FormatReader
from leanfeed._sources.source import MOST_ROW_BYTES, Job, Jobs, Reading
from leanfeed._sources.text.encoding import ENCODING_REMEDY, Charset, Utf8Stream
from leanfeed._sources.text.recognising import is_binary, marked_encoding
from leanfeed._system import Room, format_size
from leanfeed._system.threads import Threads

_HEAD = 1 << 18
_MARGIN = 1 << 16  # before each piece, where the unfinished line of the last one mostly fits
_SEARCH_SECONDS = 20
_COPIES = 5  # of a long row, between the file and the store


class TextReader(FormatReader):
    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self.charset = Charset(reading.encoding, reading.needs_guess)


class TextFile:
    """One text file. `head` is its start, which `whole` says is all of it."""

    def __init__(
        self,
        file: OpenedFile,
        charset: Charset,
        room: Room,
        lines: int = 1,
        separator: str | None = None,
        copies: int = _COPIES,
    ) -> None:
        """`head` is made long enough to hold `lines` lines. A `separator` may be any byte.

        `copies` is what the reader will take for each byte of a long line.
        """
        self._copies = copies
        self.name = printable(file.name)
        if not charset.given and is_binary(file.head, separator):
            raise InputError(
                f"{self.name} is not text, nor in any format that leanfeed reads: it starts with "
                f"{printable(ascii(file.head[:16]))}.\nConvert it to CSV, JSON Lines or Parquet. "
                "If it is text after all, pass its encoding=."
            )
        self._origin = file.name
        self._charset = charset
        self._room = room
        self._stream = Utf8Stream(file, charset, room)
        self._read_ahead = file.is_slow
        self.whole = False
        head = self._read(min(_HEAD, len(file.head) * 3 + 1))
        self.head = head.tobytes().removeprefix(codecs.BOM_UTF8)
        self.is_marked = marked_encoding(file.head) is not None
        while not self.whole and (found := _line_count(self.head)) < lines:
            if len(self.head) > 2 * _HEAD and found > 1:
                break
            if self.is_too_long(2 * len(self.head)):
                self._refuse(found + 1, len(self.head), b"\n", 2 * _COPIES)
            self.head += self._read(len(self.head)).tobytes()
        self._pieces = self._read_pieces()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._pieces.close()

    @property
    def encoding(self) -> str:
        return self._stream.encoding or "utf-8"

    def reports(self) -> Iterator[RawBatch]:
        """What there is to say once the file is read, as a batch without rows."""
        if self._charset.report:
            yield RawBatch(0, self._origin, notes=Counter([self._charset.report]))

    def pieces(self, size: int) -> Iterator[bytes]:
        """All of the text, cut anywhere."""
        block = self.first_block()
        while True:
            for start in range(0, len(block), size):
                yield block[start : start + size].tobytes()
            if self.whole:
                return
            block, self.whole = next(self._pieces)

    def first_block(self, start: int = 0) -> NDArray[np.uint8]:
        return np.frombuffer(bytearray(self.head), np.uint8)[start:]

    def next_block(self, rest: NDArray[np.uint8], line: int, newline: bytes) -> NDArray[np.uint8]:
        """The unfinished `rest` of a block, which starts `line`, and more text after it."""
        pieces = [rest]
        size = len(rest)
        if self.is_too_long(size):
            if (rest == newline[0]).any():
                raise self.open_quote(line, f"within {format_size(size)}")
            self._refuse(line, size, newline)
        # Doubling keeps the work on a long row in step with its length.
        while not self.whole and (
            len(pieces) == 1 or (size < 2 * len(rest) and not self.is_too_long(size))
        ):
            piece, self.whole = next(self._pieces)
            pieces.append(piece)
            size += len(piece)
        if len(pieces) != 2 or len(rest) > _MARGIN:
            return np.concatenate(pieces)
        assert piece.base is not None
        block: NDArray[np.uint8] = piece.base[_MARGIN - len(rest) : _MARGIN + len(piece)]
        block[: len(rest)] = rest
        return block

    def jobs(self, of_lines: Callable[[bytes, int], Iterable[Job]]) -> Jobs:
        """What `of_lines` makes of each block of whole lines, given the number of its first."""
        block = self.first_block()
        line = 1
        blank = 0
        while True:
            text = block.tobytes()
            end = len(text) if self.whole else text.rfind(b"\n") + 1
            start = 0
            while start < end:
                stop = text.find(b"\n", start + self._room.block, end) + 1 or end
                lines = text[start:stop]
                if self.first_invalid(block[start:stop]) is not None:
                    lines, bad_rows = self._without_undecodable(lines, line)
                    yield RawBatch(0, self._origin, lines=np.arange(0), bad_rows=bad_rows)
                blank = blank + len(lines) if lines.isspace() else 0
                self.check_blank_run(blank, line)
                try:
                    yield from of_lines(lines, line)
                except BudgetError:
                    if len(lines) <= 2 * self._room.block:
                        raise
                    self._refuse(line, len(text) - end, b"\n", longest=len(text))
                line += text.count(b"\n", start, stop)
                start = stop
            if self.whole:
                yield from self.reports()
                return
            block = self.next_block(block[end:], line, b"\n")

    def undecodable(self, line: int, spelled: str) -> BadRow:
        problem = f"{self.encoding_problem}, in {quote(spelled)}"
        return BadRow(line, problem, ENCODING_REMEDY, text=spelled)

    def _without_undecodable(self, block: bytes, first: int) -> tuple[bytes, list[BadRow]]:
        lines = block.split(b"\n")
        bad_rows = []
        for number, line in enumerate(lines):
            if (spelled := line.decode("utf-8", "backslashreplace")).encode() != line:
                bad_rows.append(self.undecodable(first + number, spelled.removesuffix("\r")))
                lines[number] = b""
        return b"\n".join(lines), bad_rows

    def check_blank_run(self, size: int, line: int) -> None:
        if size > MOST_ROW_BYTES:
            raise InputError(
                f"{self.name}, line {line:,}: blank lines go on for longer than the limit of "
                f"{MOST_ROW_BYTES >> 20} MiB.\nRemove them."
            )

    def first_invalid(self, block: NDArray[np.uint8]) -> int | None:
        return first_invalid(block) if self._stream.encoding else None

    def check_encoding(self, block: NDArray[np.uint8], line: int) -> None:
        if (at := self.first_invalid(block)) is not None:
            raise InputError(
                f"{self.name}, line {line + np.count_nonzero(block[:at] == 10):,}: "
                f"{self.encoding_problem}.\n{ENCODING_REMEDY}"
            )

    @property
    def encoding_problem(self) -> str:
        return f"found bytes that are not {self.encoding} text"

    def open_quote(self, line: int, reach: str = "before the file ends") -> InputError:
        return InputError(
            f"{self.name}, line {line:,}: a quote opens and does not close {reach}.\n"
            'Close it, or pass quote="" if quotes mean nothing in this file. '
            f"If a cell is that long, raise memory; a row may have {MOST_ROW_BYTES >> 20} MiB."
        )

    def _read(self, size: int) -> NDArray[np.uint8]:
        piece, self.whole = self._piece(size)
        return piece

    def _piece(self, size: int) -> tuple[NDArray[np.uint8], bool]:
        piece = np.empty(_MARGIN + size, np.uint8)[_MARGIN:]
        count = fill(self._stream, piece)
        return piece[:count], count < size

    def _read_pieces(self) -> Generator[tuple[NDArray[np.uint8], bool], None, None]:
        size = self._room.block
        while not self._read_ahead:
            yield self._piece(size)
        # Decompressing is the slowest step, so it should never wait for the others.
        with Threads("leanfeed-decompress", 1) as pool:
            coming = [pool.submit(partial(self._piece, size)) for _ in range(2)]
            while True:
                piece = coming.pop(0).result()
                coming.append(pool.submit(partial(self._piece, size)))
                yield piece

    def is_too_long(self, size: int) -> bool:
        room = self._room
        return size > MOST_ROW_BYTES or _COPIES * (size - max(room.block, _HEAD)) > room.spare

    def _refuse(
        self, line: int, size: int, newline: bytes, copies: int = _COPIES, longest: int = 0
    ) -> NoReturn:
        """Measure the long line and later ones without keeping them, to say what they would take.

        `size` is what has been read of the unfinished line.
        """
        deadline = time.monotonic() + _SEARCH_SECONDS
        pieces = getattr(self, "_pieces", None) or self._read_pieces()
        with closing(pieces), suppress(InputError):  # a fault further on has its own turn
            for piece, last in () if self.whole else pieces:
                text = piece.tobytes()
                size += len(text)
                if size > MOST_ROW_BYTES:
                    break
                if (end := text.rfind(newline)) >= 0:
                    longest, size = max(longest, size), len(text) - end
                if last or (longest and time.monotonic() > deadline):
                    break
        if size > MOST_ROW_BYTES and not longest:
            raise InputError(
                f"{self.name}, line {line:,}: the line is longer than the limit of "
                f"{MOST_ROW_BYTES >> 20} MiB.\nCheck that this is a text file with line ends."
            )
        longest = max(longest, size if size <= MOST_ROW_BYTES else 0)
        what = f"{self.name}, line {line:,}: this long line"
        raise self._room.refusal(what, max(copies, self._copies) * longest, row=longest) from None


def first_invalid(text: NDArray[np.uint8]) -> int | None:
    """Where `text` stops being UTF-8, if it does."""
    if is_ascii(text):
        return None
    at = 0
    step = 1 << 16  # since a str can take four times the bytes
    while at < len(text):
        try:
            at += codecs.utf_8_decode(text[at : at + step].data, None, at + step >= len(text))[1]
        except UnicodeDecodeError as error:
            return at + error.start
    return None


def at_most(block: bytes, line: int, rows: int) -> Iterator[tuple[bytes, int]]:
    """A block in pieces of at most `rows` lines, each with the number of its first."""
    ends = np.flatnonzero(np.frombuffer(block, np.uint8) == 10)[rows - 1 :: rows] + 1
    for number, (start, end) in enumerate(zip([0, *ends], [*ends, len(block)], strict=True)):
        if end > start:
            yield block[start:end], line + number * rows


def speller(block: bytes, first: int) -> Callable[[int], str]:
    """Finds the text of a line by its number, in a block that starts with line `first`."""
    lines = cache(lambda: block.split(b"\n"))
    return lambda line: lines()[line - first].decode().rstrip("\r")


def _line_count(text: bytes) -> int:
    return text.count(b"\n") or text.count(b"\r")
