"""TFRecord files of `Example`s and `SequenceExample`s, without TensorFlow."""

import struct
from collections.abc import Collection, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from leanfeed._errors import InputError, printable, quote, require
from leanfeed._schema.cells import Cells, offsets_of
from leanfeed._schema.objects import column_of
from leanfeed._schema.raw import Lists, RawBatch, Values
from leanfeed._sources.opening.inputs import OpenedFile, damaged, fill
from leanfeed._sources.reader import FormatReader
from leanfeed._sources.source import Jobs, LookAgain, Reading
from leanfeed._system import Room

Message = Any  # of protobuf, whose classes are made as the program runs

_DTYPES = {"float_list": np.float32, "int64_list": np.int64}
_ROW_COPIES = 6
_VALUE_BYTES = 40  # for a number, as Python's object in a list
_FEATURE_BYTES = 200


class _Feature(NamedTuple):
    kind: str
    values: list[Any]
    is_steps: bool = False  # whether the values are lists themselves, one for each step


class TfRecord(FormatReader):
    """Every feature is a list of numbers or of bytes. Only the rows show what was meant.

    One that never has two values is a single value, and bytes that are always UTF-8 are text.
    """

    summary = "TFRecord"

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._seen: set[str] = set()
        self.remember = {key: [*reading.remembered.get(key, ())] for key in ("lists", "binary")}

    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        rows: list[dict[str, _Feature]] = []
        first = size = 0
        for length, row in _examples(file, room):
            rows.append(row)
            size += length + sum(
                _FEATURE_BYTES + _VALUE_BYTES * len(f.values) for f in row.values()
            )
            if size >= 2 * room.block or len(rows) == room.rows:
                yield self._batch(rows, file.name, first)
                first += len(rows)
                rows = []
                size = 0
        yield self._batch(rows, file.name, first)

    def _batch(self, rows: list[dict[str, _Feature]], origin: str, first: int) -> RawBatch:
        names = sorted({name for row in rows for name in row})
        columns = {name: [row.get(name) for row in rows] for name in names}
        kinds = {name: _kind_of(name, features, origin) for name, features in columns.items()}
        late = []
        for name, features in columns.items():
            for trait in _traits(kinds[name], features):
                if name not in self.remember[trait]:
                    self.remember[trait].append(name)
                    late.append(name)
        if late := [name for name in late if name in self._seen]:
            raise LookAgain(
                f"{printable(origin)}: after row {first:,}, {quote(late[0])} holds lists or bytes, "
                "as the rows before didn't.\nPack it from a file, which can be read twice.",
                self._seen.clear,
            )
        self._seen.update(names)
        values = {name: self._column(name, kinds[name], columns[name]) for name in names}
        return RawBatch(len(rows), origin, first, values, optional=True)

    def _column(self, name: str, kind: str, features: Sequence[_Feature | None]) -> Values:
        lists = [feature.values if feature else [] for feature in features]
        is_list = name in self.remember["lists"]
        if any(feature and feature.is_steps for feature in features):
            convert = partial(np.array, dtype=_DTYPES[kind]) if kind in _DTYPES else _decoded
            return column_of(name, [[convert(s) for s in steps] or None for steps in lists], False)
        if kind == "bytes_list" and is_list:
            if name in self.remember["binary"]:
                raise InputError(f"{quote(name)} has lists of bytes. Leave it out with exclude=.")
            return column_of(name, [_decoded(values) for values in lists], stack=False)
        if kind == "bytes_list":
            cells = [values[0] if values else None for values in lists]
            return Cells.of(cells, "bytes" if name in self.remember["binary"] else "text")
        if not kind:
            return None
        flat = np.array([value for values in lists for value in values], _DTYPES[kind])
        lengths = np.fromiter(map(len, lists), np.int64, len(lists))
        if is_list:
            is_even = len(flat) and (lengths == lengths[0]).all()
            return flat.reshape(len(lists), -1) if is_even else Lists(flat, offsets_of(lengths))
        if lengths.all():
            return flat
        filled = np.full(len(lists), np.nan if kind == "float_list" else 0, flat.dtype)
        filled[lengths > 0] = flat
        return filled if kind == "float_list" else np.ma.MaskedArray(filled, lengths == 0)


def _kind_of(name: str, features: Sequence[_Feature | None], origin: str) -> str:
    kinds = {feature.kind for feature in features if feature and feature.values}
    if len(kinds) > 1:
        raise InputError(
            f"{printable(origin)}: {quote(name)} is {' and '.join(sorted(kinds))} by turns.\n"
            "Write it with one type, or leave it out with exclude=."
        )
    return next(iter(kinds), "")


def _traits(kind: str, features: Sequence[_Feature | None]) -> Iterator[str]:
    lists = [feature.values for feature in features if feature and not feature.is_steps]
    if any(len(values) > 1 for values in lists):
        yield "lists"
    if kind == "bytes_list":
        try:
            if any("\0" in value.decode() for values in lists for value in values):
                yield "binary"
        except UnicodeDecodeError:
            yield "binary"


def _decoded(values: Sequence[bytes]) -> list[str]:
    return [value.decode("utf-8", "backslashreplace") for value in values]


def _examples(file: OpenedFile, room: Room) -> Iterator[tuple[int, dict[str, _Feature]]]:
    example = _example_class()
    for record in _records(file, room):
        try:
            message = example.FromString(record)
        except require("google.protobuf.message", "tfrecord").DecodeError:
            raise InputError(
                f"{printable(file.name)} is TFRecord, but not of tf.train.Example.\n"
                "Decode the records yourself, and pass them as dicts."
            ) from None
        row = {entry.key: _feature(entry.value) for entry in message.features.entries}
        for entry in message.sequences.entries:
            steps = [_feature(step) for step in entry.value.steps]
            kind = max((step.kind for step in steps), default="")
            if all(len(step.values) == 1 for step in steps) and kind == "bytes_list":
                row[entry.key] = _Feature(kind, [step.values[0] for step in steps])
            else:
                row[entry.key] = _Feature(kind, [step.values for step in steps], is_steps=True)
        yield len(record), row


def _feature(message: Message) -> _Feature:
    for field, values in message.ListFields():
        return _Feature(field.name, values.value[:])
    return _Feature("", [])


def _records(file: OpenedFile, room: Room) -> Iterator[bytes]:
    """A record is its length, its bytes, and a checksum after each of the two."""
    crc = require("google_crc32c", "tfrecord").value

    def checked(size: int, may_end: bool = False) -> bytes:
        buffer = bytearray(size + 4)
        if not (count := fill(file.stream, buffer)) and may_end:
            return b""
        content = bytes(memoryview(buffer)[:size])
        value = crc(content)
        masked = ((value >> 15 | value << 17) + 0xA282EAD8) & 0xFFFFFFFF
        if count < len(buffer) or buffer[size:] != struct.pack("<I", masked):
            raise damaged(file.name, "TFRecord", f"record {number:,} fails its checksum")
        return content

    number = 1
    while header := checked(8, may_end=True):
        if (size := int.from_bytes(header, "little")) > room.block:
            room.require(f"{printable(file.name)}: record {number:,}", _ROW_COPIES * size)
        yield checked(size)
        number += 1


# TensorFlow's example.proto and feature.proto. A map is a list of entries on the wire, and an
# Example is a SequenceExample without sequences. "*" marks a repeated field.
_MESSAGES = {
    "Bytes": {"*value": "bytes"},
    "Floats": {"*value": "float"},
    "Integers": {"*value": "int64"},
    "Feature": {"bytes_list": "Bytes", "float_list": "Floats", "int64_list": "Integers"},
    "FeatureEntry": {"key": "string", "value": "Feature"},
    "Features": {"*entries": "FeatureEntry"},
    "Sequence": {"*steps": "Feature"},
    "SequenceEntry": {"key": "string", "value": "Sequence"},
    "Sequences": {"*entries": "SequenceEntry"},
    "Example": {"features": "Features", "sequences": "Sequences"},
}


@cache
def _example_class() -> Message:
    require("google_crc32c", "tfrecord")
    descriptors = require("google.protobuf.descriptor_pb2", "tfrecord")
    file = descriptors.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for number, (field, kind) in enumerate(fields.items(), start=1):
            label = "LABEL_REPEATED" if field.startswith("*") else "LABEL_OPTIONAL"
            typed = {"type_name": kind} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=field.lstrip("*"), number=number, label=label, **typed)
    return require("google.protobuf.message_factory", "tfrecord").GetMessages([file])["Example"]
