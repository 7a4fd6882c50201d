"""Finds a text file's encoding, and turns any other into UTF-8 as it is read."""

import codecs
import io
import re
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from leanfeed._kernels.records import is_ascii

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_HIGH_RUN = re.compile(rb"[\x80-\xff]+")


def find_encoding(head: bytes) -> str:
    """The encoding that a byte-order mark names, or else the likeliest."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    if b"\0" in head[:64]:
        even = head[:512:2].count(0)
        odd = head[1:512:2].count(0)
        pairs = len(head[:512]) // 2
        if max(even, odd) > pairs / 2 and min(even, odd) <= pairs / 8:
            return "utf-16-be" if even > odd else "utf-16-le"
    if head.isascii():
        return "utf-8"
    text = codecs.getincrementaldecoder("utf-8")("replace").decode(head)
    faults = text.count("\ufffd") - head.count("\ufffd".encode())
    sound = len(text) - len(text.encode("ascii", "ignore")) - faults
    if faults <= sound:  # UTF-8, perhaps damaged, which is reported at its line
        return "utf-8"
    # Western text has its accents between plain letters; Cyrillic has whole words of them.
    runs = [len(run) for run in _HIGH_RUN.findall(head[:65536])] or [1]
    if sum(runs) > 3 * len(runs) and b"\x98" not in head:
        return "cp1251"
    return "latin-1" if re.search(rb"[\x81\x8d\x8f\x90\x9d]", head) else "cp1252"


def first_invalid(text: NDArray[np.uint8]) -> int | None:
    """Where `text` stops being UTF-8, if it does."""
    if is_ascii(text):
        return None
    at, step = 0, 1 << 16  # in steps, since a str can take four times the bytes
    while at < len(text):
        try:
            at += codecs.utf_8_decode(text[at : at + step].data, None, at + step >= len(text))[1]
        except UnicodeDecodeError as error:
            return at + error.start
    return None


class Transcoder(io.RawIOBase):
    """A stream in another encoding, as UTF-8. What can't be decoded comes out as invalid UTF-8."""

    def __init__(self, stream: BinaryIO, encoding: str) -> None:
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
        self._pending = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._pending:
            piece = self._stream.read(1 << 16)
            try:
                text = self._decoder.decode(piece, final=not piece)
            except UnicodeDecodeError as error:
                sound = error.object[: error.start].decode(error.encoding, "ignore")
                text = sound + "\udcff"
                self._decoder.setstate((b"", self._decoder.getstate()[1]))
            if not piece and not text:
                return 0
            self._pending = memoryview(text.encode("utf-8", "surrogatepass"))
        size = min(len(buffer), len(self._pending))
        memoryview(buffer)[:size] = self._pending[:size]
        self._pending = self._pending[size:]
        return size
