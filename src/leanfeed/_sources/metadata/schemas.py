"""What an Arrow schema says of its columns, beyond their types."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

import pyarrow as pa

from leanfeed._schema.raw import RawBatch
from leanfeed._sources.arrow import unclear_axes
from leanfeed._sources.metadata import vectors
from leanfeed._sources.metadata.features import meanings_in
from leanfeed._sources.metadata.interpreter import interpreted
from leanfeed._sources.metadata.meaning import Meaning, Refused
from leanfeed._sources.source import Reading
from leanfeed._system import Room

# As pandas, Dask and pandas on Spark call an index without a name, which is no part of the data.
_NAMELESS_INDEX = re.compile(r"__(index_level_\d+|null_dask_index|natural_order)__")


class Schemas:
    """Interprets the batches of one source, each by the schema that it was last told to `meet`."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._meanings: list[Meaning] = []
        self._indexes: set[str] = set()
        self.vectors: dict[str, vectors.Vectors] = {}  # later files keep to the first one's widths

    def meet(self, schema: pa.Schema, folder: str | None = None, features: object = None) -> None:
        """`folder` holds the schema's file. `features` are Hugging Face's, if they are known."""
        self._meanings = list(meanings_in(features or _features_of(schema), folder))
        for name, kind in _members(schema):
            if _is_vector(kind):
                self._meanings.append(self.vectors.setdefault(name, vectors.Vectors(name)))
            elif message := unclear_axes(name, kind):
                self._meanings.append(Refused(name, message))
        indexes = filter(_NAMELESS_INDEX.fullmatch, schema.names)
        self._indexes = {name for name in indexes if not self._reading.speaks_of(name)}

    def interpreted(
        self, batch: RawBatch, room: Room, wanted: Collection[str] | None
    ) -> Iterator[RawBatch]:
        if self._indexes:
            batch = batch.only([name for name in batch.names if name not in self._indexes])
        return interpreted(batch, self._meanings, self._reading, room, wanted)


def _features_of(schema: pa.Schema) -> object:
    with suppress(KeyError, TypeError, ValueError):
        return json.loads(schema.metadata[b"huggingface"])["info"]["features"]
    return None


def _members(fields: Iterable[pa.Field], prefix: str = "") -> Iterator[tuple[str, pa.DataType]]:
    for field in fields:
        yield prefix + field.name, field.type
        if pa.types.is_struct(field.type):
            yield from _members(field.type, f"{prefix}{field.name}.")


def _is_vector(kind: pa.DataType) -> bool:
    """Vectors are known by their members, since Spark's own mark is lost when a file is copied."""
    members = {field.name: field.type for field in kind} if pa.types.is_struct(kind) else {}
    if members.keys() != {*vectors.MEMBERS} or not pa.types.is_integer(members["type"]):
        return False
    return bool(getattr(members["values"], "value_type", None) == pa.float64())
