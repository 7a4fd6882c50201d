"""Avro's container files, a block at a time."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from leanfeed._errors import Error, printable, require
from leanfeed._sources.frames.rows import batches_of
from leanfeed._sources.opening.inputs import OpenedFile, damaged, fill
from leanfeed._sources.reader import FormatReader
from leanfeed._sources.source import Jobs
from leanfeed._system import Room

AvroSchema = Any  # JSON: a name, a list for a union, or a dict

_BLOCK_COPIES = 3  # as it is stored, and two of them decoded while one follows another


class Avro(FormatReader):
    summary = "Avro"

    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        for batch in batches_of(_rows(file, room), file.name, room):
            batch.optional = True
            yield batch


class _Metered:
    """A stream that refuses to give more at once than the budget has room for."""

    def __init__(self, file: OpenedFile, room: Room) -> None:
        self._file = file
        self._room = room
        self._position = 0

    def make_room(self, size: int) -> None:
        if _BLOCK_COPIES * size > self._room.taken.get("block", 0):
            what = f"{printable(self._file.name)}: one of its blocks"
            instead = "Write it in smaller blocks"
            self._room.take("block", what, _BLOCK_COPIES * size, instead, row=size)

    def read(self, size: int) -> bytes:
        self.make_room(size)
        buffer = bytearray(size)
        del buffer[fill(self._file.stream, buffer) :]
        self._position += len(buffer)
        return bytes(buffer)

    def tell(self) -> int:
        return self._position


def _rows(file: OpenedFile, room: Room) -> Iterator[Mapping[str, object]]:
    fastavro = require("fastavro", "avro")
    stream = _Metered(file, room)
    try:
        blocks = fastavro.block_reader(stream)
        schema = fastavro.schema.expand_schema(blocks.writer_schema)
        irregular = [it for it in _fields(schema) if _kind(it["type"]) in ("record", "map")]
        for block in blocks:
            stream.make_room(len(block.bytes_.getvalue()))
            for row in block:
                for field in irregular:
                    row[field["name"]] = _regular(row[field["name"]], field["type"])
                yield row if isinstance(row, dict) else {"value": row}
    except (Error, MemoryError, OSError):
        raise
    except Exception as error:  # the decoders raise whatever a wrong byte leads to
        raise damaged(file.name, "Avro", error) from None


def _regular(value: object, schema: AvroSchema) -> object:
    """A missing record still has its members, and a map's keys make no columns."""
    if _kind(schema) == "map":
        return list(value.items()) if isinstance(value, dict) else value
    if _kind(schema) != "record" or not isinstance(value, dict | None):
        return value
    members = value or {}
    return {it["name"]: _regular(members.get(it["name"]), it["type"]) for it in _fields(schema)}


def _without_null(schema: AvroSchema) -> AvroSchema:
    others = [it for it in schema if it != "null"] if isinstance(schema, list) else [schema]
    return others[0] if len(others) == 1 else None


def _kind(schema: AvroSchema) -> str:
    plain = _without_null(schema)
    return str(plain["type"]) if isinstance(plain, dict) else ""


def _fields(schema: AvroSchema) -> list[AvroSchema]:
    return list(_without_null(schema)["fields"]) if _kind(schema) == "record" else []
