"""Opens a file as plain bytes, whatever it is compressed or zipped in."""

import io
import posixpath
import shutil
import zipfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO

from leanfeed._errors import InputError, printable
from leanfeed._files import is_url
from leanfeed._sources.opening.compression import Decompressed, codec_of
from leanfeed._sources.opening.listing import (
    is_hidden,
    natural_order,
    read_if_there,
    scratch_file,
)
from leanfeed._sources.opening.pipes import Once
from leanfeed._system import Room

# Files, members of archives and decoders share `read` and `readinto`, but no class.
Stream = Any

HEAD = 1 << 18

_MOST_LAYERS = 3
_MOST_SIDE_BYTES = 1 << 24


@dataclass
class OpenedFile:
    """A file's content. `head` is a copy of its start, and `stream` gives all of it."""

    name: str
    head: bytes
    stream: Stream
    beside: Callable[[str], bytes | None] = lambda name: None  # reads a neighbour by its name
    local_path: str | None = None  # where the same bytes lie on this machine, if they do
    is_slow: bool = False  # whether reading it takes enough work to deserve a thread
    repeatable: bool = True
    libraries: tuple[str, ...] = ()

    @contextmanager
    def seekable(self, on_disk: bool = False) -> Iterator[BinaryIO]:
        """The content for random access, copied to a temporary file if it must be."""
        if self.stream.seekable() and (self.local_path or not on_disk):
            yield self.stream
        else:
            with spooled(self.stream) as copy:
                yield copy


Opened = OpenedFile


def damaged(name: str, kind: str, cause: object) -> InputError:
    return InputError(
        f"{printable(name)} is cut off, damaged or not {kind} ({printable(cause)}).\n"
        "Copy or write the file again."
    )


def fill(stream: Stream, buffer: Any) -> int:
    """Read until `buffer` is full or the stream ends, and return the count of bytes."""
    view = memoryview(buffer)
    count = 0
    while count < len(view) and (size := stream.readinto(view[count:])):
        count += size
    return count


@contextmanager
def spooled(stream: Stream) -> Iterator[BinaryIO]:
    with scratch_file() as copy:
        shutil.copyfileobj(stream, copy, 1 << 20)
        copy.seek(0)
        yield copy


def contents(path: str, raw: Stream, room: Room) -> Generator[OpenedFile, None, None]:
    """The file that is open as `raw`, or each member if it is a zip archive."""
    with ExitStack() as stack:
        file = _unwrapped(_file(path, raw), room, stack)
        if not file.head.startswith((b"PK\x03\x04", b"PK\x05\x06")) or is_npz(file):
            yield file
            return
        archive = _archive(stack.enter_context(file.seekable()), file.name)
        names = [n for n in archive.namelist() if not any(map(is_hidden, n.split("/")))]
        for name in sorted((n for n in names if not n.endswith("/")), key=natural_order):
            with ExitStack() as inner:
                yield _unwrapped(_member(archive, name, file, inner), room, inner)


def is_npz(file: OpenedFile) -> bool:
    size = int.from_bytes(file.head[26:28], "little")
    return file.head.startswith(b"PK\x03\x04") and file.head[30 : 30 + size].endswith(b".npy")


def _file(path: str, raw: Stream) -> OpenedFile:
    if isinstance(raw, Once):
        return OpenedFile(path, *_peek(raw), repeatable=False)
    folder = posixpath.dirname(path)
    return OpenedFile(
        path,
        *_peek(raw),
        beside=lambda name: read_if_there(posixpath.join(folder, name), _MOST_SIDE_BYTES),
        local_path=None if is_url(path) else path,
    )


def _archive(raw: BinaryIO, name: str) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(raw)
    except zipfile.BadZipFile as error:
        raise InputError(
            f"{printable(name)}: the zip archive is cut off or damaged ({printable(error)}).\n"
            "Copy or download the file again."
        ) from None
    if "[Content_Types].xml" in archive.NameToInfo or "mimetype" in archive.NameToInfo:
        raise InputError(f"{printable(name)} is a workbook or a document.\nSave its table as CSV.")
    return archive


def _member(archive: zipfile.ZipFile, name: str, outer: OpenedFile, stack: ExitStack) -> OpenedFile:
    shown = f"{outer.name}/{name}"

    def beside(other: str) -> bytes | None:
        path = posixpath.join(posixpath.dirname(name), other)
        return archive.open(path).read(_MOST_SIDE_BYTES) if path in archive.NameToInfo else None

    try:
        stream = Decompressed(stack.enter_context(archive.open(name)), shown, "zip")
    except (RuntimeError, zipfile.BadZipFile) as error:
        raise InputError(f"{printable(shown)}: {printable(error)}.\nUnzip it first.") from None
    return OpenedFile(shown, *_peek(stream), beside, is_slow=True, repeatable=outer.repeatable)


def _unwrapped(file: OpenedFile, room: Room, stack: ExitStack) -> OpenedFile:
    for layer in range(_MOST_LAYERS):
        if (codec := codec_of(file.head)) is None:
            return file
        what = f"{printable(file.name)}: its {codec.name} decoder"
        room.take(f"decoder {layer}", what, codec.memory(file.head))
        decoder = stack.enter_context(closing(codec.open(file.stream)))
        stream = Decompressed(decoder, file.name, codec.name)
        file.head, file.stream = _peek(stream)
        # A thread that waits on a pipe couldn't be stopped.
        file.local_path = None
        file.is_slow = file.repeatable
        file.libraries += codec.libraries
    raise InputError(f"{printable(file.name)} is compressed {_MOST_LAYERS} times over or more.")


def _peek(stream: Stream) -> tuple[bytes, Stream]:
    """A stream's first bytes, and a stream that still starts with them."""
    head = b""
    while len(head) < HEAD and (piece := stream.read(min(HEAD - len(head), len(head) * 7 or 4096))):
        head += piece
    if stream.seekable():
        stream.seek(0)
        return head, stream
    return head, _Prefixed(head, stream)


class _Prefixed(io.RawIOBase):
    def __init__(self, head: bytes, rest: Stream) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._head.readinto(buffer) or int(self._rest.readinto(buffer) or 0)
