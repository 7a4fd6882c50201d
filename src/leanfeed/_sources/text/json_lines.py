"""JSON Lines: one object a line.

Python's parser defines what a line means. Once it has shown the columns' types, pyarrow reads
the blocks that keep to them, and any other block comes back to Python.
"""

import json
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from leanfeed._errors import InputError, printable, quote
from leanfeed._schema.cells import Cells
from leanfeed._schema.raw import BadRow, Lists, RawBatch, Values
from leanfeed._sources.arrow import named_columns, pool
from leanfeed._sources.objects import column_of, flattened
from leanfeed._sources.opening.inputs import Opened
from leanfeed._sources.reader import Reader
from leanfeed._sources.source import MOST_NESTING, Jobs, Reading
from leanfeed._sources.text.blocks import Text
from leanfeed._system import Room

MOST_KEYS = 10_000

_OBJECT_BYTES = 40  # for each byte of JSON, at worst


class JsonLines(Reader):
    summary = "JSON Lines"

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._schema: Any = None

    def read(self, file: Opened, room: Room, wanted: Collection[str] | None) -> Jobs:
        with Text(file, self.reading.encoding, replace(room, block=room.block // 2)) as text:
            for block, line in text.lines():
                what = f"{text.name}, line {line:,}: this long line"
                room.require(what, (len(block) - room.block) * _OBJECT_BYTES // 2)
                if not block.isspace():
                    yield partial(self._parse, block, line, file.name, room, wanted is not None)

    def _parse(self, block: bytes, line: int, origin: str, room: Room, hasty: bool) -> RawBatch:
        batch = self._with_arrow(block, line, origin) if hasty and self._schema else None
        if batch is None:
            batch = _with_python(block, line, origin, room)
            self._schema = _schema_of(batch.values, self._schema) or self._schema
        batch.values = {name: _dated(values) for name, values in batch.values.items()}
        batch.spelled_row = _Lines(block, line).text_of
        batch.optional = True
        return batch

    def _with_arrow(self, block: bytes, line: int, origin: str) -> RawBatch | None:
        lines = block.count(b"\n") + (not block.endswith(b"\n"))
        if block.count(b"}\n{") + block.count(b"}\r\n{") != lines - 1 or block[:1] != b"{":
            return None
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(block),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
                pyarrow.json.ParseOptions(self._schema[1], unexpected_field_behavior="error"),
                memory_pool=pool(),
            )
        except pa.ArrowException:
            return None
        if table.num_rows != lines:
            return None
        batch = RawBatch(lines, origin, lines=np.arange(line, line + lines))
        for name, column in zip(table.schema.names, table.columns, strict=True):
            batch.values.update(named_columns(name, column))
        return batch


class _Lines:
    def __init__(self, block: bytes, first: int) -> None:
        self._block = block
        self._first = first
        self._lines: list[bytes] = []

    def text_of(self, line: int) -> str:
        self._lines = self._lines or self._block.split(b"\n")
        return self._lines[line - self._first].decode().rstrip("\r")


def _with_python(block: bytes, first: int, origin: str, room: Room) -> RawBatch:
    columns: dict[str, list[Any]] = {}
    lines: list[int] = []
    bad_rows = []
    for line, text in enumerate(block.split(b"\n"), start=first):
        if not text.strip():
            continue
        try:
            row = _row_of(text)
        except ValueError as error:
            spelled = text.decode().rstrip("\r")
            problem, _, remedy = str(error).partition("\n")
            bad_rows.append(BadRow(line, f"{problem}, in {quote(spelled)}", remedy, text=spelled))
            continue
        for name, value in row.items():
            column = columns.get(name) or columns.setdefault(name, [])
            if len(column) < len(lines):
                column += [None] * (len(lines) - len(column))
            column.append(value)
        lines.append(line)
        if len(columns) > MOST_KEYS or 24 * len(columns) * len(lines) > room.spare + 8 * room.block:
            raise InputError(
                f"{printable(origin)}, line {line:,}: the objects have {len(columns):,} different "
                f"keys by now, and each would be a column. The limit is {MOST_KEYS:,}, memory "
                "allowing.\nIf the keys are data, such as ids, store them as values."
            )
    values = {
        name: column_of(name, column + [None] * (len(lines) - len(column)), stack=False)
        for name, column in columns.items()
    }
    return RawBatch(len(lines), origin, values=values, lines=np.array(lines), bad_rows=bad_rows)


def _row_of(text: bytes) -> dict[str, Any]:
    too_deep = f"nested deeper than the limit of {MOST_NESTING}"
    remedy = "JSON Lines has one object a line; jq -c '.[]' makes that of an array of them."
    try:
        row = json.loads(text.decode())
    except RecursionError:
        raise ValueError(too_deep) from None
    except json.JSONDecodeError as error:
        problem = f"not JSON at character {error.pos + 1:,} ({error.msg})"
        if b"\r" in text.rstrip():
            remedy = "End its lines with line feeds."
        raise ValueError(f"{problem}\n{remedy}") from None
    if not isinstance(row, dict):
        raise ValueError(f"expected a JSON object\n{remedy}")
    if text.count(b"[") + text.count(b"{") > MOST_NESTING and _is_deeper(row, MOST_NESTING):
        raise ValueError(too_deep)
    return dict(flattened(row)) if text.count(b"{") > 1 else row


def _is_deeper(value: Any, limit: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    members = value.values() if isinstance(value, dict) else value
    return limit == 0 or any(_is_deeper(member, limit - 1) for member in members)


def _dated(values: Values) -> Values:
    """JSON has no times of its own, so its strings may spell them."""
    is_text = isinstance(values, Cells) and values.holds == "text"
    return replace(values, holds="quoted") if is_text and isinstance(values, Cells) else values


def _schema_of(columns: dict[str, Values], known: Any) -> Any:
    """The types by name and as an Arrow schema, or None where pyarrow would read otherwise."""
    types = dict(known[0]) if known else {}
    for name, values in columns.items():
        if isinstance(values, Cells):
            found = pa.string() if values.holds == "text" else None
        elif isinstance(values, Lists):
            flat = values.values.ndim == 1
            found = pa.list_(pa.from_numpy_dtype(values.values.dtype)) if flat else None
        else:
            found = types.get(name, pa.null()) if values is None else None
            found = found or pa.from_numpy_dtype(getattr(values, "dtype", None))
        if found is None:
            return None
        types[name] = found
    tree: dict[str, Any] = {}
    for name, found in types.items():
        *outer, inner = name.split(".")
        branch = tree
        for key in outer:
            if not isinstance(branch := branch.setdefault(key, {}), dict):
                return None
        branch[inner] = found

    def members(branch: dict[str, Any]) -> list[tuple[str, Any]]:
        return [(k, pa.struct(members(v)) if isinstance(v, dict) else v) for k, v in branch.items()]

    return (types, pa.schema(members(tree))) if len(types) <= MOST_KEYS else None
