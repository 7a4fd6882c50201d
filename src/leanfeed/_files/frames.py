"""Files of zstd frames, which can be read at any place.

Such a file starts with the byte at which each frame starts, and then its own size, all as `<u8`.
"""

import io
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import pairwise
from types import ModuleType
from typing import BinaryIO, NamedTuple

import numpy as np
from xxhash import xxh3_128

from leanfeed._errors import StoreError

Download = Callable[[int, int], bytes]
"""Gives a file's bytes from a start up to a stop."""

_START = np.dtype("<u8")
_LEVEL = 3
_PAGE_FRAMES = 256  # whose starts are asked for together
_KEPT_PAGES = 4096
_DAMAGED = "has a damaged frame"

INDEX_BYTES = _KEPT_PAGES * (_PAGE_FRAMES * _START.itemsize + 400)
"""The most that is kept of the frames' starts."""


class Frames(NamedTuple):
    """Each frame holds `frame` bytes of the `size` that the file inflates to."""

    frame: int
    size: int
    damaged: Callable[[str], StoreError]

    @property
    def frames(self) -> int:
        return -(-self.size // self.frame)

    def inflated(self, number: int, data: bytes | memoryview) -> bytes:
        size = min(self.frame, self.size - number * self.frame)
        decompressor = zstd_library().ZstdDecompressor()
        try:
            content: bytes = decompressor.decompress(data, size + 1)
        except zstd_library().ZstdError:
            raise self.damaged(_DAMAGED) from None
        if len(content) != size or not decompressor.eof or decompressor.unused_data:
            raise self.damaged(_DAMAGED)
        return content

    def checked(self, starts: bytes) -> list[int]:
        found: list[int] = np.frombuffer(starts, _START).tolist()
        if not all(0 < stop - start <= 2 * self.frame for start, stop in pairwise(found)):
            raise self.damaged(_DAMAGED)
        return found


def zstd_library() -> ModuleType:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    library: ModuleType = zstd
    return library


def write_frames(source: BinaryIO, size: int, frame: int, target: BinaryIO) -> tuple[str, int]:
    """Compress `size` bytes. Gives a hash of what was written, and its size."""
    library = zstd_library()
    compressor = library.ZstdCompressor(_LEVEL)
    starts = np.empty(-(-size // frame) + 1, _START)
    digest = xxh3_128()
    starts[0] = target.seek(starts.nbytes)
    for number in range(1, len(starts)):
        data = compressor.compress(source.read(frame), library.ZstdCompressor.FLUSH_FRAME)
        digest.update(data)
        starts[number] = starts[number - 1] + target.write(data)
    target.seek(0)
    target.write(starts.data)
    return digest.hexdigest(), int(starts[-1])


def inflated_frames(stream: BinaryIO, framing: Frames) -> Iterator[bytes]:
    starts = framing.checked(stream.read((framing.frames + 1) * _START.itemsize))
    if starts[0] != stream.tell():
        raise framing.damaged(_DAMAGED)
    for number, (start, stop) in enumerate(pairwise(starts)):
        yield framing.inflated(number, stream.read(stop - start))


def inflating(download: Download, stored_size: int, framing: Frames) -> Download:
    """What gives whole frames of the inflated file."""

    def inflated(start: int, stop: int) -> bytes:
        frames = range(start // framing.frame, -(-stop // framing.frame))
        pages = range(frames.start // _PAGE_FRAMES, (frames.stop - 1) // _PAGE_FRAMES + 1)
        index = b"".join(
            _starts(download, page, framing.frames)[8 * (page > pages.start) :] for page in pages
        )
        first = frames.start % _PAGE_FRAMES * _START.itemsize
        starts = framing.checked(index[first:][: (len(frames) + 1) * _START.itemsize])
        if starts[-1] > stored_size:
            raise framing.damaged(_DAMAGED)
        data = memoryview(download(starts[0], starts[-1]))
        content = io.BytesIO()
        for number, (first, end) in zip(frames, pairwise(starts), strict=True):
            content.write(framing.inflated(number, data[first - starts[0] : end - starts[0]]))
        return content.getvalue()

    return inflated


@lru_cache(_KEPT_PAGES)
def _starts(download: Download, page: int, frames: int) -> bytes:
    """Those of a page's frames, and that of the next one."""
    first = page * _PAGE_FRAMES
    stop = min(first + _PAGE_FRAMES, frames) + 1
    return download(first * _START.itemsize, stop * _START.itemsize)
