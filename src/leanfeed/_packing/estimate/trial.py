"""A real pack of a source's first moments, into a folder that is thrown away."""

import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import cast

from leanfeed._files import folder_at, scratch_folder
from leanfeed._packing.attempts import Attempts
from leanfeed._packing.blueprint import Blueprint
from leanfeed._packing.budget import Budget
from leanfeed._packing.estimate.footprint import SourceSizes
from leanfeed._packing.options import Request
from leanfeed._packing.publishing import planner_for
from leanfeed._packing.writing.rejects import Rejects
from leanfeed._progress import Activity
from leanfeed._schema.raw import RawBatch
from leanfeed._sources import Job, Source, jobs_of
from leanfeed._store import Manifest, Store, drafting
from leanfeed._system import Room

SECONDS = 1.5


@dataclass(frozen=True)
class Trial:
    """`store` has its manifest, but no files any more."""

    store: Store
    blueprint: Blueprint
    footprint: SourceSizes
    is_whole: bool
    seconds: float
    set_aside: int  # the most bytes that decoders and dictionaries took


class _Beginning:
    """Stands in for a source, ends each pass early, and takes note of the batches."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.footprint = SourceSizes()
        self.is_whole = False
        self.set_aside = 0
        self.began = time.perf_counter()

    def __getattr__(self, name: str) -> object:
        return getattr(self._source, name)

    def read(self, room: Room, wanted: Collection[str] | None = None) -> Iterator[Job]:
        self.footprint = SourceSizes()
        self.is_whole = False
        self.began = time.perf_counter()
        with closing(jobs_of(self._source, room, wanted)) as jobs:
            for job in jobs:
                if self.footprint.rows and time.perf_counter() - self.began > SECONDS:
                    return
                self.set_aside = max(self.set_aside, room.extra - room.spare)
                yield partial(self._noted, job) if callable(job) else self._noted(job)
        self.is_whole = True

    def _noted(self, job: Job) -> RawBatch:
        batch = job() if callable(job) else job
        self.footprint.add(batch)
        return batch


def try_packing(source: Source, request: Request, like: Store | None, budget: Budget) -> Trial:
    """Pack for about `SECONDS`."""
    beginning = _Beginning(source)
    planner = planner_for(cast(Source, beginning), request.options, like)
    planner.compression = request.compression or planner.compression
    with (
        tempfile.TemporaryDirectory(dir=scratch_folder()) as place,
        drafting(f"{place}/trial.lf") as draft,
        Rejects() as rejects,
    ):
        attempts = Attempts(planner, budget, draft.folder, Activity("scan", "Sampling"))
        blueprint, packed = attempts.pack(rejects)
        seconds = time.perf_counter() - beginning.began
    store = Store(folder_at(place), Manifest(packed.schema, packed.parts))
    return Trial(
        store, blueprint, beginning.footprint, beginning.is_whole, seconds, beginning.set_aside
    )
