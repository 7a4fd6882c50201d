"""Folders that describe themselves, and so are never read as loose files."""

from collections.abc import Callable, Iterable
from fnmatch import filter as matching
from typing import NamedTuple, NoReturn

from leanfeed._errors import InputError, printable
from leanfeed._sources.opening.listing import Listing
from leanfeed._sources.source import Reading, Source


class Described(NamedTuple):
    what: str
    marker: str  # a pattern of what such a folder holds
    open: Callable[[str, Reading], Source]
    has_stale_files: bool = False  # whether it keeps files whose rows were deleted or replaced


def _delta(folder: str, reading: Reading) -> Source:
    from leanfeed._sources.files.delta import DeltaFiles

    return DeltaFiles(folder, reading)


def _unread(what: str, marker: str, remedy: str) -> Described:
    def refuse(folder: str, reading: Reading) -> NoReturn:
        raise InputError(
            f"{printable(folder)} is {what}, whose files may hold deleted rows.\n{remedy}"
        )

    return Described(what, marker, refuse, has_stale_files=True)


DESCRIBED = (
    Described("a Delta table", "_delta_log", _delta, has_stale_files=True),
    _unread(
        "an Iceberg table",
        "metadata/*.metadata.json*",
        "Pass a Spark DataFrame of it, or PyIceberg's table.scan().to_arrow_batch_reader().",
    ),
    _unread("a Hudi table", ".hoodie", 'Pass spark.read.format("hudi").load(path).'),
)


def open_described(listing: Listing, reading: Reading) -> Source | None:
    """The source for a folder that describes itself, if that is what was listed."""
    for kind in DESCRIBED:
        for folder in listing.folders_with(kind.marker):
            if listing.is_all_of(folder):
                return kind.open(listing.locations[0], reading)
            if not kind.has_stale_files:
                continue
            if listing.takes_in(folder):
                raise InputError(
                    f"{printable(folder)} is {kind.what}, so it can't be read among other files.\n"
                    "Pack that folder by itself."
                )
            listing.reports.append(
                f"These files lie in {kind.what}, and may hold rows that were deleted or replaced. "
                f"For the table as it stands, pack {printable(folder)} itself."
            )
    return None


def refuse_tables_in(archive: str, names: Iterable[str]) -> None:
    paths = [f"/{name}/" for name in names]
    for kind in DESCRIBED:
        if kind.has_stale_files and matching(paths, f"*/{kind.marker}/*"):
            raise InputError(f"{printable(archive)} holds {kind.what}.\nUnpack it first.")
