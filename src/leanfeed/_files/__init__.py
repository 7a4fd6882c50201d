"""Local and remote bytes, and publishing. Nothing remote is imported until a URL is used."""

import os
import re
from typing import BinaryIO

from leanfeed._files.folder import File, Folder, Location
from leanfeed._files.local import LocalFolder, cache_folder, locked
from leanfeed._files.scratch import scratch_folder
from leanfeed._files.volume import Listed, Volume
from leanfeed._memory import MB

__all__ = [
    "REMOTE_BYTES",
    "File",
    "Folder",
    "Listed",
    "LocalFolder",
    "Location",
    "cache_folder",
    "folder_at",
    "is_url",
    "list_url",
    "local_path",
    "locked",
    "open_url",
    "scratch_folder",
]

# What a process adds by reading or writing at URLs: the driver's imports, and requests under way.
REMOTE_BYTES = 96 * MB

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


def list_url(url: str) -> list[Listed]:
    """The file at a URL, all files under it, or those that it matches as a pattern; unsorted."""
    return Volume(url).matches()


def open_url(url: str) -> BinaryIO:
    """A remote file to read and seek in. It raises on closing if it was replaced meanwhile."""
    from leanfeed._files.remote import stream

    return stream(Volume(url), "", shared=True)
