"""Text files as UTF-8. Python's codecs decode, and chardet names an encoding that isn't known."""

import codecs
import io
import re
import sys
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leanfeed._errors import InputError, printable, quote
from leanfeed._kernels.records import is_ascii
from leanfeed._sources.opening.chunks import Chunks
from leanfeed._sources.opening.inputs import HEAD, OpenedFile, Stream, fill
from leanfeed._sources.source import IMPORT_BYTES
from leanfeed._system import Room

ENCODING_REMEDY = 'Name the file\'s encoding, as in encoding="cp1252".'

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_CANDIDATES = (
    "cp1252", "cp1250", "cp1251", "cp1253", "cp932", "gb18030", "cp949", "big5",
    "utf-16-le", "utf-16-be",
)  # fmt: skip
_WORD = re.compile(rb'(?:[\x80-\xff]\|?|[^\s,;"|\x01])++')  # in Asia, "|" may end a character
_CONTROLS = bytes([*range(0x04, 0x09), *range(0x0E, 0x1A)])  # exports separate by the others
_WORD_START = 64  # bytes that are kept from before the first one that isn't ASCII


def marked_encoding(head: bytes) -> str | None:
    return next((encoding for mark, encoding in _MARKS if head.startswith(mark)), None)


def ascii_start(head: bytes) -> bytes:
    """A file's start, in which ASCII can be looked for whatever its encoding is."""
    mark = next((mark for mark, _ in _MARKS if head.startswith(mark)), b"")
    return head[len(mark) :].replace(b"\0", b"")


def is_binary(head: bytes, separator: str | None = None) -> bool:
    """Whether a file has control bytes as no text does. Lone zeros are UTF-16's."""
    if marked_encoding(head):
        return False
    sample = head[: 1 << 16].replace((separator or ",").encode(), b",")
    controls = len(sample) - len(sample.translate(None, _CONTROLS)) + sample.count(b"\0\0")
    share = 0.01 if _decodes(sample) else 0.001
    return b"\0\0" in sample[:64] or controls > max(2, share * len(sample))


def needs_guess(head: bytes) -> bool:
    """Whether text has no byte-order mark, and isn't UTF-8 either, sound or a little damaged."""
    if marked_encoding(head):
        return False
    if _is_wide(head):
        return True
    if _decodes(head):
        return False
    words = _foreign_words(head)
    return 2 * sum(_decodes(word + b" ") for word in words) < len(words)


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


class Charset:
    """The encoding of a source's files. One guess serves all of them that need it."""

    def __init__(self, given: str | None) -> None:
        self.given = given
        self.report = ""
        self._guess = ""
        self._is_counted: bool | None = None  # among the libraries, by the first file's start
        self._takes_room = False

    def meet(self, file: OpenedFile, room: Room) -> None:
        if self._is_counted is None:
            self._is_counted = needs_guess(file.head)
        self._take_room(file.name, room)

    def guess(self, sample: bytes, name: str, room: Room) -> str:
        if self._guess:
            return self._guess
        self._takes_room = not self._is_counted and "chardet" not in sys.modules
        self._take_room(name, room)
        import chardet

        shown = sample if _is_wide(sample) else b" ".join(_foreign_words(sample))
        found = chardet.detect(shown, include_encodings=_CANDIDATES, compat_names=False)
        self._guess = found["encoding"] or "utf-8"
        words = shown[:400].decode(self._guess, "replace").split() or [""]
        self.report = (
            f"{printable(name)} is not UTF-8, and was read as {self._guess}, which gives "
            f"{quote(words[0], 30)}. If that is garbled, pass encoding=."
        )
        return self._guess

    def _take_room(self, name: str, room: Room) -> None:
        if self._takes_room:
            what = f"Finding the encoding of {printable(name)}"
            room.take("chardet", what, IMPORT_BYTES["chardet"], "Name it with encoding=")


class Utf8Stream(io.RawIOBase):
    """A file as UTF-8. What can't be decoded comes out as invalid UTF-8.

    ASCII is the same in every encoding, so the question stays open until another byte comes.
    """

    def __init__(self, file: OpenedFile, charset: Charset, room: Room) -> None:
        self.encoding = "utf-8"
        self.is_ascii = True  # so far
        self._name = file.name
        self._stream: Stream = file.stream
        self._guess = partial(charset.guess, name=file.name, room=room)
        self._before = b""
        self._held = io.BytesIO()  # what was read to settle the encoding
        if encoding := charset.given or marked_encoding(file.head):
            self._decode_as(encoding)
            return
        charset.meet(file, room)
        if _is_wide(file.head):
            self._settle(file.head)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._held.readinto(buffer) or int(self._stream.readinto(buffer) or 0)
        if not self.is_ascii:
            return size
        piece = np.frombuffer(buffer, np.uint8, size)
        if is_ascii(piece):
            self._before = (self._before + piece[-_WORD_START:].tobytes())[-_WORD_START:]
            return size
        # The sample must not depend on where the budget cuts the file into pieces.
        first = int(np.argmax(piece >= 0x80))
        more = bytearray(max(first + HEAD - size, 0))
        held = piece.tobytes() + more[: fill(self._stream, more)]
        before = (self._before + held[:first])[-_WORD_START:]
        self._held = io.BytesIO(held)
        self._settle(before + held[first : first + HEAD])
        return self.readinto(buffer)

    def _settle(self, sample: bytes) -> None:
        self._decode_as(self._guess(sample) if needs_guess(sample) else "utf-8")

    def _decode_as(self, encoding: str) -> None:
        self.encoding = encoding
        self.is_ascii = False
        if codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig", "ascii"):
            reads = (partial(it.read, 1 << 16) for it in (self._held, self._stream))
            pieces = chain(*(iter(read, b"") for read in reads))
            self._stream = Chunks(_recoded(pieces, encoding, self._name))
            self._held = io.BytesIO()


def _recoded(pieces: Iterator[bytes], encoding: str, name: str) -> Iterator[bytes]:
    is_unicode = codecs.lookup(encoding).name.startswith("utf")
    errors = "surrogatepass" if is_unicode else "surrogateescape"
    try:
        for text in codecs.iterdecode(pieces, encoding, errors):
            yield text.encode("utf-8", "surrogatepass")
    except UnicodeError as error:
        raise InputError(
            f"{printable(name)} is cut off, or is not {encoding} text ({printable(error)}).\n"
            f"{ENCODING_REMEDY}"
        ) from None


def _is_wide(head: bytes) -> bool:
    return 4 * head.count(0, 0, 512) > len(head[:512])


def _decodes(start: bytes) -> bool:
    """Whether this is UTF-8, of which the last character may be cut."""
    try:
        codecs.utf_8_decode(start, None, False)
    except UnicodeDecodeError:
        return False
    return True


def _foreign_words(sample: bytes) -> list[bytes]:
    """The distinct words that aren't ASCII. A table's numbers and repeats mislead chardet."""
    words = [*dict.fromkeys(it[0] for it in _WORD.finditer(sample) if not it[0].isascii())]
    if len(sample) >= HEAD and len(words) > 1 and sample.endswith(words[-1]):
        words.pop()  # it may end within a character
    return words
