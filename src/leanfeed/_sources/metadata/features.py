"""Hugging Face's features: class names, arrays, and files that are embedded or named by a path."""

import math
import mimetypes
import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leanfeed._errors import printable, quote
from leanfeed._files import is_url
from leanfeed._schema import Array
from leanfeed._schema.cells import Cells
from leanfeed._schema.nested import with_gaps
from leanfeed._schema.objects import as_json
from leanfeed._schema.raw import BadRow, Lists, RawBatch, Values, distinct_names, null_lists
from leanfeed._sources.metadata.meaning import Meaning, Refused
from leanfeed._sources.opening.listing import open_file
from leanfeed._sources.source import Reading

_FILES = ("Image", "Audio", "Video", "Pdf", "Nifti", "Mesh")
_LISTS = ("List", "LargeList", "Sequence")
_MEDIA = ("image/", "audio/", "video/", "model/", "application/pdf")
_NEWER_MEDIA = (".webp", ".avif", ".flac", ".ogg", ".opus", ".m4a", ".mkv", ".nii", ".nii.gz")
_LISTS_OF_FILES = (
    "Column {} has a list of images or other files in each row, and a column holds one.\n"
    "Give each its own row or column, or leave it out with exclude=."
)
_REMOTE_BYTES = 1 << 20  # asking for a size would double the requests


def meanings_in(features: object, folder: str | None, name: str = "") -> Iterator[Meaning]:
    """Of features as JSON has them. `folder` holds the file that they describe, if they do one."""
    if isinstance(features, list) and len(features) == 1:  # how lists were once written
        features = {"_type": "List", "feature": features[0]}
    if not isinstance(features, Mapping):
        return
    kind = features.get("_type")
    if not isinstance(kind, str):
        for member, feature in features.items():
            yield from meanings_in(feature, folder, f"{name}.{member}" if name else member)
    elif kind == "ClassLabel" and features.get("names"):
        yield ClassNames(name, distinct_names(features["names"]))
    elif kind in _FILES:
        yield StoredFiles(name, folder, f"{name}.path", f"{name}.bytes")
    elif kind.startswith("Array") and all(shape := features.get("shape") or [None]):
        yield EvenArrays(name, tuple(shape))
    elif kind in _LISTS:
        for inner in meanings_in(features.get("feature"), folder, name):
            if isinstance(inner, StoredFiles | Refused):
                column = inner.name if kind == "Sequence" else name  # which splits up a dict
                yield Refused(column, _LISTS_OF_FILES.format(quote(column)))
            elif isinstance(inner, ClassNames) and inner.name == name:
                yield ListedClassNames(name, inner.classes)


@dataclass
class ClassNames(Meaning):
    """Codes as their names. A negative one marks a row without a label."""

    name: str
    classes: Sequence[str]

    def under(self, reading: Reading) -> Meaning | None:
        return None if reading.keeps_codes(self.name) else self

    def survey(self, batch: RawBatch) -> tuple[Array, dict[int, BadRow]]:
        codes = self._codes(batch)
        problem = f"expected one of its {len(self.classes):,} classes, or -1"
        remedy = "Mend it, or the dataset's list of classes."
        unknown = np.flatnonzero(codes >= len(self.classes)).tolist()
        faults = {row: BadRow(batch.place(row), problem, remedy, self.name) for row in unknown}
        return np.zeros(batch.rows, np.int64), faults

    def values(self, batch: RawBatch) -> Values:
        return self._words[self._codes(batch)]

    @cached_property
    def _words(self) -> Cells:
        return Cells.of([*self.classes, None], "category")

    @cached_property
    def _places(self) -> dict[str, int]:
        return {word: code for code, word in enumerate(self.classes)} | {"": -1}

    def _code_of(self, cell: str, is_spelled: bool) -> int:
        """A text file may have names or codes. As in `datasets`, a bare number is a code."""
        is_code = cell.removeprefix("-").isdecimal()
        if is_code and (is_spelled or cell not in self._places):
            return min(max(int(cell[:20]), -1), len(self.classes))
        return self._places.get(cell, len(self.classes))

    def _codes(self, batch: RawBatch) -> Array:
        stored = batch.column(self.name)
        if isinstance(stored, Cells):
            words, places = stored.compact().distinct()
            return np.array([self._code_of(it, stored.holds == "spelled") for it in words])[places]
        if not isinstance(stored, np.ndarray) or stored.ndim > 1:
            return np.full(batch.rows, -1 if stored is None else len(self.classes))
        codes = np.nan_to_num(np.ma.filled(stored.astype(np.float64), -1), nan=-1)
        return codes.clip(-1, len(self.classes)).astype(np.intp)


@dataclass
class ListedClassNames(Meaning):
    """A label's lists of codes as lists of their names. Any other such column stays numbers."""

    name: str
    classes: Sequence[str]

    @property
    def usual_type(self) -> str:
        return "classes"

    def under(self, reading: Reading) -> Meaning | None:
        return self if self.name in reading.labels and not reading.keeps_codes(self.name) else None

    def survey(self, batch: RawBatch) -> tuple[Array, dict[int, BadRow]]:
        lists = self._codes(batch)
        unknown = lists.offsets.searchsorted(
            np.flatnonzero(lists.values >= len(self.classes)), "right"
        )
        problem = f"expected some of its {len(self.classes):,} classes"
        remedy = "Mend it, or the dataset's list of classes."
        rows = (unknown - 1).tolist()
        faults = {row: BadRow(batch.place(row), problem, remedy, self.name) for row in rows}
        return lists.lengths * (max(map(len, self.classes)) + 4), faults

    def values(self, batch: RawBatch) -> Values:
        if isinstance(stored := batch.column(self.name), Cells):  # a text file may have the names
            return stored
        lists = self._codes(batch)
        words = np.array([*self.classes, None], object)[lists.values]
        rows = np.split(words, lists.offsets[1:-1]) if batch.rows else []
        return Cells.of([as_json(self.name, row) for row in rows], "json")

    def _codes(self, batch: RawBatch) -> Lists:
        stored = batch.column(self.name)
        if isinstance(stored, np.ndarray):
            stored = Lists(stored.ravel(), np.arange(batch.rows + 1) * math.prod(stored.shape[1:]))
        if not isinstance(stored, Lists):
            return Lists(np.empty(0, np.intp), np.zeros(batch.rows + 1, np.int64))
        codes = np.ma.filled(stored.values[stored.offsets[0] : stored.offsets[-1]], -1)
        return Lists(codes.astype(np.intp).clip(-1), stored.offsets - stored.offsets[0])


@dataclass
class EvenArrays(Meaning):
    """`Array2D` and the like, which are stored as lists of lists."""

    name: str
    shape: tuple[int, ...]

    def values(self, batch: RawBatch) -> Values:
        stored = batch.column(self.name)
        if not isinstance(stored, Lists):
            return stored
        present = stored.lengths > 0
        if stored.values.size != present.sum() * math.prod(self.shape):
            return stored
        del batch.notes[null_lists(self.name)]
        return with_gaps(stored.values.reshape(-1, *self.shape), present)


@dataclass
class StoredFiles(Meaning):
    """Images, sounds and the like, as the bytes of their files."""

    name: str
    folder: str | None
    paths: str  # the columns in which they are stored
    contents: str | None = None
    is_sound: bool = False

    @property
    def usual_type(self) -> str | None:
        return "audio" if self.is_sound else None

    @property
    def members(self) -> Sequence[str]:
        if self.contents == self.name:
            return [self.name]
        return [self.contents, self.paths] if self.contents else [self.paths]

    def under(self, reading: Reading) -> Meaning | None:
        if self.contents and super().under(reading) is None:
            return replace(self, name=self.contents)  # so that the paths stay a column
        return self

    def survey(self, batch: RawBatch) -> tuple[Array, dict[int, BadRow]]:
        sizes = np.zeros(batch.rows, np.int64)
        faults = {}
        for row, path in self._named(batch).items():
            if reason := self._why_unread(path):
                problem = f"the file {printable(path)} {reason}"
                remedy = "Mend the path, or embed the files, as save_to_disk does."
                faults[row] = BadRow(batch.place(row), problem, remedy, self.name)
            else:
                sizes[row] = _REMOTE_BYTES if is_url(path) else os.path.getsize(path)
        return sizes, faults

    def values(self, batch: RawBatch) -> Values:
        embedded = self._embedded(batch)
        named = self._named(batch)
        if not named:
            return embedded
        contents = embedded.raw()
        for row, path in named.items():
            with open_file(path) as file:
                contents[row] = file.read()
        return Cells.of(contents, "bytes")

    def _embedded(self, batch: RawBatch) -> Cells:
        cells = batch.column(self.contents) if self.contents else None
        return cells if isinstance(cells, Cells) else Cells.of([None] * batch.rows, "bytes")

    def _named(self, batch: RawBatch) -> dict[int, str]:
        """The paths of the files that aren't embedded, by row."""
        paths = batch.column(self.paths)
        if not isinstance(paths, Cells):
            return {}
        rows = np.flatnonzero((paths.lengths > 0) & (self._embedded(batch).lengths == 0))
        found = zip(rows.tolist(), paths[rows].strings(), strict=True)
        return {row: self._located(path) for row, path in found}

    def _located(self, path: str) -> str:
        if self.folder is None or is_url(path):
            return path
        beside = posixpath.join(self.folder, path)
        return beside if is_url(beside) or os.path.exists(beside) else path

    def _why_unread(self, path: str) -> str:
        if self.folder is not None:
            # A downloaded table must not make a pack fetch an address, or copy a private file.
            if is_url(path) and not path.startswith(f"{self.folder}/"):
                return "is at a URL, and a table's URLs are not fetched"
            if not is_media(path):
                return "is not named as an image, a sound or a video"
        return "" if is_url(path) or os.path.isfile(path) else "is not there"


def is_media(path: str) -> bool:
    kind = mimetypes.guess_type(path)[0] or ""
    return kind.startswith(_MEDIA) or path.lower().endswith(_NEWER_MEDIA)
