"""Which files of a folder, and which members of its archives, make the table to pack."""

from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace

from leanfeed._errors import InputError
from leanfeed._sources.files.formats import format_of, reader_for
from leanfeed._sources.files.pictures import (
    MEDIA,
    are_media,
    choose_split,
    class_of,
    commonest_medium,
    medium_of,
)
from leanfeed._sources.files.webdataset import is_shard
from leanfeed._sources.opening.archives import Archive, Unpacker
from leanfeed._sources.opening.choosing import (
    EVERYTHING,
    FileChoice,
    choose,
    choose_by_columns,
    listed,
    refuse_tables_in,
    shared_root,
)
from leanfeed._sources.opening.inputs import OpenedFile, Stream, opened
from leanfeed._sources.opening.listing import Listing, open_file
from leanfeed._sources.source import Reading
from leanfeed._system import Room

_MOST_REPORTS = 20


@dataclass
class Selection:
    """Names are judged at once. Columns take a reader, so they wait for `compare_columns`."""

    reading: Reading
    table: str | None  # until it has named files
    reports: list[str] = field(default_factory=list)
    other_tables: set[str] = field(default_factory=set)  # paths that are listed, but not read
    unpacker: Unpacker = field(default_factory=Unpacker)
    _refusal: str = ""
    _format: str | None = None
    _compared: dict[str, FileChoice] = field(default_factory=dict)  # of the latest archive

    def narrow(self, listing: Listing, origin: str) -> None:
        if listing.is_found:
            root = listing.paths[0].rfind("/", 0, listing.root + 1) + 1
            choice = choose(origin, listing.paths, root, self.table)
            listing.keep_paths(choice.kept)
            listing.reports += choice.reports
            if choice.has_table and self.table != EVERYTHING:
                self.table = None
            if choice.roles and not listing.is_folder:  # a pattern is a choice already
                listing.reports.append(f"Joined files with different roles: {choice.roles}.")
            else:
                self._refusal = choice.refusal
        if self.table and self.table != EVERYTHING:
            listing.distinguish([self.table] * len(listing))

    def check(self) -> None:
        FileChoice((), refusal=self._refusal).check()

    def compare_columns(
        self, listing: Listing | None, origin: str, format: str, room: Room
    ) -> None:
        """From now on, leave out other tables than the one with the label, or refuse them."""

        def columns_of(path: str) -> Collection[str]:
            with open_file(path) as raw, closing(self.contents(path, raw, room)) as files:
                return next((self._columns_of(file, room) for file in files), ())

        if (
            self._format
            or self.table == EVERYTHING
            or format in ("text", "libsvm", "image", "webdataset")
        ):
            return
        self._format = format
        if listing and listing.is_folder:
            choice = self._by_columns(origin, listing.paths, columns_of)
            self._accept(choice)
            if choice.reports:
                self.other_tables = {*listing.paths} - {*choice.kept}

    def contents(self, path: str, raw: Stream, room: Room) -> Generator[OpenedFile, None, None]:
        """The file that is open as `raw`, or an archive's chosen members. None of them is empty."""
        with opened(path, raw, room) as file:
            file.table = self.table
            yield from self._members(file, self.unpacker, room)

    def _members(
        self, file: OpenedFile, unpacker: Unpacker, room: Room
    ) -> Generator[OpenedFile, None, None]:
        format = self.reading.format
        is_rows = format == "webdataset" or (format is None and is_shard(file))
        archive = None if is_rows else unpacker.archive(file, room)
        if archive is None:
            yield from [file] if file.head else []
        elif self.reading.format is None and are_media(archive.names, file.table):
            yield from (member for member in self._pictures(archive) if member.head)
        else:
            yield from self._tables(archive, room)

    def _tables(self, archive: Archive, room: Room) -> Iterator[OpenedFile]:
        def within(name: str, table: str | None) -> Generator[OpenedFile, None, None]:
            with archive.member(name) as member, closing(Unpacker()) as unpacker:
                member.table = table
                yield from self._members(member, unpacker, room)

        def columns_of(name: str) -> Collection[str]:
            with closing(within(name, None)) as files:
                return next((self._columns_of(file, room) for file in files), ())

        origin = archive.file.name
        if (choice := self._compared.get(origin)) is None:
            refuse_tables_in(origin, [*archive.names, *archive.hidden])
            choice = choose(origin, archive.names, 0, archive.file.table)
            self._accept(choice)
            if self._format and archive.file.table != EVERYTHING:
                compared = self._by_columns(origin, choice.kept, columns_of)
                choice = replace(compared, has_table=choice.has_table)
                self._accept(choice)
                self._compared = {origin: choice}
        table = archive.file.table
        for name in choice.kept:
            yield from within(name, None if choice.has_table and table != EVERYTHING else table)

    def _pictures(self, archive: Archive) -> Iterator[OpenedFile]:
        medium = commonest_medium(archive.names)
        pictures = [name for name in archive.names if medium_of(name) == medium]
        root = shared_root(pictures)
        choice, splits = choose_split(archive.file.name, pictures, 0, archive.file.table)
        if others := listed(name for name in archive.names if medium_of(name) != medium):
            choice.reports.append(
                f"Left out files that are not named as {MEDIA[medium]}: {others}."
            )
        self._accept(choice)
        has_classes = any(class_of(name, root, splits) for name in choice.kept)
        for name in choice.kept:
            with archive.member(name) as member:
                if has_classes:
                    member.folder_columns = {"label": class_of(name, root, splits)}
                yield member

    def _accept(self, choice: FileChoice) -> None:
        choice.check()
        self.reports = [*dict.fromkeys([*self.reports, *choice.reports])][:_MOST_REPORTS]

    def _by_columns(
        self, origin: str, paths: Sequence[str], columns_of: Callable[[str], Collection[str]]
    ) -> FileChoice:
        return choose_by_columns(origin, paths, columns_of, self.reading.labels)

    def _columns_of(self, file: OpenedFile, room: Room) -> Collection[str]:
        """None are known of a file with a fault, which the real pass will name."""
        with suppress(InputError):
            if file.head and (found := format_of(file, self._format)) == self._format:
                with closing(reader_for(found, self.reading).read(file, room, None)) as jobs:
                    for job in jobs:
                        return (job() if callable(job) else job).names
        return ()
