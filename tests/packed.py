"""Packs a source and reads the store back with NumPy alone, for the tests of pack."""

import json
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import leanfeed as lf

_PAGE = (Path(__file__).parents[1] / "docs/format.md").read_text()
_READER = {}
exec(re.search(r"(?s)import base64.*?(?=\nassert)", _PAGE)[0], _READER)
read_field = _READER["read_field"]
"""The format page's own reader."""


@dataclass
class Packed:
    """A store by its manifest, with what pack reported."""

    path: Path
    reports: str = ""

    def __post_init__(self):
        self.manifest = json.loads((self.path / "manifest.json").read_text())
        self.fields = self.manifest["fields"]
        self.rows = self.manifest["rows"]
        self.statistics = self.manifest["notes"]["statistics"]
        self.summary = self.manifest["notes"]["reading"]["summary"]
        self.columns = {column["name"]: column for column in self.manifest["columns"]}
        self.kinds = {name: column["kind"] for name, column in self.columns.items()}

    def field(self, name):
        """An array, or a list of arrays for a ragged field."""
        rows, field = read_field(self.path, name), self.fields[name]
        if field["shape"][:1] == [None]:
            return rows
        return np.array(rows, field["dtype"]).reshape(len(rows), *field["shape"])

    def strings(self, entry):
        text, ends = (np.load(self.path / "parts" / entry[key]) for key in ("values", "offsets"))
        return [value.tobytes().decode() for value in np.split(text, ends[1:])[:-1]]

    def values(self, name):
        return self.strings(self.columns[name]["values"])

    def __getitem__(self, name):
        """A column as a list of Python values, with None for missing."""
        column = self.columns[name]
        kind, options = column["kind"], column.get("options", {})
        stored = self.field(column["field"])
        stored = stored[:, column["index"]] if "index" in column else stored
        if kind in ("category", "class"):
            values = [None, *self.values(name)]
            return [values[code] for code in stored + (kind == "class")]
        if kind == "categories":
            values = [None, *self.values(name)]
            return [[values[code] for code in row] for row in stored]
        if kind in ("text", "bytes"):
            read = json.loads if options.get("json") else bytes.decode if kind == "text" else bytes
            return [read(row.tobytes()) if len(row) else None for row in stored]
        if kind == "list":
            return [row.tolist() for row in stored]
        return [None if v != v or v == options.get("missing") else v for v in stored.tolist()]

    @property
    def table(self):
        return {name: self[name] for name in self.columns}

    @property
    def content(self):
        """All that must be the same when the same rows are packed in another way."""
        return {**self.manifest, "notes": self.statistics, "checksum": None}


def pack(source, path, **options):
    """Pack over whatever is at `path`, unless the options say to append."""
    options.setdefault("overwrite", not options.get("append"))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        lf.pack(source, path, **options)
    assert all(warning.category is lf.DataWarning for warning in caught), caught[0]
    return Packed(Path(path), "\n".join(str(warning.message) for warning in caught))


def pack_text(folder, text, name="data.csv", **options):
    source = folder / name
    source.write_bytes(text if isinstance(text, bytes) else text.encode())
    return pack(source, folder / "store", **options)
