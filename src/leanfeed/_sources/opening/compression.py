"""Compression, recognised by content and undone as a stream."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, BinaryIO, NamedTuple, Protocol

from leanfeed._errors import InputError, printable
from leanfeed._files import zstd_library
from leanfeed._sources.opening.chunks import Chunks
from leanfeed._system import MB

_READ = 1 << 16
_WRITE = 1 << 18


class Decoder(Protocol):
    """What bz2, lzma and zstd offer for one stream."""

    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


class Decoded(Protocol):
    def readinto(self, buffer: memoryview, /) -> int: ...
    def close(self) -> None: ...


class Compression(NamedTuple):
    name: str
    magic: tuple[bytes, ...]
    open: Callable[[BinaryIO], Decoded]
    memory: Callable[[bytes], int]  # what the decoder takes, given the file's first bytes
    libraries: tuple[str, ...] = ()


def _gzip(raw: BinaryIO) -> Any:
    from isal import isal_zlib

    return isal_zlib._GzipReader(raw, 1 << 20)  # the public file class copies all that it reads


def _bzip2(raw: BinaryIO) -> Chunks:
    import bz2

    return Chunks(_streams(raw, bz2.BZ2Decompressor))


def _xz(raw: BinaryIO) -> Chunks:
    import lzma

    return Chunks(_streams(raw, lzma.LZMADecompressor))


def _zstd(raw: BinaryIO) -> Chunks:
    zstd = zstd_library()
    # The budget has counted the first frame's window, which may pass the usual limit of 128 MiB.
    head = raw.read(_READ)
    window = zstd.DecompressionParameter.window_log_max
    bits = min(max(27, _zstd_window(head).bit_length()), window.bounds()[1])
    return Chunks(_streams(raw, partial(zstd.ZstdDecompressor, options={window: bits}), head))


def _lz4(raw: BinaryIO) -> Decoded:
    import pyarrow as pa

    stream: Decoded = pa.CompressedInputStream(pa.PythonFile(raw, "r"), "lz4")
    return stream


def _streams(raw: BinaryIO, begin: Callable[[], Decoder], data: bytes = b"") -> Iterator[bytes]:
    """The content of every stream. Python's own readers take a damaged later one for the end."""
    while data := data or raw.read(_READ):
        if not (data := data.lstrip(b"\0")):  # padding between streams
            continue
        decoder = begin()
        while not decoder.eof:
            if decoder.needs_input and not (data := data or raw.read(_READ)):
                raise EOFError("the file ends within a stream")
            yield decoder.decompress(data, _WRITE)
            data = b""
        data = decoder.unused_data


def _xz_window(head: bytes) -> int:
    at = head.find(b"\x21\x01", 14, 40)  # the LZMA2 filter, followed by its dictionary's size
    bits = min(head[at + 2], 40) if 0 <= at < len(head) - 2 else 22
    return ((2 | bits & 1) << (bits // 2 + 11)) + MB


def _zstd_window(head: bytes) -> int:
    if len(head) < 6 or head[0] != 0x28:  # a frame to be skipped comes first
        return 9 * MB
    if head[4] & 0x20:  # the window is the whole content, whose size follows the dictionary's id
        at = 5 + (0, 1, 2, 4)[head[4] & 3]
        return int.from_bytes(head[at : at + (1 << (head[4] >> 6))], "little") + 3 * MB
    return (8 + (head[5] & 7) << (7 + (head[5] >> 3))) + 3 * MB


_BZIP2 = tuple(b"BZh%d%b" % (level, s) for level in range(1, 10) for s in (b"1AY&SY", b"\x17rE8P"))
_ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")
CODECS = (
    Compression("gzip", (b"\x1f\x8b",), _gzip, lambda _: 2 * MB),
    Compression("zstd", _ZSTD, _zstd, _zstd_window),
    Compression("lz4", (b'\x04"M\x18',), _lz4, lambda _: 9 * MB, ("pyarrow",)),
    Compression("bzip2", _BZIP2, _bzip2, lambda _: 4 * MB),
    Compression("xz", (b"\xfd7zXZ\x00",), _xz, _xz_window),
)


def codec_of(head: bytes) -> Compression | None:
    return next((codec for codec in CODECS if head.startswith(codec.magic)), None)


class Decompressed(io.RawIOBase):
    """A decoder's output, with its many ways of failing turned into one error."""

    def __init__(self, stream: Any, name: str, kind: str) -> None:
        self._stream = stream
        self._name = name
        self._kind = kind
        self._count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            # Some decoders make a copy of all that is asked for.
            size = self._stream.readinto(memoryview(buffer).cast("B")[: 1 << 21])
        except (MemoryError, InputError):
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno:
                raise
            raise InputError(
                f"{printable(self._name)}: the {self._kind} data is cut off or damaged, after "
                f"about {self._count:,} bytes of content ({printable(error)}).\n"
                "Copy or download the file again."
            ) from None
        self._count += size
        return int(size)
