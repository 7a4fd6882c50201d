"""Views that a scan chooses: `where`, and dropping sequences that are too long."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from leanfeed._errors import InputError, warn
from leanfeed._feeding import FeedOptions, Widths
from leanfeed._order import Ints
from leanfeed._schema import Array, Batch, Column, Schema
from leanfeed._views.steps import column_of, place_of
from leanfeed._views.view import View


class Codes(np.ndarray[Any, Any]):
    """A column's codes, which can also be compared with the values that they stand for.

    Without this, `batch["city"] == "Oslo"` would be false in every row, in silence.
    """

    code_of: Callable[[Any], Any]

    def __array_finalize__(self, parent: Any) -> None:
        self.code_of = getattr(parent, "code_of", lambda value: value)

    def __eq__(self, other: object) -> Any:
        return np.asarray(self) == self.code_of(other)

    def __ne__(self, other: object) -> Any:
        return ~(self == other)

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.isin and arguments[0] is self and len(arguments) > 1:
            wanted = [self.code_of(value) for value in arguments[1]]
            return np.isin(np.asarray(self), wanted, *arguments[2:], **options)
        return super().__array_function__(function, types, arguments, options)


class _Offered(dict[str, Any]):
    """A batch in which columns can be looked up by name too."""

    def __init__(self, batch: Batch, schema: Schema, known: dict[tuple[str, str], int]) -> None:
        super().__init__(batch)
        self._schema = schema
        self._known = known
        for column in schema.columns:
            if column.index is None and column.field in batch:
                self[column.field] = self._comparable(batch[column.field], column)

    def __missing__(self, name: str) -> Any:
        field, index = place_of(self._schema, name)
        if index is None:
            return self[field]
        return self._comparable(column_of(self[field], index), self._schema.column(name))

    def _comparable(self, values: Array, column: Column | None) -> Array:
        if column is None or column.values is None:
            return values
        name = column.name
        known = self._known
        strings = column.values
        first = column.kind != "class"

        def code_of(value: Any) -> Any:
            if not isinstance(value, str):
                return value
            if (name, value) not in known:
                found = (code for code, it in enumerate(strings, first) if it == value)
                known[name, value] = next(found, -2)
            return known[name, value]

        codes = values.view(Codes)
        codes.code_of = code_of
        return codes


def where(view: View, keep: Callable[[Batch], Any], columns: Sequence[str] | None) -> View:
    seen = view.select(columns) if columns else view

    def kept() -> Iterator[Ints]:
        start = 0
        known = dict[tuple[str, str], int]()
        for batch in seen.scan():
            rows = len(next(iter(batch.values())))
            mask = np.asarray(keep(_Offered(batch, seen.schema, known)))
            if mask.dtype != bool or mask.shape not in ((rows,), (rows, 1)):
                raise InputError(
                    f"The function given to where got {rows:,} rows, and returned {mask.dtype} of "
                    f"shape {mask.shape}.\nIt must return one boolean a row, such as "
                    'batch["age"] > 17.'
                )
            yield np.flatnonzero(mask) + start
            start += rows

    return view.only(kept())


def within_length(view: View, options: FeedOptions) -> View:
    """Say how many rows `max_length` cuts or drops, and drop them if that was asked for."""
    padding = options.padding
    widest = None if isinstance(padding.pad_to, int) else padding.pad_to[-1]
    if padding.max_length is None and widest is None:
        return view
    widths = Widths(view.rows, options)
    if widest and widest < (padding.max_length or np.inf) and widths.may_exceed(widest):
        too_long = len(view) - sum(map(len, widths.within(widest)))
        if too_long:
            raise InputError(
                f"{too_long:,} rows are longer than {widest}, the widest of pad_to.\n"
                f'Add a greater width, or pass max_length={widest} with too_long="cut" or "drop".'
            )
    if padding.max_length is None or not widths.may_exceed(padding.max_length):
        return view
    short = widths.within(padding.max_length)
    kept = view.only(short) if padding.too_long == "drop" else view
    if too_long := len(view) - (len(kept) if kept is not view else sum(map(len, short))):
        fate = "dropped" if padding.too_long == "drop" else "cut"
        warn(
            f"{too_long:,} of {len(view):,} rows are longer than max_length={padding.max_length}, "
            f"and are {fate}."
        )
    return kept
