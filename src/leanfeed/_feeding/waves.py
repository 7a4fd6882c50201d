"""Reading ahead. A wave is some steps whose rows are sorted, read, and scattered to batches."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import numpy as np

from leanfeed._feeding.announcing import Announcer
from leanfeed._feeding.budget import Allowance, Costs, Demand
from leanfeed._feeding.locating import Located, Locator, by_position
from leanfeed._kernels.pool import Lease, Pool
from leanfeed._order import Ints, Steps
from leanfeed._schema import Batch, Ragged
from leanfeed._store import Destination, Reader, Slots, Store
from leanfeed._system.threads import Threads

_BYTE = np.dtype(np.uint8)
_ALIGNING_BYTES = 64 * 64
_TASK_ROWS = 2048

Read = Callable[[], None]


class Outgrown(Exception):
    """A step needs more than was set aside for it. `position` is its largest row's."""

    def __init__(self, demand: Demand, position: int) -> None:
        self.demand = demand
        self.position = position


@dataclass
class Portion:
    """One layout's stored rows in a wave, a group's together in each step.

    Step `i` has those from `bounds[i]` up to `bounds[i + 1]`. Each position takes `span` of them.
    """

    bounds: list[int]
    span: int
    slots: dict[str, Slots]
    fixed: dict[str, list[Lease]] = field(default_factory=dict)
    ragged: dict[str, Ragged] = field(default_factory=dict)

    def batches(self) -> Iterator[Batch]:
        """Each step's rows. The portion lets go of each as it is taken."""
        for leases in self.fixed.values():
            leases.reverse()
        # Rows are unpacked only now, so that they are in the processor's cache for their user.
        takers = [(name, it.pop, self.slots[name].array) for name, it in self.fixed.items()]
        for start, stop in pairwise(self.bounds):
            batch: Batch = {name: array(take(), stop - start) for name, take, array in takers}
            for name, ragged in self.ragged.items():
                batch[name] = Ragged(ragged.values, ragged.offsets[start : stop + 1])
            yield batch


@dataclass
class Wave:
    """`groups` and `keys` have an entry for each position; `made` a cost for each step."""

    numbers: range
    steps: Steps
    bounds: list[int]
    portions: list[Portion]
    groups: Ints | None
    layout_of: list[int]
    keys: Ints | None
    made: list[int]
    reads: list[Future[None]]

    def by_group(self) -> Iterator[dict[int, Batch]]:
        """For each step, the rows of each group that has some there."""
        groups = self.groups
        if groups is None:
            return ({0: batch} for batch in self.portions[0].batches())
        by_layout = zip(*(portion.batches() for portion in self.portions), strict=True)
        counts = (np.bincount(groups[start:stop]) for start, stop in pairwise(self.bounds))
        return map(self._split, by_layout, counts)

    def _split(self, batches: tuple[Batch, ...], counts: Ints) -> dict[int, Batch]:
        taken = [0] * len(batches)
        split = {}
        for group in counts.nonzero()[0].tolist():
            layout = self.layout_of[group]
            start = taken[layout]
            taken[layout] += int(counts[group]) * self.portions[layout].span
            split[group] = {n: rows[start : taken[layout]] for n, rows in batches[layout].items()}
        return split


class WaveReader:
    """Plans one wave after another, on one thread at a time, and has other threads read them."""

    def __init__(
        self, costs: Costs, allowance: Allowance, reader: Reader, epoch: int, numbers: range
    ) -> None:
        self._rows = costs.rows
        self._schedule = costs.schedule
        self._layouts = costs.layouts
        self._costs = costs
        self._allowance = allowance
        self._reader = reader
        self._locator = Locator(costs, reader, epoch)
        self._left = numbers
        self._next_steps = allowance.first_wave_steps
        self._announcer = Announcer(costs.rows, reader, epoch)
        self._threads = Threads("leanfeed-read", allowance.read_threads)
        most = self._schedule.most_rows
        limit = min(allowance.waves * allowance.wave_steps + 1, len(numbers))
        self._pools = [
            {name: Pool(*it.form, most * layout.span, limit) for name, it in layout.slots.items()}
            for layout in self._layouts
        ]
        self._values = Pool(_BYTE, (), allowance.wave_values + _ALIGNING_BYTES, allowance.waves)
        self._row_bytes = costs.fixed // max(most, 1)
        is_small = _tasks_worth(most, self._row_bytes) == 1
        self.brief = len(numbers) == 1 and is_small and not costs.remote
        """Whether there is so little to read that starting threads would take longer."""

    def close(self, tidy: bool) -> None:
        self._threads.close(tidy=tidy)
        for pool in (self._values, *(pool for pools in self._pools for pool in pools.values())):
            pool.close()

    def next(self) -> Wave | None:
        """Start reading the next wave, if there is one."""
        if not self._left:
            return None
        count = self._next_steps
        window = self._schedule.window
        if count >= window and self._left.step == 1:  # end where a window ends
            count -= (self._left.start + count) % window
        wave: Wave | int = count
        while isinstance(wave, int):
            wave = self._start(self._left[:wave])
        self._left = self._left[len(wave.numbers) :]
        self._next_steps = min(8 * self._next_steps, self._allowance.wave_steps)
        return wave

    def _start(self, numbers: range) -> Wave | int:
        """Start reading these steps; or if they are too large, say how many of them would do."""
        if self._costs.remote:
            for block in self._schedule.blocks(range(numbers[0], numbers[-1] + 1)):
                self._announcer.announce(*block)
        found = self._locator.locate(numbers)
        read = found.read
        made = found.made
        fits = (np.cumsum(read) <= self._allowance.wave_values) & (made <= self._allowance.made)
        if not fits[0]:
            raise Outgrown(Demand(int(read[0]), int(made[0])), self._locator.largest_row(found, 0))
        if not fits.all():
            return int(fits.argmin())

        portions, reads = self._read(found.by_layout)
        keys = by_position(found.runs, lambda run: run.keys) if self._costs.needs_keys else None
        return Wave(
            numbers,
            found.steps,
            found.bounds.tolist(),
            portions,
            found.groups,
            self._costs.layout_of,
            keys,
            made.tolist(),
            reads,
        )

    def _read(self, located: list[Located]) -> tuple[list[Portion], list[Future[None]]]:
        portions = []
        tasks: deque[Read] = deque()
        for layout, it in zip(self._layouts, located, strict=True):
            portions.append(Portion((it.bounds * layout.span).tolist(), layout.span, layout.slots))
            tasks += self._fixed_tasks(it, portions[-1])
        if any(layout.forms for layout in self._layouts):
            tasks += self._ragged_tasks(located, portions)
        if self.brief:
            self._work_off(tasks)
        threads = min(self._allowance.read_threads, len(tasks))
        return portions, [
            self._threads.submit(partial(self._work_off, tasks)) for _ in range(threads)
        ]

    def _work_off(self, tasks: deque[Read]) -> None:
        while not self._threads.closed:
            try:
                task = tasks.popleft()
            except IndexError:
                return
            task()

    def _fixed_tasks(self, located: Located, portion: Portion) -> Iterator[Read]:
        if not self._pools[located.layout]:
            return
        span = portion.span
        shift = (self._schedule.most_rows * span - 1).bit_length()
        targets = {}
        for name, pool in self._pools[located.layout].items():
            portion.fixed[name], addresses = pool.lend(len(located.bounds) - 1)
            targets[name] = Destination(
                addresses, shift, list(portion.fixed[name]), portion.slots[name]
            )
        slot_of = _slots(located.bounds, span, shift)
        for leaf, rows, places in located.runs:
            store = self._rows.leaves[leaf].store
            slots = slot_of(places)
            for some in self._shares(len(rows), self._row_bytes):
                yield partial(self._read_fixed, store, rows[some], span, slots[some], targets)

    def _read_fixed(
        self, store: Store, rows: Ints, span: int, slots: Ints, targets: dict[str, Destination]
    ) -> None:
        for name, target in targets.items():
            self._reader.values(store, name, rows, span, slots, target)

    def _ragged_tasks(self, located: list[Located], portions: list[Portion]) -> Iterator[Read]:
        (lease,), _ = self._values.lend(1)
        memory = lease.array(self._allowance.wave_values + _ALIGNING_BYTES)
        for layout, it, portion in zip(self._layouts, located, portions, strict=True):
            for name, lengths in it.lengths.items():
                stored = layout.fields[name]
                items = int(lengths.sum())
                size = items * stored.item_bytes
                values = memory[:size].view(stored.dtype).reshape(items, *stored.item_shape)
                memory = memory[size + -size % 16 :]
                ragged = portion.ragged[name] = Ragged.from_lengths(values, lengths)
                target = Destination.of(values)
                for store, firsts, counts, rows in it.values[name]:
                    slots = ragged.offsets[rows]
                    for some in self._shares(len(rows), size // max(len(lengths), 1)):
                        runs = firsts[some], counts[some], slots[some]
                        yield partial(self._reader.values, store, name, *runs, target)

    def _shares(self, rows: int, row_bytes: int) -> Iterator[slice]:
        """Split rows among the threads, unless they are too few to be worth it."""
        count = min(self._allowance.read_threads, _tasks_worth(rows, row_bytes))
        return (slice(rows * share // count, rows * (share + 1) // count) for share in range(count))


def _tasks_worth(rows: int, row_bytes: int) -> int:
    return 1 + rows * (1 + row_bytes // 256) // _TASK_ROWS


def _slots(bounds: Ints, span: int, shift: int) -> Callable[[Ints], Ints]:
    """From a row's place in a portion to its slot: its step's block, and its item there."""
    sizes = np.diff(bounds)
    if span == 1 and (sizes[:-1] == 1 << shift).all():
        return np.ascontiguousarray
    slots = np.repeat((np.arange(len(sizes)) << shift) - bounds[:-1] * span, sizes)
    slots += np.arange(0, bounds[-1] * span, span)
    return slots.__getitem__
