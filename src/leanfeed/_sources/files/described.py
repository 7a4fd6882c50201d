"""Folders that describe themselves, and so are never read as loose files."""

from collections.abc import Callable
from typing import NamedTuple, NoReturn

from leanfeed._errors import InputError, printable
from leanfeed._sources.opening.choosing import DELTA, HUDI, ICEBERG
from leanfeed._sources.opening.listing import Listing
from leanfeed._sources.source import Reading, Source

_TABLES_FILES = (".parquet", ".orc", ".avro")


class Described(NamedTuple):
    what: str
    marker: str  # a pattern of what such a folder holds
    open: Callable[[str, Reading], Source]
    # For some of its files, if it keeps files whose rows were deleted or replaced.
    open_part: Callable[[str, Reading, Listing], Source] | None = None


def _delta(folder: str, reading: Reading, part: Listing | None = None) -> Source:
    from leanfeed._sources.files.delta import DeltaFiles

    return DeltaFiles(folder, reading, part)


def _unread(what: str, marker: str, remedy: str) -> Described:
    def refuse(folder: str, reading: Reading, part: Listing | None = None) -> NoReturn:
        raise InputError(
            f"{printable(folder)} is {what}, whose files may hold deleted rows.\n{remedy}"
        )

    return Described(what, marker, refuse, refuse)


DESCRIBED = (
    Described(*DELTA, _delta, _delta),
    _unread(
        *ICEBERG,
        "Pass a Spark DataFrame of it, or PyIceberg's table.scan().to_arrow_batch_reader().",
    ),
    _unread(*HUDI, 'Pass spark.read.format("hudi").load(path).'),
)


def open_described(listing: Listing, reading: Reading) -> Source | None:
    """The source for a folder that describes itself, if that is what was listed."""
    for kind in DESCRIBED:
        for folder in listing.folders_with(kind.marker):
            if listing.is_all_of(folder):
                return kind.open(listing.locations[0], reading)
            if kind.open_part is None:
                continue
            inside = listing.paths_in(folder)
            if listing.takes_in(folder) or 0 < len(inside) < len(listing):
                raise InputError(
                    f"{printable(folder)} is {kind.what}, so it can't be read among other files.\n"
                    "Pack that folder by itself."
                )
            if any(path.endswith(_TABLES_FILES) for path in inside):
                return kind.open_part(folder, reading, listing)
    return None
