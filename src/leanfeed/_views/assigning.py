"""`assign` and `drop`: adding, replacing and removing columns by name."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np

from leanfeed._columns import field_type, type_of
from leanfeed._errors import InputError, quote
from leanfeed._feeding import Context, Leaf, ReadingList, Step
from leanfeed._schema import Array, Batch, Schema
from leanfeed._store import Annexed, ViewFileWriter
from leanfeed._views.filtering import all_epochs
from leanfeed._views.mapping import UsersStep
from leanfeed._views.names import all_columns, find_clearly
from leanfeed._views.offering import ByValue
from leanfeed._views.placing import Placing, as_column, without
from leanfeed._views.steps import ROLES, annexed
from leanfeed._views.view import Needed, Preparation, Select, Stepped, View, rows_in, then

_WRITTEN_BYTES = 1 << 20


def assign(view: View, name: str, value: object) -> View:
    if callable(value):
        return Computed(view, name, value)
    if isinstance(value, str) or not isinstance(value, Iterable):
        return Computed(view, name, _Constant(value))
    return Attached(view, name, as_column(value, name))


def drop(view: View, names: Sequence[str]) -> View:
    schema = view.schema
    columns = list(all_columns(schema, axes=1))
    dropped = []
    for name in names:
        is_pattern = isinstance(name, str) and name not in schema.fields and not schema.column(name)
        found = [it for it in columns if is_pattern and fnmatchcase(it.name, name)]
        dropped += found or [find_clearly(schema, name)]
    pick = without(schema, dropped)
    if not pick.picks:
        raise InputError("drop would leave no column. Keep at least one.")
    return Select(view, pick)


@dataclass(frozen=True)
class _Constant:
    value: object

    def __call__(self, batch: Batch) -> object:
        return self.value


class Compute(UsersStep):
    def __init__(self, name: str, function: Callable[[Batch], object], schema: Schema) -> None:
        self.name = name
        self.function = function
        self.offer = ByValue(schema)

    def values(self, batch: Batch) -> Array:
        rows = rows_in(batch)
        values = as_column(self.function(self.offer(batch)), self.name)
        if not values.ndim:
            return np.full(rows, values)
        if len(values) != rows:
            raise InputError(
                f"The function for {quote(self.name)} got {rows:,} rows, but returned the shape "
                f"{values.shape}.\nIt must return one value a row."
            )
        return values

    def place(self, placing: Placing) -> None:
        self._placing = placing
        self.row_bytes = placing.row_bytes

    def __call__(self, batch: Batch, context: Context) -> Batch:
        return self._placing.put(batch, self._placing.stored(self.values(batch)))


class Computed(Stepped):
    """A column that a function gives. If it gives words, a scan finds them all."""

    step: Compute

    def __init__(self, parent: View, name: str, function: Callable[[Batch], object]) -> None:
        self.step = step = Compute(name, function, parent.schema)
        trials = [step.values(batch) for batch in parent.samples()]
        if not trials:
            raise InputError(f"There is no row to try the function for {quote(name)} on.")
        if trials[0].shape != trials[-1].shape:
            raise InputError(
                f"{quote(name)} would differ in length from row to row.\n"
                "Make it with map, beside a mask."
            )
        step.offer.warn_of_absent(scanned=False)
        placing = Placing(name, trials[0], parent.schema, self._all_values(parent))
        step.place(placing)
        read = (field_type(parent.schema.fields[it]) for it in step.offer.fields_read)
        mapped = parent.traits.mapped or any(it.is_costly for it in read)
        super().__init__(len(parent), replace(parent.traits, mapped=mapped), parent)
        self._placing = placing

    def _all_values(self, parent: View) -> Iterator[Array]:
        if isinstance(self.step.function, _Constant):
            yield from map(self.step.values, parent.samples())
        else:
            yield from map(self.step.values, all_epochs(parent).passes())

    def described(self) -> Schema:
        return self._placing.schema

    def over(self, *parents: View) -> View:
        return Computed(parents[0], self.step.name, self.step.function)

    def source(self, name: str, found: list[View]) -> View | None:
        return None if name == self.step.name else found[0]

    def preparations(self) -> tuple[Preparation, ...]:
        is_input = self._placing.column.field not in ROLES
        role = f"assign {self.step.name}"
        return (Preparation(role, self.step.function, self, skipped=not is_input),)


@dataclass(frozen=True, eq=False)
class Attach(Step):
    key: str
    placing: Placing
    span: int

    def __post_init__(self) -> None:
        vars(self).update(row_bytes=self.placing.row_bytes, unfolded=self.span > 1)

    def __call__(self, batch: Batch, context: Context) -> Batch:
        return self.placing.put(batch, batch.pop(self.key)[:: self.span])


class Attached(Stepped):
    """A column that an array gives. It is written beside each store, and read with its rows."""

    step: Attach

    def __init__(self, parent: View, name: str, values: Array) -> None:
        if values.shape[:1] != (len(parent),):
            raise InputError(
                f"{quote(name)} has the shape {values.shape}, but there are {len(parent):,} rows."
                "\nGive one item a row, in the rows' order, or a function of the columns."
            )
        if parent.traits.epochs > 1:
            raise InputError(
                f"This mixture has other rows in each epoch, so {quote(name)} can't have one item "
                "a row.\nAssign it before you mix."
            )
        super().__init__(len(parent), parent.traits, parent)
        self._name = name
        placing = Placing(name, values, parent.schema, [values], keeps_text=False)
        key = f"{name} (assigned to {len(parent.nodes)} views)"  # unlike any other's
        self.step = Attach(key, placing, parent.traits.span)
        stored = placing.stored(values)
        runs = parent.rows.locate(np.arange(len(parent)), 0)
        self._stores = [
            self._written(leaf, stored, [(r.rows, r.places) for r in runs if r.leaf == number])
            for number, leaf in enumerate(parent.rows.leaves)
        ]

    def _written(self, leaf: Leaf, values: Array, runs: list[tuple[Array, Array]]) -> Annexed:
        none = np.empty(0, np.int64)
        rows, places = (np.concatenate(it) for it in zip((none, none), *runs, strict=True))
        order = np.argsort(rows, kind="stable")
        rows = rows[order]
        values = values[places[order]]
        again = np.flatnonzero(rows[1:] == rows[:-1])
        if values[again].tobytes() != values[again + 1].tobytes():
            raise InputError(
                f"Some rows come more than once, and {quote(self._name)} gives them unlike values."
                "\nAssign it before the rows are repeated, or save them first with pack."
            )
        first, stop = (int(rows[0]), int(rows[-1]) + leaf.span) if len(rows) else (0, 0)
        count = max(_WRITTEN_BYTES // max(values[:1].nbytes, 1), 1)
        with ViewFileWriter(leaf.store, values.dtype, values.shape[1:]) as writer:
            for start in range(first, stop, count):
                piece = np.zeros((min(count, stop - start), *values.shape[1:]), values.dtype)
                some = slice(*np.searchsorted(rows, [start, start + count]))
                piece[rows[some] - start] = values[some]
                writer.write(piece)
            return Annexed(leaf.store, self.step.key, writer.finish(), first)

    def described(self) -> Schema:
        return self.step.placing.schema

    def lowered(self, read: list[ReadingList], needed: Needed) -> ReadingList:
        pairs = zip(read[0].leaves, self._stores, strict=True)
        leaves = [annexed(leaf, store, self.step.key) for leaf, store in pairs]
        return then(ReadingList(read[0].positions, tuple(leaves)), self.step, needed)

    def over(self, *parents: View) -> View:
        column = self.step.placing.column
        kind = type_of(column, self.schema)
        pieces = [batch[self._name] for batch in self.select([self._name]).passes()]
        values = np.concatenate(pieces or [np.empty((0, *kind.shape), kind.dtype)])
        return Attached(parents[0], self._name, kind.decode(values) if kind.is_coded else values)

    def source(self, name: str, found: list[View]) -> View | None:
        return None if name == self._name else found[0]

    def preparations(self) -> tuple[Preparation, ...]:
        return (Preparation(f"assign {self._name}", None, self, skipped=True),)
