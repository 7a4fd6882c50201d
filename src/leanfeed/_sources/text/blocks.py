"""Text files in blocks of UTF-8, within the limit on a row's length."""

import codecs
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import cache, partial
from typing import NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from leanfeed._errors import InputError, printable
from leanfeed._sources.opening.inputs import OpenedFile, fill
from leanfeed._sources.source import MOST_ROW_BYTES
from leanfeed._sources.text.encoding import Transcoder, find_encoding, first_invalid
from leanfeed._system import Room, format_size
from leanfeed._system.threads import Threads

_HEAD = 1 << 18
_MARGIN = 1 << 16  # before each piece, where the unfinished line of the last one mostly fits
_COPIES = 5  # of a long row, between the file and the store


class TextFile:
    """One text file. `head` is its start, which `whole` says is all of it."""

    def __init__(self, file: OpenedFile, encoding: str | None, room: Room, lines: int = 1) -> None:
        """`head` is made long enough to hold `lines` lines."""
        self.name = printable(file.name)
        self._room = room
        self.encoding = encoding or find_encoding(file.head)
        self._stream = file.stream
        if codecs.lookup(self.encoding).name not in ("utf-8", "utf-8-sig", "ascii"):
            self._stream = Transcoder(file.stream, self.encoding)
        self._read_ahead = file.is_slow
        self.whole = False
        head = self._read(min(_HEAD, len(file.head) * 3 + 1))
        self.head = head.tobytes().removeprefix(codecs.BOM_UTF8)
        if encoding is None and b"\0\0" in self.head[:64]:
            raise InputError(
                f"{self.name} is not text, nor in any format that leanfeed reads: it starts with "
                f"{printable(ascii(self.head[:16]))}.\nConvert it to CSV, JSON Lines or Parquet."
            )
        while not self.whole and (found := _line_count(self.head)) < lines:
            if len(self.head) > 2 * _HEAD and found > 1:
                break
            if self._is_too_long(2 * len(self.head)):
                self._refuse(found + 1, len(self.head), b"\n")
            self.head += self._read(len(self.head)).tobytes()
        self._pieces = self._read_pieces()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._pieces.close()

    def first_block(self, start: int = 0) -> NDArray[np.uint8]:
        return np.frombuffer(bytearray(self.head), np.uint8)[start:]

    def next_block(self, rest: NDArray[np.uint8], line: int, newline: bytes) -> NDArray[np.uint8]:
        """The unfinished `rest` of a block, which starts `line`, and more text after it."""
        pieces = [rest]
        size = len(rest)
        if self._is_too_long(size):
            if (rest == newline[0]).any():
                raise self.open_quote(line, f"within {format_size(size)}")
            self._refuse(line, size, newline)
        # Doubling keeps the work on a long row in step with its length.
        while not self.whole and (
            len(pieces) == 1 or (size < 2 * len(rest) and not self._is_too_long(size))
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

    def lines(self) -> Iterator[tuple[bytes, int]]:
        """Blocks of whole lines, each with the number of its first line."""
        block = self.first_block()
        line = 1
        blank = 0
        while True:
            text = block.tobytes()
            end = len(text) if self.whole else text.rfind(b"\n") + 1
            start = 0
            while start < end:
                stop = text.find(b"\n", start + self._room.block, end) + 1 or end
                self.check_encoding(block[start:stop], line)
                lines = text[start:stop]
                blank = blank + len(lines) if lines.isspace() else 0
                self.check_blank_run(blank, line)
                yield lines, line
                line += text.count(b"\n", start, stop)
                start = stop
            if self.whole:
                return
            block = self.next_block(block[end:], line, b"\n")

    def check_blank_run(self, size: int, line: int) -> None:
        if size > MOST_ROW_BYTES:
            raise InputError(
                f"{self.name}, line {line:,}: blank lines go on for longer than the limit of "
                f"{MOST_ROW_BYTES >> 20} MiB.\nRemove them."
            )

    def check_encoding(self, block: NDArray[np.uint8], line: int) -> None:
        if (at := first_invalid(block)) is not None:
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

    def _is_too_long(self, size: int) -> bool:
        room = self._room
        return size > MOST_ROW_BYTES or _COPIES * (size - max(room.block, _HEAD)) > room.spare

    def _refuse(self, line: int, size: int, newline: bytes) -> NoReturn:
        """Measure the long line without keeping it, to say what it would take."""
        pieces = getattr(self, "_pieces", None) or self._read_pieces()
        with closing(pieces):
            for piece, last in pieces:
                size += len(piece)
                if last or size > MOST_ROW_BYTES or newline in piece.tobytes():
                    break
        if size > MOST_ROW_BYTES:
            raise InputError(
                f"{self.name}, line {line:,}: the line is longer than the limit of "
                f"{MOST_ROW_BYTES >> 20} MiB.\nCheck that this is a text file with line ends."
            )
        raise self._room.refusal(f"{self.name}, line {line:,}: this long line", _COPIES * size)


ENCODING_REMEDY = 'Name the file\'s encoding, as in encoding="cp1252".'


def speller(block: bytes, first: int) -> Callable[[int], str]:
    """Finds the text of a line by its number, in a block that starts with line `first`."""
    lines = cache(lambda: block.split(b"\n"))
    return lambda line: lines()[line - first].decode().rstrip("\r")


def _line_count(text: bytes) -> int:
    return text.count(b"\n") or text.count(b"\r")
