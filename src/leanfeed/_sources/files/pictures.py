"""Folders of images or of sounds, with a subfolder for each class. The files stay encoded."""

import posixpath
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from leanfeed._errors import InputError, printable, quote
from leanfeed._schema.cells import Cells
from leanfeed._schema.raw import RawBatch
from leanfeed._sources.opening.choosing import (
    EVERYTHING,
    FileChoice,
    names_role,
    role_of,
    several_tables,
    shared_root,
)
from leanfeed._sources.opening.inputs import OpenedFile
from leanfeed._sources.opening.listing import Listing, expanded, open_file
from leanfeed._sources.reader import FormatReader
from leanfeed._sources.source import Jobs, Source
from leanfeed._system import Room

_ENDINGS = (
    *(".jpg", ".jpeg", ".png", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm"),
)
_SOUNDS = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".sph")
MEDIA = {"image": "images", "audio": "sounds"}
_NOTES = (".txt", ".md", ".json", ".xml", "thumbs.db")
_COPIES = 3  # of a file's bytes, between the disk and the store
_OTHER_FILES = "Left out {{}} files that are not named as {}."
_MOST_FILES = 256  # in a batch, so that threads share the opening of small ones


def are_media(paths: Sequence[str], table: str | None) -> bool:
    """Whether files are images, with at most a note or two beside each, and none is asked for."""
    if table and any(f"/{it}".endswith(f"/{table}") and not is_medium(it) for it in paths):
        return False
    pictures = sum(map(is_medium, paths))
    notes = sum(path.lower().endswith(_NOTES) for path in paths) if pictures else 0
    return 2 * pictures > len(paths) - min(notes, 2 * pictures)


def choose_split(
    origin: str, paths: Sequence[str], root: int, table: str | None
) -> tuple[FileChoice, int | None]:
    """The images of one split, and where the splits' folders start, if there are any."""
    pictures = [path for path in paths if is_medium(path)]
    folders = sorted({posixpath.dirname(path) + "/" for path in pictures})
    level = shared_root(folders)
    if level > root and role_of(posixpath.basename(folders[0][: level - 1])) and folders[1:]:
        level = folders[0].rfind("/", 0, level - 1) + 1  # the only split
    firsts = sorted({folder[level:].partition("/")[0] for folder in folders} - {""})
    splits = [name for name in firsts if role_of(name)]
    is_deep = any(folder[level:].count("/") > 1 for folder in folders)
    # Among many classes, there may well be trains and test tubes.
    if is_deep and len(splits) > 1:
        has_splits = 2 * len(splits) >= len(firsts)
    else:
        has_splits = splits == firsts and (is_deep or len(splits) > 1)
    if has_splits:
        return _of_split(origin, paths, lambda it: _folder(it[level:], 0), table), level
    seconds = {_folder(folder[level:], 1) for folder in folders}
    if len(seconds) > 1 and all(map(role_of, seconds)):  # as in cat/train and cat/test
        return _of_split(origin, paths, lambda it: _folder(it[level:], 1), table), None
    if table not in (None, EVERYTHING):
        raise InputError(
            f"table={quote(table)}: {printable(origin)} has no folders of splits.\n"
            "Leave table= out."
        )
    return FileChoice(paths), None


def _of_split(
    origin: str, paths: Sequence[str], split_of: Callable[[str], str], table: str | None
) -> FileChoice:
    splits = sorted({split_of(path) for path in paths if is_medium(path)} - {""})
    if table == EVERYTHING or (table is None and len(splits) == 1):
        return FileChoice(paths)
    named = {table} & {*splits} or {it for it in splits if names_role(table or "", it)}
    if not named:
        example = next((it for it in splits if role_of(it) == "train"), splits[0])
        refusal = several_tables(origin, "a folder for each split", splits, example)
        return FileChoice(paths, refusal=refusal)
    return FileChoice([path for path in paths if split_of(path) in named])


def _folder(path: str, depth: int) -> str:
    folders = path.split("/")[:-1]
    return folders[depth] if depth < len(folders) else ""


def class_of(path: str, root: int, splits: int | None) -> str:
    """The first folder from `root` on, or the first within the split's folder."""
    if splits is None:
        return _folder(path[root:], 0)
    split, first, second = (_folder(path[splits:], depth) for depth in range(3))
    # Unpacking train.zip often gives train/train.
    return second if first == split and second else first


class ArchivedPicture(FormatReader):
    """One image of an archive, whose class comes with its folder."""

    named = True

    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        medium = medium_of(file.name) or "image"
        self.types = {medium: medium}
        self.summary = MEDIA[medium]
        content = bytearray()
        while piece := file.stream.read(room.block):
            content += piece
            room.require(
                f"{printable(file.name)}: this image", _COPIES * (len(content) - room.block)
            )
        batch = _OfFiles(1, file.name, paths=[file.name])
        batch.values[medium] = Cells.of([bytes(content)], "bytes")
        if "label" in file.folder_columns:
            self.label = "label"
            batch.values["label"] = Cells.of([file.folder_columns["label"]], "category")
        yield batch


class Pictures(Source):
    """The column "image" or "audio", and "label" if the files lie in subfolders."""

    named = True
    unit = "bytes"

    def __init__(self, listing: Listing, name: str, table: str | None) -> None:
        self.name = name
        self.listing = listing
        self.held = listing.held
        self._files = listing
        self._medium = commonest_medium(listing.paths)
        self.types = {self._medium: self._medium}
        self.summary = MEDIA[self._medium]
        folders = sorted({posixpath.dirname(it) + "/" for it in listing.paths if is_medium(it)})
        given = expanded(name).rstrip("/") + "/"
        is_folder = all(folder.startswith(given) for folder in folders)
        self._root = len(given) if is_folder else shared_root(folders)
        self._choice, self._splits = choose_split(name, listing.paths, self._root, table)
        listing.keep_paths(self._choice.kept)
        kept = {posixpath.dirname(it) + "/" for it in listing.paths if is_medium(it)}
        classes = {class_of(folder, self._root, self._splits) for folder in kept}
        if any(classes):
            self.label = "label"
            if len(classes) == 1 and len(kept) > 1:
                listing.reports.append(
                    f"All images have the label {quote(min(classes))}. If the folders within it "
                    "are the classes, pack that folder."
                )

    def prepare(self) -> None:
        self._choice.check()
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
            if medium_of(path) != self._medium:
                others += 1
                continue
            if paths and (total + size > room.block or len(paths) == _MOST_FILES):
                yield paths, total, others
                paths = []
                total = others = 0
            if room.admits(f"{printable(path)}: this image", _COPIES * (size - room.block)):
                paths.append(path)
                total += size
        yield paths, total, others

    def _batch(self, paths: list[str], first: int, others: int) -> RawBatch:
        batch = _OfFiles(len(paths), self.name, first, paths=paths, first_path=first)
        batch.values[self._medium] = Cells.of([_content(path) for path in paths], "bytes")
        if self.label:
            classes = [class_of(path, self._root, self._splits) for path in paths]
            batch.values[self.label] = Cells.of(classes, "category")
        batch.notes[_OTHER_FILES.format(self.summary)] = others
        batch.spelled_row = lambda place: paths[place - first - 1]
        return batch


@dataclass
class _OfFiles(RawBatch):
    """Each row is a file, and messages call it by its name."""

    paths: Sequence[str] = ()
    first_path: int = 0

    def where(self, place: int) -> str:
        return printable(self.paths[place - self.first_path - 1])


def medium_of(path: str) -> str | None:
    """The type of column that a file's name stands for."""
    name = path.lower()
    if name.endswith(_ENDINGS):
        return "image"
    return "audio" if name.endswith(_SOUNDS) else None


def commonest_medium(paths: Sequence[str]) -> str:
    counts = Counter(map(medium_of, paths))
    return "audio" if counts["audio"] > counts["image"] else "image"


def is_medium(path: str) -> bool:
    return medium_of(path) is not None


def _content(path: str) -> bytes:
    with open_file(path) as file:
        return file.read()
