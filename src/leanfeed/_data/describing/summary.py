"""A dataset's `repr`, for which no row is read and no map is run."""

from leanfeed._columns import batch_form, field_type
from leanfeed._data.describing.tables import TextTable, as_html, as_text, counted, listed, short
from leanfeed._data.labels import class_names
from leanfeed._errors import StoreError
from leanfeed._schema import Field, Schema
from leanfeed._views.view import View

_MOST_FIELDS = 20


def summary_text(view: View) -> str:
    return as_text(_blocks(view), "\n")


def summary_html(view: View) -> str:
    return as_html(_blocks(view))


def fields_table(schema: Schema, most: int | None = None) -> TextTable:
    fields = list(schema.fields.items())
    rows = [
        (short(name), field_type(field).label, _shape(field), _contents(name, schema))
        for name, field in fields[:most]
    ]
    if hidden := len(fields) - len(rows):
        rows.append((f"and {hidden:,} more", "", "", ""))
    return TextTable(("field", "type", "shape", "holds"), rows)


def _blocks(view: View) -> list[str | TextTable]:
    stores = list({leaf.store.folder.location: leaf.store for leaf in view.rows.leaves}.values())
    where = stores[0].folder.location if len(stores) == 1 else counted(len(stores), "store")
    title = f"Dataset of {counted(len(view), 'row')} from {where}"
    if view.untried:
        title += ", mapped. Before the map (see .fields for after it):"
    return [title, fields_table(view.known.schema, _MOST_FIELDS)]


def _shape(field: Field) -> str:
    sizes = ["any" if size is None else str(size) for size in batch_form(field)[1]]
    return f"(rows, {', '.join(sizes)})" if sizes else "(rows,)"


def _contents(name: str, schema: Schema) -> str:
    names = listed([column.name for column in schema.columns_of(name)])
    if classes := class_names(schema, name):
        try:
            shown = listed(classes[:]) if len(classes) <= 6 else f"{len(classes):,} classes"
        except StoreError:  # a repr must not fail, least of all in a traceback
            shown = "classes"
        return f"{names}: {shown}"
    return field_type(schema.fields[name]).contents("" if names == name else names)
