"""Delta tables. `deltalake` reads the log, and the live files are read as any Parquet is."""

import posixpath
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING
from urllib.parse import unquote

import numpy as np

from leanfeed._errors import Error, InputError, printable, require
from leanfeed._files import is_url, local_path
from leanfeed._schema import Array
from leanfeed._schema.cells import Cells
from leanfeed._schema.objects import column_of
from leanfeed._schema.raw import RawBatch, Values
from leanfeed._sources.files.source import Files
from leanfeed._sources.opening.inputs import OpenedFile
from leanfeed._sources.opening.listing import Listing, expanded, name_of, natural_order
from leanfeed._sources.reader import FormatReader
from leanfeed._sources.source import IMPORT_BYTES, Jobs, Reading
from leanfeed._system import Room

if TYPE_CHECKING:
    import pyarrow as pa
    from deltalake import DeltaTable

_LOG_COPIES = 4  # of the list of files and their statistics, while the log is replayed
_PHYSICAL_NAME = b"delta.columnMapping.physicalName"
_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview"),
}


@dataclass
class _LiveFile:
    partition: dict[str, object]
    vector: object  # what the log says of its deletion vector
    deleted: Array | None = None  # a bit for each row


class DeltaFiles(Files):
    """The rows of a table's version: the latest, or that of a `DeltaTable`."""

    _live: dict[str, _LiveFile]

    def __init__(
        self, table: "str | DeltaTable", reading: Reading, part: Listing | None = None
    ) -> None:
        """`part` is what a pattern or a partition's folder holds, live or not."""
        imports = sum(IMPORT_BYTES[it] for it in ("deltalake", "pyarrow") if it not in sys.modules)
        deltalake = require("deltalake", "delta")
        name = table if isinstance(table, str) else _path_of(table.table_uri)
        try:
            opened = deltalake.DeltaTable(expanded(table)) if isinstance(table, str) else table
            held = self._read_log(opened, expanded(name))
        except (Error, MemoryError):
            raise
        except Exception as error:  # deltalake has no one class of errors
            raise InputError(
                f"{printable(name)}: the Delta table's log can't be read ({printable(error)}).\n"
                "Copy the table again, or pass a Spark DataFrame of it."
            ) from None
        table_id = opened.metadata().id
        if part is not None:
            self._live = {it: self._live[it] for it in part.paths_in(name) if it in self._live}
            table_id += ascii([posixpath.relpath(it, name) for it in part.locations])
            name = name_of(part.locations)
        if not self._live:
            raise InputError(f"{printable(name)}: the Delta table has no rows.")
        listing = Listing(sorted(self._live, key=natural_order))
        listing.table_id = table_id
        listing.distinguish(self._rewriting(self._live[path]) for path in listing.paths)
        super().__init__(listing, replace(reading, format="parquet"), name)
        self.held += imports + held

    def prepare(self) -> None:
        super().prepare()
        self.loose = {name for live in self._live.values() for name in live.partition}

    def narrowed(self, some: slice) -> Files:
        other = super().narrowed(some)
        assert isinstance(other, DeltaFiles) and self.listing and other.listing
        paths = zip(self.listing.paths[some], other.listing.paths, strict=True)
        other._live = {new: self._live[old] for old, new in paths}
        return other

    def _jobs(
        self, reader: FormatReader, file: OpenedFile, room: Room, wanted: Collection[str] | None
    ) -> Jobs:
        live = self._live[file.name]
        if wanted is not None:
            wanted = {*wanted, *(old for old, new in self._names.items() if new in wanted)}
        for job in reader.read(file, room, wanted):
            batch = job() if callable(job) else job
            if live.deleted is not None:
                batch = _without(batch, live.deleted)
            batch = self._renamed(batch)
            for name, value in live.partition.items():
                batch.values[name] = _repeated(name, value, batch.rows)
            names = {*batch.values, *batch.positions}
            known = [name for name in self._names.values() if name in names]
            batch.order = list(dict.fromkeys([*known, *batch.names]))
            yield batch

    def _read_log(self, table: "DeltaTable", folder: str) -> int:
        """Find the columns and the live files, and return the bytes that they take."""
        import pyarrow as pa

        if unknown := {*(table.protocol().reader_features or ())} - _FEATURES:
            raise InputError(
                f"{printable(folder)}: the Delta table uses {printable(min(unknown))}, which "
                "leanfeed can't read.\nPass a Spark DataFrame of it."
            )
        self._names = dict(_logical_names(pa.schema(table.schema().to_arrow())))
        mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
        self._is_mapped = mapping != "none"
        actions = pa.RecordBatchReader.from_stream(table.get_add_actions()).read_all()
        columns = {"path", "partition", "deletion_vector"} & {*actions.column_names}
        self._live = {}
        for action in actions.select(list(columns)).to_pylist():
            live = _LiveFile(action.get("partition") or {}, action.get("deletion_vector"))
            self._live[_joined(folder, _path_of(action["path"]))] = live
        held = _LOG_COPIES * int(actions.nbytes) + 600 * len(self._live)
        if any(live.vector for live in self._live.values()):
            root = _path_of(table.table_uri).rstrip("/") + "/"
            for path, deleted in _deletion_vectors(table):
                self._live[_joined(folder, path.removeprefix(root))].deleted = deleted
                held += 10 * deleted.nbytes  # deltalake has a byte for each row, for a moment
        if any(live.vector and live.deleted is None for live in self._live.values()):
            raise ValueError("a deletion vector is missing")
        return held

    def _rewriting(self, live: _LiveFile) -> str:
        """What the log does to a file's rows, so that a change of it makes another source."""
        names = self._names if self._is_mapped else None
        return ascii((live.vector, names)) if live.vector or names else ""

    def _renamed(self, batch: RawBatch) -> RawBatch:
        """With column mapping, files keep their first names, and the columns that were dropped."""
        if not self._is_mapped:
            return batch
        names = self._names
        values = {names[old]: it for old, it in batch.values.items() if old in names}
        positions = {names[old]: it for old, it in batch.positions.items() if old in names}
        return replace(batch, values=values, positions=positions, order=None)


def _logical_names(
    fields: "pa.Schema | pa.StructType", physical: str = "", logical: str = ""
) -> Iterator[tuple[str, str]]:
    """Each column's name in the files, and in the table."""
    import pyarrow as pa

    for field in fields:
        stored = physical + (field.metadata or {}).get(_PHYSICAL_NAME, field.name.encode()).decode()
        yield stored, logical + field.name
        if pa.types.is_struct(field.type):
            yield from _logical_names(field.type, f"{stored}.", f"{logical}{field.name}.")


def _deletion_vectors(table: "DeltaTable") -> Iterator[tuple[str, Array]]:
    import pyarrow as pa

    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for path, selection in zip(batch["filepath"], batch["selection_vector"], strict=True):
            kept = selection.values
            bits = np.unpackbits(np.frombuffer(kept.buffers()[1], np.uint8), bitorder="little")
            yield _path_of(path.as_py()), np.packbits(bits[kept.offset :][: len(kept)] == 0)


def _without(batch: RawBatch, deleted: Array) -> RawBatch:
    """The vector may end before the file does; the rows after it are kept."""
    byte, skip = divmod(batch.first, 8)
    bits = np.unpackbits(deleted[byte : byte + batch.rows // 8 + 2])[skip:][: batch.rows]
    kept = np.ones(batch.rows, np.bool_)
    kept[: len(bits)] = bits == 0
    if kept.all():
        return batch
    values = {name: None if it is None else it[kept] for name, it in batch.values.items()}
    grid = None if batch.grid is None else batch.grid[kept]
    return replace(batch, rows=int(kept.sum()), values=values, grid=grid)


def _repeated(name: str, value: object, rows: int) -> Values:
    column = Cells.of([value], "category") if isinstance(value, str) else column_of(name, [value])
    return column[np.zeros(rows, np.intp)] if isinstance(column, Cells | np.ndarray) else None


def _path_of(uri: str) -> str:
    return local_path(unquote(uri))


def _joined(folder: str, path: str) -> str:
    return path if is_url(path) else posixpath.join(folder, path)
