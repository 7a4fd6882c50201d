"""How a feed spends its budget. The same arithmetic sizes the buffers and answers `plan()`."""

import math
from collections import Counter
from dataclasses import dataclass
from heapq import nlargest
from typing import NamedTuple

from leanfeed._columns import field_type
from leanfeed._columns.forms import Sequences
from leanfeed._errors import BudgetError
from leanfeed._feeding.layouts import RowLayout, layouts_of
from leanfeed._feeding.options import FeedOptions
from leanfeed._feeding.plan import FeedPlan
from leanfeed._feeding.rows import ReadingList, Step
from leanfeed._files import FETCHING_BYTES, REMOTE_BYTES
from leanfeed._kernels.scatter import SCRATCH_BYTES
from leanfeed._order import Schedule
from leanfeed._store import OPEN_FILES, Store
from leanfeed._system import MB, memory_limit, too_small

DEFAULT_BUDGET = 128 * MB

_BASE_BYTES = 3 * MB  # code that is paged in, and the allocator's slack
_HUGE_PAGE_BYTES = 2 << 20  # by which a large buffer can be rounded up
_THREAD_BYTES = SCRATCH_BYTES + 150_000
_DIRECT_THREADS = 16  # they mostly wait, and a disk needs that many requests to be kept busy
_PART_BYTES = 600  # the Python objects that stand for one file
_OPEN_FILE_BYTES = 900  # and more, for as long as it is open
_FETCHED_FILE_BYTES = 3000
_LEAF_BYTES = 4000  # and those that read one more leaf
_LEASE_BYTES = 200
_FORKED_BYTES = 16 * MB  # the pages that a worker comes to have for itself
_STARTED_BYTES = 60 * MB  # a new Python with NumPy and us
_PLANNING_BYTES = 44  # for each row of the wave being planned: positions, places and slots
_GROUPING_BYTES = 48  # and for sorting them by group
_SPLITTING_BYTES = 120  # and for finding their pieces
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
    helpers: int
    """Threads that join in on the rows of a batch."""
    keep: frozenset[str]
    direct: frozenset[str]
    """The fields to read past the page cache."""
    read_threads: int


class Costs:
    """What a feed's steps take, as far as the stores' manifests tell."""

    def __init__(self, rows: ReadingList, options: FeedOptions, schedule: Schedule) -> None:
        self.rows = rows
        self.options = options
        self.schedule = schedule
        groups, group_of = rows.grouping
        most = schedule.most_rows
        self.layouts, self.layout_of = layouts_of(rows, options)
        self.remote = any(store.is_fetched for store in rows.stores)
        self._stored = _bytes_by_field(rows)
        self._stored_rows = max(sum(store.rows for store in rows.stores), 1)

        forms = [form for layout in self.layouts for form in layout.forms.values()]
        steps = [*rows.shared_steps, *(step for group in groups for step in group.steps)]
        has_slow_steps = any(most >= step.thread_rows for step in steps)
        slow_forms = [form for form in forms if form.threaded]
        self.threaded = has_slow_steps or bool(slow_forms)
        if options.workers or rows.draws_globally:
            self.threaded = options.workers > 0
        self.makers = options.workers or options.threads
        self._helper_bytes = 0
        """Where a batch's work can be shared out, which takes less than a batch for each thread."""
        if self.threaded and not (has_slow_steps or options.workers) and most >= self.makers:
            sizes = [form.helper_bytes for form in slow_forms]
            self._helper_bytes = _THREAD_BYTES + max(sizes) * 3 // 2 if all(sizes) else 0
        self.forks = options.workers > 0 and _can_fork(steps)
        self.needs_keys = options.row_numbers or options.imaging.is_random or rows.by_row

        slots = [
            (most * layout.span, layout.fields[name], it)
            for layout in self.layouts
            for name, it in layout.slots.items()
        ]
        self.fixed = sum(count * it.stride + _LEASE_BYTES for count, _, it in slots)
        """What a step's fields of fixed shape take in a wave."""
        unpacked = sum(count * field.item_bytes for count, field, it in slots if it.is_packed)
        # One group after another is made, and then merged into the batch.
        self.copies = min(len(groups), 2)
        own_bytes = nlargest(2, (sum(step.row_bytes for step in it.steps) for it in groups))
        self.extras = most * (16 + sum(own_bytes) + sum(it.row_bytes for it in rows.shared_steps))
        self.extras += unpacked
        if len(groups) > 1 or options.padding.pack_length:
            self.extras += 2 * sum(count * field.item_bytes for count, field, _ in slots)

        bounds = max(layout.span * len(layout.forms) for layout in self.layouts) * _BOUNDS_BYTES
        planning = _PLANNING_BYTES + rows.positions.row_bytes + bounds
        if options.padding.splits:
            planning += _SPLITTING_BYTES
        if len(groups) > 1:
            planning += _GROUPING_BYTES
        self._planning = schedule.usual_rows * planning
        self._planned = schedule.usual_rows * (_PLANNED_BYTES + bounds) + _LEASE_BYTES

        self.usual = self.worst = Demand(0, self.extras)
        layout_of = (self.layout_of[group] for group in group_of)
        for store, layout in set(zip((leaf.store for leaf in rows.leaves), layout_of, strict=True)):
            self._count_in(store, self.layouts[layout])

        files = sum(len(s.manifest.parts) * len(s.schema.fields) for s in rows.stores)
        threads = 2 * options.threads if self.threaded else options.threads
        self.overhead = (
            _BASE_BYTES
            + _THREAD_BYTES * (threads + 1)
            + _PART_BYTES * files
            + (_FETCHED_FILE_BYTES if self.remote else _OPEN_FILE_BYTES) * min(files, OPEN_FILES)
            + sum(it.plan_bytes for _, _, it in slots)
            + _LEAF_BYTES * (len(rows.leaves) - 1)
            + min(self.fixed // 8, _HUGE_PAGE_BYTES)
            + schedule.working_bytes
            + sum({type(form): form.import_bytes for form in forms}.values())
        )
        if any(store.folder.remote for store in rows.stores):
            self.overhead += REMOTE_BYTES
        elif self.remote:
            self.overhead += FETCHING_BYTES

    def _count_in(self, store: Store, layout: RowLayout) -> None:
        """Raise the usual and the worst demand to those of a step of this store's rows."""
        usual_rows = self.schedule.usual_rows * layout.span
        most_rows = self.schedule.most_rows * layout.span
        read = made = most_read = most_made = 0
        for name, form in layout.forms.items():
            mean = store.items(name) / max(store.rows, 1)
            longest = store.longest(name)
            if isinstance(form, Sequences) and form.padding.splits:
                longest = min(longest, form.padding.pack_length or form.padding.max_length or 0)
                mean = min(mean, longest)
            items = math.ceil(usual_rows * mean)
            most_items = min(most_rows * longest, math.ceil(1.5 * most_rows * mean) + longest)
            read += items * form.field.item_bytes
            made += int(form.cost(usual_rows, items, math.ceil(mean)))
            most_read += most_items * form.field.item_bytes
            most_made += int(form.cost(most_rows, most_items, longest))
        self.usual |= Demand(read, made * self.copies + self.extras)
        self.worst |= Demand(most_read, most_made * self.copies + self.extras)

    def least(self, demand: Demand) -> int:
        """One step being read and made, while the caller still holds the last."""
        held = self.fixed + demand.made
        return (
            self.overhead
            + self._planning
            + self._planned
            + demand.read
            + 2 * held
            + self._crew_bytes(demand)
        )

    def _crew_bytes(self, demand: Demand) -> int:
        """Each worker holds a step and makes its batch, and then that batch waits here."""
        process = _FORKED_BYTES if self.forks else _STARTED_BYTES
        return self.options.workers * (process + 2 * (self.fixed + demand.read + demand.made))

    def refusal(self, what: str, needed: int) -> BudgetError:
        return too_small(what, needed, self.options.memory or 0, instead=self._instead())

    def allow(self, demand: Demand) -> Allowance:
        """Share the budget out, with room for at least `demand` in every step. That must fit."""
        demand |= self.usual
        least = self.least(demand)
        schedule = self.schedule
        spare = (self.options.memory or self._default_budget(demand)) - least

        most_made = max(self.worst.made, demand.made * 5 // 4)
        made = min(most_made, demand.made + spare // 8)
        spare -= 2 * (made - demand.made)
        each = self._batch_bytes(demand._replace(made=made))
        ahead = helpers = 0
        if self._prefers_helpers(each):
            helpers = min(self.makers - 1, spare // self._helper_bytes)
            spare -= helpers * self._helper_bytes
            ahead = min(each * 3 // 2, spare // 2)
        elif self.threaded:
            # One for each thread comes before longer reads, and a second only beside them.
            ahead = min(
                2 * self.makers * each, max(spare // 3, min(self.makers * each, spare // 2))
            )
        making_ahead = ahead * 3 // 2  # each thread's allocator keeps what it held at its own peak
        spare -= making_ahead
        direct = frozenset(self._beyond_the_cache(least + spare) if spare > 32 * MB else ())
        threads = max(self.options.threads, _DIRECT_THREADS) if direct else self.options.threads
        more_threads = (threads - self.options.threads) * _THREAD_BYTES
        spare -= more_threads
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
        last_batch = self.fixed if schedule.steps > in_flight else 0  # which the caller still holds
        parts = {
            "read-ahead": in_flight * self.fixed + min(waves, schedule.steps) * values,
            "kept": keep.total(),
            "batches": last_batch + 2 * made + making_ahead + helpers * self._helper_bytes,
            "order": in_flight * self._planned + steps * self._planning,
            "overhead": self.overhead + more_threads,
        }
        if self.options.workers:
            parts["workers"] = self._crew_bytes(demand)
            ahead += self.options.workers * (self.fixed + demand.read + demand.made)
        plan = FeedPlan(sum(parts.values()), parts, least, self._reads(steps, keep))
        first = min(steps, max(schedule.window, _FIRST_WAVE_ROWS // max(schedule.usual_rows, 1), 1))
        kept = frozenset(keep)
        return Allowance(
            plan, waves, steps, first, values, made, ahead, helpers, kept, direct, threads
        )

    def _batch_bytes(self, demand: Demand) -> int:
        """What a thread holds while it makes a batch of its own."""
        return max(self.fixed + demand.read + demand.made, MB)

    def _prefers_helpers(self, batch_bytes: int) -> bool:
        return 0 < self._helper_bytes < batch_bytes

    def _default_budget(self, demand: Demand) -> int:
        least = self.least(demand)
        if self.options.workers:
            return least + DEFAULT_BUDGET
        each = self._batch_bytes(demand)
        busy = least + 2 * self.makers * each
        if self._prefers_helpers(each):
            busy = least + 3 * each + self.makers * self._helper_bytes
        may_grow = self.threaded and busy < memory_limit() // 4
        return max(DEFAULT_BUDGET // self.options.sharers, 2 * least, busy if may_grow else 0)

    def _beyond_the_cache(self, budget: int) -> set[str]:
        """Fields whose reads would miss the page cache, which costs more to fill than to skip."""
        sizes = self._stored
        size = sizes.total() * min(len(self.rows) / self._stored_rows, 1)
        if self.remote or not self.schedule.scattered or size < budget:
            return set()
        if size <= 2 * (memory_limit() - budget):
            return set()
        return sizes.keys() - _narrowest(sizes, sizes.total() // 8)  # the cache reads those ahead

    def _keep(self, spare: int) -> Counter[str]:
        """The fields to read once and keep: all if they fit, or else the narrow ones."""
        sizes = self._stored
        ranks = self.options.share.of
        if self.remote or self.options.once or len(self.rows) * 16 < self._stored_rows:
            return Counter()
        # A rank that kept much would read the other ranks' shares too.
        if ranks == 1 and sizes.total() <= spare - min(spare // 3, 48 * MB):
            return sizes
        return _narrowest(sizes, min(spare // 8, sizes.total() // (16 * ranks)))

    def _wave_steps(self, affordable: int, per_step: int, keep: Counter[str]) -> int:
        schedule = self.schedule
        worthwhile = _MOST_WAVE_BYTES
        if not schedule.scattered or len(keep) == len(self._stored):
            worthwhile = _SEQUENTIAL_WAVE_BYTES
        most = min(worthwhile // per_step, _MOST_WAVE_ROWS // max(schedule.usual_rows, 1))
        steps = min(affordable, max(most, 1))
        if steps >= schedule.window:
            steps -= steps % schedule.window
        return min(steps, max(schedule.steps, 1))

    def _reads(self, steps: int, keep: Counter[str]) -> float:
        """A wave shorter than a window reads between its rows, if they are narrow."""
        sizes = self._stored
        sparseness = max(self.schedule.window / steps, 1)
        total = float(keep.total())
        for name, size in sizes.items():
            if name not in keep:
                total += size * (sparseness if sparseness * size / self._stored_rows <= 4096 else 1)
        return total / max(sizes.total(), 1)

    def _instead(self) -> str:
        fields = (field for layout in self.layouts for field in layout.fields.values())
        if any(field_type(field).is_sparse for field in fields) and not self.options.sparse:
            return "Pass sparse=True"
        forms = (form for layout in self.layouts for form in layout.forms.values())
        if remedy := next((form.remedy for form in forms if form.remedy), ""):
            return remedy
        if self.options.workers > 1:
            return "Use fewer workers"
        if self.options.tokens:
            return "Use fewer tokens"
        return "Use a smaller batch_size" if self.schedule.most_rows > 1 else ""


def _can_fork(steps: list[Step]) -> bool:
    from leanfeed._workers.forking import can_fork_here

    return can_fork_here(steps)


def _bytes_by_field(rows: ReadingList) -> Counter[str]:
    names = {name for leaf in rows.leaves for name in leaf.names}
    sizes = Counter[str]()
    for store in rows.stores:
        sizes.update(
            {name: store.held_bytes(name) for name in store.schema.fields if name in names}
        )
    return sizes


def _narrowest(sizes: Counter[str], room: int) -> Counter[str]:
    """The smallest fields, as many as fit together."""
    chosen = Counter[str]()
    for name, size in reversed(sizes.most_common()):
        if chosen.total() + size <= room:
            chosen[name] = size
    return chosen
