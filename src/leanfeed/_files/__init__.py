"""Local and remote bytes, and publishing. Nothing remote is imported until a URL is used."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import BinaryIO

from leanfeed._errors import InputError, StoreError, printable
from leanfeed._files.descriptors import new_file
from leanfeed._files.folder import File, Folder, Location
from leanfeed._files.frames import INDEX_BYTES, Frames, inflated_frames, write_frames, zstd_library
from leanfeed._files.home import cache_folder, work_folder
from leanfeed._files.local import LocalFolder
from leanfeed._files.scratch import scratch_file, scratch_folder, scratch_path
from leanfeed._files.volume import RemoteEntry
from leanfeed._system import MB

__all__ = [
    "FETCHING_BYTES",
    "REMOTE_BYTES",
    "File",
    "Folder",
    "Frames",
    "LocalFolder",
    "Location",
    "RemoteEntry",
    "cache_folder",
    "cache_limit_for",
    "exists",
    "folder_at",
    "forget_downloads",
    "inflated_frames",
    "is_url",
    "list_url",
    "local_path",
    "new_file",
    "open_url",
    "replacing",
    "scratch_file",
    "scratch_folder",
    "scratch_path",
    "work_folder",
    "write_frames",
    "zstd_library",
]

# What a process adds by reading or writing at URLs: the driver's imports, and requests under way.
REMOTE_BYTES = 96 * MB
# What it adds by inflating local frames: requests as they come, and inflated.
FETCHING_BYTES = 24 * MB + INDEX_BYTES

_URL = re.compile(r"(\w+::)*(?!file://)[a-zA-Z][\w+.-]+://")


def is_url(location: Location) -> bool:
    """Whether a location needs fsspec. `file://` doesn't."""
    return _URL.match(os.fspath(location)) is not None


def local_path(location: Location) -> str:
    return os.fspath(location).removeprefix("file://")


def folder_at(location: Location) -> Folder:
    """The folder at a path or URL. It needn't exist yet."""
    if not is_url(location):
        return LocalFolder(local_path(location))
    from leanfeed._files.remote import RemoteFolder

    return RemoteFolder(os.fspath(location))


def exists(location: Location) -> bool:
    folder, name = _place_of(location)
    return name in folder.names()


@contextmanager
def replacing(location: Location) -> Iterator[BinaryIO]:
    """A file that takes the place of the one at a path or URL, if the block ends well."""
    folder, name = _place_of(location)
    local = os.path.join(folder.location, name)
    if not name or (not folder.remote and os.path.exists(local) and not os.path.isfile(local)):
        raise InputError(f"Can't write {printable(location)}: name an ordinary file.")
    with ExitStack() as stack:
        try:
            file = stack.enter_context(folder.writing(name))
        except OSError as error:
            cause = printable(error.__cause__ or error)
            raise StoreError(f"Can't write {printable(location)}: {cause}.") from error
        yield file


def _place_of(location: Location) -> tuple[Folder, str]:
    path = os.fspath(location)
    if not is_url(path):
        path = os.path.realpath(os.path.expanduser(local_path(path)))
    parent, _, name = path.rpartition("/")
    return folder_at(parent or "/"), name


def list_url(url: str, *, refresh: bool = True) -> list[RemoteEntry]:
    """The file at a URL, all files under it, or those that it matches as a pattern; unsorted.

    Without `refresh`, what a hub said of its files a moment ago is good enough.
    """
    from leanfeed._files import downloads
    from leanfeed._files.remote import volume_at

    volume = volume_at(url)
    if refresh:
        volume.refresh()
    return [downloads.versioned(entry, volume, volume_at) for entry in volume.matches()]


def open_url(url: str, *, listed: bool = False) -> BinaryIO:
    """A remote file to read and seek in. It raises on closing if it was replaced meanwhile.

    One that was `listed`, or lies beside such, is downloaded only once until `forget_downloads`.
    """
    from leanfeed._files.remote import stream, volume_at

    volume = volume_at(url)
    if not listed:
        volume.refresh()
    return stream(volume, "", shared=listed)


def cache_limit_for(size: int) -> int:
    """Ask for a cache of remote bytes of at least this size, and learn what it will be."""
    from leanfeed._files.cache import limit_for

    return limit_for(size)


def forget_downloads() -> None:
    from leanfeed._files import downloads

    downloads.forget()
