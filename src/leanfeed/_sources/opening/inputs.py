"""Opens a file as plain bytes, whatever it is compressed in."""

import io
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, BinaryIO

from leanfeed._errors import InputError, printable
from leanfeed._files import is_url, scratch_file, scratch_folder
from leanfeed._sources.opening.compression import Decompressed, codec_of
from leanfeed._sources.opening.listing import read_beside
from leanfeed._sources.opening.pipes import Once
from leanfeed._system import Room

# Files, members of archives and decoders share `read` and `readinto`, but no class.
Stream = Any

HEAD = 1 << 18
MOST_SIDE_BYTES = 1 << 24
ANY_ROOM = Room(1 << 16, 1, 1 << 62)

_MOST_LAYERS = 3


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
    depth: int = 0  # the archives around it
    libraries: tuple[str, ...] = ()
    table: str | None = None  # what is left of `table=`, once it has chosen among files
    folder_columns: Mapping[str, str] = field(default_factory=dict)  # that its path spells
    progress: Callable[[], float] | None = None  # the share that is read, if `stream` can't tell

    @contextmanager
    def seekable(self, on_disk: bool = False) -> Iterator[BinaryIO]:
        """The content for random access, copied to a temporary file if it must be."""
        if self.stream.seekable() and (self.local_path or not on_disk):
            yield self.stream
        else:
            with spooled(self.stream) as copy:
                yield copy

    @contextmanager
    def on_disk(self) -> Iterator[str]:
        """A path to the content, for a library that opens files itself."""
        if self.local_path:
            yield self.local_path
            return
        with tempfile.NamedTemporaryFile(dir=scratch_folder()) as copy:
            shutil.copyfileobj(self.stream, copy, 1 << 20)
            copy.flush()
            yield copy.name


def damaged(name: str, kind: str, cause: object) -> InputError:
    return InputError(
        f"{printable(name)} is cut off, damaged or not {kind} ({printable(cause)}).\n"
        "Copy or write the file again."
    )


def not_in_encoding(name: str, error: UnicodeDecodeError) -> InputError:
    return InputError(
        f"{printable(name)} has text that isn't {error.encoding}: {printable(error.object[:60])}.\n"
        'Name its encoding, as with encoding="cp1252".'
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


@contextmanager
def opened(path: str, raw: Stream, room: Room) -> Iterator[OpenedFile]:
    """The content of the file that is open as `raw`."""
    with ExitStack() as stack:
        yield unwrapped(_file(path, raw), room, stack)


def _file(path: str, raw: Stream) -> OpenedFile:
    if isinstance(raw, Once):
        return OpenedFile(path, *peek(raw), repeatable=False)
    return OpenedFile(
        path,
        *peek(raw),
        beside=partial(read_beside, path, MOST_SIDE_BYTES),
        local_path=None if is_url(path) else path,
    )


def unwrapped(file: OpenedFile, room: Room, stack: ExitStack) -> OpenedFile:
    for layer in range(_MOST_LAYERS):
        if (codec := codec_of(file.head)) is None:
            return file
        what = f"{printable(file.name)}: its {codec.name} decoder"
        room.take(f"decoder {layer}", what, codec.memory(file.head))
        decoder = stack.enter_context(closing(codec.open(file.stream)))
        stream = Decompressed(decoder, file.name, codec.name)
        file.head, file.stream = peek(stream)
        # A thread that waits on a pipe couldn't be stopped.
        file.local_path = None
        file.is_slow = file.repeatable
        file.libraries += codec.libraries
    raise InputError(f"{printable(file.name)} is compressed {_MOST_LAYERS} times over or more.")


def peek(stream: Stream) -> tuple[bytes, Stream]:
    """A stream's first bytes, and a stream that still starts with them."""
    head = b""
    while len(head) < HEAD and (piece := stream.read(min(HEAD - len(head), len(head) * 7 or 4096))):
        head += piece
    if stream.seekable():
        stream.seek(0)
        return head, stream
    return head, Prefixed(head, stream)


class Prefixed(io.RawIOBase):
    def __init__(self, head: bytes, rest: Stream) -> None:
        self._head = io.BytesIO(head)
        self._rest: Stream = rest
        if isinstance(rest, Prefixed):  # so that they don't pile up
            self._head = io.BytesIO(head + rest._head.read())
            self._rest = rest._rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._head.readinto(buffer) or int(self._rest.readinto(buffer) or 0)
