"""All that `leanfeed info` says of a store."""

from leanfeed._columns import batch_form
from leanfeed._data.describing.scanning import describe_store
from leanfeed._data.describing.summary import fields_table
from leanfeed._data.describing.tables import as_text, counted
from leanfeed._store import Store
from leanfeed._system import format_size


class Overview:
    def __init__(self, store: Store, exact: bool, against: Store | None) -> None:
        self._store = store
        self.description = describe_store(store, exact, against)
        self._read_as: str = store.manifest.notes.get("reading", {}).get("summary", "")

    def text(self) -> str:
        store = self._store
        size = f"{counted(store.rows, 'row')} in {format_size(store.file_bytes)}"
        title = f"{store.folder.location}: {size}"
        if self._read_as:
            title += f", from {self._read_as}"
        return as_text([title, fields_table(store.schema), *self.description._blocks(None)])

    def to_dict(self) -> dict[str, object]:
        store = self._store
        return {
            "location": store.folder.location,
            "rows": store.rows,
            "bytes": store.nbytes,
            "file_bytes": store.file_bytes,
            "parts": len(store.manifest.parts),
            "read_as": self._read_as,
            "fields": {name: self._field(name) for name in store.schema.fields},
            **self.description.to_dict(),
        }

    def _field(self, name: str) -> dict[str, object]:
        field = self._store.schema.fields[name]
        dtype, shape = batch_form(field)
        form = {"kind": field.kind, "dtype": str(dtype), "shape": shape}
        columns = [column.name for column in self._store.schema.columns_of(name)]
        return {**form, "columns": columns, "bytes": self._store.bytes_of(name)}
