"""The members of zip and tar archives."""

import posixpath
import tarfile
import zipfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, BinaryIO

from leanfeed._errors import InputError, printable
from leanfeed._sources.opening.compression import Decompressed
from leanfeed._sources.opening.inputs import (
    MOST_SIDE_BYTES,
    OpenedFile,
    damaged,
    peek,
    spooled,
    unwrapped,
)
from leanfeed._sources.opening.listing import is_hidden, natural_order
from leanfeed._system import Room

_ENTRY_BYTES = 900  # for each member, in the library's index and in our lists of names
_MOST_DEPTH = 2
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")


def is_npz(file: OpenedFile) -> bool:
    return _first_member(file).endswith(b".npy")


def is_tar(file: OpenedFile) -> bool:
    return file.head.startswith((b"ustar\0", b"ustar  \0"), 257)


def is_office_document(file: OpenedFile) -> bool:
    starts = (b"[Content_Types].xml", b"_rels/", b"docProps/", b"xl/", b"customXml/", b"[trash]/")
    return _first_member(file).startswith(starts)


def _first_member(file: OpenedFile) -> bytes:
    size = int.from_bytes(file.head[26:28], "little")
    return file.head[30 : 30 + size] if file.head.startswith(_ZIP[0]) else b""


class Archive(ABC):
    """`names` are the visible files, in the order of a folder's; `hidden` are the others."""

    kind: str

    def __init__(self, file: OpenedFile, room: Room, entries: dict[str, object]) -> None:
        self.file = file
        self._room = room
        self._entries = {_plain(name): entry for name, entry in entries.items()}
        self.hidden = {name for name in self._entries if any(map(is_hidden, name.split("/")))}
        self.names = sorted(self._entries.keys() - self.hidden, key=natural_order)

    @abstractmethod
    def _open(self, entry: object) -> IO[bytes]: ...

    @contextmanager
    def member(self, name: str) -> Iterator[OpenedFile]:
        def beside(other: str) -> bytes | None:
            entry = self._entries.get(posixpath.join(posixpath.dirname(name), other))
            return None if entry is None else self._open(entry).read(MOST_SIDE_BYTES)

        shown = f"{self.file.name}/{name}"
        with ExitStack() as stack:
            try:
                stream = stack.enter_context(self._open(self._entries[name]))
            except (RuntimeError, KeyError, zipfile.BadZipFile) as error:
                raise InputError(
                    f"{printable(shown)}: {printable(error)}.\nUnpack the archive first."
                ) from None
            member = OpenedFile(shown, *peek(Decompressed(stream, shown, self.kind)), beside)
            member.is_slow = True
            member.depth = self.file.depth + 1
            member.repeatable = self.file.repeatable
            member.progress = self.file.progress
            yield unwrapped(member, self._room, stack)


class _Zip(Archive):
    kind = "zip"

    def __init__(self, file: OpenedFile, raw: BinaryIO, room: Room) -> None:
        try:
            self._zip = zipfile.ZipFile(raw)
        except zipfile.BadZipFile as error:
            raise damaged(file.name, "a zip archive", error) from None
        entries = self._zip.NameToInfo
        _charge(file, room, len(entries))
        if "mimetype" in entries or "[Content_Types].xml" in entries:
            raise InputError(
                f"{printable(file.name)} is a document, or a workbook that isn't Excel's.\n"
                "Save its table as .xlsx or CSV."
            )
        if any(name.endswith("/data.pkl") for name in entries):
            raise InputError(
                f"{printable(file.name)} is a pickle, which could run code.\n"
                "Load it yourself, and pass the data."
            )
        super().__init__(file, room, {n: it for n, it in entries.items() if not it.is_dir()})

    def _open(self, entry: object) -> IO[bytes]:
        assert isinstance(entry, zipfile.ZipInfo)
        return self._zip.open(entry)


class _Tar(Archive):
    kind = "tar"

    def __init__(self, file: OpenedFile, raw: BinaryIO, room: Room) -> None:
        entries: dict[str, object] = {}
        try:
            self._tar = tarfile.TarFile(fileobj=raw)
            for entry in self._tar:
                if not entry.isdir():
                    entries[entry.name] = entry
                    _charge(file, room, len(entries))
            # tarfile takes a header that is cut off or damaged for the end.
            raw.seek(self._tar.offset)
            rest = raw.read(1 << 16)
            if len(rest) < tarfile.BLOCKSIZE or any(rest):
                raise tarfile.ReadError("it doesn't end after its last sound member")
        except tarfile.TarError as error:
            raise damaged(file.name, "a tar archive", error) from None
        super().__init__(file, room, entries)

    def _open(self, entry: object) -> IO[bytes]:
        assert isinstance(entry, tarfile.TarInfo)
        if (stream := self._tar.extractfile(entry)) is None:
            raise RuntimeError("it is no ordinary file")
        return stream


class Unpacker:
    """Opens archives. One that can't seek is copied to disk, and the copy serves the next pass."""

    def __init__(self) -> None:
        self._copy: tuple[str, BinaryIO] | None = None
        self._stack = ExitStack()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Unpacker, ()

    def archive(self, file: OpenedFile, room: Room) -> Archive | None:
        if file.depth == _MOST_DEPTH:
            return None
        if file.head.startswith(_ZIP) and not (is_npz(file) or is_office_document(file)):
            return _Zip(file, self._seekable(file), room)
        if is_tar(file):
            return _Tar(file, self._seekable(file), room)
        return None

    def close(self) -> None:
        self._copy = None
        self._stack.close()

    def _seekable(self, file: OpenedFile) -> BinaryIO:
        raw: BinaryIO = file.stream
        if raw.seekable():
            return raw
        if self._copy is None or self._copy[0] != file.name:
            self.close()
            self._copy = file.name, self._stack.enter_context(spooled(raw))
        _, copy = self._copy
        size = copy.seek(0, 2)
        copy.seek(0)
        file.progress = lambda: copy.tell() / size
        return copy


def _plain(name: str) -> str:
    """A member's path without a leading "./", which would make it look hidden."""
    return posixpath.normpath("/" + name.lstrip("/"))[1:]


def _charge(file: OpenedFile, room: Room, members: int) -> None:
    if members % 256 == 0 or file.head.startswith(_ZIP):
        what = f"{printable(file.name)}: its list of members"
        room.take(f"archive {file.depth}", what, members * _ENTRY_BYTES, "Unpack it first")
