"""Which files a path, a pattern or a list means, and opening them.

This is the only module of `_sources` that touches a file system by name.
"""

import fnmatch
import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy
from itertools import compress
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from leanfeed._errors import InputError, StoreError, did_you_mean, printable
from leanfeed._files import Location, RemoteEntry, is_url, list_url, local_path, open_url

SHIFU_HEADER = ".pig_header"

_PARTITION = re.compile(r"(?:^|/)([^/=]+)=([^/]*)(?=/)")
_Facts = tuple[int, int, int, int]
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class Listing:
    """Files in order, with their sizes. It takes about 150 bytes a file.

    `stamps` has two numbers for each file: one for its path, and one that changes when it does.
    """

    table_id = ""  # of the table that these files are all of, if it can delete rows

    def __init__(self, locations: Sequence[Location]) -> None:
        self.locations = [os.fspath(location) for location in locations]
        self.paths: list[str] = []
        self.reports: list[str] = []
        self.root = 0  # of a single location: how much of each path was spelled out
        self._hidden: set[str] = set()  # folders at URLs
        facts = []
        asked = set()
        for location in self.locations:
            if is_url(location):
                scheme = location.partition("://")[0]
                files = list_url(location, refresh=scheme not in asked)
                asked.add(scheme)
                root, found, some = _expand_url(location, files, self._hidden)
            else:
                root, found = _expand(expanded(location))
                some = _facts(found)
            facts.append(np.fromiter(some, (np.uint64, 4), len(found)))
            self.paths += found
            if len(locations) == 1:
                self.root = root
        self._facts = np.concatenate(facts)  # two stamps, the size and a salt
        self.first_stamps = self.stamps  # before any file was left out
        self.is_remote = any(map(is_url, locations))
        self.is_found = len(locations) == 1 and self.root < len(self.paths[0])  # and not named
        self.is_folder = self.is_found and self.root == len(expanded(self.locations[0]))
        self.held = sum(map(len, self.paths)) + 200 * len(self.paths)

    def __len__(self) -> int:
        return len(self.paths)

    def __iter__(self) -> Iterator[tuple[str, int, dict[str, str]]]:
        """Each file's path, size and Hive partition."""
        for number, path in enumerate(self.paths):
            yield path, int(self._facts[number, 2]), partition_in(path[self.root :])

    @property
    def size(self) -> int:
        return int(self._facts[:, 2].sum())

    @property
    def stamps(self) -> NDArray[np.uint64]:
        return self._facts[:, :2]

    def narrowed(self, some: slice) -> "Listing":
        """Some of the files, by paths that don't depend on the current folder."""
        other = copy(self)
        paths = self.paths[some]
        other.paths = [it if is_url(it) else os.path.join(os.getcwd(), it) for it in paths]
        other.root += len(other.paths[0]) - len(paths[0]) if self.root else 0
        other._facts = self._facts[some]
        other.first_stamps = other.stamps
        other.locations = other.paths
        other.held = self.held * len(paths) // len(self)
        return other

    def keep(self, wanted: NDArray[np.bool_]) -> None:
        self.paths = list(compress(self.paths, wanted))
        self._facts = self._facts[wanted]

    def keep_paths(self, paths: Collection[str]) -> None:
        if len(paths) < len(self):
            wanted = set(paths)
            self.keep(np.array([path in wanted for path in self.paths], np.bool_))

    def distinguish(self, readings: Iterable[str]) -> None:
        """Say how each file is read. The same file, read in another way, is another file."""
        salts = np.array([_hash(it) if it else 0 for it in readings], np.uint64)
        self._facts[:, [0, 3]] ^= salts[:, None]

    def salt(self, number: int) -> int:
        return int(self._facts[number, 3])

    def folders_with(self, marker: str) -> list[str]:
        """The folders above the files that were found, if they hold what matches a pattern."""
        named = set(map(expanded, self.locations))
        found = [path for path in self.paths if path not in named]
        folders = set()
        for folder in {os.path.dirname(path) for path in found if not is_url(path)}:
            folders |= {*Path(_absolute(folder), "_").parents}
        holding = {str(it) for it in folders if any(glob.iglob(marker, root_dir=it))}
        for path in fnmatch.filter([*filter(is_url, found), *self._hidden], f"*/{marker}"):
            holding.add(path.rsplit("/", marker.count("/") + 1)[0])
        return sorted(holding)

    def is_all_of(self, folder: str) -> bool:
        return len(self.locations) == 1 and _absolute(self.locations[0]) == folder

    def paths_in(self, folder: str) -> list[str]:
        return [path for path in map(_absolute, self.paths) if path.startswith(f"{folder}/")]

    def takes_in(self, folder: str) -> bool:
        """Whether a folder was listed whole, as one of several or below another."""
        return any(f"{folder}/".startswith(_absolute(it) + "/") for it in self.locations)


def expanded(location: str) -> str:
    return location if is_url(location) else os.path.expanduser(local_path(location))


def partition_in(path: str) -> dict[str, str]:
    """The columns that folders such as year=2024/month=1 spell."""
    found = _PARTITION.findall(path) if "=" in path else []
    return {unquote(key): "" if value == _NO_VALUE else unquote(value) for key, value in found}


def _absolute(location: str) -> str:
    return location.rstrip("/") if is_url(location) else os.path.abspath(expanded(location))


def name_of(paths: Sequence[Location]) -> str:
    first = os.fspath(paths[0])
    return f"{first} and others" if len(paths) > 1 else first


def is_hidden(name: str) -> bool:
    """Hadoop, Spark and macOS keep their own files beside the data, under such names."""
    return name.startswith((".", "_")) and "=" not in name


def natural_order(path: str) -> str:
    """A key that puts part-2 before part-10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].lstrip("0").rjust(20, "0"), path) + path


def open_file(path: str) -> BinaryIO:
    try:
        return open_url(path, listed=True) if is_url(path) else open(path, "rb")
    except StoreError as error:
        raise InputError(str(error)) from error
    except OSError as error:
        reason = printable(error.strerror or error)
        raise InputError(f"{printable(path)} can't be opened: {reason}.") from None


def read_if_there(path: str, most: int) -> bytes | None:
    """To whoever may not list a bucket, a missing file is a forbidden one."""
    is_remote = is_url(path)
    with (
        suppress(FileNotFoundError, *[PermissionError] * is_remote),
        open_url(path, listed=True) if is_remote else open(path, "rb") as file,
    ):
        return file.read(most)
    return None


def read_beside(path: str, most: int, name: str) -> bytes | None:
    """A link with a query has no neighbours: what that grants or selects is the one file."""
    has_query = re.match(r"https?://.*\?", path)
    return None if has_query else read_if_there(_neighbour(path, name), most)


def _neighbour(path: str, name: str) -> str:
    first, *further = re.split(r"(?=::\w+://)", path, maxsplit=1) if is_url(path) else [path]
    return "".join([first[: first.rfind("/") + 1], name, *further])


def _expand(location: str) -> tuple[int, list[str]]:
    if os.path.isfile(location):
        return len(location), [location]
    if os.path.isdir(location):
        root = len(location)
        found = list(_walk(location))
        nothing = "holds no data files"
    elif magic := re.search(r"[*?[]", location):
        root = location.rfind("/", 0, magic.start()) + 1
        found = []
        nothing = "matches no files"
        wants_hidden = is_hidden(os.path.basename(location))
        for match in sorted(glob.iglob(location, recursive=True), key=natural_order):
            if wants_hidden or not any(map(is_hidden, match[root:].split("/"))):
                if os.path.isfile(match):
                    found.append(match)
                elif os.path.isdir(match) and "**" not in location:
                    found += _walk(match)
    else:
        raise InputError(f"There is no file or folder {printable(location)}.\n{_hint(location)}")
    if not found:
        raise InputError(f"{printable(location)} {nothing}.\nCheck the path.")
    return root, found


def _expand_url(
    url: str, listed: list[RemoteEntry], hidden: set[str]
) -> tuple[int, list[str], Iterator[_Facts]]:
    first = re.split(r"::\w+://", url)[0] if "://" in url.partition("::")[0] else url
    is_named = [file.url for file in listed] == [url]
    magic = None if is_named else re.search(r"[*?[]", first)
    root = url.rfind("/", 0, magic.start()) + 1 if magic else len(url if is_named else first)
    stores = _stores_among(listed)
    if f"{url.rstrip('/')}/" in stores:
        raise _a_store_already(url)
    files = []
    for file in listed:
        if any(map(is_hidden, file.url[root:].removesuffix(url[len(first) :]).split("/"))):
            hidden.add(file.url.rpartition("/")[0])
        elif magic or not file.url.startswith(stores):
            files.append(file)
    if not files:
        raise InputError(f"There are no data files at {printable(url)}.\nCheck the address.")
    files.sort(key=lambda file: natural_order(file.url))
    facts = ((_hash(file.url), _hash((file.size, file.version)), file.size, 0) for file in files)
    return root, [file.url for file in files], facts


def _stores_among(files: list[RemoteEntry]) -> tuple[str, ...]:
    """The folders of stores, such as one that was packed into its source's folder."""
    folders = {it.url.removesuffix("manifest.json") for it in files if "/manifest.json" in it.url}
    return tuple(folders & {it.url.rpartition("/parts/")[0] + "/" for it in files if folders})


def _a_store_already(folder: str) -> InputError:
    return InputError(
        f"{printable(folder)} is a store already.\n"
        "Open it with leanfeed.open. To copy it, pack what that gives."
    )


def _walk(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in above:  # a link to a folder that holds it
        return
    names = sorted((name for name in os.listdir(folder) if not is_hidden(name)), key=natural_order)
    if "manifest.json" in names and "parts" in names:
        if above:  # a store that was packed into its source's folder
            return
        raise _a_store_already(folder)
    for name in names:
        path = os.path.join(folder, name)
        if os.path.isdir(path):
            yield from _walk(path, above | {real})
        elif not name.endswith(".bad_rows.csv"):
            yield path


def _hint(location: str) -> str:
    folder, name = os.path.split(location)
    with suppress(OSError):
        if offer := did_you_mean(name, os.listdir(folder or ".")[:2000]):
            return offer
    return f"Check the path; the current folder is {printable(os.getcwd())}."


def _facts(paths: list[str]) -> Iterator[_Facts]:
    folder = None
    real = ""
    header = (0, 0)
    for path in paths:
        parent, name = os.path.split(path)
        if parent != folder:
            folder = parent
            real = os.path.realpath(parent)
            beside = os.path.join(parent, SHIFU_HEADER)
            header = _version(beside) if os.path.exists(beside) else (0, 0)
        version = _version(path)
        log = f"{path}-wal"  # where SQLite keeps its latest rows
        has_log = name.endswith((".db", ".sqlite", ".sqlite3")) and os.path.exists(log)
        beside_it = _version(log) if has_log and os.path.getsize(log) else header
        yield _hash(f"{real}/{name}"), _hash((version, beside_it)), version[0], 0


def _version(path: str) -> tuple[int, int]:
    try:
        facts = os.stat(path)
    except OSError as error:
        raise InputError(f"{printable(path)} can't be opened: {error.strerror}.") from None
    return facts.st_size, facts.st_mtime_ns


def _hash(facts: object) -> int:
    return xxh3_64_intdigest(ascii(facts).encode())
