"""Reading ahead. A wave is some steps whose rows are sorted, read, and scattered to batches."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from leanfeed._feeding.budget import Allowance, Costs, Demand
from leanfeed._feeding.options import FeedOptions
from leanfeed._feeding.rows import Group, ReadingList, Run
from leanfeed._kernels.pool import Lease, Pool
from leanfeed._order import Ints, Schedule, Steps, in_order
from leanfeed._schema import Ragged
from leanfeed._store import Reader, Store, Target
from leanfeed._system.threads import Threads

_BYTE = np.dtype(np.uint8)
_TASK_ROWS = 2048


class Outgrown(Exception):
    """A step needs more than was set aside for it. `position` is its largest row's."""

    def __init__(self, demand: Demand, position: int) -> None:
        self.demand = demand
        self.position = position


@dataclass
class Portion:
    """One group's rows in a wave. Step `i` has those from `bounds[i]` up to `bounds[i + 1]`."""

    bounds: list[int]
    fixed: dict[str, list[Lease]] = field(default_factory=dict)
    ragged: dict[str, Ragged] = field(default_factory=dict)


@dataclass
class Wave:
    """`groups` and `row_numbers` have an entry for each position; `made` a cost for each step."""

    numbers: range
    steps: Steps
    bounds: list[int]
    portions: list[Portion]
    groups: Ints | None
    row_numbers: Ints | None
    made: list[int]
    reads: list[Future[None]]


class _Values(NamedTuple):
    """Runs of one ragged field's values in a store, and the row of its portion that each is."""

    store: Store
    firsts: Ints
    lengths: Ints
    rows: Ints


class _Located(NamedTuple):
    """One group's rows in a wave, with each run's `places` counted within the group."""

    runs: list[Run]
    bounds: Ints
    values: dict[str, list[_Values]]
    lengths: dict[str, Ints]


class WaveReader:
    """Plans one wave after another, on one thread at a time, and has other threads read them."""

    def __init__(
        self,
        rows: ReadingList,
        options: FeedOptions,
        schedule: Schedule,
        costs: Costs,
        allowance: Allowance,
        reader: Reader,
        epoch: int,
        numbers: range,
    ) -> None:
        self._rows = rows
        self._options = options
        self._schedule = schedule
        self._costs = costs
        self._allowance = allowance
        self._reader = reader
        self._epoch = epoch
        self._left = numbers
        self._next_steps = allowance.first_wave_steps
        self._groups, self._group_of = rows.grouping
        self.forms = costs.forms
        self._announced: tuple[bytes, ...] = ()
        self._threads = Threads("leanfeed-read", allowance.read_threads)
        limit = min(allowance.waves * allowance.wave_steps + 1, len(numbers))
        self._pools = [
            {
                name: Pool(it.dtype, it.item_shape, schedule.most_rows * group.span, limit)
                for name, it in group.fields.items()
                if not it.ragged
            }
            for group in self._groups
        ]
        self._values = Pool(_BYTE, (), allowance.wave_values + 64 * 64, allowance.waves)

    def close(self) -> None:
        self._threads.close()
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
        steps = self._schedule.take(numbers)
        self._announce(numbers)
        runs = self._rows.locate(steps.positions, self._epoch)
        bounds = np.concatenate([[0], np.cumsum(steps.sizes)])
        groups = self._by_position(
            runs, lambda run: self._group_of[run.leaf], len(self._groups) > 1
        )
        located = [
            self._locate(number, runs, groups, bounds) for number in range(len(self._groups))
        ]

        read, made = self._demands(located, len(steps))
        fits = (np.cumsum(read) <= self._allowance.wave_values) & (made <= self._allowance.made)
        if not fits[0]:
            largest = self._largest(located, groups, steps)
            raise Outgrown(Demand(int(read[0]), int(made[0])), largest)
        if not fits.all():
            return int(fits.argmin())

        tasks: list[Callable[[], None]] = []
        portions = [Portion(it.bounds.tolist()) for it in located]
        for number, portion in enumerate(portions):
            tasks += self._fixed_tasks(number, located[number], portion)
        if any(self.forms):
            tasks += self._ragged_tasks(located, portions)
        reads = [self._threads.submit(task) for task in tasks]
        rows = self._by_position(runs, lambda run: run.rows, self._options.row_numbers)
        return Wave(numbers, steps, bounds.tolist(), portions, groups, rows, made.tolist(), reads)

    def _announce(self, numbers: range) -> None:
        """Tell remote stores of the long runs that these steps are nibbling at."""
        if not any(store.folder.remote for store in self._rows.stores):
            return
        for block in self._schedule.blocks(range(numbers[0], numbers[-1] + 1)):
            if block[0].tobytes() in self._announced:
                continue
            self._announced = (*self._announced[-1:], block[0].tobytes())
            ends = np.concatenate([block[0], block[1] - 1])
            runs = self._rows.locate(ends, self._epoch)
            leaves = self._by_position(runs, lambda run: run.leaf, True)
            rows = self._by_position(runs, lambda run: run.rows, True)
            assert leaves is not None and rows is not None
            firsts, lasts = np.split(rows, 2)
            leaves, last_leaves = np.split(leaves, 2)
            # A sparse view would fetch mostly rows that it leaves out.
            dense = (firsts <= lasts) & (lasts - firsts < 16 * (block[1] - block[0]))
            for number, leaf in enumerate(self._rows.leaves):
                mine = dense & (leaves == number) & (last_leaves == number)
                starts, order = in_order(firsts[mine])
                for name in leaf.names if len(starts) and leaf.store.folder.remote else ():
                    self._reader.expect(leaf.store, name, starts, lasts[mine][order] + leaf.span)

    @staticmethod
    def _by_position(
        runs: list[Run], value: Callable[[Run], Ints | int], wanted: bool
    ) -> Ints | None:
        if not wanted:
            return None
        values = np.empty(sum(len(run.rows) for run in runs), np.int64)
        for run in runs:
            values[run.places] = value(run)
        return values

    def _locate(self, number: int, runs: list[Run], groups: Ints | None, bounds: Ints) -> _Located:
        span = self._groups[number].span
        if groups is not None:
            before = np.concatenate([[0], np.cumsum(groups == number)])
            mine = (run for run in runs if self._group_of[run.leaf] == number)
            runs = [r._replace(places=before[r.places]) for r in mine]
            bounds = before[bounds]
        located = _Located(runs, bounds, {}, {})
        for name in self.forms[number]:
            located.values[name] = []
            located.lengths[name] = np.empty(bounds[-1] * span, np.int64)
            for leaf, rows, places in runs:
                if span > 1:
                    rows, order = in_order((rows[:, None] + np.arange(span)).ravel())
                    places = (places[:, None] * span + np.arange(span)).ravel()[order]
                store = self._rows.leaves[leaf].store
                firsts, lengths = self._reader.bounds(store, name, rows)
                located.values[name].append(_Values(store, firsts, lengths, places))
                located.lengths[name][places] = lengths
        return located

    def _demands(self, located: list[_Located], steps: int) -> tuple[Ints, Ints]:
        """What each step takes in ragged values, and in what is made of them."""
        read = np.zeros(steps, np.int64)
        made = np.zeros(steps, np.int64)
        for group, forms, it in zip(self._groups, self.forms, located, strict=True):
            rows = np.diff(it.bounds) * group.span
            some = rows > 0
            starts = it.bounds[:-1][rows > 0] * group.span
            for name, form in forms.items() if len(starts) else ():
                items = np.add.reduceat(it.lengths[name], starts)
                longest = np.maximum.reduceat(it.lengths[name], starts)
                read[some] += items * form.field.item_bytes
                made[some] += form.cost(rows[some], items, longest)
        return read, made * self._costs.copies + self._costs.extras

    def _largest(self, located: list[_Located], groups: Ints | None, steps: Steps) -> int:
        """The position of the first step's largest row."""
        sizes = np.zeros(steps.sizes[0], np.int64)
        for number, (group, it) in enumerate(zip(self._groups, located, strict=True)):
            mine = slice(None) if groups is None else groups[: len(sizes)] == number
            for name, lengths in it.lengths.items():
                each = lengths[: it.bounds[1] * group.span].reshape(-1, group.span).sum(axis=1)
                sizes[mine] += each * group.fields[name].item_bytes
        return int(steps.positions[sizes.argmax()])

    def _fixed_tasks(
        self, number: int, located: _Located, portion: Portion
    ) -> Iterator[Callable[[], None]]:
        group = self._groups[number]
        steps = len(located.bounds) - 1
        if not self._pools[number]:
            return
        shift = (self._schedule.most_rows * group.span - 1).bit_length()
        targets = {}
        for name, pool in self._pools[number].items():
            portion.fixed[name], addresses = pool.lend(steps)
            targets[name] = Target(addresses, shift, list(portion.fixed[name]))
        slot_of = _slots(located.bounds, group, shift)
        for leaf, rows, places in located.runs:
            store = self._rows.leaves[leaf].store
            slots = slot_of(places)
            for some in self._shares(len(rows), self._costs.fixed // self._schedule.most_rows):
                yield partial(self._read_fixed, store, rows[some], group.span, slots[some], targets)

    def _read_fixed(
        self, store: Store, rows: Ints, span: int, slots: Ints, targets: dict[str, Target]
    ) -> None:
        for name, target in targets.items():
            self._reader.values(store, name, rows, span, slots, target)

    def _ragged_tasks(
        self, located: list[_Located], portions: list[Portion]
    ) -> Iterator[Callable[[], None]]:
        (lease,), _ = self._values.lend(1)
        memory = lease.array(self._allowance.wave_values + 64 * 64)
        for group, it, portion in zip(self._groups, located, portions, strict=True):
            for name, lengths in it.lengths.items():
                stored = group.fields[name]
                items = int(lengths.sum())
                size = items * stored.item_bytes
                values = memory[:size].view(stored.dtype).reshape(items, *stored.item_shape)
                memory = memory[size + -size % 16 :]
                ragged = portion.ragged[name] = Ragged.from_lengths(values, lengths)
                for store, firsts, counts, rows in it.values[name]:
                    slots = ragged.offsets[rows]
                    target = Target.of(values)
                    for some in self._shares(len(rows), size // max(len(lengths), 1)):
                        runs = firsts[some], counts[some], slots[some]
                        yield partial(self._reader.values, store, name, *runs, target)

    def _shares(self, rows: int, row_bytes: int) -> Iterator[slice]:
        """Split rows among the threads, unless they are too few to be worth it."""
        count = min(self._allowance.read_threads, 1 + rows * (1 + row_bytes // 256) // _TASK_ROWS)
        return (slice(rows * share // count, rows * (share + 1) // count) for share in range(count))


def _slots(bounds: Ints, group: Group, shift: int) -> Callable[[Ints], Ints]:
    """From a row's place in a portion to its slot: its step's block, and its item there."""
    sizes = np.diff(bounds)
    if group.span == 1 and (sizes[:-1] == 1 << shift).all():
        return lambda places: places
    slots = np.repeat((np.arange(len(sizes)) << shift) - bounds[:-1] * group.span, sizes)
    slots += np.arange(0, bounds[-1] * group.span, group.span)
    return slots.__getitem__
