"""A source made of files: one, a list, a pattern, a folder, or a pipe."""

from collections.abc import Callable, Collection, Generator, Mapping
from contextlib import closing, nullcontext
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial

import numpy as np

from leanfeed._errors import InputError, printable, quote
from leanfeed._schema.cells import Cells
from leanfeed._schema.raw import RawBatch
from leanfeed._sources.files.formats import FORMATS, format_of, reader_for
from leanfeed._sources.files.selection import Selection
from leanfeed._sources.opening.choosing import EVERYTHING
from leanfeed._sources.opening.inputs import ANY_ROOM, OpenedFile, Stream
from leanfeed._sources.opening.listing import Listing, name_of, open_file, partition_in
from leanfeed._sources.opening.pipes import Once
from leanfeed._sources.reader import FormatReader
from leanfeed._sources.source import Job, Jobs, Reading, Source, SourceFacts
from leanfeed._sources.text.lines import is_prose
from leanfeed._sources.text.recognising import needs_guess
from leanfeed._system import Room


class Files(Source):
    """Files of one format, in order. `done` counts their bytes as they lie on disk."""

    unit = "bytes"
    has_tables = True

    def __init__(
        self, files: Listing | Once, reading: Reading, name: str, lines: bool = False
    ) -> None:
        """With `lines`, a text file is never taken for a table, and may be empty."""
        self.name = name
        is_decoded = isinstance(files, Once) and files.is_text
        self._reading = replace(reading, encoding="utf-8") if is_decoded else reading
        self._lines = lines
        self.listing = files if isinstance(files, Listing) else None
        self._pipe = files if isinstance(files, Once) else None
        self._format = reading.format
        self._reader: FormatReader | None = None
        self.repeatable = self._pipe is None
        self.selection = Selection(reading, reading.table)
        if self.listing is not None:
            self.held = self.listing.held
            self.selection.narrow(self.listing, name)

    @property
    def reports(self) -> list[str]:
        return [
            *super().reports,
            *self.selection.reports,
            *(self._reader.reports if self._reader else ()),
        ]

    def prepare(self) -> None:
        self.selection.check()
        if self.listing is not None:
            self.total = self.listing.size
            self.loose = {name for _, _, partition in self.listing for name in partition}
        with closing(self._each_file(ANY_ROOM, sample=True)) as files:
            for file, _ in files:
                self._format = self._format or self._format_of(file)
                self.libraries = file.libraries + FORMATS[self._format].libraries
                is_table = FORMATS[self._format].is_text and self._format != "text"
                if is_table and not self._reading.encoding and needs_guess(file.head):
                    self.libraries += ("chardet",)
                    self._reading = replace(self._reading, needs_guess=True)
                return
        if not self._lines:
            raise InputError(f"{printable(self.name)} is empty.\nCheck the step that wrote it.")
        self._format = "text"

    def read(self, room: Room, wanted: Collection[str] | None = None) -> Jobs:
        assert self._format
        self.selection.compare_columns(self.listing, self.name, self._format, room)
        reader = self._reader = self._reader or reader_for(self._format, self._reading)
        self.remember = reader.remember
        with closing(self._each_file(room, sample=wanted is None)) as files:
            for file, position in files:
                self._check_format(file)
                with room.skippable(), closing(self._jobs(reader, file, room, wanted)) as jobs:
                    for job in jobs:
                        for fact in SourceFacts.__annotations__:
                            setattr(self, fact, getattr(reader, fact))
                        self.done = position()
                        yield job
        self.done = self.total or self.done

    def narrowed(self, some: slice) -> "Files":
        """Some of the files, for another machine to read as the sample was read here."""
        assert self.listing is not None
        other = copy(self)
        other.listing = self.listing.narrowed(some)
        other.selection = deepcopy(self.selection)
        other._reader = deepcopy(self._reader)
        other.name = name_of(other.listing.paths)
        other.held = other.listing.held
        return other

    def read_like(self, other: "Files") -> None:
        self._reader = other._reader

    def close(self) -> None:
        self.selection.unpacker.close()
        super().close()
        if self._pipe is not None:
            self._pipe.discard()

    def _jobs(
        self, reader: FormatReader, file: OpenedFile, room: Room, wanted: Collection[str] | None
    ) -> Jobs:
        with closing(reader.read(file, room, wanted)) as jobs:
            for job in jobs:
                yield (
                    partial(_with_columns, job, file.folder_columns) if file.folder_columns else job
                )

    def _each_file(
        self, room: Room, sample: bool
    ) -> Generator[tuple[OpenedFile, Callable[[], int]], None, None]:
        """Each file, with a way to ask how far the source is read."""
        if self._pipe is not None:
            self._pipe.rewind(recording=sample)
        known = self._reading.remembered.get("names")
        before = 0
        for path, size, partition in self.listing or [(self.name, 0, {})]:
            if path in self.selection.other_tables:
                continue
            with (
                nullcontext(self._pipe) if self._pipe else open_file(path) as raw,
                closing(self.selection.contents(path, raw, room)) as files,
            ):
                for file in files:
                    # A store's columns may be in the part of the path that was spelled out.
                    spelled = partition_in(file.name if known else file.name[len(path) :])
                    more = {k: v for k, v in spelled.items() if not known or k in known}
                    file.folder_columns = {**partition, **more, **file.folder_columns}
                    yield file, partial(_position, file, raw, before, size)
            before += size

    def _format_of(self, file: OpenedFile) -> str:
        found = format_of(file, "text" if self._lines else None)
        return "text" if found == "csv" and is_prose(file, self._reading) else found

    def _check_format(self, file: OpenedFile) -> None:
        if not self._reading.format and (found := format_of(file, self._format)) != self._format:
            raise InputError(
                f"{printable(file.name)} is {found}, but the files before it are {self._format}.\n"
                'Choose the files with table=, or with a pattern such as "data/*.parquet".'
            )
        assert self._format
        if file.table not in (None, EVERYTHING) and not FORMATS[self._format].has_tables:
            raise InputError(
                f"table={quote(file.table)} names no file of {printable(self.name)}, and "
                f"{printable(file.name)} is a single table.\nLeave table= out, or name a file."
            )


def _position(file: OpenedFile, raw: Stream, before: int, size: int) -> int:
    return before + (int(size * file.progress()) if file.progress and size else int(raw.tell()))


def _with_columns(job: Job, partition: Mapping[str, str]) -> RawBatch:
    """Add the columns that a path such as year=2024/month=1 spells."""
    batch = job() if callable(job) else job
    names = batch.names
    same = np.zeros(batch.rows, np.intp)
    added = {k: Cells.of([v], "spelled")[same] for k, v in partition.items() if k not in names}
    return replace(batch, values=batch.values | added, order=[*names, *added])
