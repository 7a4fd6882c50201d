"""The types of columns: one module each, and one line each in the registry."""

from leanfeed._columns.base import ABSENT, ColumnType, Recoder
from leanfeed._columns.registry import (
    batch_form,
    check_known,
    field_type,
    from_settings,
    kind_of,
    type_of,
    undecoded_field,
)

__all__ = [
    "ABSENT",
    "ColumnType",
    "Recoder",
    "batch_form",
    "check_known",
    "field_type",
    "from_settings",
    "kind_of",
    "type_of",
    "undecoded_field",
]
