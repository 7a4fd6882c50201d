"""What a reader of one file format offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any

from leanfeed._errors import InputError, printable, quote, suggest
from leanfeed._sources.opening.choosing import EVERYTHING, listed
from leanfeed._sources.opening.inputs import OpenedFile
from leanfeed._sources.source import Jobs, Reading, SourceFacts
from leanfeed._system import Room

_MOST_REPORTS = 20


class FormatReader(SourceFacts, ABC):
    """Reads the files of one source in turn, and may carry what it learns from one to the next."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.remember: dict[str, Any] = {}
        self.reports: list[str] = []

    @abstractmethod
    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        """A file's rows, as in `Source.read`."""

    def report(self, message: str) -> None:
        if message not in self.reports and len(self.reports) < _MOST_REPORTS:
            self.reports.append(message)

    def chosen_table(
        self, file: OpenedFile, names: Sequence[str], columns_of: Callable[[str], Collection[str]]
    ) -> str:
        """The one that `table` names; or else the only one, or the only one with the label."""
        origin = printable(file.name)
        if not names:
            raise InputError(f"{origin} is empty: it holds no table.")
        if self.reading.table and self.reading.table in names:
            return self.reading.table
        if file.table and file.table.isdecimal() and int(file.table) < len(names):
            return names[int(file.table)]
        if file.table and file.table != EVERYTHING:
            raise InputError(
                f"table={quote(file.table)}: {origin} has no such table. "
                f"{suggest(file.table, names)}"
            )
        if len(names) == 1:
            return names[0]
        labels = {*self.reading.labels}
        labelled = [name for name in names if labels and labels <= {*columns_of(name)}]
        if len(labelled) == 1:
            others = listed(quote(name) for name in names if name not in labelled)
            self.report(f"Left out the tables in {origin} that lack the label: {others}.")
            return labelled[0]
        raise InputError(
            f"{origin} holds several tables: {listed(map(quote, names))}.\n"
            f"Choose one, as with table={quote((labelled or names)[0])}."
        )
