"""`manifest.json`: written and read here, and checked before anything trusts it."""

import json
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from dataclasses import field as dataclass_field
from typing import Any, TypeVar, get_args

import numpy as np
from xxhash import xxh3_128_hexdigest

from leanfeed._errors import StoreError, quote, too_new
from leanfeed._files import Folder, folder_at
from leanfeed._kernels.lengths import RECORD_ROWS
from leanfeed._schema import Column, Field, Ragged, Schema, Strings
from leanfeed._store.arrays import FILE_NAME, StoredArray
from leanfeed._store.blocked import LENGTHS, BlockedArray, CodedFile
from leanfeed._store.coding import Compression

NAME = "manifest.json"
FORMAT = "leanfeed store"
VERSION = 2
MOST_ROWS = 1 << 40
OFFSET = np.dtype("<i8")
TEXT = Field.of_bytes("text")

_MOST_BYTES = 1 << 28
_DTYPE = re.compile(r"\|(b1|[iu]1)|<([iu][248]|f[248]|c8|c16|[Mm]8\[\d{0,4}[a-zA-Z]{1,2}\])")
_CHECKSUM = b', "checksum": "'
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Piece:
    """One field's files in one part. A ragged field has `offsets`, `items` and a `longest` row.

    `values` and `offsets` name plain files. Where `files` hold the same arrays in format 2, those
    don't exist, but their names still tell the rows from all others.
    """

    values: str
    offsets: str | None = None
    items: int = 0
    longest: int = 0
    files: tuple[CodedFile, ...] = ()

    @property
    def compression(self) -> Compression:
        if not self.files:
            return "none"
        return "zstd" if any(file.frame for file in self.files) else "bits"

    def arrays(self, folder: Folder, field: Field, rows: int) -> list[StoredArray]:
        """Its values, then its offsets if it has them."""
        count = self.items if self.offsets else rows
        forms = [(self.values, field.dtype, (count, *field.item_shape))]
        if self.offsets is not None:
            forms.append((self.offsets, OFFSET, (rows + 1,)))
        if not self.files:
            return [StoredArray(folder, *form) for form in forms]
        return [
            BlockedArray(folder, file.name, dtype, shape, identity, file)
            for (identity, dtype, shape), file in zip(forms, self.files, strict=True)
        ]

    def frames(self, folder: Folder, field: Field, rows: int) -> int:
        """How many its values are compressed in."""
        frame = self.files[0].frame if self.files else 0
        return self.arrays(folder, field, rows)[0].held_bytes // frame + 1 if frame else 1


@dataclass(frozen=True, slots=True)
class Part:
    """A run of consecutive rows."""

    rows: int
    pieces: Mapping[str, Piece]


class StoredStrings(Strings):
    """Categories or words that lie in a store, as a text field does."""

    def __init__(self, folder: Folder, count: int, piece: Piece) -> None:
        super().__init__(count, self._read, f"{piece.values} {piece.offsets}")
        self.piece = piece
        self.arrays = piece.arrays(folder, TEXT, count)

    def __reduce__(self) -> tuple[Any, ...]:
        return _stored_strings, (self.arrays[0].folder.location, len(self), self.piece)

    def _read(self) -> Ragged:
        try:
            return Ragged(*(array.load() for array in self.arrays))
        except StoreError:
            # An append replaces a list with a longer one, which begins with this one.
            for later in load(self.arrays[0].folder).stored_strings():
                pairs = list(zip(later.arrays, self.arrays, strict=True))
                with suppress(FileNotFoundError):
                    if len(later) > len(self) and all(new.begins_with(old) for new, old in pairs):
                        return Ragged(*(new.load(old.shape[0]) for new, old in pairs))
            raise


def _stored_strings(location: str, count: int, piece: Piece) -> StoredStrings:
    return StoredStrings(folder_at(location), count, piece)


@dataclass(frozen=True)
class Manifest:
    """`notes` is the packer's: statistics, and what the store was packed from. It must be JSON."""

    schema: Schema
    parts: tuple[Part, ...]
    notes: Mapping[str, Any] = dataclass_field(default_factory=dict)
    compression: Compression | None = None
    """That of new parts. None in format 1, whose parts are plain and checked on request."""

    def arrays(self, folder: Folder) -> Iterator[StoredArray]:
        """Every file that the store is made of."""
        for part in self.parts:
            for name, piece in part.pieces.items():
                yield from piece.arrays(folder, self.schema.fields[name], part.rows)
        for strings in self.stored_strings():
            yield from strings.arrays

    def stored_strings(self) -> list[StoredStrings]:
        lists = [column.values for column in self.schema.columns]
        lists += [field.words for field in self.schema.fields.values()]
        return [strings for strings in lists if isinstance(strings, StoredStrings)]


def dump(manifest: Manifest, store_strings: Callable[[Strings], Piece]) -> bytes:
    def piece(it: Piece) -> dict[str, Any]:
        entry = asdict(it) if it.offsets else {"values": it.values}
        files = [{key: value for key, value in asdict(file).items() if value} for file in it.files]
        return present(**entry | {"files": files or None})

    def strings(it: Strings | None) -> dict[str, Any] | None:
        return None if it is None else {"rows": len(it), **piece(store_strings(it))}

    def present(**entries: Any) -> dict[str, Any]:
        return {key: value for key, value in entries.items() if value not in (None, {})}

    fields = {
        name: present(
            dtype=it.dtype.descr if it.dtype.names else it.dtype.str,
            shape=it.shape,
            kind=it.kind,
            options=dict(it.options),
            words=strings(it.words),
        )
        for name, it in manifest.schema.fields.items()
    }
    columns = [
        present(**vars(it) | {"values": strings(it.values), "options": dict(it.options)})
        for it in manifest.schema.columns
    ]
    parts = [
        {"rows": part.rows, "fields": {name: piece(part.pieces[name]) for name in fields}}
        for part in manifest.parts
    ]
    rows = sum(part.rows for part in manifest.parts)
    content = {"format": FORMAT, "version": VERSION if manifest.compression else 1}
    content |= present(compression=manifest.compression) | {"rows": rows, "fields": fields}
    content |= {"columns": columns, "parts": parts, "notes": manifest.notes}
    return sealed(memoryview(json.dumps(content).encode())[:-1])


def sealed(body: bytes | memoryview) -> bytes:
    """Close a manifest's text with the checksum of all that stands before it."""
    return b"".join([body, _seal_of(body)])


def _seal_of(body: bytes | memoryview) -> bytes:
    return _CHECKSUM + xxh3_128_hexdigest(body).encode() + b'"}\n'


def load(folder: Folder) -> Manifest:
    with folder.stream(NAME) as file:
        text = file.read(min(folder.size(NAME) + (1 << 20), _MOST_BYTES))
    try:
        content = json.loads(text)
        _need(content["format"] == FORMAT, "it is not a store's manifest")
        if _typed(content["version"], int) > VERSION:
            raise StoreError(too_new(folder.location, content["version"], VERSION))
        end = text.rfind(_CHECKSUM)
        _need(_seal_of(memoryview(text)[:end]) == text[end:], "its checksum doesn't match")
        return _parse(content, folder)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise StoreError(
            f"{folder.location}: {NAME} is damaged: {quote(error)}.\n"
            "Restore the store from a copy, or pack it again with overwrite=True."
        ) from None


def _parse(content: dict[str, Any], folder: Folder) -> Manifest:
    def strings(entry: dict[str, Any] | None) -> Strings | None:
        if entry is None:
            return None
        return StoredStrings(folder, _count(entry["rows"]), _piece(entry, TEXT))

    fields = {name: _field(it, strings(it.get("words"))) for name, it in content["fields"].items()}
    columns = tuple(_column(it, fields, strings(it.get("values"))) for it in content["columns"])
    parts = tuple(
        Part(
            _count(it["rows"]), {name: _piece(it["fields"][name], fields[name]) for name in fields}
        )
        for it in content["parts"]
    )
    _need(sum(part.rows for part in parts) == _count(content["rows"]), "its rows don't add up")
    compression = content["compression"] if content["version"] > 1 else None
    _need(compression in (None, *get_args(Compression)), "its compression is unknown")
    return Manifest(Schema(fields, columns), parts, _typed(content["notes"], dict), compression)


def _field(entry: dict[str, Any], words: Strings | None) -> Field:
    kind = _typed(entry["kind"], str)
    options = _typed(entry.get("options", {}), dict)
    if kind == "sparse":
        return Field.of_sparse(_dtype(dict(entry["dtype"])["value"]), _count(options["width"]))
    if kind in ("text", "bytes", "image"):
        return Field(TEXT.dtype, TEXT.shape, kind, options)
    sizes = _typed(entry["shape"], list)
    shape = tuple(
        size if (axis, size) == (0, None) else _count(size) for axis, size in enumerate(sizes)
    )
    parsed = Field(_dtype(entry["dtype"]), shape, kind, options, words)
    _need(len(shape) < 16 and parsed.item_bytes < MOST_ROWS, "a field's shape is too large")
    _need(kind != "tokens" or shape == (None,), "a field of tokens has the wrong shape")
    return parsed


def _column(entry: dict[str, Any], fields: dict[str, Field], values: Strings | None) -> Column:
    index = entry.get("index")
    inside = fields[entry["field"]]
    kind = _typed(entry["kind"], str)
    if index is not None:
        width = inside.options["width"] if inside.kind == "sparse" else (0, *inside.shape)[-1]
        _need(width is not None and _count(index) < width, "a column lies outside its field")
    options = _typed(entry.get("options", {}), dict)
    return Column(_typed(entry["name"], str), kind, entry["field"], index, values, options)


def _piece(entry: dict[str, Any], field: Field) -> Piece:
    names = [entry["values"], entry["offsets"]] if field.ragged else [entry["values"]]
    _need(all(FILE_NAME.fullmatch(name) for name in names), "a file's name is not a hash")
    files = tuple(_file(it, field, which) for which, it in enumerate(entry.get("files", ())))
    _need(len(files) in (0, len(names)), "a field has too many files, or too few")
    if not field.ragged:
        return Piece(names[0], files=files)
    items = _count(entry["items"], 1 << 50)
    return Piece(names[0], names[1], items, _count(entry["longest"], items + 1), files)


def _file(entry: dict[str, Any], field: Field, which: int) -> CodedFile:
    """The values, or after those the offsets. A plan of bits is checked when it is first used."""
    coding = sys.intern(_typed(entry.get("coding", ""), str))  # many parts have the same
    sizes = (_count(entry.get(key, 0), 1 << 50) for key in ("frame", "size"))
    file = CodedFile(entry["name"], _count(entry["unit"]), coding, *sizes)
    _need(FILE_NAME.fullmatch(file.name) is not None, "a file's name is not a hash")
    if which:
        fits = coding == LENGTHS and file.unit in [8 + RECORD_ROWS * size for size in (1, 2, 4, 8)]
    elif coding:
        is_packable = (
            not field.ragged and field.dtype.kind in "fiuMm" and field.dtype.itemsize in (4, 8)
        )
        fits = is_packable and coding != LENGTHS and 0 < file.unit <= field.item_bytes
    else:
        fits = 0 < file.unit == field.item_bytes
    _need(fits, "a file's coding doesn't fit its field")
    is_framed = file.size > 0 and file.frame % 4096 == 0 and 0 < file.frame <= 1 << 20
    _need(is_framed or file.frame == file.size == 0, "a file's frames have a wrong size")
    return file


def storable(dtype: np.dtype[Any]) -> bool:
    """Whether a field may have this type: a little-endian number, a boolean or a time."""
    return _DTYPE.fullmatch(dtype.str) is not None


def _dtype(text: str) -> np.dtype[Any]:
    _need(_DTYPE.fullmatch(text) is not None, "a field is of no known type")
    return np.dtype(text)


def _count(value: object, limit: int = MOST_ROWS) -> int:
    count = _typed(value, int)
    _need(0 <= count < limit, "a count is out of range")
    return count


def _typed(value: object, kind: type[T]) -> T:
    if not isinstance(value, kind) or isinstance(value, bool):
        raise TypeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def _need(condition: bool, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)
