"""Folders in Hugging Face's layouts: saved datasets, repositories, and media with their table."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

from leanfeed._errors import InputError, printable, quote, suggest
from leanfeed._schema.raw import RawBatch
from leanfeed._sources.files.pictures import are_media, commonest_medium
from leanfeed._sources.files.source import Files
from leanfeed._sources.metadata import hub_folders
from leanfeed._sources.metadata.features import StoredFiles, is_media, meanings_in
from leanfeed._sources.metadata.hub_folders import Found, Split
from leanfeed._sources.metadata.interpreter import interpreted
from leanfeed._sources.metadata.meaning import Meaning
from leanfeed._sources.opening.choosing import (
    EVERYTHING,
    listed,
    names_role,
    role_of,
    several_tables,
)
from leanfeed._sources.opening.inputs import OpenedFile
from leanfeed._sources.opening.listing import Listing, read_if_there
from leanfeed._sources.reader import FormatReader
from leanfeed._sources.source import Jobs, Reading, Source
from leanfeed._system import Room

_MEDIA_TABLES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
_FILE_NAME = re.compile(r"(?:(.+)_)?file_name")
_DESCRIPTIONS = ("README.md", "state.json", "dataset_info.json", "dataset_dict.json")
_HEAD = 1 << 16
_PATH_BYTES = 300


def open_hub_folder(listing: Listing, reading: Reading, name: str) -> Source | None:
    has = partial(_any_named, listing.paths)
    if not listing.is_folder or (reading.table and has([reading.table])):
        return None
    if not has(_MEDIA_TABLES) and (not has(_DESCRIPTIONS) or are_media(listing.paths, None)):
        return None
    found = {path[listing.root :].lstrip("/"): path for path in listing.paths}
    try:
        card = hub_folders.card_of(found)
        features = hub_folders.card_features(card)
        splits = hub_folders.saved_splits(found) or hub_folders.cached_splits(found)
        splits = splits or _media_splits(found, reading, listing.reports)
        if not splits and are_media(listing.paths, None):
            return None
        splits = splits or hub_folders.card_splits(card, found)
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{printable(name)}: the dataset's description can't be read ({printable(error)}).\n"
            "Mend its README.md or state.json, or pass the data files as a list."
        ) from None
    if not splits:
        whole = Split("", listing.paths, features=features)
        return _HubFiles(listing, reading, name, [whole]) if features else None
    chosen = _chosen(splits, reading.table, name, listing.reports)
    described = {path for split in splits for path in split.paths}
    others = (it for it, path in found.items() if path not in described)
    if names := listed(it for it in others if posixpath.basename(it) not in _DESCRIPTIONS):
        listing.reports.append(f"Left out files that are no part of the dataset: {names}.")
    listing.keep_paths({path for split in chosen for path in split.paths})
    is_settled = all(split.name or not split.config for split in chosen)
    table = EVERYTHING if is_settled else _split_named(reading.table, chosen[0].config)
    return _HubFiles(listing, replace(reading, table=table), name, chosen)


def _any_named(paths: Sequence[str], names: Sequence[str]) -> bool:
    endings = tuple(f"/{name}" for name in names)
    return any(path.endswith(endings) for path in paths)


class _HubFiles(Files):
    def __init__(
        self, listing: Listing, reading: Reading, name: str, splits: Sequence[Split]
    ) -> None:
        # Media stay in the listing, so that a change to one of them is noticed.
        tables = [path for path in listing.paths if posixpath.basename(path) in _MEDIA_TABLES]
        media = {*filter(is_media, listing.paths)} if tables else set()
        if media:
            listing.is_found = False  # or they would be taken for notes
        super().__init__(listing, reading, name)
        self.selection.other_tables |= media
        self.held += _PATH_BYTES * len(media)
        self._has_media = bool(media)
        self._medium = commonest_medium([*media])
        self._features = splits[0].features
        self._columns = splits[0].columns
        if self._columns is not None:
            shown = listed(map(quote, self._columns))
            listing.reports.append(f"The dataset was saved with a format that shows only {shown}.")

    def _jobs(
        self, reader: FormatReader, file: OpenedFile, room: Room, wanted: Collection[str] | None
    ) -> Jobs:
        folder = posixpath.dirname(file.name)
        meanings = list(meanings_in(self._features, folder))
        with closing(super()._jobs(reader, file, room, wanted)) as jobs:
            if not (meanings or self._has_media) and self._columns is None:
                yield from jobs
            for job in jobs:
                batch = self._shown(job() if callable(job) else job)
                new = [it for it in meanings if it.name not in batch.classes]
                new += _named_files(batch, folder, self._medium) if self._has_media else []
                yield from interpreted(batch, new, self._reading, room, wanted)

    def _shown(self, batch: RawBatch) -> RawBatch:
        if self._columns is None:
            return batch
        starts = tuple(f"{column}." for column in self._columns)
        asked = self._reading.speaks_of
        return batch.only([it for it in batch.names if f"{it}.".startswith(starts) or asked(it)])


def _named_files(batch: RawBatch, folder: str, medium: str) -> Iterator[Meaning]:
    """The column "file_name" gives "image" or "audio", and "mask_file_name" gives "mask"."""
    for column in batch.names:
        if found := _FILE_NAME.fullmatch(column):
            yield StoredFiles(found[1] or medium, folder, column, is_sound=medium == "audio")


def _media_splits(found: Found, reading: Reading, reports: list[str]) -> list[Split]:
    """Images with a table that names them, as the `imagefolder` loader reads them."""
    splits = []
    for name, path in found.items():
        folder, base = posixpath.split(name)
        if base not in _MEDIA_TABLES:
            continue
        inside = posixpath.join(folder, "")
        media = [it for it in found if it.startswith(inside) and is_media(it)]
        head = b"" if base.endswith(".parquet") else read_if_there(path, _HEAD) or b""
        head = head.replace(b"\0", b"")  # so that names are found in UTF-16 too
        if not are_media(media, None):
            return []
        if head and b"file_name" not in head:
            reports.append(
                f'{printable(name)} has no column "file_name", so its rows aren\'t matched with '
                "files. To use it, give its column of paths that very name."
            )
            return []
        below = {posixpath.dirname(it.removeprefix(inside)) for it in media}
        roles = sorted({*map(role_of, below)} - {""})
        if len(roles) > 1:
            reports.append(f"{printable(name)} joins images of the splits {listed(roles)}.")
        elif len(below) > 1 and "label" in reading.labels and head and b"label" not in head:
            return []  # the folders are the classes
        splits.append(Split(folder, [path, *(found[it] for it in media)]))
    return splits


def _chosen(splits: list[Split], table: str | None, origin: str, reports: list[str]) -> list[Split]:
    """`table` may name a split, a config, or both, as "config/split"."""
    if table == EVERYTHING:
        return splits
    has_configs = len({split.config for split in splits}) > 1

    def title(split: Split) -> str:
        return "/".join(filter(None, [split.config if has_configs else "", split.name]))

    fitting = [it for it in splits if table is None or _is_named(it, table)]
    if table and not fitting:
        fitting = [it for it in splits if names_role(table, it.name) or not title(it)]
    if table and not fitting:
        titles = list(map(title, splits))
        raise InputError(
            f"table={quote(table)}: {printable(origin)} has no such split. {suggest(table, titles)}"
        )
    defaults = [split for split in fitting if split.is_default]
    if len(fitting) > 1 and len(defaults) == 1 and table:
        reports.append(f"Took {quote(title(defaults[0]))}, of the dataset's default config.")
        return defaults
    if len(fitting) > 1:
        titles = list(map(title, fitting))
        raise InputError(several_tables(origin, "several splits", titles, titles[0]))
    if table and not (fitting[0].name or fitting[0].config):
        raise InputError(f"table={quote(table)}: {printable(origin)} has no splits.\nLeave it out.")
    return fitting


def _is_named(split: Split, table: str) -> bool:
    if not split.name and table.startswith(f"{split.config}/"):
        return True
    return table in (split.name, split.config, f"{split.config}/{split.name}")


def _split_named(table: str | None, config: str) -> str | None:
    """What is left of `table`, to choose among files by their names."""
    return table and (table.removeprefix(config).lstrip("/") or None)
