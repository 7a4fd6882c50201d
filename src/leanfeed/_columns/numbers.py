"""Numbers: floats, exact integers and booleans, side by side in a matrix or each in a field."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from leanfeed._columns.base import ColumnType, Recoder
from leanfeed._columns.packing.conversion import Conversion
from leanfeed._columns.packing.figures import ColumnFigures, changed_remark
from leanfeed._columns.packing.numeric import as_integers, as_numbers, narrowed, without_markers
from leanfeed._columns.packing.output import AnyOutput, Output, Statistics
from leanfeed._columns.packing.plans import AnyTarget, Target, Terms
from leanfeed._columns.packing.remarks import Remark, RemarkKind
from leanfeed._columns.settings import Options, TypeSettings
from leanfeed._errors import InputError, quote
from leanfeed._files import Folder
from leanfeed._schema import Array, Column, DType, Field
from leanfeed._schema.cells import Cells
from leanfeed._schema.spelling import GAP, read_floats
from leanfeed._store import Part, rewrite
from leanfeed._system import Room

if TYPE_CHECKING:
    from leanfeed._columns.arrow import ArrowArray

_INT64 = np.dtype(np.int64)
_NOT_BOOLEAN = RemarkKind(
    "Column {column} has numbers besides true and false, so those became the numbers 1 and 0."
)
_UNWEIGHTED = RemarkKind("{count} rows have no weight, and were given the weight 1.", adds_up=True)
_NEGATIVE = RemarkKind("{count} rows have a negative weight, which was kept.", adds_up=True)


@dataclass(frozen=True, kw_only=True)
class Number(ColumnType):
    """Floats have NaN for missing. Of the exact types only int64 can have gaps: its least value."""

    name = "number"
    kind = "number"
    is_number = True

    dtype: DType = _INT64
    is_open: bool = False  # whether it becomes floats if a later value is not whole
    has_gaps: bool = False  # whether the source masks some of its whole numbers
    missing: int | None = None  # GAP, once a value is missing
    least: bool = False  # whether GAP is among the values

    def options(self) -> Options:
        options = super().options()
        if self.missing is not None:
            options["missing"] = self.missing
        if self.least:
            options["least"] = True
        return options

    def onto(self, column: Column) -> Column:
        return super().onto(replace(column, kind="integer" if self.is_whole else "number"))

    @property
    def gap(self) -> int | None:
        return self.missing

    def writer(self, targets: Sequence[Target[Number]], terms: Terms, room: Room) -> AnyOutput:
        if targets[0].role == "x" or len(targets) > 1:
            return _Matrix(targets, terms, room)
        if not self.is_whole:
            return _Floats(targets, terms, room)
        return (_WholeOrNot if self.is_open else _Integers)(targets, terms, room)

    def read(self, rows: Conversion, target: AnyTarget) -> Array:
        if not self.is_whole:
            return narrowed(as_numbers(rows, target), self.dtype, [target.name], rows)
        values, gaps = as_integers(rows, target, self.dtype)
        if self.dtype == np.int64:
            return np.where(gaps, GAP, values)
        rows.fault(gaps, target, f"a value of type {self.dtype}")
        return values

    def unite(self, other: ColumnType, name: str) -> tuple[ColumnType, Recoder | None]:
        united, _ = super().unite(other, name)
        if not isinstance(other, Number) or not isinstance(united, Number):
            return self, None
        if self.is_boolean and not other.is_boolean:
            united = other
        missing = self.missing or other.missing
        least = self.least or other.least
        if missing and least:
            raise _gap_is_a_value(name)
        return replace(united, missing=missing, least=least), None


class Integer(Number):
    name = "integer"
    kind = "integer"
    is_id = True


class Boolean(Number):
    """1 and 0, in whichever type its field has."""

    name = "boolean"
    is_boolean = True

    def options(self) -> Options:
        return {"boolean": True, **super().options()}

    def cells_to_arrow(self, values: Array) -> ArrowArray:
        from leanfeed._columns.arrow import plain

        return plain(values != 0, self.is_missing(values))


class _Group(NamedTuple):
    """Columns of the matrix that can be read from a batch's grid in one call."""

    targets: list[Target[Number]]
    names: list[str]
    slots: slice | Array
    positions: Array


class _Figured(Output[Number, Array]):
    def start(self) -> None:
        self.field = Field(self.type.dtype)
        self._figures = ColumnFigures([target.name for target in self.targets], self.type.dtype)

    def statistics(self) -> Statistics:
        return self._figures.statistics()

    def remarks(self) -> Iterator[Remark]:
        yield from self._figures.remarks()
        for slot, target in enumerate(self.targets):
            if target.type.is_boolean and not self._figures.is_binary(slot):
                yield Remark(_NOT_BOOLEAN, target.name)

    def column(self, settled: TypeSettings, index: int | None = None) -> Column:
        if isinstance(settled, Boolean) and not self._figures.is_binary(index or 0):
            settled = Number.of(vars(settled))
        return super().column(settled, index)


class _Matrix(_Figured):
    """Columns of numbers side by side."""

    def start(self) -> None:
        super().start()
        self.field = Field(self.type.dtype, (len(self.targets),))
        self._arranged: tuple[object, list[_Group], list[int]] = (None, [], [])

    def convert(self, rows: Conversion) -> Array:
        groups, singles = self._arrange(rows.batch.positions)
        dtype = self.field.dtype
        blocks = [narrowed(self._from_grid(rows, g), dtype, g.names, rows) for g in groups]
        if len(blocks) == 1 and not singles:
            return np.ascontiguousarray(blocks[0])
        matrix = np.empty((rows.batch.rows, len(self.targets)), dtype, "C" if groups else "F")
        for group, block in zip(groups, blocks, strict=True):
            matrix[:, group.slots] = block
        for slot in singles:
            target = self.targets[slot]
            matrix[:, slot] = target.type.read(rows, target)
        return np.ascontiguousarray(matrix)

    def commit(self, values: Array) -> Array:
        self._figures.add(values)
        return values

    def columns(self) -> Iterator[Column]:
        return (self.column(target.type, n) for n, target in enumerate(self.targets))

    def _arrange(self, positions: Mapping[str, int]) -> tuple[list[_Group], list[int]]:
        known, groups, singles = self._arranged
        if positions is known or positions == known:
            return groups, singles
        slots: dict[object, list[int]] = {}
        for slot, target in enumerate(self.targets):
            alike = (target.type.markers, target.told) if target.name in positions else None
            slots.setdefault(alike, []).append(slot)
        groups = []
        singles = slots.pop(None, [])
        for some in slots.values():
            targets = [self.targets[slot] for slot in some]
            names = [target.name for target in targets]
            places = np.array([positions[name] for name in names], np.int64)
            groups.append(_Group(targets, names, _as_slice(np.array(some)), places))
        self._arranged = positions, groups, singles
        return groups, singles

    def _from_grid(self, rows: Conversion, group: _Group) -> Array:
        grid = rows.batch.grid
        first = group.targets[0]
        if isinstance(grid, Cells):
            spelling = self.terms.spelling
            markers = first.type.all_markers
            values, bad = read_floats(grid, group.positions, spelling, markers, first.told)
            if bad is not None:
                for slot in np.flatnonzero(bad.any(axis=0)):
                    rows.unreadable(bad[:, slot], group.targets[slot], "a number")
        else:
            assert grid is not None
            if grid.dtype.kind not in "biuf":
                raise rows.mismatch(first, grid[:, 0])
            values = grid[:, _as_slice(group.positions)]
        return without_markers(values, self.terms, first)


def _as_slice(positions: Array) -> slice | Array:
    is_run = (np.diff(positions) == 1).all()
    return slice(positions[0], positions[-1] + 1) if is_run else positions


class _Floats(_Figured):
    """One column in a float type."""

    def start(self) -> None:
        super().start()
        self._unweighted = 0
        self._negative = 0

    def convert(self, rows: Conversion) -> Array:
        values = self.type.read(rows, self.target)
        rows.drop_unlabeled(self.target, values != values)
        return values

    def commit(self, values: Array) -> Array:
        self._figures.add(values)
        if self.target.role != "weight":
            return values
        gaps = values != values
        self._unweighted += int(gaps.sum())
        self._negative += int((values < 0).sum())
        return np.where(gaps, 1, values)

    def remarks(self) -> Iterator[Remark]:
        yield from super().remarks()
        yield Remark(_UNWEIGHTED, self.target.name, self._unweighted)
        yield Remark(_NEGATIVE, self.target.name, self._negative)


class _Integers(_Figured):
    """One column of whole numbers or booleans, exactly. In int64, the least one marks a gap."""

    def start(self) -> None:
        super().start()
        self._has_gaps = self.type.missing is not None
        self._has_least = self.type.least

    def convert(self, rows: Conversion) -> Array:
        target = self.target
        dtype = self.field.dtype
        values, gaps = as_integers(rows, target, dtype)
        if not rows.drop_unlabeled(target, gaps) and gaps.any():
            if target.role == "y":
                rows.fault(gaps, target, f"a label of type {dtype}", 'Pass unlabeled="drop".')
            elif dtype != np.int64:
                remedy = f'Pass types={{{quote(target.name)}: "int64"}}, which can have gaps.'
                rows.fault(gaps, target, f"a value of type {dtype}", remedy)
        pairs = np.empty(len(values), [("value", dtype), ("gap", np.bool_)])
        pairs["value"] = values
        pairs["gap"] = gaps
        return pairs

    def commit(self, values: Array) -> Array:
        numbers = values["value"]
        gaps = values["gap"]
        self._figures.add(np.where(gaps, np.nan, numbers))
        if self.field.dtype != np.int64:
            return numbers
        self._has_gaps |= bool(gaps.any())
        self._has_least |= bool(((numbers == GAP) & ~gaps).any())
        if self._has_gaps and self._has_least:
            raise _gap_is_a_value(self.target.name)
        return np.where(gaps, GAP, numbers)

    def columns(self) -> list[Column]:
        missing = GAP if self._has_gaps else None
        return [self.column(replace(self.type, missing=missing, least=self._has_least))]


class _WholeOrNot(_Figured):
    """Numbers that are int64 if all of them are whole, which only the last row can tell.

    From the first batch that has another, float64 bits are written in the same eight bytes, and
    `finish` rewrites the field as floats.
    """

    def start(self) -> None:
        super().start()
        self._floats = np.dtype(np.float32 if self.target.role == "y" else np.float64)
        self._whole_rows = 0
        self._is_whole = True
        self._changed: float | None = None

    def convert(self, rows: Conversion) -> Array:
        target = self.target
        values = as_numbers(rows, target)
        gaps = values != values
        dropped = rows.drop_unlabeled(target, gaps)
        pairs = np.empty(len(values), [("whole", np.int64), ("float", np.float64)])
        with np.errstate(invalid="ignore"):
            pairs["whole"] = pairs["float"] = values
        is_whole = (pairs["whole"] == values) | (gaps & dropped)
        if is_whole.all() and (np.abs(pairs["float"]) >= 2.0**53).any():
            pairs["whole"] = as_integers(rows, target, np.dtype(np.int64))[0]
        return pairs

    def commit(self, values: Array) -> Array:
        whole = values["whole"]
        floats = np.ascontiguousarray(values["float"])
        self._figures.add(floats)
        self._is_whole = self._is_whole and bool((whole == floats).all())
        if not self._is_whole:
            return floats.view(np.int64)
        self._whole_rows += len(values)
        return whole

    def finish(self, folder: Folder, parts: list[Part]) -> list[Part]:
        if self._is_whole:
            return parts

        def as_floats(chunk: Array) -> Array:
            whole = min(self._whole_rows, len(chunk))
            self._whole_rows -= whole
            exact = np.concatenate([chunk[:whole], chunk[whole:].view(np.float64)])
            with np.errstate(over="ignore"):
                floats = exact.astype(self._floats)
            is_changed = (floats != exact) | (np.abs(exact) >= 2.0**53)
            lost = exact[is_changed & (np.rint(exact) == exact) & (np.abs(exact) < 1e20)]
            self._changed = self._changed or (lost[0] if len(lost) else None)
            return floats

        old = self.field
        self.field = Field(self._floats)
        return rewrite(folder, parts, self.name, old, self.field, as_floats)

    def columns(self) -> list[Column]:
        return [self.column(replace(self.type, dtype=self.field.dtype, missing=None, least=False))]

    def remarks(self) -> Iterator[Remark]:
        yield from super().remarks()
        if self._changed is not None:
            yield changed_remark({self.target.name: self._changed}, self._floats.name)


def _gap_is_a_value(name: str) -> InputError:
    return InputError(
        f"Column {quote(name)} has missing values, and also {GAP}, which marks them in int64.\n"
        f'Pass types={{{quote(name)}: "text"}} to pack.'
    )
