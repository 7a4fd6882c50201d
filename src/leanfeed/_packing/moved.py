"""Finds the files that are in a store already, though their paths are new."""

from collections import defaultdict

from leanfeed._errors import InputError, printable
from leanfeed._files import is_url
from leanfeed._schema import Array
from leanfeed._sources.files.marks import Mark, mark_of, marks_inside, table_mark
from leanfeed._sources.opening.choosing import listed
from leanfeed._sources.opening.listing import Listing

_ANEW = "pack everything anew with overwrite=True."


class MovedFiles:
    """`marks` and `versions` are those of the store's files.

    `is_found` says which of them the source still has: at first by their paths, then by `find`.
    """

    def __init__(self, listing: Listing, marks: Array, versions: Array, is_found: Array) -> None:
        self._listing = listing
        self._marks = marks
        self._is_found = is_found
        self._by_start: dict[int, list[int]] = defaultdict(list)
        for number, start in enumerate(marks["start"].tolist()):
            self._by_start[start].append(number)
        self._unmarked = set(versions[(marks["name"] == 0) & ~is_found].tolist())
        self._moved: list[str] = []
        self._copies: list[str] = []

    def find(self, number: int) -> list[int]:
        """The store's files that a file of the source is, or holds. It has all or none of them."""
        listing = self._listing
        path = listing.paths[number]
        if is_url(path):
            return []
        if int(listing.stamps[number, 1]) in self._unmarked and not listing.salt(number):
            raise InputError(
                f"{printable(path)} has the size and time of change of a file in the store, so it "
                f"seems to have been moved.\nLeave it out, touch it if it is new, or {_ANEW}"
            )
        mark = mark_of(listing, number)
        if (twin := self._twin(mark, may_be_listed=False)) is not None:
            self._moved.append(path)
            return [twin]
        inside = marks_inside(listing, number, self._by_start)
        twins = [self._twin(it, may_be_listed=True) for it in inside]
        if found := [it for it in twins if it is not None]:
            if len(found) < len(twins):
                raise InputError(
                    f"{printable(path)} holds new files, and files that are in the store.\n"
                    f"Unpack it first, or {_ANEW}"
                )
            self._moved.append(path)
            return found
        self._check_likeness(path, [mark, *inside])
        return []

    def check_table(self, name: str) -> None:
        """Appending can't follow a table that has dropped or rewritten a file."""
        table = table_mark(self._listing)
        is_its = (self._marks["table"] == table) | (self._marks["name"] == 0)
        if table and (is_its & ~self._is_found).any():
            raise InputError(
                f"Rows of {printable(name)} were deleted or rewritten since the store was packed, "
                "which appending can't follow.\nPack it anew with overwrite=True."
            )

    def reports(self) -> list[str]:
        reports = []
        if self._moved:
            reports.append(
                "Skipped files that are in the store, and were moved or compressed since: "
                f"{listed(self._moved)}."
            )
        if self._copies:
            reports.append(
                "Added files that have the content of others in the store, whose rows are now "
                f"there twice: {listed(self._copies)}."
            )
        return reports

    def _twin(self, mark: Mark, may_be_listed: bool) -> int | None:
        """A plain file is only a copy if its twin is still there, but a compressed one isn't."""
        for number in self._alike(mark):
            old = Mark(*self._marks[number].item())
            is_same = old.whole == mark.whole and (old.name == mark.name or old.node == mark.node)
            if is_same and (may_be_listed or not self._is_found[number]):
                self._is_found[number] = True
                return number
        return None

    def _alike(self, mark: Mark) -> list[int]:
        return self._by_start.get(mark.start, [])

    def _check_likeness(self, path: str, marks: list[Mark]) -> None:
        pairs = [(mark, number) for mark in marks for number in self._alike(mark)]
        if any(self._marks[number]["whole"] == mark.whole for mark, number in pairs):
            self._copies.append(path)
        elif any(self._marks[n]["name"] == it.name and not self._is_found[n] for it, n in pairs):
            raise InputError(
                f"{printable(path)} has the name and the start of a file in the store, but was "
                f"changed or compressed anew.\nLeave it out, rename it if it is new, or {_ANEW}"
            )
