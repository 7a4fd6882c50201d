"""One pass over the source mostly does. If late rows prove the sample wrong, it starts again."""

from contextlib import closing
from dataclasses import dataclass
from itertools import count

from leanfeed._columns.packing.plans import Surprise
from leanfeed._errors import InputError, printable
from leanfeed._files import Folder
from leanfeed._packing.blueprint import Blueprint
from leanfeed._packing.budget import Budget
from leanfeed._packing.planning.planner import Planner
from leanfeed._packing.writing import pipeline
from leanfeed._packing.writing.packer import Packed, Packer
from leanfeed._packing.writing.rejects import Rejects
from leanfeed._progress import Activity
from leanfeed._schema.raw import RawBatch
from leanfeed._sources import LookAgain, jobs_of, take_sample

_HOPEFUL_STARTS = 2  # after these, a pass that writes nothing finds all the other surprises


@dataclass
class Attempts:
    planner: Planner
    budget: Budget
    folder: Folder
    activity: Activity

    def pack(self, rejects: Rejects) -> tuple[Blueprint, Packed]:
        for attempt in count():
            try:
                if attempt > _HOPEFUL_STARTS:
                    self._survey()
                rejects.clear()
                return self._write(rejects)
            except (Surprise, LookAgain) as error:
                self._learn(error)
        raise AssertionError

    def _learn(self, error: Surprise | LookAgain) -> None:
        planner = self.planner
        message = error.message if isinstance(error, Surprise) else str(error)
        if not planner.source.repeatable:
            raise InputError(message) from None
        if isinstance(error, LookAgain):
            error.mend()
        elif planner.revised.get(error.column) == error.finding:
            raise InputError(message) from None
        else:
            planner.revised[error.column] = error.finding

    def _sample(self) -> list[RawBatch]:
        return take_sample(self.planner.source, self.budget.share(self._what)[0])

    def _plan(self, sample: list[RawBatch]) -> Blueprint:
        columns = max((len(batch.names) for batch in sample), default=0)
        return self.planner.plan(sample, self.budget.share(self._what, columns)[0])

    def _write(self, rejects: Rejects) -> tuple[Blueprint, Packed]:
        source = self.planner.source
        plan = self._plan(self._sample())
        room, threads = self.budget.share(self._what, len(self.planner.names))
        with Packer(plan, self.folder, room, self.planner.wants, rejects.add) as packer:

            def advance() -> None:
                self.activity.done = source.done
                if source.unit == "bytes":
                    self.activity.note = f"{packer.rows:,} rows"

            with closing(jobs_of(source, room, packer.wanted)) as jobs:
                pipeline.run(jobs, packer, room, threads, advance)
            if plan.can_restart:
                packer.review()
            return plan, packer.finish()

    def _survey(self) -> None:
        sample = self._sample()
        plan = self._plan(sample)
        room, _ = self.budget.share(self._what, len(self.planner.names))
        packer = Packer(plan, self.folder, room, self.planner.wants)
        with closing(jobs_of(self.planner.source, room, packer.wanted)) as jobs:
            for job in jobs:
                batch = job() if callable(job) else job
                while surprise := _surprise_in(batch, packer):
                    self._learn(surprise)
                    packer.__exit__()
                    packer = Packer(self._plan(sample), self.folder, room, self.planner.wants)
                self.activity.done = self.planner.source.done
        packer.__exit__()

    @property
    def _what(self) -> str:
        return f"Packing {printable(self.planner.source.name)}"


def _surprise_in(batch: RawBatch, packer: Packer) -> Surprise | None:
    try:
        packer.convert(batch)
    except Surprise as surprise:
        return surprise
    return None
