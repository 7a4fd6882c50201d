"""The batches of some steps of one epoch, in order, within the budget."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import closing
from functools import partial
from itertools import repeat, starmap
from typing import Any, TypeVar

from leanfeed._feeding.budget import Allowance, Costs, Demand
from leanfeed._feeding.finishing import Finisher
from leanfeed._feeding.options import Options
from leanfeed._feeding.rows import Rows
from leanfeed._feeding.threads import Threads
from leanfeed._feeding.waves import Outgrown, Wave, WaveReader
from leanfeed._order import Schedule
from leanfeed._progress import Activity
from leanfeed._schema import Batch
from leanfeed._store import Reader

T = TypeVar("T")
_TASK_SECONDS = 0.002  # shorter tasks would spend their time changing threads
_MOST_TASK_STEPS = 64


class Streamer:
    """Streams any steps of a dataset. Between streams it holds only the fields that it keeps."""

    def __init__(self, rows: Rows, options: Options) -> None:
        self._rows, self._options = rows, options
        self._reader: tuple[frozenset[str], Reader] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Streamer, (self._rows, self._options)

    def allowance(self, schedule: Schedule) -> Allowance:
        """Share out the budget, or refuse it."""
        rows, options = self._rows, self._options
        costs = Costs(rows, options, schedule)
        allowance = costs.allow(options.memory, Demand(), self._one_batch(schedule))
        # A store's longest row is sure to come if nothing is left out, so it can be refused now.
        (leaf, *others), forms = rows.leaves, costs.forms[0]
        if not others and len(rows) == leaf.store.rows and rows and not options.drop_last:
            for name, form in forms.items():
                longest, count = (
                    leaf.store.longest(name),
                    1 if options.grouping else schedule.most_rows,
                )
                demand = Demand(
                    longest * form.field.item_bytes, int(form.cost(count, longest, longest))
                )
                demand = costs.usual | demand._replace(made=demand.made + costs.extras)
                if options.memory and options.memory < costs.least(demand):
                    row = f"{leaf.store.folder.location}, row {leaf.store.longest_row(name):,}"
                    costs.allow(options.memory, demand, f"{row}: the batch with this row")
        return allowance

    def batches(
        self, schedule: Schedule, epoch: int, steps: range, activity: Activity
    ) -> Generator[Batch, None, None]:
        """Yield the batches of `steps`, counting them in `activity`."""
        costs = Costs(self._rows, self._options, schedule)
        demand, what, first = Demand(), self._one_batch(schedule), activity.done
        activity.facts.update(epoch=epoch, read_wait=0.0, map_wait=0.0)
        while left := steps[activity.done - first :]:
            allowance = costs.allow(self._options.memory, demand, what)
            activity.facts["bytes"] = allowance.plan.peak
            reader = self._reader_for(allowance, schedule)
            waves = WaveReader(
                self._rows, self._options, schedule, costs, allowance, reader, epoch, left
            )
            finisher = Finisher(self._rows, self._options, waves.forms, epoch)
            stream = _Stream(waves, finisher, allowance, self._options.threads, activity)
            try:
                with closing(stream):
                    for batch in stream.on_threads() if costs.threaded else stream.in_place():
                        activity.done += 1
                        yield batch
            except Outgrown as large:  # share the budget out anew, and go on from that step
                demand |= large.demand
                what = f"{self._rows.name_of(large.position, epoch)}: the batch with this row"
            del waves, stream, reader

    def _one_batch(self, schedule: Schedule) -> str:
        where = self._rows.leaves[0].store.folder.location
        return f"{where}: feeding batches of {schedule.most_rows:,} rows"

    def _reader_for(self, allowance: Allowance, schedule: Schedule) -> Reader:
        if self._reader is None or self._reader[0] != allowance.keep:
            reader = Reader(keep=allowance.keep, check=self._options.verify)
            if self._options.share.of > 1:  # a wider gap may be another rank's chunk
                thinning = sum(store.rows for store in self._rows.stores) // max(len(self._rows), 1)
                reader.gap_rows = schedule.chunk * max(thinning, 1) // 4
            self._reader = allowance.keep, reader
        return self._reader[1]


class _Stream:
    """Waves are planned on one thread and read on others, while the caller takes batches."""

    def __init__(
        self,
        waves: WaveReader,
        finisher: Finisher,
        allowance: Allowance,
        threads: int,
        activity: Activity,
    ) -> None:
        self._waves, self._finisher, self._allowance = waves, finisher, allowance
        self._planner, self._mappers = Threads("leanfeed-plan", 1), Threads("leanfeed-map", threads)
        self._threads, self._facts = threads, activity.facts
        self._most_made = -1
        self._stopping = threading.Event()

    def close(self) -> None:
        self._stopping.set()
        for part in (self._mappers, self._planner, self._waves):
            part.close()

    def in_place(self) -> Iterator[Batch]:
        """Finish each batch on the caller's thread, which is quickest when there is little to do."""
        finisher = self._finisher
        for wave in self._read():
            if finisher.idle:
                batches = finisher.as_read(wave, 0)
                yield self._noted(next(batches), 0)
                yield from batches
            else:
                for made, step in zip(wave.made, finisher.unfinished(wave), strict=True):
                    yield self._noted(finisher.finish(step), made)
            wave = batches = step = None  # type: ignore[assignment]  # before the next is read

    def on_threads(self) -> Iterator[Batch]:
        """Finish batches ahead on threads, several to a task if they are quick."""
        pending: deque[tuple[Future[Any], list[int]]] = deque()
        room, held, per_task, largest = self._allowance.ahead, 0, 1, 0
        tasks, costs = self._tasks(), list[int]()
        work: list[Callable[[], Batch]] = []
        failure: Exception | None = None

        def submit() -> None:
            if work:
                pending.append((self._mappers.submit(partial(self._run, work[:])), costs[:]))
                work.clear(), costs.clear()  # type: ignore[func-returns-value]

        def finished() -> Iterator[Batch]:
            nonlocal held, per_task, largest
            future, spent = pending.popleft()
            batches, seconds, error = self._wait(future, "map_wait")
            del future
            if batches:  # what a user's function returns is known only now
                largest = max(largest, _size(batches[0]))
                affordable = room // (2 * self._threads * max(largest, *spent, 1))
                quick = int(_TASK_SECONDS * len(batches) / max(seconds, 1e-6))
                per_task = max(1, min(quick, affordable, _MOST_TASK_STEPS))
            for cost in spent[: len(batches)]:
                held -= cost
                yield self._noted(batches.popleft(), cost)
            if error:
                raise error

        while True:
            try:
                task, cost = next(tasks)
            except StopIteration:
                break
            except Exception as error:  # the batches before it come first
                failure = error
                break
            cost = max(cost, largest)
            while held and (held + cost > room or not largest or len(pending) > 2 * self._threads):
                if not pending:
                    submit()
                yield from finished()
            work.append(task), costs.append(cost)  # type: ignore[func-returns-value]
            held += cost
            del task
            if len(work) >= per_task:
                submit()
            while held > room:  # there is no room to work ahead of the caller
                submit()
                yield from finished()
        submit()
        while pending:
            yield from finished()
        if failure:
            raise failure

    def _tasks(self) -> Iterator[tuple[Callable[[], Batch], int]]:
        finisher, room = self._finisher, self._allowance.made
        for wave in self._read():
            steps = zip(finisher.unfinished(wave), wave.made, repeat(room))
            yield from starmap(finisher.detached, steps)
            del wave, steps

    def _run(self, work: list[Callable[[], Batch]]) -> tuple[Any, float, BaseException | None]:
        batches: deque[Batch] = deque()
        start, error = time.perf_counter(), None
        try:
            while work and not self._stopping.is_set():
                batches.append(work.pop(0)())
        except BaseException as raised:
            error = raised
        return batches, time.perf_counter() - start, error

    def _read(self) -> Iterator[Wave]:
        coming = deque(self._planner.submit(self._waves.next) for _ in range(self._allowance.waves))
        while wave := self._wait(coming.popleft(), "read_wait"):
            while wave.reads:
                self._wait(wave.reads.pop(), "read_wait")
            yield wave
            del wave
            coming.append(self._planner.submit(self._waves.next))

    def _wait(self, future: Future[T], account: str) -> T:
        start = time.perf_counter()
        try:
            return future.result()
        finally:
            self._facts[account] += time.perf_counter() - start  # type: ignore[operator]

    def _noted(self, batch: Batch, made: int) -> Batch:
        if made > self._most_made:
            self._most_made = made
            self._facts["shapes"] = {name: getattr(v, "shape", ()) for name, v in batch.items()}
        return batch


def _size(batch: Batch) -> int:
    return 1 + sum(getattr(values, "nbytes", 0) for values in batch.values())
