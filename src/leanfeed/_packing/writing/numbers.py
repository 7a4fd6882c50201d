"""Fields of numbers: the matrix `x`, labels and weights, and numbers in a field of their own."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from leanfeed._errors import InputError, quote
from leanfeed._files import Folder
from leanfeed._packing.blueprint import Blueprint, Target
from leanfeed._packing.writing.output import Output, Statistics
from leanfeed._packing.writing.statistics import ColumnFigures
from leanfeed._packing.writing.values import (
    Conversion,
    as_integers,
    as_numbers,
    narrowed,
    without_markers,
)
from leanfeed._schema import Array, Column, Field
from leanfeed._schema.cells import Cells
from leanfeed._schema.spelling import GAP, read_floats
from leanfeed._store import Part, rewrite
from leanfeed._system import Room

UNLABELED = 'Kept {} rows without a label. To leave them out, pass unlabeled="drop".'
DROPPED_UNLABELED = "Dropped {} rows without a label."


class _Group(NamedTuple):
    """Columns of the matrix that can be read from a batch's grid in one call."""

    targets: list[Target]
    names: list[str]
    slots: Any
    positions: Any


class Matrix(Output):
    """Columns of numbers side by side."""

    def __init__(self, targets: list[Target], plan: Blueprint, room: Room) -> None:
        super().__init__(targets, plan, room)
        dtype = np.dtype(plan.dtype if self.target.role == "x" else np.float32)
        self.field = Field(dtype, (len(targets),))
        self._figures = ColumnFigures([target.name for target in targets], dtype)
        self._arranged: tuple[Any, list[_Group], list[int]] = (None, [], [])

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
            matrix[:, slot] = narrowed(as_numbers(rows, target), dtype, [target.name], rows)
        return np.ascontiguousarray(matrix)

    def commit(self, values: Array) -> Array:
        self._figures.add(values)
        return values

    def columns(self) -> Iterator[Column]:
        return (self.describe(target, "number", n) for n, target in enumerate(self.targets))

    def statistics(self) -> Statistics:
        return self._figures.statistics()

    def reports(self) -> Iterator[str]:
        return self._figures.reports()

    def _arrange(self, positions: Mapping[str, int]) -> tuple[list[_Group], list[int]]:
        known, groups, singles = self._arranged
        if positions is known or positions == known:
            return groups, singles
        slots: dict[Any, list[int]] = {}
        for slot, target in enumerate(self.targets):
            alike = (target.missing, target.told) if target.name in positions else None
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
            spelling = self.plan.spelling
            values, bad = read_floats(grid, group.positions, spelling, first.markers, first.told)
            for slot in () if bad is None else np.flatnonzero(bad.any(axis=0)):
                rows.unreadable(bad[:, slot], group.targets[slot], "a number")  # type: ignore[index]
        else:
            assert grid is not None
            if grid.dtype.kind not in "biuf":
                raise rows.mismatch(first, grid[:, 0])
            values = grid[:, _as_slice(group.positions)]
        return without_markers(values, self.plan, first)


def _as_slice(positions: Array) -> Any:
    is_run = (np.diff(positions) == 1).all()
    return slice(positions[0], positions[-1] + 1) if is_run else positions


class Floats(Output):
    """One column in a float type."""

    def __init__(self, targets: list[Target], plan: Blueprint, room: Room) -> None:
        super().__init__(targets, plan, room)
        self.field = Field(self.target.finding.dtype or np.dtype(np.float32))
        self._figures = ColumnFigures([self.target.name], self.field.dtype)
        self._missing = self._negative = 0

    def convert(self, rows: Conversion) -> Array:
        values = narrowed(as_numbers(rows, self.target), self.field.dtype, [self.target.name], rows)
        drop_unlabeled(rows, self.target, values != values)
        return values

    def commit(self, values: Array) -> Array:
        self._figures.add(values)
        if self.target.role == "weight":
            gaps = values != values
            self._missing += int(gaps.sum())
            self._negative += int((values < 0).sum())
            return np.where(gaps, 1, values)
        return values

    def columns(self) -> list[Column]:
        return [self.describe(self.target, "number")]

    def statistics(self) -> Statistics:
        return self._figures.statistics()

    def reports(self) -> Iterator[str]:
        yield from self._figures.reports()
        if self._missing:
            yield f"{self._missing:,} rows have no weight, and were given the weight 1."
        if self._negative:
            yield f"{self._negative:,} rows have a negative weight, which was kept."


class Integers(Output):
    """One column of whole numbers or booleans, exactly. In int64, the least one marks a gap."""

    def __init__(self, targets: list[Target], plan: Blueprint, room: Room) -> None:
        super().__init__(targets, plan, room)
        self.field = Field(self.target.finding.dtype or np.dtype(np.int64))
        self._figures = ColumnFigures([self.target.name], self.field.dtype)
        self._has_gaps = "missing" in self.target.settings
        self._has_least = bool(self.target.settings.get("least"))

    def convert(self, rows: Conversion) -> Array:
        target = self.target
        dtype = self.field.dtype
        values, gaps = as_integers(rows, target, dtype)
        if not drop_unlabeled(rows, target, gaps) and gaps.any():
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
            raise InputError(
                f"Column {quote(self.target.name)} has missing values, and also {GAP}, which "
                f'marks them in int64.\nPass types={{{quote(self.target.name)}: "text"}}.'
            )
        return np.where(gaps, GAP, numbers)

    def columns(self) -> list[Column]:
        missing = GAP if self._has_gaps else None
        return [
            self.describe(self.target, "integer", missing=missing, least=self._has_least or None)
        ]

    def statistics(self) -> Statistics:
        return self._figures.statistics()


class WholeOrNot(Output):
    """Numbers that are int64 if all of them are whole, which only the last row can tell.

    From the first batch that has another, float64 bits are written in the same eight bytes, and
    `finish` rewrites the field as floats.
    """

    def __init__(self, targets: list[Target], plan: Blueprint, room: Room) -> None:
        super().__init__(targets, plan, room)
        self.field = Field(np.dtype(np.int64))
        self._floats = np.dtype(np.float32 if self.target.role == "y" else np.float64)
        self._figures = ColumnFigures([self.target.name], np.dtype(np.float64))
        self._whole_rows = 0
        self._is_whole = True
        self._changed: float | None = None

    def convert(self, rows: Conversion) -> Array:
        target = self.target
        values = as_numbers(rows, target)
        gaps = values != values
        dropped = drop_unlabeled(rows, target, gaps)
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
        self._whole_rows += len(values) * self._is_whole
        return whole if self._is_whole else floats.view(np.int64)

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
        return [self.describe(self.target, "integer" if self._is_whole else "number")]

    def statistics(self) -> Statistics:
        return self._figures.statistics()

    def reports(self) -> Iterator[str]:
        yield from self._figures.reports()
        if self._changed is not None:
            yield changed_report({self.target.name: self._changed}, self._floats.name)


def drop_unlabeled(rows: Conversion, target: Target, gaps: Array) -> bool:
    """Drop the rows at `gaps` if they lack the label and that was asked for; say whether."""
    drops = target.role == "y" and rows.plan.drop_unlabeled
    if drops and gaps.any():
        rows.dropped.append((gaps, DROPPED_UNLABELED))
    return drops


def changed_report(changed: Mapping[str, float], dtype: str) -> str:
    """What to say of columns with a value that their float type couldn't hold."""

    def exact_type(value: float) -> str:
        return "int64" if abs(value) <= 2**63 else "text" if abs(value) < 1e20 else "float64"

    name, value = next(iter(changed.items()))
    some = list(changed.items())[:8]
    entries = ", ".join(f'{quote(name)}: "{exact_type(value)}"' for name, value in some)
    others = f" and of {len(changed) - 1:,} other columns" if len(changed) > 1 else ""
    shown = f"{value:.0f}" if abs(value) < 2**53 else f"about {value:.6g}"
    return (
        f"{dtype} changes large numbers of column {quote(name)}{others}, such as {shown}. "
        f"To keep them exact, pass types={{{entries}{', ...' * (len(changed) > 8)}}}."
    )
