"""Where the rows of some steps lie, and what each step will take, without reading any values."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from leanfeed._columns.forms import Sequences
from leanfeed._feeding.budget import Costs, Demand
from leanfeed._feeding.rows import Run
from leanfeed._order import Ints, Steps, in_order
from leanfeed._store import Reader, Store
from leanfeed._system import FORESIGHT_SECONDS

_FORESEEN_ROWS = 8192  # at a time


class _RaggedRuns(NamedTuple):
    """Runs of one ragged field's values in a store, and the row of its portion that each is."""

    store: Store
    firsts: Ints
    lengths: Ints
    rows: Ints


@dataclass
class Located:
    """One layout's positions in a wave, with `bounds` and the runs' `places` counted in them."""

    layout: int
    positions: Ints
    runs: list[Run]
    bounds: Ints
    values: dict[str, list[_RaggedRuns]] = field(default_factory=dict)
    lengths: dict[str, Ints] = field(default_factory=dict)


class FoundSteps(NamedTuple):
    """`groups` has an entry for each position; `read` and `made` a `Demand`'s for each step."""

    steps: Steps
    runs: list[Run]
    bounds: Ints
    groups: Ints | None
    by_layout: list[Located]
    read: Ints
    made: Ints


class Locator:
    def __init__(self, costs: Costs, reader: Reader, epoch: int) -> None:
        self._costs = costs
        self._rows = costs.rows
        self._layouts = costs.layouts
        self._reader = reader
        self._epoch = epoch

    def locate(self, numbers: range) -> FoundSteps:
        steps = self._costs.schedule.take(numbers)
        runs = self._rows.locate(steps.positions, self._epoch)
        bounds = np.concatenate([[0], np.cumsum(steps.sizes)])
        groups = None
        located = [Located(0, steps.positions, runs, bounds)]
        if len(self._costs.layout_of) > 1:
            _, group_of = self._rows.grouping
            groups = by_position(runs, lambda run: group_of[run.leaf])
            located = self._by_layout(runs, groups, steps)
        for it in located:
            self._find_ragged(it, steps.pieces)
        read, made = self._demands(located, len(numbers))
        return FoundSteps(steps, runs, bounds, groups, located, read, made)

    def largest_row(self, found: FoundSteps, step: int) -> int:
        """Its position. `step` counts from the first that was found."""
        return max(self._largest(it, step) for it in found.by_layout)[1]

    def foresee(self) -> tuple[Demand, int | None]:
        """The most that any step will take, and the largest row of the largest one that was seen.

        What can't be seen in a few seconds, or on this rank, is taken from the manifests.
        """
        costs = self._costs
        options = costs.options
        if not any(layout.forms for layout in self._layouts):
            return costs.usual, None
        if costs.remote or options.counts_lengths:
            return costs.worst, None
        demand = costs.worst if options.rotates or options.share.of > 1 else costs.usual
        largest = 0
        position = None
        deadline = time.monotonic() + FORESIGHT_SECONDS
        count = max(_FORESEEN_ROWS // max(costs.schedule.most_rows, 1), 1)
        left = range(costs.schedule.steps)
        while left and time.monotonic() < deadline:
            found = self.locate(left[:count])
            left = left[count:]
            demand |= Demand(int(found.read.max()), int(found.made.max()))
            sizes = found.read + found.made
            if sizes.max() > largest:
                largest = sizes.max()
                position = self.largest_row(found, int(sizes.argmax()))
        if options.shuffle:  # other epochs put other rows together
            read = min(demand.read * 5 // 4, costs.worst.read)
            made = min(demand.made * 5 // 4, costs.worst.made)
            demand |= Demand(read, made)
        if left:
            demand |= costs.worst
        return demand, position

    def _by_layout(self, runs: list[Run], groups: Ints, steps: Steps) -> list[Located]:
        """Part a wave's positions by layout, and within each step put a group's together."""
        layout_of = self._costs.layout_of
        count = len(steps.sizes)
        keys = np.array(layout_of)[groups] * count
        keys += np.repeat(np.arange(count), steps.sizes)
        keys, order = in_order(keys * len(layout_of) + groups)
        sorted_place = np.empty_like(order)
        sorted_place[order] = np.arange(len(order))

        located = []
        firsts = []
        for layout in range(len(self._layouts)):
            first_keys = (layout * count + np.arange(count + 1)) * len(layout_of)
            bounds = np.searchsorted(keys, first_keys)
            positions = steps.positions[order[bounds[0] : bounds[-1]]]
            located.append(Located(layout, positions, [], bounds - bounds[0]))
            firsts.append(bounds[0])
        _, group_of = self._rows.grouping
        for leaf, rows, places in runs:
            layout = layout_of[group_of[leaf]]
            located[layout].runs.append(Run(leaf, rows, sorted_place[places] - firsts[layout]))
        return located

    def _find_ragged(self, located: Located, pieces: Ints | None) -> None:
        layout = self._layouts[located.layout]
        span = layout.span
        for name, form in layout.forms.items():
            located.values[name] = []
            located.lengths[name] = np.empty(len(located.positions) * span, np.int64)
            for leaf, rows, places in located.runs:
                if span > 1:
                    rows, order = in_order((rows[:, None] + np.arange(span)).ravel())
                    places = (places[:, None] * span + np.arange(span)).ravel()[order]
                store = self._rows.leaves[leaf].store
                firsts, lengths = self._reader.bounds(store, name, rows)
                if pieces is not None and isinstance(form, Sequences) and form.padding.splits:
                    firsts, lengths = form.trimmed(firsts, lengths, pieces[places])
                    firsts, order = in_order(firsts)
                    lengths = lengths[order]
                    places = places[order]
                located.values[name].append(_RaggedRuns(store, firsts, lengths, places))
                located.lengths[name][places] = lengths

    def _demands(self, located: list[Located], steps: int) -> tuple[Ints, Ints]:
        """What each step takes in ragged values, and in what is made of them."""
        read = np.zeros(steps, np.int64)
        made = np.zeros(steps, np.int64)
        for layout, it in zip(self._layouts, located, strict=True):
            if not (layout.forms and len(it.positions)):
                continue
            rows = np.diff(it.bounds) * layout.span
            some = rows > 0
            starts = it.bounds[:-1][some] * layout.span
            for name, form in layout.forms.items():
                items = np.add.reduceat(it.lengths[name], starts)
                longest = np.maximum.reduceat(it.lengths[name], starts)
                read[some] += items * form.field.item_bytes
                made[some] += form.cost(rows[some], items, longest)
        return read, made * self._costs.copies + self._costs.extras

    def _largest(self, located: Located, step: int) -> tuple[int, int]:
        """The size and the position of a layout's largest row in a step."""
        layout = self._layouts[located.layout]
        start, stop = located.bounds[step : step + 2]
        if start == stop:
            return -1, 0
        sizes = np.zeros(stop - start, np.int64)
        for name, lengths in located.lengths.items():
            items = lengths.reshape(-1, layout.span)[start:stop].sum(axis=1)
            sizes += items * layout.fields[name].item_bytes
        return int(sizes.max()), int(located.positions[start + sizes.argmax()])


def by_position(runs: list[Run], value: Callable[[Run], Ints | int]) -> Ints:
    values = np.empty(sum(len(run.rows) for run in runs), np.int64)
    for run in runs:
        values[run.places] = value(run)
    return values
