"""The files of Stata, SAS and SPSS, through `pyreadstat`, in runs of rows."""

import os
import struct
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from leanfeed._errors import printable, quote, require
from leanfeed._schema.cells import Cells
from leanfeed._schema.objects import column_of, spell
from leanfeed._schema.raw import RawBatch, Values
from leanfeed._sources.opening.inputs import OpenedFile, damaged, not_in_encoding
from leanfeed._sources.reader import FormatReader
from leanfeed._sources.source import SAMPLE_ROWS, Jobs, Reading
from leanfeed._system import MB, Room

Metadata = Any  # pyreadstat's
Columns = Mapping[str, Sequence[object]]

_CELL_BYTES = 72  # a Python object and its place in a list
_MOST_RUN_BYTES = 256 * MB
# Stata's months, quarters and half years, which pyreadstat leaves as counts.
_PERIOD_MONTHS = {"%tm": 1, "%tq": 3, "%th": 6}
_EPOCH = np.datetime64("1960-01")
_TRANSPORT = b"HEADER RECORD"
_CARD = 80  # SAS transport files state no count of rows, but come in records of this length


class Stata(FormatReader):
    """A column is a category of its value labels if they cover its first rows.

    Labels for only a few values, such as 99 for "refused", leave the column as numbers.
    """

    summary = "Stata"

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self.remember = {"labelled": {**reading.remembered.get("labelled", {})}}

    def function(self, file: OpenedFile) -> str:
        return "read_dta"

    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        pyreadstat = require("pyreadstat", "stats")
        with file.on_disk() as path:
            if file.head.startswith(_TRANSPORT) and os.path.getsize(path) % _CARD:
                raise damaged(file.name, self.summary, "it ends within a record")
            function = getattr(pyreadstat, self.function(file))
            read = partial(function, path, output_format="dict")
            if self.reading.encoding and function is not pyreadstat.read_por:  # which is ASCII
                read = partial(read, encoding=self.reading.encoding)
            try:
                yield from self._batches(read, file, room)
            except UnicodeDecodeError as error:
                raise not_in_encoding(file.name, error) from None
            except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError) as error:
                raise damaged(file.name, self.summary, error) from None

    def _batches(self, read: partial[Any], file: OpenedFile, room: Room) -> Iterator[RawBatch]:
        name = printable(file.name)
        long_strings = _long_string_bytes(file.head)
        room.take("long strings", f"{name}: its table of long strings", 3 * long_strings)
        _, about = read(metadataonly=True)
        total = about.number_rows
        row_bytes = sum(_CELL_BYTES + width for width in about.variable_storage_width.values())
        row_bytes += long_strings // max(total or 1, 1)
        # A compressed file is decoded from its start for each run, so runs are as long as may be.
        room.taken.pop("run", None)
        run_bytes = max(min(room.spare * 2 // 3, _MOST_RUN_BYTES), row_bytes)
        room.take("run", f"{name}: one row", run_bytes)
        most = run_bytes // max(row_bytes, 1)
        step = room.rows_of(row_bytes / 4)
        first = 0
        file.progress = lambda: first / total if total else 0
        while True:
            limit = most if first else min(most, SAMPLE_ROWS)
            columns, _ = read(row_offset=first, row_limit=limit)
            rows = len(next(iter(columns.values()), ()))
            self._settle_labels(columns, about)
            for start in range(0, max(rows, 1), step):
                values = {
                    n: self._column(n, columns[n][start : start + step], about) for n in columns
                }
                batch = RawBatch(min(step, rows - start), file.name, first, values)
                first += batch.rows
                yield batch
            del columns
            if rows < limit or first == total:
                break
        if total and first < total:
            raise damaged(file.name, self.summary, f"it should have {total:,} rows")

    def _settle_labels(self, columns: Columns, about: Metadata) -> None:
        labelled = self.remember["labelled"]
        for name, labels in about.variable_value_labels.items():
            if name not in labelled and name in columns:
                labelled[name] = {*columns[name]} <= {*labels, None, ""}
                if not labelled[name] and self.reading.is_chosen(name):
                    value, label = next(iter(labels.items()))
                    self.report(
                        f"Column {quote(name)} has labels for only some values, such as "
                        f"{quote(label)} for {printable(spell(value))}, so it keeps its values. "
                        "If they mark gaps, list them in missing=."
                    )

    def _column(self, name: str, values: Sequence[object], about: Metadata) -> Values:
        if months := _PERIOD_MONTHS.get((about.original_variable_types.get(name) or "")[:3]):
            since = (np.array(values, np.float64) * months).astype("m8[M]")
            return np.asarray(_EPOCH + since, "M8[s]")
        if not self.remember["labelled"].get(name):
            return column_of(name, values)
        labels = about.variable_value_labels.get(name, {})
        if unknown := {*values} - {*labels, None, ""}:
            self.report(
                f"Column {quote(name)} has values without a label, such as "
                f"{printable(min(map(spell, unknown)))}, which became categories as they stand."
            )
        words = [None if value is None else labels.get(value) or spell(value) for value in values]
        return Cells.of(words, "category")


class Sas(Stata):
    summary = "SAS"

    def function(self, file: OpenedFile) -> str:
        return "read_xport" if file.head.startswith(_TRANSPORT) else "read_sas7bdat"


class Spss(Stata):
    summary = "SPSS"

    def function(self, file: OpenedFile) -> str:
        return "read_sav" if file.head.startswith(b"$FL") else "read_por"


def _long_string_bytes(head: bytes) -> int:
    """Stata keeps long strings apart, and ReadStat loads them all. Its map says where they are."""
    at = head.find(b"<map>", 0, 1024) + len(b"<map>")
    if not head.startswith(b"<stata_dta>") or len(head) < at + 14 * 8:
        return 0
    order = "<" if b"<byteorder>LSF" in head[:at] else ">"
    start, end = struct.unpack_from(f"{order}14Q", head, at)[10:12]
    return max(int(end - start), 0)
