"""Folders of images, with a subfolder for each class. The images stay encoded."""

import os
import posixpath
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from leanfeed._errors import printable
from leanfeed._files import is_url, local_path
from leanfeed._schema.cells import Cells
from leanfeed._schema.raw import RawBatch
from leanfeed._sources.opening.listing import Listing, open_file
from leanfeed._sources.source import Jobs, Source
from leanfeed._system import Room

_ENDINGS = (
    *(".jpg", ".jpeg", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm"),
)
_NOTES = (".txt", ".md", ".json", ".xml", "thumbs.db")
_COPIES = 3  # of a file's bytes, between the disk and the store
_OTHER_FILES = "Left out {} files that are not named as images."
_MOST_FILES = 256  # in a batch, so that threads share the opening of small ones


def are_pictures(listing: Listing) -> bool:
    """Whether files are images, with at most a note or two beside each."""
    pictures = sum(map(_is_picture, listing.paths))
    notes = sum(path.lower().endswith(_NOTES) for path in listing.paths) if pictures else 0
    return 2 * pictures > len(listing) - min(notes, 2 * pictures)


class Pictures(Source):
    """The column "image", and "label" if the files lie in subfolders."""

    named = True
    unit = "bytes"
    summary = "images"

    def __init__(self, listing: Listing, name: str) -> None:
        self.name = name
        self.listing = listing
        self.held = listing.held
        self._files = listing
        self.types = {"image": "image"}
        folders = {posixpath.dirname(path) + "/" for path in listing.paths if _is_picture(path)}
        given = name if is_url(name) else os.path.expanduser(local_path(name))
        is_folder = all(folder.startswith(given.rstrip("/") + "/") for folder in folders)
        levels = zip(*(folder.split("/")[:-1] for folder in folders), strict=False)
        shared = sum(len(it[0]) + 1 for it in takewhile(lambda it: len({*it}) == 1, levels))
        self._root = len(given.rstrip("/")) + 1 if is_folder else shared
        if any(len(folder) > self._root for folder in folders):
            self.label = "label"

    def prepare(self) -> None:
        self.total = self._files.size

    def read(self, room: Room, wanted: Collection[str] | None = None) -> Jobs:
        self.done = first = 0
        for paths, size, others in self._groups(room):
            job = partial(self._batch, paths, first, others)
            job.size = size  # type: ignore[attr-defined]
            first += len(paths)
            self.done += size
            yield job

    def _groups(self, room: Room) -> Iterator[tuple[list[str], int, int]]:
        """Runs of images that fill a block, with their bytes and the count of other files."""
        paths: list[str] = []
        total = others = 0
        for path, size, _ in self._files:
            if not _is_picture(path):
                others += 1
                continue
            if paths and (total + size > room.block or len(paths) == _MOST_FILES):
                yield paths, total, others
                paths = []
                total = others = 0
            room.require(f"{printable(path)}: this image", _COPIES * (size - room.block))
            paths.append(path)
            total += size
        yield paths, total, others

    def _batch(self, paths: list[str], first: int, others: int) -> RawBatch:
        batch = _OfFiles(len(paths), self.name, first, paths=paths, first_path=first)
        batch.values["image"] = Cells.of([_content(path) for path in paths], "bytes")
        if self.label:
            classes = [path[self._root :].rpartition("/")[0].partition("/")[0] for path in paths]
            batch.values[self.label] = Cells.of(classes, "category")
        batch.notes[_OTHER_FILES] = others
        batch.spelled_row = lambda place: paths[place - first - 1]
        return batch


@dataclass
class _OfFiles(RawBatch):
    """Each row is a file, and messages call it by its name."""

    paths: Sequence[str] = ()
    first_path: int = 0

    def where(self, place: int) -> str:
        return printable(self.paths[place - self.first_path - 1])


def _is_picture(path: str) -> bool:
    return path.lower().endswith(_ENDINGS)


def _content(path: str) -> bytes:
    with open_file(path) as file:
        return file.read()
