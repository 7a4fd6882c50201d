"""JSON arrays and documents, read as a stream."""

import json
import marshal
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import zip_longest
from typing import BinaryIO

from leanfeed._errors import InputError, printable, quote
from leanfeed._files import scratch_file
from leanfeed._schema.objects import flattened
from leanfeed._schema.raw import BadRow, RawBatch
from leanfeed._sources.opening.choosing import EVERYTHING, listed
from leanfeed._sources.opening.inputs import OpenedFile
from leanfeed._sources.source import Jobs, Reading
from leanfeed._sources.text.blocks import TextFile, TextReader
from leanfeed._sources.text.json_cursor import JsonCursor
from leanfeed._sources.text.json_outline import Form, Outline, Path
from leanfeed._sources.text.json_rows import JsonRows, dated
from leanfeed._sources.text.recognising import ascii_start
from leanfeed._system import Room

Rows = Generator[tuple[object, int], None, None]  # each with the length of its text

_WHOLE = "."  # as `table`: the document itself is the row
_AS_A_ROW = f'If each document is one row, pass table="{_WHOLE}".'
_REMEDY = "Rows are objects, or lists of one length. To keep lists whole, give one name in names=."
_VALUE_BYTES = 8  # what a value counts for at least, as if it had a key and a comma


class JsonDocuments(TextReader):
    """The first document settles where the rows are. An array's members are always rows."""

    summary = "JSON"

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._form: Form | None = "row" if reading.table == _WHOLE else None
        self._path: Path = ()
        self._names: Sequence[str] | None = None  # of the columns, where rows aren't objects

    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        room = replace(room, block=room.block // 2)
        with ExitStack() as stack:
            if self._form is None and ascii_start(file.head).lstrip().startswith(b"{"):
                file = replace(file, stream=stack.enter_context(file.seekable()))
                with TextFile(file, self.charset, room, lines=0) as text:
                    self._settle(Outline(JsonCursor(text, room)), file)
                file.stream.seek(0)
            text = stack.enter_context(TextFile(file, self.charset, room, lines=0))
            rows = stack.enter_context(closing(self._rows(JsonCursor(text, room), room)))
            yield from self._batches(rows, file.name, room)
            yield from text.reports()

    def _settle(self, outline: Outline, file: OpenedFile) -> None:
        known = [*self.reading.expected, *self.reading.remembered.get("names", ())]
        is_chosen = file.table not in (None, EVERYTHING) and bool(outline.lists)
        self._form = "list" if is_chosen else outline.form(known)
        name = printable(file.name)
        if self._form == "list":
            self._path = self._chosen_list(outline, file, is_chosen)
            told = f"The rows of {name} were taken from {quote('.'.join(self._path))}"
            if others := [key for key in outline.members if key != self._path[0]]:
                told += f", and {listed(map(quote, others))} left out"
            self.report(f"{told}. {_AS_A_ROW}")
        elif self._form == "keyed":
            keys = "left out" if next(iter(outline.members)).isdecimal() else 'packed as "key"'
            self.report(f"Each member of {name} became a row, and its key was {keys}. {_AS_A_ROW}")
        elif self._form == "columns":
            self.report(f"Each member of {name} became a column. {_AS_A_ROW}")
        elif self._form == "row" and not outline.is_followed and outline.is_nested:
            self.report(f"{name} has no list of rows, so the document became one row.")

    def _chosen_list(self, outline: Outline, file: OpenedFile, is_chosen: bool) -> Path:
        # Deeper lists describe the data, as pandas' schema does.
        depth = min(map(len, outline.lists))
        paths = {".".join(it): it for it in outline.lists if is_chosen or len(it) == depth}
        return paths[self.chosen_table(file, list(paths), lambda name: outline.lists[paths[name]])]

    def _rows(self, cursor: JsonCursor, room: Room) -> Rows:
        while opening := cursor.peek():
            if opening == "[":
                yield from self._named(_listed(cursor))
            elif opening != "{" or self._form == "row":
                yield _sized(cursor)
            elif self._form == "keyed":
                yield from _keyed(cursor)
            elif self._form == "columns":
                yield from _transposed(cursor, room)
            elif self._form == "split":
                yield from _split(cursor)
            elif self._form == "list":
                yield from _under(cursor, self._path)
            else:
                raise InputError(
                    f"{cursor.name} holds an object, where arrays of rows came before.\n"
                    "Choose the files with a pattern, or write them all in one way."
                )

    def _named(self, rows: Rows) -> Rows:
        """Lists are the rows of a table without a header, and single values have one column."""
        for row, size in rows:
            if self._names is None:
                self._names = self._names_for(row)
            yield _as_object(row, self._names), size

    def _names_for(self, first: object) -> Sequence[str]:
        if isinstance(first, list) and dict not in map(type, first):
            return self.reading.names_for(len(first)) or [f"c{n}" for n in range(len(first))]
        if isinstance(first, str | int | float):
            return self.reading.names_for(1) or ["text" if isinstance(first, str) else "c0"]
        return self.reading.names or ()

    def _batches(self, rows: Rows, origin: str, room: Room) -> Iterator[RawBatch]:
        count = 0
        while True:
            first = count
            size = 0
            gathered = JsonRows(f"{printable(origin)}, row", room)
            texts: list[str] = []
            bad_rows = []
            for row, length in rows:
                count += 1
                if not isinstance(row, dict):  # it ends the batch, whose rows are consecutive
                    text = json.dumps(row, ensure_ascii=False)
                    usual = f"{len(self._names):,} values" if self._names else "a JSON object"
                    problem = f"expected {usual}, found {quote(text)}"
                    bad_rows.append(BadRow(count, problem, _REMEDY, text=text))
                    break
                gathered.add(
                    dict(flattened(row)) if dict in map(type, row.values()) else row, count
                )
                if self.reading.keep_lines:
                    texts.append(json.dumps(row, ensure_ascii=False))
                size += length
                if size >= room.block or count - first >= room.rows:
                    break
            if count == first:
                return
            batch = RawBatch(len(gathered.places), origin, first, dated(gathered.columns()))
            batch.bad_rows = bad_rows
            batch.optional = True
            if texts:
                batch.spelled_row = dict(zip(gathered.places, texts, strict=True)).__getitem__
            yield batch


def _sized(cursor: JsonCursor) -> tuple[object, int]:
    start = cursor.position
    return cursor.value(), cursor.position - start + _VALUE_BYTES


def _listed(cursor: JsonCursor) -> Rows:
    for _ in cursor.members():
        yield _sized(cursor)


def _as_object(row: object, names: Sequence[str]) -> object:
    if names and isinstance(row, list) and len(row) == len(names):
        return dict(zip(names, row, strict=True))
    return {names[0]: row} if len(names) == 1 and not isinstance(row, dict) else row


def _keyed(cursor: JsonCursor) -> Rows:
    is_kept = None
    for key in cursor.members():
        row, size = _sized(cursor)
        if is_kept is None:  # row numbers would become a feature
            is_kept = not str(key).isdecimal()
        if is_kept and isinstance(row, dict):
            row = {"key_" if "key" in row else "key": key, **row}
        yield row, size


def _under(cursor: JsonCursor, path: Path) -> Rows:
    is_found = False
    for key in cursor.members():
        if key == path[0] and cursor.peek() == ("{" if path[1:] else "["):
            is_found = True
            yield from _under(cursor, path[1:]) if path[1:] else _listed(cursor)
        else:
            cursor.skip()
    if not is_found:
        raise _unlike(cursor, f"has no list of rows under {quote('.'.join(path))}")


def _split(cursor: JsonCursor) -> Rows:
    names = None
    for key in cursor.members():
        if key == "columns" and isinstance(columns := cursor.value(), list):
            names = list(map(str, columns))
        elif key == "data":
            if names is None or cursor.peek() != "[":
                raise _unlike(cursor, 'needs a list of "columns", and then a list of "data"')
            yield from ((_as_object(row, names), size) for row, size in _listed(cursor))
        elif key != "columns":
            cursor.skip()


def _transposed(cursor: JsonCursor, room: Room) -> Rows:
    """The rows of a document that has one column after another. They go through the disk."""
    with scratch_file() as spool:
        columns = {}
        for name in cursor.members():
            if cursor.peek() not in ("[", "{"):
                raise _unlike(cursor, f"has a single value for the column {quote(name)}")
            start = spool.tell()
            for key in cursor.members():
                marshal.dump((key, *_sized(cursor)), spool)  # type: ignore[arg-type]
            columns[str(name)] = start, spool.tell()
        step = room.block // max(4 * len(columns), 1)
        streams = [_spooled(spool, *span, step) for span in columns.values()]
        for cells in zip_longest(*streams, fillvalue=(None, None, 0)):
            keys, values, sizes = zip(*cells, strict=True)
            if len({*keys}) > 1:
                raise _unlike(cursor, "has columns whose rows differ in number or in their keys")
            yield dict(zip(columns, values, strict=True)), sum(sizes)


def _spooled(spool: BinaryIO, at: int, end: int, step: int) -> Iterator[tuple[object, ...]]:
    while at < end:
        spool.seek(at)
        stop = min(at + step + 1, end)
        cells = []
        while at < stop:
            cells.append(marshal.load(spool))
            at = spool.tell()
        yield from cells


def _unlike(cursor: JsonCursor, fault: str) -> InputError:
    return InputError(f"{cursor.name} {fault}.\nWrite it as a list of objects. {_AS_A_ROW}")
