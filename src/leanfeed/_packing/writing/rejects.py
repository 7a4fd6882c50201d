"""The file of rows that were skipped."""

import csv
import io
import os
import shutil
from pathlib import Path
from typing import Self

from leanfeed._errors import printable
from leanfeed._files import cache_folder, replacing, scratch_file
from leanfeed._schema.raw import BadRow


class Rejects:
    """Collects bad rows as CSV, which reaches its path only if the pack succeeds."""

    def __init__(self) -> None:
        self.count = 0
        self._file: io.TextIOWrapper | None = None
        self._first = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.clear()

    def clear(self) -> None:
        if self._file:
            self._file.close()
        self._file = None
        self.count = 0

    def add(self, origin: str, row: BadRow) -> None:
        if self._file is None:
            self._file = io.TextIOWrapper(scratch_file(), "utf-8", "backslashreplace", newline="")
            self._writer = csv.writer(self._file)
            self._writer.writerow(["file", "line", "column", "problem", "text"])
            self._first = f"{printable(origin)}, at {row.place:,}: {row.problem}"
        cells = [origin, str(row.place), row.column or "", row.problem, row.text]
        self._writer.writerow(map(_as_text, cells))
        self.count += 1

    def save(self, path: Path, append: bool) -> str | None:
        """Write the file if there were bad rows, and return what to report."""
        if self._file is None:
            return None
        self._file.seek(0)
        if append and path.exists():
            self._file.readline()
        if append and path.is_file():  # a mounted bucket can't add to a file
            with path.open("rb") as earlier, replacing(path) as both:
                shutil.copyfileobj(earlier, both)
                both.writelines(line.encode() for line in self._file)
        else:
            with path.open("w", encoding="utf-8", newline="") as file:
                shutil.copyfileobj(self._file, file)
        rows = "1 bad row" if self.count == 1 else f"{self.count:,} bad rows"
        return f"Skipped {rows}, listed in {printable(path)}. The first was {self._first}."


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell such as =1+1, unless an apostrophe comes first."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@", "'")) else cell


def beside(location: str, is_remote: bool) -> Path:
    """Where the bad rows of a store go, unless the user says otherwise."""
    name = f"{location.rstrip('/')}.bad_rows.csv"
    return cache_folder("bad rows") / os.path.basename(name) if is_remote else Path(name)
