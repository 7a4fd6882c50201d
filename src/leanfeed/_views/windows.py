"""Windows: runs of consecutive rows. They are read where they lie, so no row is stored twice."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import repeat
from numbers import Real

import numpy as np

from leanfeed._columns import batch_form
from leanfeed._errors import InputError, quote, warn
from leanfeed._feeding import Context, ReadingList, Step
from leanfeed._order import Ints
from leanfeed._schema import Array, Batch, Column, DType, Field, Schema
from leanfeed._store import Index
from leanfeed._views.filtering import warn_of_freezing
from leanfeed._views.keys import in_pieces, keys_of, values_of
from leanfeed._views.names import find, twin, warn_if_unclear
from leanfeed._views.positions import Choice, Chosen, Indexed, Sliced, Sorted
from leanfeed._views.saving import Copy
from leanfeed._views.steps import ROLES, Around, column_of, dense
from leanfeed._views.view import Needed, Preparation, Take, View, rebuilt, then

Gap = float | str | timedelta | np.timedelta64

_SCAN_ROWS = 32_768
_MOST_SERIES = 100_000  # that are remembered, to tell whether one comes back
_UNITS = {"ms": "ms", "s": "s", "min": "m", "h": "h", "d": "D", "D": "D"}


@dataclass(frozen=True)
class Framing:
    """The arguments of `windows`."""

    length: int
    horizon: int
    stride: int
    target: str | None
    group: str | None
    time: str | None
    max_gap: Gap | None

    @property
    def span(self) -> int:
        return self.length + self.horizon


@dataclass(frozen=True)
class RowByRow(Around):
    """It still sees rows: `span` of them for each window."""

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["unfolded"] = True

    def __call__(self, batch: Batch, context: Context) -> Batch:
        keys = context.keys
        if keys is not None:
            keys = (keys[:, None] + np.arange(self.span)).ravel()
        return self.step(batch, context._replace(rows=context.rows * self.span, keys=keys))


@dataclass(frozen=True)
class Fold(Step):
    """Rows into windows of `length`, with the target's next `horizon` values as `y`."""

    length: int
    horizon: int
    target: tuple[str, int | None] | None
    row_bytes: int
    unfolded = True

    def __call__(self, batch: Batch, context: Context) -> Batch:
        span = self.length + self.horizon
        whole = {
            name: dense(v).reshape(context.rows, span, *v.shape[1:]) for name, v in batch.items()
        }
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
                columns += _twins(before, field, index, "y")
            elif "y_past" in fields:
                columns += _twins(before, "y", None, "y_past")
            steps = (self.horizon,) if self.horizon else ()
            fields["y"] = Field(dtype, (*steps, *(shape if index is None else shape[:-1])))
        return Schema(fields, tuple(columns))


def _twins(schema: Schema, field: str, index: int | None, copy: str) -> list[Column]:
    """Columns for the codes in a copy of a field, or of one of its columns."""
    coded = [column for column in schema.columns_of(field) if column.values is not None]
    if index is None:
        return [twin(column, copy, column.index) for column in coded]
    return [twin(column, copy) for column in coded if column.index == index]


class Windows(View):
    """A window at each of the `starts`. `series` is the group's name, if it has several values."""

    def __init__(self, parent: View, framing: Framing, starts: Choice, series: str | None) -> None:
        span = framing.span
        traits = replace(
            starts.traits(parent.traits),
            one_run=False,
            span=span,
            horizon=framing.horizon,
            stride=framing.stride,
            series=series,
            time=framing.time,
        )
        super().__init__(starts.count, traits, parent)
        self._framing = framing
        self._starts = starts
        schema = parent.schema
        target = find(schema, framing.target) if framing.target else None
        size = sum(field.item_bytes for field in schema.fields.values()) * span
        place = (target.field, target.index) if target else None
        self._fold = Fold(framing.length, framing.horizon, place, size)

    def described(self) -> Schema:
        return self._fold.schema(self.parents[0].schema)

    def needs(self, needed: Needed) -> Sequence[tuple[View, Needed]]:
        is_plain = needed and not {*needed} & {"y", "y_past"}
        return [(self.parents[0], needed if is_plain else None)]

    def lowered(self, read: list[ReadingList], needed: Needed) -> ReadingList:
        span = self._framing.span
        leaves = tuple(
            replace(leaf, span=span, steps=tuple(RowByRow(step, span) for step in leaf.steps))
            for leaf in read[0].leaves
        )
        rows = ReadingList(Chosen(read[0].positions, self._starts), leaves)
        if self.needs(needed)[0][1]:
            return then(rows, replace(self._fold, target=None))
        return then(rows, self._fold, needed)

    def over(self, *parents: View) -> View:
        return Windows(parents[0], self._framing, self._starts, self.traits.series)

    def source(self, name: str, found: list[View]) -> View | None:
        if name in ROLES:
            return None
        return Windows(found[0], replace(self._framing, target=None), self._starts, None)

    def preparations(self) -> tuple[Preparation, ...]:
        call = f"windows({self._framing.length}, horizon={self._framing.horizon})"
        return (Preparation("windows", call, self),)


def windows(view: View, framing: Framing) -> View:
    if view.traits.span > 1:
        raise InputError("These rows are windows already. Make longer ones from the rows instead.")
    if framing.max_gap is not None and framing.time is None:
        raise InputError("max_gap needs time=, the column in which to look for gaps.")
    for name in filter(None, (framing.target, framing.group, framing.time)):
        warn_if_unclear(view.schema, name)
    if framing.target is None and framing.horizon:
        framing = replace(framing, target="y" if "y" in view.schema.fields else "x")
    warn_of_freezing(view, "windows")
    view = rebuilt(view, _laid_out) if view.traits.sorted else view

    span = framing.span
    series = _Series()
    starts: Choice
    if view.traits.one_run and not framing.group and not framing.time:
        starts = Sliced(range(0, len(view) - span + 1, framing.stride))
    else:
        found = _starts(_breaks(view, framing, series), span, framing.stride)
        starts = Indexed(Index.of(view.store, len(view), found))
    if len(view) and not starts.count:
        warn(
            f"No {span} of these {len(view):,} rows are consecutive, so there are no windows. "
            "Rows must be in order of group and time, as after sort, and not split at random."
        )
    elif series.returns:
        warn(
            f"The rows of a value of {quote(framing.group)} lie apart in {series.returns:,} "
            "places, and no window crosses those. To have them all, sort by it and the time."
        )
    return Windows(view, framing, starts, framing.group if len(series.seen) > 1 else None)


def _laid_out(view: View) -> View | None:
    """A window is one read, so sorted rows are copied into their new order."""
    if not view.traits.sorted:
        return view
    if not (isinstance(view, Take) and isinstance(view.choice, Sorted)):
        return None
    if view.traits.random_maps:
        raise InputError(
            "Windows of sorted rows are read from a copy, in which a random map would give the "
            "same in every epoch.\nCall that map after sort."
        )
    return Copy(view)


class _Series:
    """The groups that have come, and how often one came back after another."""

    def __init__(self) -> None:
        self.seen: set[int] = set()
        self.returns = 0

    def add(self, keys: Ints) -> None:
        """`keys` starts with the last one of the piece before."""
        self.seen.add(int(keys[0]))
        for key in keys[1:][keys[1:] != keys[:-1]].tolist():
            if key in self.seen:
                self.returns += 1
            elif len(self.seen) < _MOST_SERIES:
                self.seen.add(key)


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


def _breaks(view: View, framing: Framing, series: _Series) -> Iterator[Array]:
    group = framing.group
    time = framing.time
    max_gap = framing.max_gap
    groups = _with_previous(keys_of(view, group)) if group else repeat(None)
    times = _with_previous(values_of(view, time)) if time else repeat(None)
    backwards = 0
    for rows, keys, moments in zip(_with_previous(_addresses(view)), groups, times, strict=False):
        broken = np.diff(rows) != 1
        if keys is not None:
            broken |= keys[1:] != keys[:-1]
            series.add(keys)
        if moments is not None:
            later = moments[1:] >= moments[:-1]  # false for a missing time too
            backwards += int((~later & ~broken).sum())
            broken |= ~later
            if max_gap is not None:
                broken |= np.diff(moments) > gap_in(max_gap, moments.dtype, time, "max_gap")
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
    previous = None
    for piece in in_pieces(arrays, _SCAN_ROWS):
        yield np.concatenate([piece[:1] if previous is None else previous, piece])
        previous = piece[-1:]


def gap_in(gap: Gap, dtype: DType, time: str | None, option: str) -> Array:
    """An option's length of time, in a form that goes with the values of the column `time`."""
    if dtype.kind not in "Mm":
        if isinstance(gap, Real) and float(gap) >= 0:
            return np.asarray(gap)
        raise InputError(f"{quote(time)} holds numbers, so {option} must be a number, from 0.")
    if isinstance(gap, timedelta | np.timedelta64):
        return np.asarray(np.timedelta64(gap))
    if isinstance(gap, str) and (match := re.fullmatch(r"(\d+)\s*(ms|s|min|h|[dD])", gap)):
        return np.array(int(match[1]), f"m8[{_UNITS[match[2]]}]")
    raise InputError(
        f"{quote(time)} holds times, so {option} must be a timedelta, or text such as "
        '"30s", "5min", "1h" or "2d".'
    )
