"""The batches of some steps of one epoch, in order, within the budget."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import closing
from functools import partial, reduce
from itertools import chain, islice, starmap
from operator import or_
from typing import Any, TypeVar

import numpy as np

from leanfeed._columns.forms import in_turn
from leanfeed._feeding.ahead import Ahead, Job
from leanfeed._feeding.announcing import size_the_cache
from leanfeed._feeding.budget import Allowance, Costs, Demand
from leanfeed._feeding.finishing import Finisher, Unfinished
from leanfeed._feeding.helpers import Helpers
from leanfeed._feeding.locating import Locator
from leanfeed._feeding.options import FeedOptions
from leanfeed._feeding.rows import ReadingList
from leanfeed._feeding.waves import Outgrown, Wave, WaveReader
from leanfeed._order import Schedule
from leanfeed._progress import Activity
from leanfeed._schema import Batch, Ragged
from leanfeed._store import Reader
from leanfeed._system import MB, trim
from leanfeed._system.threads import Threads

_MOST_SEARCHED_ROWS = 10_000

T = TypeVar("T")
Conveyor = Callable[[Iterator[Batch]], Iterator[Batch]]
"""Takes batches elsewhere, a little ahead. They count as handed out when it gives them."""


class Streamer:
    """Streams any steps of a dataset. Between streams it holds only the fields that it keeps."""

    def __init__(self, rows: ReadingList, options: FeedOptions) -> None:
        self._rows = rows
        self._options = options
        self._costs: Costs | None = None
        self._reader: tuple[object, Reader] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return Streamer, (self._rows, self._options)

    def allowance(self, schedule: Schedule, epoch: int) -> Allowance:
        """Share out the budget, or refuse it."""
        costs = self._costs_of(schedule)
        memory = self._options.memory
        if memory and (what := self._too_much_for(memory, costs)):
            raise costs.refusal(what, self.enough(schedule, epoch))
        return costs.allow(Demand())

    def least(self, schedule: Schedule) -> int:
        """A budget that isn't refused at the start."""
        costs = self._costs_of(schedule)
        return costs.least(reduce(or_, self._longest_rows(costs).values(), costs.usual))

    def enough(self, schedule: Schedule, epoch: int) -> int:
        """A budget that isn't refused on the way either."""
        costs = self._costs_of(schedule)
        ahead, _ = Locator(costs, Reader(), epoch).foresee()
        return self._budget_for(costs, ahead)

    def _budget_for(self, costs: Costs, demand: Demand) -> int:
        """One that has room for `demand`, and isn't refused at the start."""
        return max(costs.least(demand), self.least(costs.schedule))

    def _with_largest_image(self, costs: Costs) -> str | None:
        """Names the row that a refusal is for, if it is among the first of a local store."""
        store = self._rows.leaves[0].store
        forms = [form for form in costs.layouts[0].forms.values() if form.is_picture]
        reader = Reader()
        for row in range(min(store.rows, _MOST_SEARCHED_ROWS) if forms and not costs.remote else 0):
            rows = reader.rows(store, forms[0].name, [row], 1)
            if isinstance(rows, Ragged) and forms[0].largest_among(rows) is not None:
                return f"{store.folder.location}, row {row:,}: a batch with this image"
        return None

    def _longest_rows(self, costs: Costs) -> dict[str, Demand]:
        """By field, what the step with a store's longest row takes, if that is likely to come."""
        leaf, *others = self._rows.leaves
        options = self._options
        is_whole = not others and not options.drop_last and len(self._rows) == leaf.store.rows
        if options.padding.splits or not is_whole:
            return {}
        demands = {}
        rows = 1 if options.grouping else costs.schedule.most_rows
        for name, form in costs.layouts[0].forms.items():
            longest = leaf.store.longest(name)
            made = int(form.cost(rows, longest, longest)) + costs.extras
            demands[name] = costs.usual | Demand(longest * form.field.item_bytes, made)
        return demands

    def _too_much_for(self, memory: int, costs: Costs) -> str | None:
        """Names what is sure to come and won't fit: a usual batch, or a store's longest row."""
        if memory < costs.least(costs.usual):
            return self._with_largest_image(costs) or self._one_batch(costs.schedule)
        store = self._rows.leaves[0].store
        for name, demand in self._longest_rows(costs).items():
            if memory < costs.least(demand):
                row = store.longest_row(name)
                # A view of as many rows as its store may still repeat some, and leave this one out.
                if any(row in run.rows for run in self._rows.locate(np.array([row]), 0)):
                    return f"{store.folder.location}, row {row:,}: the batch with this row"
        return None

    def _check_room(self, costs: Costs, epoch: int, demand: Demand, position: int | None) -> None:
        """Refuse a step that doesn't fit, with a budget that will do for all the others too."""
        memory = self._options.memory
        if not memory or memory >= costs.least(demand):
            return
        ahead, largest = Locator(costs, Reader(), epoch).foresee()
        what = self._one_batch(costs.schedule)
        if position is not None:
            if largest is not None and costs.least(ahead) > costs.least(demand):
                position = largest
            what = f"{self._rows.name_of(position, epoch)}: the batch with this row"
        raise costs.refusal(what, self._budget_for(costs, demand | ahead))

    def batches(
        self,
        schedule: Schedule,
        epoch: int,
        steps: range,
        activity: Activity,
        convey: Conveyor | None = None,
    ) -> Generator[Batch, None, None]:
        """Yield the batches of `steps`, counting them in `activity`."""
        costs = self._costs_of(schedule)
        if costs.remote and self._options.shuffle is True and not self._options.once:
            size_the_cache(self._rows, self._options, schedule.usual_rows)
        finisher = Finisher(self._rows, self._options, epoch)
        demand = costs.usual
        if convey:  # two more batches, in pinned memory that is rounded up to a power of two
            demand |= Demand(0, 3 * costs.usual.made + 2 * costs.fixed)
        position = None
        first = activity.done
        activity.facts.update(epoch=epoch, read_wait=0.0, map_wait=0.0)
        while left := steps[activity.done - first :]:
            self._check_room(costs, epoch, demand, position)
            allowance = costs.allow(demand)
            activity.facts["bytes"] = allowance.plan.peak
            waves = WaveReader(costs, allowance, self._reader_for(allowance, schedule), epoch, left)
            stream = _Pipeline(waves, finisher, costs, allowance, activity)
            try:
                with closing(stream):
                    made = stream.on_threads() if costs.threaded else stream.in_place()
                    for batch in convey(made) if convey else made:
                        activity.done += 1
                        yield batch
            except Outgrown as large:  # share the budget out anew, and go on from that step
                demand |= large.demand
                position = large.position
            del waves, stream, made

    def _costs_of(self, schedule: Schedule) -> Costs:
        costs = self._costs
        if costs is None or costs.schedule is not schedule:
            self._costs = costs = Costs(self._rows, self._options, schedule)
        return costs

    def _one_batch(self, schedule: Schedule) -> str:
        where = self._rows.leaves[0].store.folder.location
        return f"{where}: feeding batches of {schedule.most_rows:,} rows"

    def _reader_for(self, allowance: Allowance, schedule: Schedule) -> Reader:
        how = allowance.keep, allowance.direct
        if self._reader is None or self._reader[0] != how:
            reader = Reader(
                keep=allowance.keep, check=self._options.verify, direct=allowance.direct
            )
            if self._options.share.of > 1:  # a wider gap may be another rank's chunk
                thinning = sum(store.rows for store in self._rows.stores) // max(len(self._rows), 1)
                reader.gap_rows = schedule.chunk * max(thinning, 1) // 4
            self._reader = how, reader
        return self._reader[1]


class _Pipeline:
    """Waves are planned on one thread and read on others, while the caller takes batches."""

    def __init__(
        self,
        waves: WaveReader,
        finisher: Finisher,
        costs: Costs,
        allowance: Allowance,
        activity: Activity,
    ) -> None:
        self._waves = waves
        self._finisher = finisher
        self._allowance = allowance
        self._planner = Threads("leanfeed-plan", 1)
        self._facts = activity.facts
        self._ahead = Ahead(costs.makers, allowance.ahead, partial(_wait, self._facts, "map_wait"))
        self._helpers = Helpers(allowance.helpers)
        self._most_made = -1
        self._crew = None
        if costs.options.workers:
            from leanfeed._feeding.crew import Crew

            self._crew = Crew(finisher, costs.options.workers, costs.forks)

    def close(self) -> None:
        if self._crew:
            self._crew.close()
        parts = self._allowance.plan.parts
        held_much = parts["order"] + parts["read-ahead"] > MB
        self._helpers.close()
        self._ahead.close(tidy=held_much)
        self._planner.close(tidy=held_much)
        self._waves.close(tidy=held_much)
        if parts["order"] > MB:
            trim()

    def in_place(self) -> Iterator[Batch]:
        """Finish each batch on the caller's thread, which is quickest if there is little to do."""
        for wave in self._read():
            yield from self._finished(wave)
            del wave  # before the next is read

    def _finished(self, wave: Wave) -> Iterator[Batch]:
        finisher = self._finisher
        if finisher.idle:
            batches = wave.portions[0].batches()
            return chain(map(self._noted, islice(batches, 1), wave.made), batches)
        return map(self._noted, map(finisher.finish, finisher.unfinished(wave)), wave.made)

    def on_threads(self) -> Iterator[Batch]:
        """Finish batches on threads, ahead of the caller."""
        return starmap(self._noted, self._ahead.results(self._jobs()))

    def _jobs(self) -> Iterator[tuple[Job, int]]:
        finisher = self._finisher
        room = self._allowance.made
        finish = (self._crew or finisher).finish
        each_row = self._helpers.each_row if self._allowance.helpers else in_turn

        def job(step: Unfinished, made: int) -> tuple[Job, int]:
            return partial(finish, step), finisher.detach(step, made, room)

        for wave in self._read():
            steps = map(job, finisher.unfinished(wave, each_row), wave.made)
            yield from steps
            del wave, steps

    def _read(self) -> Iterator[Wave]:
        if self._waves.brief:
            yield from iter(self._waves.next, None)
            return
        coming = deque(self._planner.submit(self._waves.next) for _ in range(self._allowance.waves))
        while wave := _wait(self._facts, "read_wait", coming.popleft()):
            while wave.reads:
                _wait(self._facts, "read_wait", wave.reads.pop())
            yield wave
            del wave
            coming.append(self._planner.submit(self._waves.next))

    def _noted(self, batch: Batch, made: int) -> Batch:
        if made > self._most_made:
            self._most_made = made
            self._facts["shapes"] = {name: getattr(v, "shape", ()) for name, v in batch.items()}
        return batch


def _wait(facts: dict[str, Any], account: str, future: Future[T]) -> T:
    start = time.perf_counter()
    try:
        return future.result()
    finally:
        facts[account] += time.perf_counter() - start
