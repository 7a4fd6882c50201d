"""The requests that are made of an fsspec file system, each tried again after passing faults."""

import errno
import os
import random
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from leanfeed._errors import Error, StoreError, is_out_of_room, printable
from leanfeed._files.drivers import FileSystem as FileSystem
from leanfeed._files.drivers import connect
from leanfeed._files.faults import is_refusal, may_pass, wait_asked_by
from leanfeed._files.folder import RefusalError

UPLOAD = ".leanfeed-upload-"
NEXT = ".leanfeed-next-"  # a whole file that is about to replace another

_PATIENCE = 8.0  # seconds of faults in a row, after which they are taken to last
_MOST_WAITS = 5  # that a server asks for
_LASTING = (FileNotFoundError, IsADirectoryError, NotADirectoryError, Error)
_VERSION_KEYS = (
    *("etag", "generation", "mtime", "lastmodified", "last_modified", "created"),
    *("blob_id", "xet_hash", "content-md5", "digest", "crc"),
    *("last-modified", "modificationtime", "modify"),
)
# Object stores show an upload only when it is whole. Their default pieces take 100 MB and more.
_PIECE = 5 << 20
_WHOLE_UPLOADS: dict[str, dict[str, int]] = {
    "s3": {"chunksize": _PIECE, "max_concurrency": 2},
    "gcs": {"chunksize": _PIECE},
    "abfs": {},
    "hf": {},
}
T = TypeVar("T")
Entry = dict[str, Any]
"""What a file system says of one path."""


class RemoteEntry(NamedTuple):
    """A remote file. `version` changes with its content, and is empty if nothing tells."""

    url: str
    size: int
    version: str


class Volume:
    """The file system that a URL lies on. Nothing that it says is remembered."""

    is_read_whole = False  # whether a file that is read through comes in one request

    def __init__(self, url: str) -> None:
        self.url = _trimmed(url)
        # In a chain such as zip://inner::s3://bucket/a.zip, paths belong to the first link.
        chain = re.fullmatch(r"(\w+://[^\[]*?)(::\w+://.*)", self.url)
        self._first, self._further = chain.groups() if chain else (self.url, "")
        self._pid = 0
        self._connect()
        protocol = self._fs.protocol
        protocols = {protocol} if isinstance(protocol, str) else set(protocol)
        known = [_WHOLE_UPLOADS[it] for it in protocols & _WHOLE_UPLOADS.keys()]
        self._upload_options = known[0] if known else None
        self.renames = not known  # to make an upload appear whole

    def refresh(self) -> None:
        """Forget what the file system has said, if it is one whose answers are kept."""

    def describe(self, name: str = "") -> RemoteEntry:
        """What is known of a file. Names are relative to the URL, and "" is the URL itself."""
        return self._file_of(name, self._info(name))

    def names(self, inside: str = "") -> list[str]:
        try:
            entries = self._ask(inside, lambda fs, path: fs.ls(path, detail=True), "list")
        except FileNotFoundError:
            return []
        own = self._path_of(inside).strip("/")
        if [(it["name"], it["type"]) for it in entries] == [(self._path_of(inside), "file")]:
            raise NotADirectoryError(errno.ENOTDIR, "Is not a folder", self.url_of(inside))
        paths = {it["name"].strip("/") for it in entries} - {own}
        return sorted(path.rpartition("/")[2] for path in paths)

    def matches(self) -> list[RemoteEntry]:
        """The file at the URL, all that lie under it, or those that it matches as a pattern."""
        with suppress(FileNotFoundError, IsADirectoryError):
            file = self.describe()
            with suppress(PermissionError):  # some tools mark a folder by an empty file
                if not file.size and not self.renames and (found := self._under(f"{self._root}/")):
                    return self._files_in(found, self._root) or [file]
            return [file]
        found = self._under(self._root)
        wildcard = re.search(r"[*?[]", self._root)
        if not wildcard or any(path.startswith(self._root) for path in found):
            return self._files_in(found, self._root)
        found = {}
        for path, it in self._ask("", lambda fs, path: fs.glob(path, detail=True), "list").items():
            found |= self._under(path) if it["type"] == "directory" else {path: it}
        return self._files_in(found, self._root[: wildcard.start()].rpartition("/")[0])

    def has_ranges(self, name: str) -> bool:
        return True

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> bytes:
        def whole(fs: FileSystem, path: str) -> bytes:
            data = self._cat(fs, path, start, stop)
            if start is not None and stop is not None and len(data) != stop - start:
                raise OSError(f"{len(data):,} bytes came, but {stop - start:,} were asked for")
            return data

        return self._ask(name, whole)

    def download(self, name: str, target: Path, found: RemoteEntry) -> None:
        self._ask(name, lambda fs, path: fs.get_file(path, str(target)))

    def write(self, name: str, data: bytes) -> None:
        """Write a small file, which a reader may see in part."""
        self._make_room_for(name)
        self._ask(name, lambda fs, path: fs.pipe_file(path, data), "write")

    def upload(self, source: Path, name: str) -> None:
        """Copy a local file there, so that it appears whole or not at all.

        HDFS can't replace a file in one step. So the new one first gets a name of its own, under
        which it stands for `name` while that is missing.
        """
        self._make_room_for(name)

        def whole(fs: FileSystem, path: str) -> None:
            if self._upload_options is not None:
                fs.put_file(str(source), path, **self._upload_options)
                return
            ready = self._path_of(UPLOAD + os.urandom(8).hex())
            fs.put_file(str(source), ready)
            if fs.exists(path):
                ready = self._move(fs, ready, self._path_of(next_of(name)))
            self._move(fs, ready, path)

        self._ask(name, whole, "write")

    def finish_replacing(self, waiting: str) -> None:
        """Give its name to a file that a killed `upload` left one step short of that."""
        name = waiting.removeprefix(NEXT).replace("%2F", "/")
        self._ask(name, lambda fs, path: self._move(fs, self._path_of(waiting), path), "write")

    def remove(self, name: str) -> None:
        try:
            self._ask(name, lambda fs, path: fs.rm_file(path), "delete")
        except FileNotFoundError:
            pass
        except PermissionError:
            with suppress(FileNotFoundError):
                self.describe(name)
                raise

    def url_of(self, name: str) -> str:
        return _joined(self._first, name) + self._further

    def _path_of(self, name: str) -> str:
        return _joined(self._root, name)

    def _info(self, name: str) -> Entry:
        return dict(self._ask(name, lambda fs, path: fs.info(path)))

    def _cat(self, fs: FileSystem, path: str, start: int | None, stop: int | None) -> bytes:
        return bytes(fs.cat_file(path, start=start, end=stop))

    def _file_of(self, name: str, found: Entry) -> RemoteEntry:
        if found["type"] == "directory":
            raise IsADirectoryError(errno.EISDIR, "Is a folder", self.url_of(name))
        return _listed(self.url_of(name), found)

    def _files_in(self, found: dict[str, Entry], base: str) -> list[RemoteEntry]:
        # The paths that a file system lists have lost the URL's host.
        first = self._first if self._first.endswith("://") else _trimmed(self._first)
        start = first[: len(first) - len(self._root) + len(base)]
        return [
            _listed(start + path.removeprefix(base) + self._further, it)
            for path, it in found.items()
            if not path.endswith("/") and path != base
        ]

    def _under(self, folder: str) -> dict[str, Entry]:
        return dict(self._ask("", lambda fs, _: fs.find(folder, detail=True), "list"))

    def _move(self, fs: FileSystem, source: str, target: str) -> str:
        """HDFS answers false where the target exists, and fsspec doesn't pass that on."""
        fs.mv(source, target)
        if fs.exists(source) and fs.exists(target):
            fs.rm_file(target)
            fs.mv(source, target)
        if fs.exists(source):
            raise StoreError(
                f"{printable(self.url)}: the file system didn't rename {printable(source)}.\n"
                "Check that you may rename and delete files there."
            )
        return target

    def _make_room_for(self, name: str) -> None:
        def make(fs: FileSystem, path: str) -> None:
            fs.makedirs(path.rpartition("/")[0], exist_ok=True)

        if self.renames:  # in an object store, this would make a bucket
            self._ask(name, make, "write")

    def _connect(self) -> None:
        self._fs, root = connect(self.url)
        self._root: str = _trimmed(root)
        self._pid = os.getpid()

    def _driver(self) -> FileSystem:
        if self._pid != os.getpid():  # a connection doesn't survive a fork
            self._connect()
        self._fs.invalidate_cache()
        return self._fs

    def _ask(self, name: str, request: Callable[[FileSystem, str], T], right: str = "read") -> T:
        began = time.monotonic()
        attempts = waits = 0
        while True:
            try:
                return request(self._driver(), self._path_of(name))
            except _LASTING:
                raise
            except Exception as error:  # each driver has exceptions of its own
                pause = wait_asked_by(error) if waits < _MOST_WAITS else None
                if pause is not None:
                    waits += 1
                    began += pause
                else:
                    attempts += 1
                    out_of_time = attempts > 1 and time.monotonic() - began > _PATIENCE
                    if out_of_time or not may_pass(error):
                        raise self._failure(name, error, right) from error
                    pause = min(0.05 * 2**attempts, 2) * random.SystemRandom().uniform(0.5, 1)
            time.sleep(pause)

    def _failure(self, name: str, error: Exception, right: str) -> StoreError:
        what = f"{printable(self.url_of(name))}: {type(error).__name__}: {printable(error)}\n"
        if is_refusal(error):
            # To whoever may not list, S3 says the same of a file that isn't there.
            is_unsure = right == "read" and not (self.renames or self.is_read_whole)
            hint = " Without the right to list, a missing file looks the same." * is_unsure
            return RefusalError(f"{what}Check that your credentials may {right} there.{hint}")
        if is_out_of_room(error):
            return StoreError(f"{what}Free some space, or set LEANFEED_CACHE to another disk.")
        return StoreError(
            f"{what}Check this machine's network, and the endpoint and credentials in its "
            "environment."
        )


def next_of(name: str) -> str:
    return NEXT + name.replace("/", "%2F")


def _trimmed(path: str) -> str:
    """Without a slash at its end, unless that belongs to a link's query."""
    return path if re.match(r"https?://.*\?", path) else path.rstrip("/")


def _joined(folder: str, name: str) -> str:
    is_root = folder.endswith("://")
    return f"{folder}{'' if is_root else '/'}{name}" if name else folder


def _listed(url: str, found: Entry) -> RemoteEntry:
    known = {key.lower(): value for key, value in found.items()}
    version = next((str(known[key]) for key in _VERSION_KEYS if known.get(key)), "")
    return RemoteEntry(url, found.get("size") or 0, version)
