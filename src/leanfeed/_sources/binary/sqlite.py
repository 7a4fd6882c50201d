"""A table or a view of a SQLite database, which is only ever read."""

import os
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from leanfeed._errors import printable
from leanfeed._schema.cells import Cells, Holding
from leanfeed._schema.raw import RawBatch
from leanfeed._sources.frames.rows import batches_of
from leanfeed._sources.opening.inputs import OpenedFile, damaged, not_in_encoding
from leanfeed._sources.reader import FormatReader
from leanfeed._sources.source import Jobs
from leanfeed._system import MB, Room

_CACHE_KIB = 512
_ROW_COPIES = 5
_TABLES = "select name, type from sqlite_master where type in ('table', 'view')"


class Sqlite(FormatReader):
    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        room.take("pages", f"Reading {printable(file.name)}", MB)
        with file.on_disk() as path:
            try:
                with closing(_connect(path, file.head)) as database:
                    database.text_factory = partial(str, encoding=self.reading.encoding or "utf-8")
                    yield from self._batches(database, file, room)
            except UnicodeDecodeError as error:
                raise not_in_encoding(file.name, error) from None
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_TOOBIG:
                    what = f"{printable(file.name)}: one of its values"
                    most = min(os.path.getsize(path), 2**31)  # SQLite doesn't tell how long
                    raise room.refusal(what, 2 * most * _ROW_COPIES, row=most) from None
                raise damaged(file.name, "SQLite", error) from None

    def _batches(
        self, database: sqlite3.Connection, file: OpenedFile, room: Room
    ) -> Iterator[RawBatch]:
        def columns_of(table: str) -> list[str]:
            columns = database.execute(f"select * from {_quoted(table)} limit 0").description
            return [column[0] for column in columns]

        kinds = {n: kind for n, kind in database.execute(_TABLES) if not n.startswith("sqlite_")}
        offered = [name for name, kind in kinds.items() if kind == "table" or self.reading.table]
        table = self.chosen_table(file, offered, columns_of)
        self.summary = "SQLite"
        names = columns_of(table)
        (rows,) = database.execute(f"select count(*) from {_quoted(table)}").fetchone()
        if not rows:
            yield RawBatch(0, file.name, values=dict.fromkeys(names))
        most = room.block + max(room.spare, 0) // _ROW_COPIES
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, min(most, 2**31 - 1))
        found = database.execute(f"select * from {_quoted(table)}")
        done = 0
        file.progress = lambda: done / max(rows, 1)
        # Times are text here, and so is everything in a table that was imported from CSV.
        declared = {
            it[2].upper() for it in database.execute(f"pragma table_info({_quoted(table)})")
        }
        holds: Holding = "spelled" if declared == {"TEXT"} else "quoted"
        for batch in batches_of((dict(zip(names, r, strict=True)) for r in found), file.name, room):
            for name, values in batch.values.items():
                if isinstance(values, Cells) and values.holds == "text":
                    batch.values[name] = replace(values, holds=holds)
            done += batch.rows
            yield batch


def _connect(path: str, head: bytes) -> sqlite3.Connection:
    # Opening a database in WAL mode would leave files beside it, which a folder may not allow.
    is_settled = head[18:19] == b"\2" and not os.path.exists(f"{path}-wal")
    options = "immutable=1" if is_settled else "mode=ro"
    uri = f"{Path(path).absolute().as_uri()}?{options}"
    database = sqlite3.connect(uri, uri=True, check_same_thread=False)
    database.execute(f"pragma cache_size = -{_CACHE_KIB}")
    return database


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
