"""Files that are downloaded whole. A pack opens a file several times, so the latest are kept."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from xxhash import xxh3_128

from leanfeed._files.cache import Cache
from leanfeed._files.folder import File, Offsets
from leanfeed._files.scratch import scratch_path
from leanfeed._files.volume import RemoteEntry, Volume


class _Download(NamedTuple):
    path: Path
    size: int
    found: RemoteEntry


_MOST_FILES = 256

_listed: set[str] = set()  # what is kept of these is as new as their listing
_kept: dict[str, _Download] = {}  # by URL, the oldest first
os.register_at_fork(after_in_child=_kept.clear)


def opened(volume: Volume, name: str, found: RemoteEntry, keep: bool) -> BinaryIO:
    if keep:
        if found.version and (file := _reopened(found.url, found)):
            return file
        _make_room(found.size)
    path = scratch_path()
    try:
        volume.download(name, path, found)
        file = path.open("rb")
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    if keep:
        _drop(found.url)
        _kept[found.url] = _Download(path, path.stat().st_size, found)
    else:
        path.unlink()
    return file


def reopened(url: str) -> BinaryIO | None:
    return _reopened(url) if url in _listed else None


def versioned(found: RemoteEntry, volume: Volume, at: Callable[[str], Volume]) -> RemoteEntry:
    """A file that `volume` just listed. If nothing else tells whether it changed, its bytes do."""
    _drop(found.url)
    if volume.is_read_whole or not found.version:
        _listed.add(found.url)
    if found.version:
        return found
    digest = xxh3_128()
    with opened(at(found.url), "", found, keep=True) as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
        return RemoteEntry(found.url, file.tell(), digest.hexdigest())


def forget() -> None:
    _listed.clear()
    for url in list(_kept):
        _drop(url)


class WholeFile(File):
    """A file on a server that gives no ranges."""

    def __init__(self, volume: Volume, name: str, found: RemoteEntry) -> None:
        self._place = volume, name, found
        self._url = found.url
        with self._open() as file:
            self.size = os.fstat(file.fileno()).st_size

    @contextmanager
    def holding(self, starts: Offsets, stops: Offsets) -> Iterator[int]:
        with self._open() as file:
            yield file.fileno()

    def _open(self) -> BinaryIO:
        return _reopened(self._url) or opened(*self._place, keep=True)


def _reopened(url: str, found: RemoteEntry | None = None) -> BinaryIO | None:
    with suppress(KeyError, FileNotFoundError):
        if found in (None, (download := _kept[url]).found):
            return download.path.open("rb")
    return None


def _make_room(size: int) -> None:
    excess = size + sum(it.size for it in list(_kept.values())) - Cache().limit
    for url, download in list(_kept.items()):
        if excess <= 0 and len(_kept) < _MOST_FILES:
            return
        _drop(url)
        excess -= download.size


def _drop(url: str) -> None:
    if download := _kept.pop(url, None):
        download.path.unlink(missing_ok=True)
