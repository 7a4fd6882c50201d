"""The columns that an option's names, positions and patterns stand for."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from leanfeed._errors import printable
from leanfeed._packing.options import Key, find_columns
from leanfeed._sources import Source

T = TypeVar("T")


@dataclass(frozen=True)
class ColumnNames:
    all: list[str]
    source: Source

    def find(self, option: str, keys: Iterable[Key]) -> list[str]:
        shown = printable(self.source.name)
        names = [*self.all, *self.source.passed_over] if option == "exclude" else self.all
        found = [name for key in keys for name in find_columns(option, key, names, shown)]
        return list(dict.fromkeys(found))

    def settings(self, option: str, by_key: Mapping[Key, T]) -> Iterator[tuple[str, T]]:
        """Columns with their settings. One that names a column outright comes after a pattern."""
        for key in sorted(by_key, key=lambda key: isinstance(key, int) or key in self.all):
            for name in self.find(option, [key]):
                yield name, by_key[key]

    def by_name(self, option: str, by_key: Mapping[Key, T]) -> dict[str, T]:
        return dict(self.settings(option, by_key))
