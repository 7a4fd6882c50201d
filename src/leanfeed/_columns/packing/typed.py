"""Values that a user types, sent through the conversion that a source's values take."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from leanfeed._columns.packing.conversion import Conversion, as_cells
from leanfeed._columns.packing.plans import AnyTarget, Target, Terms
from leanfeed._columns.settings import TypeSettings
from leanfeed._errors import InputError, quote
from leanfeed._schema import Array
from leanfeed._schema.cells import Cells
from leanfeed._schema.objects import column_of
from leanfeed._schema.raw import RawBatch, Values
from leanfeed._schema.spelling import Spelling

T = TypeVar("T", bound=TypeSettings)


def read_typed(
    values: Sequence[object] | Array,
    name: str,
    settings: T,
    read: Callable[[Conversion, Target[T]], Array],
) -> Array:
    target = Target(name, "field", name, settings, told=True)
    spelling = Spelling.of(settings.decimal, settings.thousands, settings.booleans)

    def converted(column: Values, rows: Sequence[int], spelling: Spelling) -> Array:
        batch = RawBatch(len(rows), "", values={name: column})
        conversion = Conversion(batch, Terms(spelling=spelling))
        try:
            stored = read(conversion, target)
        except InputError:
            if not len(rows):
                raise
            problem = f"expected {settings.name} values, found {quote(values[rows[0]])}"
            raise _refusal(rows[0], name, problem) from None
        if conversion.bad:
            row = min(conversion.bad)
            raise _refusal(rows[row], name, conversion.bad[row].problem)
        return stored

    if not len(values):
        return converted(None, (), spelling)
    if isinstance(values, np.ndarray) and values.dtype.kind in "biufM":
        return converted(values, range(len(values)), spelling)
    # Each Python type is read apart, so that 1.125 among strings isn't read in their spelling.
    items = values.tolist() if isinstance(values, np.ndarray) else list(values)
    groups: dict[type, list[int]] = {}
    for row, item in enumerate(items):
        groups.setdefault(type(item), []).append(row)
    pieces = []
    for kind, rows in groups.items():
        is_gap = kind.__name__ in ("NAType", "NaTType", "MaskedConstant")
        column = None if is_gap else column_of(name, [items[row] for row in rows])
        if isinstance(column, Cells) and column.holds == "text":
            column = replace(column, holds="spelled")
        elif isinstance(column, np.ndarray) and column.dtype.kind == "f" and np.isnan(column).all():
            column = None
        pieces.append(converted(column, rows, spelling))
    return np.concatenate(pieces)[np.argsort(np.concatenate(list(groups.values())))]


def read_words(rows: Conversion, target: AnyTarget) -> Array:
    return np.array(as_cells(rows, target).strings(), object)


def _refusal(row: int, name: str, problem: str) -> InputError:
    return InputError(
        f"Row {row:,}, column {quote(name)}: {problem}.\n"
        "Convert the value first, or give None where it is missing."
    )
