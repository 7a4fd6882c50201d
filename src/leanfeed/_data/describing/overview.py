"""All that `leanfeed info` says of a store."""

from typing import Any

from leanfeed._data.describing.scanning import describe_store
from leanfeed._data.describing.summary import fields_table
from leanfeed._data.describing.tables import as_text, counted
from leanfeed._feeding import batch_form
from leanfeed._store import Store
from leanfeed._system import format_size


class Overview:
    def __init__(self, store: Store, exact: bool) -> None:
        self._store = store
        self._description = describe_store(store, exact)
        self._read_as: str = store.manifest.notes.get("reading", {}).get("summary", "")

    def text(self) -> str:
        store = self._store
        size = f"{counted(store.rows, 'row')} in {format_size(store.nbytes)}"
        title = f"{store.folder.location}: {size}" + f", from {self._read_as}" * bool(self._read_as)
        return as_text([title, fields_table(store.schema), *self._description._blocks(None)])

    def to_dict(self) -> dict[str, Any]:
        store = self._store
        fields = {}
        for name, field in store.schema.fields.items():
            dtype, shape = batch_form(field)
            columns = [column.name for column in store.schema.columns_of(name)]
            fields[name] = {"kind": field.kind, "dtype": str(dtype), "shape": shape}
            fields[name] |= {"columns": columns, "bytes": store.bytes_of(name)}  # type: ignore[dict-item]
        about = {"location": store.folder.location, "rows": store.rows, "bytes": store.nbytes}
        about |= {"parts": len(store.manifest.parts), "read_as": self._read_as, "fields": fields}
        return about | self._description.to_dict()
