"""How a feed spends its budget. The same arithmetic sizes the buffers and answers `plan()`."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from leanfeed._feeding.forms import forms_for
from leanfeed._feeding.options import FeedOptions
from leanfeed._feeding.rows import ReadingList
from leanfeed._files import REMOTE_BYTES
from leanfeed._kernels.scatter import SCRATCH_BYTES
from leanfeed._order import Schedule
from leanfeed._system import MB, format_size, memory_limit, too_small

DEFAULT_BUDGET = 128 * MB

_BASE_BYTES = 3 * MB  # code that is paged in, and the allocator's slack
_THREAD_BYTES = SCRATCH_BYTES + 150_000
_DIRECT_THREADS = 16  # they mostly wait, and a disk needs that many requests to be kept busy
_PART_BYTES = 600  # the Python objects that stand for one file
_LEASE_BYTES = 200
_PLANNING_BYTES = 44  # for each row of the wave being planned: positions, places and slots
_PLANNED_BYTES = 16  # what a row holds of those until it has been read
_BOUNDS_BYTES = 28  # and of either, for each of its ragged fields
_SEQUENTIAL_WAVE_BYTES = 4 * MB
_MOST_WAVE_BYTES = 512 * MB
_MOST_WAVE_ROWS = 1 << 21
_FIRST_WAVE_ROWS = 1 << 11  # so that the first batch is quick even from a cold disk


class Demand(NamedTuple):
    """What one step takes in ragged values as they are read, and then in what is made of them."""

    read: int = 0
    made: int = 0

    def __or__(self, other: "Demand") -> "Demand":
        return Demand(max(self.read, other.read), max(self.made, other.made))


@dataclass(frozen=True)
class FeedPlan:
    """What a feed will add to the process's memory, in bytes. Made by `Feed.plan`; print it.

    Attributes:
        peak: The most that a pass adds, which is the sum of `parts`.
        parts: What it goes to: `read-ahead`, `kept`, `batches`, `order` and `overhead`.
        least: The smallest `memory` that would do.
        reads: How often an epoch reads each byte of its rows, on average.
    """

    __module__ = "leanfeed"

    peak: int
    parts: Mapping[str, int]
    least: int
    reads: float

    def __str__(self) -> str:
        lines = [f"Peak memory: {format_size(self.peak)} (least budget: {format_size(self.least)})"]
        lines += [f"  {name:<12}{format_size(size):>9}" for name, size in self.parts.items()]
        return "\n".join([*lines, f"Each byte is read about {self.reads:.2g} times an epoch."])


@dataclass(frozen=True)
class Allowance:
    """A wave is some steps that are read together. `waves` of them exist at once."""

    plan: FeedPlan
    waves: int
    wave_steps: int
    first_wave_steps: int
    wave_values: int
    """Bytes of ragged values in one wave."""
    made: int
    """Bytes for making one batch."""
    ahead: int
    """Bytes of batches that threads may finish before they are asked for."""
    keep: frozenset[str]
    direct: frozenset[str]
    """The fields to read past the page cache."""
    read_threads: int


class Costs:
    """What a feed's steps take, as far as the stores' manifests tell."""

    def __init__(self, rows: ReadingList, options: FeedOptions, schedule: Schedule) -> None:
        self._rows = rows
        self._options = options
        self._schedule = schedule
        groups, numbers = rows.grouping
        most = schedule.most_rows
        usual = schedule.usual_rows
        self.forms = forms = [forms_for(group.fields, options) for group in groups]
        steps = [*rows.shared_steps, *(step for group in groups for step in group.steps)]
        every_form = [form for by_name in forms for form in by_name.values()]
        self.threaded = any(most >= step.thread_rows for step in steps)
        self.threaded |= any(form.threaded for form in every_form)

        sizes = [g.span * f.item_bytes for g in groups for f in g.fields.values() if not f.ragged]
        self.fixed = sum(most * size + _LEASE_BYTES for size in sizes)
        self.extras = most * (16 + sum(step.row_bytes for step in steps))
        self.extras += (len(groups) > 1 or bool(options.padding.pack_length)) * 2 * self.fixed
        self.copies = 2 if len(groups) > 1 else 1  # groups are made, and then merged
        bounds = max(g.span * len(f) for g, f in zip(groups, forms, strict=True)) * _BOUNDS_BYTES
        self._planning = usual * (_PLANNING_BYTES + rows.positions.row_bytes + bounds)
        self._planned = usual * (_PLANNED_BYTES + bounds) + _LEASE_BYTES

        self.usual = self.worst = Demand(0, self.extras)
        for leaf, number in zip(rows.leaves, numbers, strict=True):
            read = 0
            made = 0
            most_read = 0
            most_made = 0
            for name, form in forms[number].items():
                mean = leaf.store.items(name) / max(leaf.store.rows, 1)
                longest = leaf.store.longest(name)
                count = most * leaf.span
                items = math.ceil(usual * leaf.span * mean)
                most_items = min(count * longest, math.ceil(1.5 * count * mean) + longest)
                read += items * form.field.item_bytes
                made += int(form.cost(usual * leaf.span, items, math.ceil(mean)))
                most_read += most_items * form.field.item_bytes
                most_made += int(form.cost(count, most_items, longest))
            self.usual |= Demand(read, made * self.copies + self.extras)
            self.worst |= Demand(most_read, most_made * self.copies + self.extras)

        files = sum(len(s.manifest.parts) * len(s.schema.fields) for s in rows.stores)
        self._remote = any(store.folder.remote for store in rows.stores)
        self.overhead = (
            _BASE_BYTES
            + _THREAD_BYTES * (options.threads * (1 + self.threaded) + 1)
            + _PART_BYTES * files
            + schedule.working_bytes
            + sum({type(form): form.import_bytes for form in every_form}.values())
            + REMOTE_BYTES * self._remote
        )

    def least(self, demand: Demand) -> int:
        """One step being read and made, while the caller still holds the last."""
        held = self.fixed + demand.made
        return self.overhead + self._planning + self._planned + demand.read + 2 * held

    def allow(self, budget: int | None, demand: Demand, what: str) -> Allowance:
        """Share a budget out, with room for at least `demand` in every step."""
        demand |= self.usual
        least = self.least(demand)
        schedule = self._schedule
        if budget is not None and budget < least:
            raise too_small(what, least, budget, instead=self._instead())
        spare = (budget or max(DEFAULT_BUDGET, 2 * least)) - least

        made = demand.made + min(
            max(self.worst.made, demand.made * 5 // 4) - demand.made, spare // 8
        )
        spare -= 2 * (made - demand.made)
        ahead = 0
        if self.threaded:
            wanted = 2 * self._options.threads * max(made + self.fixed + demand.read, MB)
            ahead = min(wanted, spare // 3)
        # Each thread's allocator keeps what that thread held at its own peak.
        spare -= (making_ahead := ahead * 3 // 2)
        direct = frozenset(self._beyond_the_cache(least + spare) if spare > 32 * MB else ())
        threads = max(self._options.threads, _DIRECT_THREADS * bool(direct))
        spare -= (more_threads := (threads - self._options.threads) * _THREAD_BYTES)
        keep = self._keep(spare)
        spare -= keep.total()

        values = demand.read * 21 // 20
        per_step = self.fixed + values + self._planned
        room = spare + self.fixed + demand.read + self._planned + self._planning
        waves = 2
        steps = self._wave_steps(room // (2 * per_step + self._planning), per_step, keep)
        if steps == 0:
            waves = 1
            steps = 1
            values = demand.read + min(spare, self.worst.read)
        else:  # a wave of few steps strays far from the mean
            left = room - steps * (2 * per_step + self._planning)
            values = steps * values + min(left // 2, self.worst.read)

        in_flight = min(waves * steps, schedule.steps)
        parts = {
            "read-ahead": in_flight * self.fixed + min(waves, schedule.steps) * values,
            "kept": keep.total(),
            "batches": (schedule.steps > in_flight) * self.fixed + 2 * made + making_ahead,
            "order": in_flight * self._planned + steps * self._planning,
            "overhead": self.overhead + more_threads,
        }
        plan = FeedPlan(sum(parts.values()), parts, least, self._reads(steps, keep))
        first = min(steps, max(schedule.window, _FIRST_WAVE_ROWS // max(schedule.usual_rows, 1), 1))
        return Allowance(
            plan, waves, steps, first, values, made, ahead, frozenset(keep), direct, threads
        )

    def _stored(self) -> Counter[str]:
        names = {name for leaf in self._rows.leaves for name in leaf.names}
        sizes: Counter[str] = Counter()
        for store in self._rows.stores:
            sizes.update({name: store.bytes_of(name) for name in names & {*store.schema.fields}})
        return sizes

    def _beyond_the_cache(self, budget: int) -> set[str]:
        """Fields whose reads would miss the page cache, which costs more to fill than to skip."""
        sizes = self._stored()
        stored_rows = sum(store.rows for store in self._rows.stores)
        size = sizes.total() * min(len(self._rows) / max(stored_rows, 1), 1)
        if self._remote or not self._schedule.scattered or size < budget:
            return set()
        if size <= 2 * (memory_limit() - budget):
            return set()
        return sizes.keys() - _narrowest(sizes, sizes.total() // 8)  # the cache reads those ahead

    def _keep(self, spare: int) -> Counter[str]:
        """The fields to read once and keep: all if they fit, or else the narrow ones."""
        sizes = self._stored()
        ranks = self._options.share.of
        stored_rows = sum(store.rows for store in self._rows.stores)
        if self._remote or self._options.once or len(self._rows) * 16 < stored_rows:
            return Counter()
        # A rank that kept much would read the other ranks' shares too.
        if ranks == 1 and sizes.total() <= spare - min(spare // 3, 48 * MB):
            return sizes
        return _narrowest(sizes, min(spare // 8, sizes.total() // (16 * ranks)))

    def _wave_steps(self, affordable: int, per_step: int, keep: Counter[str]) -> int:
        schedule = self._schedule
        worthwhile = _MOST_WAVE_BYTES
        if not schedule.scattered or len(keep) == len(self._stored()):
            worthwhile = _SEQUENTIAL_WAVE_BYTES
        most = min(worthwhile // per_step, _MOST_WAVE_ROWS // max(schedule.usual_rows, 1))
        steps = min(affordable, max(most, 1))
        if steps >= schedule.window:
            steps -= steps % schedule.window
        return min(steps, max(schedule.steps, 1))

    def _reads(self, steps: int, keep: Counter[str]) -> float:
        """A wave shorter than a window reads between its rows, if they are narrow."""
        sizes = self._stored()
        rows = max(sum(store.rows for store in self._rows.stores), 1)
        sparseness = max(self._schedule.window / steps, 1)
        total = float(keep.total())
        for name, size in sizes.items():
            if name not in keep:
                total += size * (sparseness if sparseness * size / rows <= 4096 else 1)
        return total / max(sizes.total(), 1)

    def _instead(self) -> str:
        dense = any(f.kind == "sparse" for leaf in self._rows.leaves for f in leaf.fields.values())
        if dense and not self._options.sparse:
            return "Pass sparse=True"
        if self._options.tokens:
            return "Use fewer tokens"
        return "Use a smaller batch_size" if self._schedule.most_rows > 1 else ""


def _narrowest(sizes: Counter[str], room: int) -> Counter[str]:
    """The smallest fields, as many as fit together."""
    chosen = Counter[str]()
    for name, size in reversed(sizes.most_common()):
        if chosen.total() + size <= room:
            chosen[name] = size
    return chosen
