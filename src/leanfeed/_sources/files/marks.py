"""What a file is known by once its path has changed: its name, and both ends of its content."""

import os
import posixpath
from collections.abc import Container, Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from leanfeed._files import is_url
from leanfeed._schema import Array
from leanfeed._sources.files.pictures import is_medium
from leanfeed._sources.opening.archives import Unpacker
from leanfeed._sources.opening.choosing import choose, plain_name
from leanfeed._sources.opening.compression import codec_of
from leanfeed._sources.opening.inputs import ANY_ROOM, OpenedFile, opened
from leanfeed._sources.opening.listing import Listing, open_file, partition_in

MARK = np.dtype(
    [("name", "<u4"), ("node", "<u4"), ("start", "<u4"), ("table", "<u4"), ("whole", "<u8")]
)

_END = 1 << 16


class Mark(NamedTuple):
    """Hashes. They are all 0 for a file of a store that kept none."""

    name: int  # without its folders, and as it was before it was compressed
    node: int  # its inode and time of change, which renaming keeps
    start: int  # the start of its content, or 0 for a remote file, which would cost requests
    table: int  # the table that it is a part of, if that can delete rows
    whole: int  # its size and both ends; as it is stored, if it is long and compressed


def marks_of(listing: Listing, most: int) -> Array:
    return np.fromiter((mark_of(listing, n) for n in range(min(len(listing), most))), MARK)


def mark_of(listing: Listing, number: int) -> Mark:
    path = listing.paths[number]
    seed = _seed(path, listing.salt(number))
    table = table_mark(listing)
    if is_url(path):
        return Mark(_name(path), 0, 0, table, 0)
    with open_file(path) as raw:
        facts = os.fstat(raw.fileno())
        start = head = raw.read(_END)
        size = facts.st_size
        raw.seek(max(size - _END, 0))
        tail = raw.read(_END)
        if codec_of(head):
            raw.seek(0)
            with opened(path, raw, ANY_ROOM) as file:
                start = file.head[:_END]
            if len(start) < _END:
                head = tail = start
                size = len(start)
    node = _short(ascii((facts.st_ino, facts.st_size, facts.st_mtime_ns)).encode())
    return Mark(_name(path), node, _short(start, seed), table, _whole(head, tail, size, seed))


def table_mark(listing: Listing) -> int:
    return _short(listing.table_id.encode()) if listing.table_id else 0


def marks_inside(listing: Listing, number: int, starts: Container[int]) -> list[Mark]:
    """Those of a compressed file's content, or of an archive's members; none for a plain file.

    Only content that begins as one of `starts` does is read to its end.
    """
    path = listing.paths[number]
    salt = listing.salt(number)

    def mark(file: OpenedFile) -> Mark:
        seed = _seed(file.name, salt)
        start = _short(file.head[:_END], seed)
        whole = _whole(file.head[:_END], *_end_of(file), seed) if start in starts else 0
        return Mark(_name(file.name), 0, start, 0, whole)

    with ExitStack() as stack:
        raw = stack.enter_context(open_file(path))
        file = stack.enter_context(opened(path, raw, ANY_ROOM))
        if archive := stack.enter_context(closing(Unpacker())).archive(file, ANY_ROOM):
            marks = []
            for name in choose(path, archive.names, 0, None).kept:
                with archive.member(name) as member:
                    marks.append(mark(member))
            return marks
        return [] if file.stream is raw else [mark(file)]


def _end_of(file: OpenedFile) -> tuple[bytes, int]:
    tail = b""
    size = 0
    pieces: Iterator[bytes] = iter(partial(file.stream.read, 4 * _END), b"")
    for piece in pieces:
        tail = (tail + piece)[-_END:]
        size += len(piece)
    return tail, size


def _seed(path: str, salt: int) -> int:
    """The same bytes make other rows in another partition, or in another class's folder."""
    folder = posixpath.basename(posixpath.dirname(path)) if is_medium(path) else ""
    return xxh3_64_intdigest(ascii((partition_in(path), folder)).encode(), salt)


def _name(path: str) -> int:
    return _short(os.fsencode(plain_name(path)))


def _whole(head: bytes, tail: bytes, size: int, seed: int) -> int:
    return xxh3_64_intdigest(b"%d %b%b" % (size, head, tail), seed)


def _short(content: bytes, seed: int = 0) -> int:
    return xxh3_64_intdigest(content, seed) >> 32 or 1
