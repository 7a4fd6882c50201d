"""Windows: runs of consecutive rows. They are read where they lie, so no row is stored twice."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import repeat
from numbers import Real
from typing import Any

import numpy as np

from leanfeed._errors import InputError, quote, warn
from leanfeed._feeding import Context, ReadingList, Step, batch_form
from leanfeed._order import Ints
from leanfeed._schema import Array, Batch, Field, Schema
from leanfeed._views.positions import Sliced, is_one_run
from leanfeed._views.splitting import keys_of, values_of
from leanfeed._views.steps import column_of, place_of
from leanfeed._views.view import View

_SCAN_ROWS = 32_768


@dataclass(frozen=True)
class RowByRow(Step):
    """An earlier view's step, which still sees rows: `span` of them for each window."""

    step: Step
    span: int

    def __post_init__(self) -> None:
        step = self.step
        span = self.span
        vars(self).update(thread_rows=step.thread_rows / span, row_bytes=step.row_bytes * span)

    def __call__(self, batch: Batch, context: Context) -> Batch:
        return self.step(batch, context._replace(rows=context.rows * self.span))


@dataclass(frozen=True)
class Fold(Step):
    """Rows into windows of `length`, with the target's next `horizon` values as `y`."""

    length: int
    horizon: int
    target: tuple[str, int | None] | None
    row_bytes: int

    def __call__(self, batch: Batch, context: Context) -> Batch:
        span = self.length + self.horizon
        whole = {name: v.reshape(context.rows, span, *v.shape[1:]) for name, v in batch.items()}
        folded = {name: np.ascontiguousarray(v[:, : self.length]) for name, v in whole.items()}
        if "weight" in whole:
            folded["weight"] = whole["weight"][:, -1].copy()
        if self.target:
            field, index = self.target
            ahead = whole[field][:, self.length :] if self.horizon else whole[field][:, -1]
            if "y" in folded and (self.horizon or field != "y"):
                folded["y_past"] = folded["y"]
            folded["y"] = np.array(ahead) if index is None else column_of(ahead, index)
        return folded

    def schema(self, before: Schema) -> Schema:
        forms = {name: batch_form(field) for name, field in before.fields.items()}
        fields = {
            name: Field(dtype, (self.length, *shape)) for name, (dtype, shape) in forms.items()
        }
        columns = list(before.columns)
        if "weight" in fields:
            fields["weight"] = before.fields["weight"]
        if self.target:
            field, index = self.target
            dtype, shape = forms[field]
            if "y" in fields and (self.horizon or field != "y"):
                fields["y_past"] = fields["y"]
            if field != "y":
                columns = [replace(c, field="y_past") if c.field == "y" else c for c in columns]
            steps = (self.horizon,) if self.horizon else ()
            fields["y"] = Field(dtype, (*steps, *(shape if index is None else shape[:-1])))
        return Schema(fields, tuple(columns))


def windows(
    view: View,
    length: int,
    horizon: int,
    stride: int,
    target: str | None,
    group: str | None,
    time: str | None,
    max_gap: Any,
) -> View:
    if view.rows.leaves[0].span > 1:
        raise InputError("These rows are windows already. Make longer ones from the rows instead.")
    if max_gap is not None and time is None:
        raise InputError("max_gap needs time=, the column in which to look for gaps.")
    schema = view.schema
    span = length + horizon
    if target is None and horizon:
        target = "y" if "y" in schema.fields else "x"
    size = sum(field.item_bytes for field in schema.fields.values()) * span
    fold = Fold(length, horizon, place_of(schema, target) if target else None, size)

    if is_one_run(view.rows.positions) and not group and not time:
        starts = view.at(Sliced(view.rows.positions, range(0, len(view) - span + 1, stride)))
    else:
        starts = view.only(_starts(_breaks(view, group, time, max_gap), span, stride))
    if len(view) and not len(starts):
        warn(
            f"No {span} of these {len(view):,} rows are consecutive, so there are no windows. "
            "Rows must be stored in order of group and time, and not split at random."
        )
    leaves = tuple(
        replace(leaf, span=span, steps=tuple(RowByRow(step, span) for step in leaf.steps))
        for leaf in view.rows.leaves
    )
    spanning = View(ReadingList(starts.rows.positions, leaves), schema, overlapping=stride < span)
    return spanning.then(fold, fold.schema(schema))


def _starts(breaks: Iterator[Array], span: int, stride: int) -> Iterator[Ints]:
    """Where windows start, given which rows don't continue the one before."""
    done = run_start = 0
    for broken in breaks:
        positions = np.arange(done, done + len(broken))
        run_starts = np.maximum.accumulate(np.where(broken, positions, run_start))
        into_run = positions - (span - 1) - run_starts
        yield positions[(into_run >= 0) & (into_run % stride == 0)] - (span - 1)
        done = done + len(broken)
        run_start = run_starts[-1]


def _breaks(view: View, group: str | None, time: str | None, max_gap: Any) -> Iterator[Array]:
    groups = _with_previous(keys_of(view, group)) if group else repeat(None)
    times = _with_previous(values_of(view, time)) if time else repeat(None)
    backwards = 0
    for rows, keys, moments in zip(_with_previous(_addresses(view)), groups, times, strict=False):
        broken = np.diff(rows) != 1
        if keys is not None:
            broken |= keys[1:] != keys[:-1]
        if moments is not None:
            later = moments[1:] >= moments[:-1]  # false for a missing time too
            backwards += int((~later & ~broken).sum())
            broken |= ~later
            if max_gap is not None:
                broken |= np.diff(moments) > _gap(max_gap, moments.dtype, time)
        yield broken
    if backwards:
        warn(
            f"{quote(time)} goes back or is missing at {backwards:,} rows; no window crosses them."
        )


def _addresses(view: View) -> Iterator[Ints]:
    """Numbers that rise by one just where a row follows its neighbour in the same store."""
    for start in range(0, len(view), _SCAN_ROWS):
        addresses = np.arange(start, min(start + _SCAN_ROWS, len(view)))
        for leaf, rows, places in view.rows.locate(addresses, 0):
            addresses[places] = (leaf << 41) + rows
        yield addresses


def _with_previous(arrays: Iterator[Array]) -> Iterator[Array]:
    """The same values in pieces of one size, each with the value before it in front."""
    held: list[Array] = []
    for array in arrays:
        held += [array] if held else [array[:1], array]
        while sum(map(len, held)) > _SCAN_ROWS:
            whole = np.concatenate(held)
            yield whole[: _SCAN_ROWS + 1]
            held = [whole[_SCAN_ROWS:]]
    if sum(map(len, held)) > 1:
        yield np.concatenate(held)


def _gap(max_gap: Any, dtype: np.dtype[Any], time: str | None) -> Any:
    if dtype.kind not in "Mm":
        if isinstance(max_gap, Real):
            return max_gap
        raise InputError(f"{quote(time)} holds numbers, so max_gap must be a number.")
    if isinstance(max_gap, timedelta | np.timedelta64):
        return np.timedelta64(max_gap)
    if isinstance(max_gap, str) and (match := re.fullmatch(r"(\d+)\s*(ms|s|min|h|[dD])", max_gap)):
        unit: Any = {"min": "m", "d": "D"}.get(match[2], match[2])
        return np.timedelta64(int(match[1]), unit)
    raise InputError(
        f"{quote(time)} holds times, so max_gap must be a timedelta, or text such as "
        '"30s", "5min", "1h" or "2d".'
    )
