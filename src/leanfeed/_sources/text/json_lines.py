"""JSON Lines: one object a line.

Python's parser defines what a line means. Once it has shown the columns' types, pyarrow reads
the blocks that keep to them, and any other block comes back to Python.
"""

import json
from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.json

from leanfeed._errors import printable, quote
from leanfeed._schema import Array
from leanfeed._schema.cells import Cells
from leanfeed._schema.objects import flattened
from leanfeed._schema.raw import BadRow, Lists, RawBatch, Values
from leanfeed._sources.arrow import named_columns, pool
from leanfeed._sources.opening.inputs import OpenedFile
from leanfeed._sources.source import MOST_NESTING, Jobs, Reading
from leanfeed._sources.text.blocks import TextFile, TextReader, speller
from leanfeed._sources.text.json_rows import MOST_KEYS, OBJECT_BYTES, JsonRows, dated
from leanfeed._system import Room


class JsonLines(TextReader):
    summary = "JSON Lines"

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._types: dict[str, pa.DataType] = {}
        self._schema: pa.Schema | None = None

    def read(self, file: OpenedFile, room: Room, wanted: Collection[str] | None) -> Jobs:
        def of_lines(block: bytes, line: int) -> Jobs:
            what = f"{text.name}, line {line:,}: this long line"
            room.require(what, (len(block) - room.block) * OBJECT_BYTES // 2)
            if block and not block.isspace():
                yield partial(self._parse, block, line, file.name, room, wanted is not None)

        halved = replace(room, block=room.block // 2)
        with TextFile(file, self.charset, halved, copies=OBJECT_BYTES // 2) as text:
            yield from text.jobs(of_lines)

    def _parse(self, block: bytes, line: int, origin: str, room: Room, hasty: bool) -> RawBatch:
        batch = (
            self._with_arrow(block, line, origin) if hasty and self._schema is not None else None
        )
        if batch is None:
            batch = _with_python(block, line, origin, room)
            self._learn(batch.values)
        batch.values = dated(batch.values)
        batch.spelled_row = speller(block, line)
        batch.optional = True
        return batch

    def _learn(self, columns: dict[str, Values]) -> None:
        """Take the columns' types on, unless pyarrow would read one of them otherwise."""
        types = dict(self._types)
        for name, values in columns.items():
            if values is None:
                types.setdefault(name, pa.null())
            elif (found := _arrow_type(values)) is not None:
                types[name] = found
            else:
                return
        if len(types) <= MOST_KEYS and (members := _nested(types)) is not None:
            self._types = types
            self._schema = pa.schema(members)

    def _with_arrow(self, block: bytes, line: int, origin: str) -> RawBatch | None:
        lines = block.count(b"\n", 0, -1) + 1
        if block.count(b"}\n{") + block.count(b"}\r\n{") != lines - 1 or block[:1] != b"{":
            return None
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(block),
                pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
                pyarrow.json.ParseOptions(self._schema, unexpected_field_behavior="error"),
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


class _NoRow(Exception):
    def __init__(self, problem: str, remedy: str = "") -> None:
        self.problem = problem
        self.remedy = remedy


def _with_python(block: bytes, first: int, origin: str, room: Room) -> RawBatch:
    rows = JsonRows(f"{printable(origin)}, line", room)
    bad_rows = []
    for line, text in enumerate(block.split(b"\n"), start=first):
        if not text.strip():
            continue
        try:
            row = _row_of(text)
        except _NoRow as fault:
            spelled = text.decode().rstrip("\r")
            problem = f"{fault.problem}, in {quote(spelled)}"
            bad_rows.append(BadRow(line, problem, fault.remedy, text=spelled))
            continue
        rows.add(row, line)
    lines = np.array(rows.places)
    return RawBatch(len(lines), origin, values=rows.columns(), lines=lines, bad_rows=bad_rows)


def _row_of(text: bytes) -> dict[str, object]:
    too_deep = f"nested deeper than the limit of {MOST_NESTING}"
    remedy = 'JSON Lines has one object a line. For an array or a document, pass format="json".'
    try:
        row = json.loads(text.decode().removeprefix("\ufeff"))  # where files were joined
    except RecursionError:
        raise _NoRow(too_deep) from None
    except json.JSONDecodeError as error:
        problem = f"not JSON at character {error.pos + 1:,} ({error.msg})"
        if b"\r" in text.rstrip():
            remedy = "End its lines with line feeds."
        raise _NoRow(problem, remedy) from None
    except ValueError as error:  # a number of thousands of digits
        raise _NoRow(str(error)) from None
    if not isinstance(row, dict):
        raise _NoRow("expected a JSON object", remedy)
    if text.count(b"[") + text.count(b"{") > MOST_NESTING and _is_deeper(row, MOST_NESTING):
        raise _NoRow(too_deep)
    return dict(flattened(row)) if text.count(b"{") > 1 else row


def _is_deeper(value: object, limit: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    members = value.values() if isinstance(value, dict) else value
    return limit == 0 or any(_is_deeper(member, limit - 1) for member in members)


def _arrow_type(values: Array | Cells | Lists) -> pa.DataType | None:
    if isinstance(values, Cells):
        return pa.string() if values.holds == "text" else None
    if isinstance(values, Lists):
        is_flat = values.values.ndim == 1
        return pa.list_(pa.from_numpy_dtype(values.values.dtype)) if is_flat else None
    return pa.from_numpy_dtype(values.dtype)


def _nested(types: dict[str, pa.DataType]) -> dict[str, pa.DataType] | None:
    """Names such as "outer.inner" as structs again, unless "outer" is a column as well."""
    members = {name: kind for name, kind in types.items() if "." not in name}
    structs: dict[str, dict[str, pa.DataType]] = {}
    for name, kind in types.items():
        outer, dot, inner = name.partition(".")
        if dot:
            structs.setdefault(outer, {})[inner] = kind
    for outer, inner_types in structs.items():
        if outer in members or (struct := _nested(inner_types)) is None:
            return None
        members[outer] = pa.struct(struct)
    return members
