"""Reads on the caller's thread, converts on several, and commits in order on one."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial

import numpy as np

from leanfeed._packing.budget import in_flight
from leanfeed._packing.writing.packer import Converted, Packer
from leanfeed._schema.cells import Cells
from leanfeed._schema.raw import RawBatch
from leanfeed._sources import Job
from leanfeed._system import MB, Room, resident, trim, wait_for_turns
from leanfeed._system.threads import Threads

_TINY = 1 << 14  # bytes; handing such a batch to a thread would take longer than packing it
_HOLES = 4 * MB
_MOST_HOLES = 32 * MB  # where the budget has room, since pages that go back must be had again


class _Heap:
    """glibc can't reuse the holes that Arrow's aligned buffers leave, so they are given back."""

    def __init__(self, room: Room) -> None:
        self._room = room
        self._trimmed = resident()
        self._unchecked = 0

    def passed(self, size: int) -> None:
        self._unchecked += size
        if self._unchecked > _HOLES:
            self._unchecked = 0
            allowed = min(max(self._room.spare // 8, _HOLES), _MOST_HOLES)
            if resident() > self._trimmed + allowed:
                trim()
                self._trimmed = resident()


def run(
    jobs: Iterable[Job],
    packer: Packer,
    room: Room,
    threads: int,
    advance: Callable[[], object] = lambda: None,
) -> None:
    """Pack every job. Of several errors, the one that comes first in the source is raised."""
    pending: deque[Future[None]] = deque()
    heap = _Heap(room)

    def convert(job: Job) -> Converted:
        return packer.convert(job() if callable(job) else job)

    def commit(converting: list[Future[Converted]]) -> None:
        packer.commit(converting.pop().result())

    def wait(until: int) -> None:
        while len(pending) > until:
            try:
                pending.popleft().result()
            except BaseException:
                pending.clear()
                raise

    # Reading or decompressing can't be shared out, so these must not hold it up.
    with (
        Threads("leanfeed-convert", threads, wait_for_turns) as converters,
        Threads("leanfeed-write", 1, wait_for_turns) as writer,
    ):
        try:
            for job, size in bounded(jobs, room):
                if (size < _TINY and not pending) or size > 2 * room.block:
                    wait(0)
                    packer.commit(convert(job))
                else:
                    converting = [converters.submit(partial(convert, job))]
                    pending.append(writer.submit(partial(commit, converting)))
                    wait(in_flight(threads) - 1 if size >= _TINY else 0)
                del job
                heap.passed(size)
                advance()
        except Exception:
            wait(0)
            raise
        wait(0)


def bounded(jobs: Iterable[Job], room: Room) -> Iterator[tuple[Job, int]]:
    """Jobs with their sizes. A batch that would decode to more than a block is cut up."""
    for job in jobs:
        if callable(job):
            yield job, getattr(job, "size", room.block)
        elif isinstance(job.grid, Cells):  # its text was bounded as it was read
            starts, ends = job.grid.starts, job.grid.ends
            yield job, int(ends[-1, -1] - starts[0, 0]) if job.rows else 0
        else:
            yield from _pieces(job, room)


def _pieces(batch: RawBatch, room: Room) -> Iterator[tuple[RawBatch, int]]:
    if (size := batch.nbytes if batch.rows else 0) <= 2 * room.block:
        yield batch, size
        return
    ends = batch.row_bytes().cumsum()
    start = before = 0
    while start < batch.rows:
        stop = max(int(np.searchsorted(ends, before + 2 * room.block, "right")), start + 1)
        size = int(ends[stop - 1]) - before
        what = f"{batch.where(batch.place(start))}: this row"
        if room.admits(what, 3 * (size - 2 * room.block), row=size):
            yield batch.cut(start, stop), size
        start = stop
        before += size
