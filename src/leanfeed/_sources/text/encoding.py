"""Text files as UTF-8. Python's codecs decode, and chardet names an encoding that isn't known."""

import codecs
import io
import re
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from leanfeed._errors import InputError, printable, quote
from leanfeed._kernels.records import is_ascii
from leanfeed._sources.opening.chunks import Chunks
from leanfeed._sources.opening.inputs import OpenedFile, Prefixed, Stream, peek
from leanfeed._sources.source import IMPORT_BYTES
from leanfeed._sources.text.recognising import is_wide, marked_encoding, needs_guess
from leanfeed._system import Room

ENCODING_REMEDY = 'Name the file\'s encoding, as in encoding="cp1252".'

_NARROW = ("cp1252", "cp1250", "cp1251", "cp1253", "cp932", "gb18030", "cp949", "big5")
_WIDE = ("utf-16-le", "utf-16-be")
_WORD = re.compile(rb'(?:[\x80-\xff]\|?|[^\s,;"|\x01])++')  # in Asia, "|" may end a character


class Charset:
    """The encoding of a source's files. One guess serves all of them that need it."""

    def __init__(self, given: str | None, is_budgeted: bool = False) -> None:
        self.given = given
        self.report = ""
        self._guess = ""
        self._is_budgeted = is_budgeted or "chardet" in sys.modules

    def guess(self, sample: bytes, name: str, room: Room) -> str:
        if not self._is_budgeted:
            what = f"Finding the encoding of {name}"
            room.take("chardet", what, IMPORT_BYTES["chardet"], "Name it with encoding=")
        if not self._guess:
            import chardet

            shown, known = (sample, _WIDE) if is_wide(sample) else (_foreign_words(sample), _NARROW)
            found = chardet.detect(shown, include_encodings=known, compat_names=False)
            self._guess = found["encoding"] or "utf-8"
            word = shown[:400].decode(self._guess, "replace").strip().partition(" ")[0]
            self.report = (
                f"{name} is not UTF-8, and was read as {self._guess}, which gives "
                f"{quote(word, 30)}. If that is garbled, pass encoding=."
            )
        return self._guess


class Utf8Stream(io.RawIOBase):
    """ASCII is the same in every encoding, so the question stays open until another byte comes."""

    def __init__(self, file: OpenedFile, charset: Charset, room: Room) -> None:
        self.encoding = ""  # while all is ASCII
        self._name = printable(file.name)
        self._stream: Stream = file.stream
        self._guess = partial(charset.guess, name=self._name, room=room)
        if encoding := charset.given or marked_encoding(file.head):
            self._decode_as(encoding)
        elif needs_guess(file.head):
            self._decode_as(self._guess(file.head))

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = int(self._stream.readinto(buffer) or 0)
        piece = np.frombuffer(buffer, np.uint8, size)
        if self.encoding or is_ascii(piece):
            return size
        start = max(int(np.argmax(piece >= 0x80)) - 64, 0)  # with the word's beginning
        sample, self._stream = peek(Prefixed(piece[start:].tobytes(), self._stream))
        self._decode_as(self._guess(sample) if needs_guess(sample) else "utf-8")
        return start or self.readinto(buffer)

    def _decode_as(self, encoding: str) -> None:
        self.encoding = encoding
        if codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig", "ascii"):
            self._stream = Chunks(self._decoded(self._stream))

    def _decoded(self, stream: Stream) -> Iterator[bytes]:
        """What can't be decoded comes out as invalid UTF-8, to be reported at its line."""
        is_unicode = codecs.lookup(self.encoding).name.startswith("utf")
        errors = "surrogatepass" if is_unicode else "surrogateescape"
        pieces = iter(partial(stream.read, 1 << 16), b"")
        try:
            for text in codecs.iterdecode(pieces, self.encoding, errors):
                yield text.encode("utf-8", "surrogatepass")
        except UnicodeError as error:
            raise InputError(
                f"{self._name} is cut off, or is not {self.encoding} text ({printable(error)}).\n"
                f"{ENCODING_REMEDY}"
            ) from None


def _foreign_words(sample: bytes) -> bytes:
    """The distinct words that aren't ASCII. A table's numbers and repeats mislead chardet."""
    return b" ".join(dict.fromkeys(it[0] for it in _WORD.finditer(sample) if not it[0].isascii()))
