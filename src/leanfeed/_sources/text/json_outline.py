"""Finds where the rows of a JSON document are, in one pass that keeps none of them."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from leanfeed._sources.source import MOST_NESTING
from leanfeed._sources.text.json_cursor import JsonCursor
from leanfeed._sources.text.json_rows import MOST_KEYS

Path = tuple[str, ...]
# A document is one row; or has a list of them; or has a member for each row, or for each column;
# or has its "columns" and its "data" apart, as pandas' orient="split" does.
Form = Literal["row", "list", "keyed", "columns", "split"]

_SOME = 100  # of a member's keys, and of a document's lists


@dataclass
class Member:
    opening: str  # "[", "{" or ""
    length: int = 0
    keys: list[str] = field(default_factory=list)  # the first ones


class Outline:
    """The first value of a file, which is an object."""

    def __init__(self, cursor: JsonCursor) -> None:
        self.members: dict[str, Member] = {}
        self.lists: dict[Path, list[str]] = {}  # of objects, with the keys of each one's first
        self._cursor = cursor
        self._walk(())
        self.is_followed = bool(cursor.peek())
        self.is_nested = any(member.length for member in self.members.values())

    def form(self, known: Collection[str]) -> Form:
        """`known` are names that the rows are likely to have, such as the label."""
        members = self.members
        names = {*known, *(name.partition(".")[0] for name in known)}
        openings = {member.opening for member in members.values()}
        is_in_a_list = any(names.intersection(keys) for keys in self.lists.values())
        is_on_top = bool(names & members.keys())
        if self.is_followed or openings <= {""}:
            return "list" if is_in_a_list and not is_on_top else "row"
        if {"columns", "data"} <= members.keys() <= {"columns", "index", "data"}:
            return "split"
        if openings == {"{"} and (form := self._form_of_objects(names)):
            return form
        are_even = len({member.length for member in members.values()}) == 1
        if openings == {"["} and are_even and any((name,) not in self.lists for name in members):
            return "columns"
        return "list" if self.lists and (is_in_a_list or not is_on_top) else "row"

    def _form_of_objects(self, names: set[str]) -> Form | None:
        (first_name, first), *others = self.members.items()
        is_numbered = bool(first.keys) and first.keys[0].isdecimal()
        if not is_numbered and not (others and {*first.keys} & {*others[0][1].keys}):
            return None
        if names & self.members.keys():
            return "columns"
        if names.intersection(first.keys):
            return "keyed"
        if is_numbered != first_name.isdecimal():
            return "columns" if is_numbered else "keyed"
        is_even = all(member.keys == first.keys for _, member in others)
        return "columns" if is_even and first.length > len(self.members) else "keyed"

    def _walk(self, path: Path) -> Member:
        cursor = self._cursor
        if len(path) > MOST_NESTING:
            raise cursor.too_deep()
        if (opening := cursor.peek()) not in ("[", "{"):
            cursor.value()
            return Member("")
        member = Member(opening)
        for key in cursor.members():
            member.length += 1
            if isinstance(key, str):
                inner = self._walk((*path, key))
                if not path and len(self.members) <= MOST_KEYS:
                    self.members[key] = inner
                if member.length <= _SOME and len(self.members) <= _SOME:
                    member.keys.append(key)
            elif isinstance(row := cursor.value(), dict) and key == 0 and len(self.lists) < _SOME:
                self.lists[path] = list(row)
        return member
