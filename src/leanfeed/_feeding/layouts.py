"""Which of a feed's groups are read into the same arrays, and in what form."""

from collections.abc import Mapping
from typing import NamedTuple

from leanfeed._columns.forms import Form
from leanfeed._feeding.forms import forms_for
from leanfeed._feeding.making import stored_options
from leanfeed._feeding.options import FeedOptions
from leanfeed._feeding.rows import ReadingList
from leanfeed._schema import Field
from leanfeed._store import Slots, Store


class RowLayout(NamedTuple):
    """Groups whose rows are read into the same arrays, whatever steps follow."""

    fields: Mapping[str, Field]
    span: int
    forms: dict[str, Form]
    """Those of the ragged fields."""
    slots: dict[str, Slots]
    """How the others wait in a wave."""


def layouts_of(rows: ReadingList, options: FeedOptions) -> tuple[list[RowLayout], list[int]]:
    """The layouts, and the number of each group's."""
    groups, group_of = rows.grouping
    stores: list[dict[Store, None]] = [{} for _ in groups]
    for leaf, number in zip(rows.leaves, group_of, strict=True):
        stores[number][leaf.store] = None
    keys: list[tuple[Mapping[str, Field], int, FeedOptions]] = []
    numbers = []
    for group in groups:
        key = group.fields, group.span, stored_options(group, options)
        if key not in keys:
            keys.append(key)
        numbers.append(keys.index(key))
    layouts = []
    for number, (fields, span, own) in enumerate(keys):
        read = [
            store
            for some, it in zip(stores, numbers, strict=True)
            if it == number
            for store in some
        ]
        slots = {name: Slots(read, name, it) for name, it in fields.items() if not it.ragged}
        layouts.append(RowLayout(fields, span, forms_for(fields, own), slots))
    return layouts, numbers
