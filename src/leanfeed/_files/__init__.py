"""Local and remote bytes, and publishing."""

import os

from leanfeed._files.folder import File, Folder, Location
from leanfeed._files.local import LocalFolder, cache_folder, locked

__all__ = ["File", "Folder", "LocalFolder", "Location", "cache_folder", "folder_at", "locked"]


def folder_at(location: Location) -> Folder:
    """The folder at a path or URL. It needn't exist yet."""
    return LocalFolder(os.fspath(location))
