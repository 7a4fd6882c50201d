"""What every reader offers, and the options that steer reading."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal

from leanfeed._errors import InputError
from leanfeed._files import forget_downloads
from leanfeed._schema.objects import MOST_NESTING as MOST_NESTING
from leanfeed._schema.raw import RawBatch
from leanfeed._sources.opening.listing import Listing
from leanfeed._system import MB, Room

MOST_ROW_BYTES = 64 * 2**20
SAMPLE_ROWS = 5000

# What importing and using each library adds to a process.
IMPORT_BYTES = {
    "pyarrow": 36 * MB,
    "pyarrow.compute": 12 * MB,
    "pyarrow.parquet": 20 * MB,
    "h5py": 18 * MB,
    "deltalake": 45 * MB,
    "fastavro": 9 * MB,
    "google.protobuf": 5 * MB,
    "openpyxl": 18 * MB,
    "pyarrow._orc": 10 * MB,
    "pyreadstat": 8 * MB,
    "sqlite3": 3 * MB,
    "chardet": 36 * MB,
}

# Readers hand on work that doesn't have to be done in order as a function, for other threads.
Job = RawBatch | Callable[[], RawBatch]
Jobs = Generator[Job, None, None]


@dataclass(frozen=True)
class Reading:
    """The options of `pack` that say how files are written. None means: find out."""

    format: str | None = None
    separator: str | None = None
    quote: str | None = None
    escape: str | None = None
    header: bool | None = None
    names: Sequence[str] | None = None
    skip_rows: int | None = None
    encoding: str | None = None
    pad_rows: bool | None = None
    table: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    expected: tuple[str, ...] = ()  # column names that the other options speak of
    named: tuple[str, ...] = ()  # the keys of `columns`, `exclude` and `types`
    is_table: bool = False  # whether a label or a weight is asked for
    is_chosen: Callable[[str], bool] = lambda name: True  # by `columns` and `exclude`
    is_raw: Callable[[str], bool] = lambda name: False  # whether `types` keeps a column encoded
    is_numeric: Callable[[str], bool] = lambda name: False  # whether options take it for numbers
    media: tuple[str, ...] = ()  # the keys of `types` that stand for files, such as images
    tokenized: tuple[str | int, ...] = ()  # the keys of `tokenize`
    needs_guess: bool = False  # at the encoding, by the first file, so the budget has chardet
    keep_lines: bool = False  # whether bad rows will be asked for their text
    remembered: Mapping[str, Any] = field(default_factory=dict)  # from a store to be like

    @property
    def labels(self) -> Collection[str]:
        """The columns that the table to pack is known to have."""
        return self.expected or self.remembered.get("labels", ())

    def speaks_of(self, name: str) -> bool:
        """Whether an option, or the store to be like, has a column of just this name."""
        known = self.remembered.get("names", ())
        return name in self.expected or name in self.named or name in known

    def is_medium(self, name: str) -> bool:
        """Whether a column is to hold files, so that text in it must be their paths."""
        return name in self.remembered.get("media", ()) or any(
            fnmatchcase(name, it) for it in self.media
        )

    def keeps_codes(self, name: str) -> bool:
        """Whether a column of codes should stay numbers, although their words are known."""
        if name in self.remembered.get("names", ()):
            return name not in self.remembered.get("worded", ())
        return self.is_numeric(name)

    def names_for(self, width: int) -> Sequence[str] | None:
        """Names for columns that have none: the given ones, or those of the store to be like."""
        known: list[str] = self.remembered.get("names", [])
        unlabelled = [name for name in known if name not in self.remembered.get("labels", ())]
        return self.names or next((it for it in (known, unlabelled) if len(it) == width), None)


class LookAgain(InputError):
    """The sample misled. A source that can be read twice is, after `mend` has been called."""

    def __init__(self, message: str, mend: Callable[[], None]) -> None:
        super().__init__(message)
        self.mend = mend


class SourceFacts:
    """What a source or its reader says of the rows. It may change as they are read."""

    summary: str = ""  # what was found out about the format, in a few words
    separator: str = ""  # of cells, in text of several columns
    named: bool = False  # whether columns are fields as they stand, unless a label makes a table
    has_plain_numbers: bool = False  # whether their marks are known, and mustn't be guessed
    label: str | None = None  # the label, in a format that has one
    passed_over: Collection[str] = ()  # columns that `Reading.is_chosen` kept out of batches
    types: Mapping[str, str] = {}  # of columns whose type the format settles


class Source(SourceFacts, ABC):
    """Rows from files or from an object, in batches of bounded size.

    `done` and `total` say how far the latest pass has come, in `unit`.
    """

    name = "the source"
    loose: Collection[str] = ()  # columns of which the first rows can't be a fair sample
    repeatable = True
    has_tables = False  # whether `table` means something to it
    is_spread = False  # whether its rows lie on a cluster
    libraries: tuple[str, ...] = ()  # keys of IMPORT_BYTES
    held = 0  # bytes that stay in memory throughout, such as a list of files
    unit: Literal["bytes", "rows"] = "rows"
    total: int | None = None
    done = 0
    listing: Listing | None = None  # its files, which tell whether it was packed before
    options: Reading | None = None  # those that it was opened with
    remember: Mapping[str, Any] = {}  # for `Reading.remembered` in later packs like this one

    @property
    def reports(self) -> list[str]:
        """What was left out or chosen, to be said once."""
        return [] if self.listing is None else self.listing.reports

    def prepare(self) -> None:
        """Look far enough to know `libraries`, without importing them."""

    @abstractmethod
    def read(self, room: Room, wanted: Collection[str] | None = None) -> Jobs:
        """One pass. Columns known not to be `wanted` may be left empty; None asks for a sample."""

    def close(self) -> None:
        """Release whatever outlives a pass."""
        if self.listing is not None and self.listing.is_remote:
            forget_downloads()


class Replayed(Source):
    """A stream that can be read only once. What samples have read is kept for the real pass."""

    repeatable = False

    def __init__(self) -> None:
        self._seen: list[RawBatch] = []

    @abstractmethod
    def next_batch(self, room: Room) -> RawBatch | None: ...

    def read(self, room: Room, wanted: Collection[str] | None = None) -> Jobs:
        if wanted is None:
            yield from list(self._seen)
        while wanted is not None and self._seen:
            yield self._seen.pop(0)
        while (batch := self.next_batch(room)) is not None:
            batch.first = self.done
            self.done += batch.rows
            if wanted is None:
                self._seen.append(batch)
            yield batch
