"""WebDataset's shards: a tar in which neighbours with one name, up to its first dot, are a row."""

import io
import json
import posixpath
import tarfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from leanfeed._errors import InputError, printable
from leanfeed._sources.files.pictures import medium_of
from leanfeed._sources.frames.rows import batches_of
from leanfeed._sources.opening.archives import is_tar
from leanfeed._sources.opening.choosing import is_table
from leanfeed._sources.opening.inputs import OpenedFile, Prefixed, damaged
from leanfeed._sources.opening.listing import is_hidden
from leanfeed._sources.reader import FormatReader
from leanfeed._sources.source import Jobs
from leanfeed._system import Room

_KEY = "__key__"
_TEXTS = ("txt", "text", "caption", "transcript")
_NUMBERS = ("cls", "cls2", "class", "index", "inx", "id", "count")
_NOTES = {"txt", "xml"}
_MOST_HEAD_BYTES = 1 << 22  # of a stream that can't seek, to see past its first members
_COPIES = 5


def is_shard(file: OpenedFile) -> bool:
    """Whether the first members make a row. Images in folders, with a note each, are classes."""
    if not is_tar(file):
        return False
    members = [_parted(name) for name in _first_names(file)]
    endings = {ending for key, ending in members if key == members[0][0]}
    if len(endings) < 2 or any(
        is_table(f".{it}") and not it.endswith(("npy", "npz")) for it in endings
    ):
        return False
    others = {ending for ending in endings if not medium_of(f".{ending}")}
    return "/" not in members[0][0] or not others or not others <= _NOTES or others == endings


def _first_names(file: OpenedFile) -> list[str]:
    if file.stream.seekable():
        try:
            return _names_in(file.stream)
        finally:
            file.stream.seek(0)
    names = _names_in(io.BytesIO(file.head))
    if len(names) < 2 and len(file.head) < _MOST_HEAD_BYTES:
        head = bytearray()
        while len(head) < _MOST_HEAD_BYTES and (piece := file.stream.read(1 << 18)):
            head += piece
        file.head = bytes(head)
        file.stream = Prefixed(file.head, file.stream)
        names = _names_in(io.BytesIO(file.head))
    return names


def _names_in(stream: io.BytesIO) -> list[str]:
    names = []
    with suppress(tarfile.TarError):  # the head ends anywhere, and damage is for the reader to name
        for member in islice(filter(_is_data, tarfile.TarFile(fileobj=stream)), 4):
            names.append(member.name)
    return names


def _is_data(member: tarfile.TarInfo) -> bool:
    return member.isfile() and not is_hidden(posixpath.basename(member.name).lstrip("_") or ".")


def _parted(name: str) -> tuple[str, str]:
    """A member's key and its ending."""
    folder, base = posixpath.split(posixpath.normpath(name))
    stem, _, ending = base.partition(".")
    return posixpath.join(folder, stem), ending.lower()


class WebDataset(FormatReader):
    """A picture is "image", a sound "audio", and depth.png "depth". "cls" is the label."""

    named = True
    summary = "WebDataset shards"

    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        types = {_KEY: "text"}
        for batch in batches_of(self._rows(file, room, types), file.name, room):
            batch.optional = True
            batch.types = {**batch.types, **types}
            if "cls" in batch.values and not self.reading.is_table:
                self.label = "cls"
            yield batch

    def _rows(
        self, file: OpenedFile, room: Room, types: dict[str, str]
    ) -> Iterator[dict[str, object]]:
        row: dict[str, object] = {}
        for name, content in _members(file, room):
            key, ending = _parted(name)
            if row and key != row[_KEY]:
                yield row
                row = {}
            row[_KEY] = key
            column = self._column(ending, row)
            if medium := medium_of(f".{ending}"):
                types[column] = medium
            elif ending.endswith(_TEXTS):
                types[column] = "text"
            try:
                row[column] = _decoded(ending, content)
            except ValueError as error:
                raise InputError(
                    f"{printable(file.name)}: {printable(name)} can't be read ({printable(error)})."
                    "\nMend it, and write the shard again."
                ) from None
        if row:
            yield row

    def _column(self, ending: str, row: dict[str, object]) -> str:
        medium = medium_of(f".{ending}")
        if not medium or self.reading.speaks_of(ending):
            return ending or "data"
        name = ending.rpartition(".")[0] or medium
        return ending if name in row else name


def _members(file: OpenedFile, room: Room) -> Iterator[tuple[str, bytes]]:
    """Read straight through, so that each byte is fetched once."""
    try:
        tar = tarfile.open(fileobj=file.stream, mode="r|", bufsize=1 << 16)  # noqa: SIM115
        while (member := tar.next()) is not None:
            tar.members.clear()  # type: ignore[attr-defined]
            if _is_data(member) and (stream := tar.extractfile(member)):
                what = f"{printable(file.name)}: {printable(member.name)}"
                if room.admits(what, _COPIES * (member.size - room.block), row=member.size):
                    yield member.name, stream.read()
        # tarfile takes a header that is cut off or damaged for the end.
        if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it doesn't end after its last sound member")
    except tarfile.TarError as error:
        raise damaged(file.name, "a tar archive", error) from None


def _decoded(ending: str, content: bytes) -> object:
    kind = ending.rpartition(".")[2]
    if kind in _TEXTS:
        return content.decode("utf-8-sig")
    if kind in _NUMBERS:
        text = content.decode("utf-8-sig").strip()
        return int(text) if text.lstrip("-").isdecimal() else text
    if kind == "json":
        return json.loads(content)
    if kind == "npy":
        return np.load(io.BytesIO(content), allow_pickle=False)
    if kind == "npz":
        return dict(np.load(io.BytesIO(content), allow_pickle=False))
    return content
