"""Files on the Hugging Face hub, which allows about a hundred questions a minute."""

import os
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from leanfeed._files.drivers import FileSystem, connect
from leanfeed._files.volume import RemoteEntry, Volume

_KEPT_SECONDS = 60.0


class _Client(NamedTuple):
    fs: FileSystem
    made: float


_clients: dict[int, _Client] = {}  # by process, for all of its threads


class HubVolume(Volume):
    """The client remembers repositories and listings, and is kept for that until a `refresh`."""

    is_read_whole = True

    def refresh(self) -> None:
        _clients.clear()

    def names(self, inside: str = "") -> list[str]:
        self.refresh()
        return super().names(inside)

    def download(self, name: str, target: Path, found: RemoteEntry) -> None:
        def whole(fs: FileSystem, path: str) -> None:
            # This stream resumes by itself. `get_file` would draw a bar, and may take gigabytes.
            with fs.open(path, block_size=0) as stream, target.open("wb") as file:
                shutil.copyfileobj(stream, file, 1 << 20)
            if (size := target.stat().st_size) != fs.size(path):
                self.refresh()
                raise OSError(f"{size:,} bytes came, of {found.size:,}")

        self._ask(name, whole)

    def _cat(self, fs: FileSystem, path: str, start: int | None, stop: int | None) -> bytes:
        return bytes(fs.cat_file(path, start=start, end=stop, cache_type="none"))  # no read-ahead

    def _driver(self) -> FileSystem:
        client = _clients.get(os.getpid())
        if client is None or time.monotonic() - client.made > _KEPT_SECONDS:
            client = _Client(connect(self.url, skip_instance_cache=True)[0], time.monotonic())
            _clients[os.getpid()] = client
        return client.fs
