"""The forms of a feed's fields, which their types make."""

from collections.abc import Mapping

from leanfeed._columns import field_type
from leanfeed._columns.forms import Form
from leanfeed._feeding.options import FeedOptions, Padding
from leanfeed._schema import Field


def forms_for(fields: Mapping[str, Field], options: FeedOptions) -> dict[str, Form]:
    """The form of each ragged field."""
    return {name: field_type(it).form(name, options) for name, it in fields.items() if it.ragged}


def fill_of(field: Field, padding: Padding) -> float:
    """What a field is padded with."""
    return field_type(field).fill(padding) if field.ragged else field.options.get("pad") or 0
