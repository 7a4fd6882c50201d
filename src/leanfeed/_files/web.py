"""Files on web servers, which may know neither sizes, versions nor ranges."""

import io
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from leanfeed._errors import StoreError, printable
from leanfeed._files.faults import may_pass, status_of
from leanfeed._files.folder import replaced_while_read
from leanfeed._files.volume import Entry, FileSystem, RemoteEntry, Volume

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_PIECE = 1 << 20
_DEEPEST = 16


class Site(Volume):
    is_read_whole = True
    _has_ranges: bool | None = None

    def matches(self) -> list[RemoteEntry]:
        with suppress(FileNotFoundError, IsADirectoryError):
            return [self._settled("", self._info(""))]
        path = self.url.partition("?")[0]
        if re.search(r"[*[]", path):
            urls = self._ask("", lambda fs, path: fs.glob(path))
            urls = [url for url in urls if "?" not in url and not url.endswith("/")]
        else:
            urls = self._linked(self.url) if path == self.url else []
        # A page's links tell neither sizes nor versions.
        return [entry for url in urls for entry in Site(url)._file_or_nothing()]

    def download(self, name: str, target: Path, found: RemoteEntry) -> None:
        """It may take any time. After a cut it goes on where it was, if the server can."""
        with target.open("wb") as file:
            transfer = _Transfer(file, found)
            while not self._ask(name, transfer.advance):
                pass
        if transfer.was_resumed and self.describe(name) != found:
            raise replaced_while_read(found.url)

    def has_ranges(self, name: str) -> bool:
        if self._has_ranges is None:
            self._has_ranges = self._ask(name, _answers_a_range)
        return self._has_ranges

    def _info(self, name: str) -> Entry:
        def ask(fs: FileSystem, path: str) -> Entry:
            try:
                return dict(fs.info(path))
            except FileNotFoundError as error:  # as fsspec calls every fault here
                cause = error.__cause__
                if cause is None or status_of(cause) in (404, 410):
                    raise
                raise cause from None

        found = self._ask(name, ask)
        # A server leads from a folder's name to its index page by adding a slash.
        end = f"/{self.url_of(name).rpartition('/')[2]}/"
        is_index = found.get("mimetype") == "text/html" and found.get("url", "").endswith(end)
        return found | {"type": "directory"} if is_index else found

    def _settled(self, name: str, found: Entry) -> RemoteEntry:
        """Last-Modified counts whole seconds, so it tells a version only once that one is over."""
        left = 0.0
        if "ETag" not in found:
            with suppress(KeyError, ValueError):
                left = parsedate_to_datetime(found["Last-Modified"]).timestamp() + 1 - time.time()
        entry = self._file_of(name, found)
        if not 0 < left <= 2:
            return entry
        time.sleep(left)
        later = self.describe(name)
        return later if later == entry else later._replace(version="")

    def _file_or_nothing(self) -> list[RemoteEntry]:
        with suppress(IsADirectoryError):
            return [self._settled("", self._info(""))]
        return []

    def _linked(self, folder: str, depth: int = 0) -> list[str]:
        """The files below an index page. Links that sort it or lead out of it are passed over."""
        try:
            links = self._ask("", lambda fs, _: fs.ls(f"{folder}/", detail=False))
        except FileNotFoundError:
            return []
        found = []
        for link in links:
            name = link.removeprefix(f"{folder}/")
            if re.fullmatch(r"[^/?#:.][^/?#:]*/?", name):
                if not name.endswith("/"):
                    found.append(link)
                elif depth < _DEEPEST:
                    found += self._linked(link.rstrip("/"), depth + 1)
        return found

    def _make_room_for(self, name: str) -> None:
        raise StoreError(
            f"{printable(self.url)} is on a web server, which can only be read.\n"
            "Write to a path or a bucket, and copy the files to the server."
        )


def _answers_a_range(fs: FileSystem, path: str) -> bool:
    class FirstByte(io.BytesIO):
        def write(self, data: "ReadableBuffer") -> int:
            if self.tell() + len(memoryview(data)) > 1:
                raise EOFError
            return super().write(data)

    try:
        fs.get_file(path, FirstByte(), chunk_size=2, headers=_headers(fs, "0-0"))
    except EOFError:
        return False
    return True


def _headers(fs: FileSystem, span: str | None) -> dict[str, str]:
    ranged = {"Range": f"bytes={span}", "Accept-Encoding": "identity"} if span else {}
    return {**fs.kwargs.get("headers", {}), **ranged}


class _Transfer:
    """One download, in as many requests as it takes. It is fsspec's file and its callback."""

    def __init__(self, file: BinaryIO, found: RemoteEntry) -> None:
        self._file = file
        self._size = found.size
        self._can_resume = bool(found.version)
        self._start = self._furthest = 0
        self._length: int | None = None
        self._is_first_piece = True
        self.was_resumed = False
        self.read, self.tell, self.close = file.read, file.tell, file.close

    def advance(self, fs: FileSystem, path: str) -> bool:
        """Whether the file is whole now. A fault counts only if nothing was gained before it."""
        done = self._file.tell()
        self._start = done if self._can_resume and done < self._size else 0
        self._is_first_piece = True
        headers = _headers(fs, f"{self._start}-" if self._start else None)
        try:
            fs.get_file(path, self, chunk_size=_PIECE, callback=self, headers=headers)
        except Exception as error:
            if self._file.tell() <= self._furthest or not may_pass(error):
                raise
            self._furthest = self._file.tell()
            return False
        return True

    def set_size(self, length: int | None) -> None:
        self._length = length

    def relative_update(self, count: int) -> None:
        pass

    def write(self, data: bytes) -> None:
        if self._is_first_piece:
            self._is_first_piece = False
            self._place_answer()
        self._file.write(data)

    def _place_answer(self) -> None:
        """fsspec doesn't pass on the status, so the length tells a range from the whole."""
        self.was_resumed = self._start > 0 and self._length == self._size - self._start
        if self.was_resumed:
            return
        if self._start and self._length != self._size:
            self._can_resume = False
            raise OSError("the download was cut off, and can't be resumed")
        self._file.seek(0)
        self._file.truncate()
