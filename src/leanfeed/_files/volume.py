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

from leanfeed._errors import Error, InputError, StoreError, printable, require

UPLOAD = ".leanfeed-upload-"

_PATIENCE = 8.0  # seconds of faults in a row, after which they are taken to last
_LASTING = (FileNotFoundError, IsADirectoryError, NotADirectoryError, Error)
_VERSION_KEYS = ("etag", "generation", "mtime", "lastmodified", "last_modified", "created")
# Object stores show an upload only when it is whole. Their default pieces take 100 MB and more.
_PIECE = 5 << 20
_WHOLE_UPLOADS: dict[str, dict[str, int]] = {
    "s3": {"chunksize": _PIECE, "max_concurrency": 2},
    "gcs": {"chunksize": _PIECE},
    "abfs": {},
}
T = TypeVar("T")
FileSystem = Any  # fsspec has no types
Entry = dict[str, Any]
"""What a file system says of one path."""


class RemoteEntry(NamedTuple):
    """A remote file. `version` changes with its content, and is empty if nothing tells."""

    url: str
    size: int
    version: str


class Volume:
    """The file system that a URL lies on. Nothing that it says is remembered."""

    def __init__(self, url: str) -> None:
        self.url = url.rstrip("/")
        self._pid = 0
        self._connect()
        protocol = self._fs.protocol
        self.protocols = {protocol} if isinstance(protocol, str) else set(protocol)
        known = [_WHOLE_UPLOADS[it] for it in self.protocols & _WHOLE_UPLOADS.keys()]
        self._upload_options = known[0] if known else None

    def describe(self, name: str = "") -> RemoteEntry:
        """What is known of a file. Names are relative to the URL, and "" is the URL itself."""
        found = self._ask(name, lambda fs, path: fs.info(path))
        if found["type"] == "directory":
            raise IsADirectoryError(errno.EISDIR, "Is a folder", self.url_of(name))
        return _listed(self.url_of(name), found)

    def names(self, inside: str = "") -> list[str]:
        try:
            entries = self._ask(inside, lambda fs, path: fs.ls(path, detail=True))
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
            return [self.describe()]
        found = self._ask("", lambda fs, path: fs.find(path, detail=True))
        if not found and (wildcard := re.search(r"[*?[]", self._root)):
            for path, it in self._ask("", lambda fs, path: fs.glob(path, detail=True)).items():
                found |= self._under(path) if it["type"] == "directory" else {path: it}
            base = self._root[: wildcard.start()].rpartition("/")[0]
        else:
            base = self._root
        # The paths that a file system lists have lost the URL's host.
        start = self.url[: len(self.url) - len(self._root) + len(base)]
        files = {path: it for path, it in found.items() if not path.endswith("/")}
        return [_listed(start + path.removeprefix(base), it) for path, it in files.items()]

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> bytes:
        def whole(fs: FileSystem, path: str) -> bytes:
            data = bytes(fs.cat_file(path, start=start, end=stop))
            if start is not None and stop is not None and len(data) != stop - start:
                raise OSError(f"{len(data):,} bytes came, but {stop - start:,} were asked for")
            return data

        return self._ask(name, whole)

    def download(self, name: str, target: Path) -> None:
        self._ask(name, lambda fs, path: fs.get_file(path, str(target)))

    def write(self, name: str, data: bytes) -> None:
        """Write a small file, which a reader may see in part."""
        self._make_room_for(name)
        self._ask(name, lambda fs, path: fs.pipe_file(path, data))

    def upload(self, source: Path, name: str) -> None:
        """Copy a local file there, so that it appears whole or not at all."""
        self._make_room_for(name)

        def whole(fs: FileSystem, path: str) -> None:
            if self._upload_options is not None:
                fs.put_file(str(source), path, **self._upload_options)
            else:
                unfinished = self._path_of(UPLOAD + os.urandom(8).hex())
                fs.put_file(str(source), unfinished)
                fs.mv(unfinished, path)

        self._ask(name, whole)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._ask(name, lambda fs, path: fs.rm_file(path))

    def url_of(self, name: str) -> str:
        return f"{self.url}/{name}" if name else self.url

    def _path_of(self, name: str) -> str:
        return f"{self._root}/{name}" if name else self._root

    def _under(self, folder: str) -> dict[str, Entry]:
        return dict(self._ask("", lambda fs, _: fs.find(folder, detail=True)))

    def _make_room_for(self, name: str) -> None:
        if self._upload_options is None:  # in an object store, this would make a bucket
            self._ask(name, lambda fs, path: fs.makedirs(path.rpartition("/")[0], exist_ok=True))

    def _connect(self) -> None:
        import fsspec

        if self.url.startswith(("s3://", "s3a://")):
            require("s3fs", "s3")
        try:
            self._fs, root = fsspec.url_to_fs(self.url)
        except ValueError as error:
            raise InputError(
                f"{printable(self.url)}: {printable(error)}.\n"
                'Give a path, or a URL that fsspec knows, such as "s3://bucket/name".'
            ) from None
        self._root: str = root.rstrip("/")
        self._pid = os.getpid()

    def _ask(self, name: str, request: Callable[[FileSystem, str], T]) -> T:
        if self._pid != os.getpid():  # a connection doesn't survive a fork
            self._connect()
        began = time.monotonic()
        attempts = 0
        while True:
            try:
                self._fs.invalidate_cache()
                return request(self._fs, self._path_of(name))
            except _LASTING:
                raise
            except Exception as error:  # each driver has exceptions of its own
                attempts += 1
                out_of_time = attempts > 1 and time.monotonic() - began > _PATIENCE
                if out_of_time or not _may_pass(error):
                    raise self._failure(name, error) from error
            time.sleep(min(0.05 * 2**attempts, 2) * random.SystemRandom().uniform(0.5, 1))

    def _failure(self, name: str, error: Exception) -> StoreError:
        return StoreError(
            f"{printable(self.url_of(name))}: {type(error).__name__}: {printable(error)}\n"
            "Check this machine's network, and the endpoint and credentials in its environment."
        )


def _may_pass(error: Exception) -> bool:
    refused = isinstance(error, PermissionError) or "Credential" in type(error).__name__
    misused = isinstance(error, ValueError | TypeError | NotImplementedError | ImportError)
    return not refused and not misused and getattr(error, "errno", None) != errno.ENOSPC


def _listed(url: str, found: Entry) -> RemoteEntry:
    known = {key.lower(): value for key, value in found.items()}
    version = next((str(known[key]) for key in _VERSION_KEYS if known.get(key)), "")
    return RemoteEntry(url, found.get("size") or 0, version)
