"""One pass over the source mostly does. If late rows prove the sample wrong, it starts again."""

import sys
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import count

from leanfeed._columns.packing.plans import Surprise
from leanfeed._errors import BudgetError, InputError, printable
from leanfeed._files import Folder
from leanfeed._packing.blueprint import WIDEST, Blueprint
from leanfeed._packing.budget import Budget
from leanfeed._packing.planning.planner import Planner
from leanfeed._packing.writing import pipeline
from leanfeed._packing.writing.packer import Packed, Packer
from leanfeed._packing.writing.rejects import Rejects
from leanfeed._progress import Activity
from leanfeed._schema.raw import RawBatch
from leanfeed._sources import LookAgain, jobs_of, take_sample
from leanfeed._system import MB, Room, too_small

_HOPEFUL_STARTS = 2  # after these, a pass that writes nothing finds all the other surprises
_MANY_COLUMNS = 2000
_FOR_READERS = 4 * MB
_WORDS_COST = 128  # for each byte of a long text that is split into words or tokens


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
        budget, source = self.budget, self.planner.source
        if not 0 < budget.total < budget.least():
            return take_sample(source, self._informed(budget.share(self._what)[0]))
        # Only a sample tells what would do. It is taken unless that means loading a library.
        needed = budget.least(_MANY_COLUMNS)
        if source.repeatable and all(name in sys.modules for name in source.libraries):
            trial = replace(self, budget=replace(budget, total=budget.least()))
            try:
                with suppress(InputError, Surprise, LookAgain):  # each has its own turn
                    needed = budget.least(WIDEST * _columns_in(trial._sample()))
            except BudgetError as error:
                needed = max(needed, error.needed or 0)
        raise too_small(self._what, needed + _FOR_READERS, budget.total)

    def _plan(self, sample: list[RawBatch]) -> Blueprint:
        columns = _columns_in(sample)
        room, _ = self.budget.share(self._what, columns, WIDEST * columns)
        return self.planner.plan(sample, room)

    def _share(self, plan: Blueprint) -> tuple[Room, int]:
        room, threads = self.budget.share(self._what, plan.width + len(plan.ignored))
        return self._informed(room), threads

    def _informed(self, room: Room) -> Room:
        """With what a refusal must know of the rest of the pack."""
        source, options = self.planner.source, self.planner.options
        splits_text = options.tokenize or options.types or self.planner.like
        return replace(
            room,
            row_cost=_WORDS_COST if splits_text else room.row_cost,
            share_read=lambda: source.done / source.total if source.total else None,
        )

    def _write(self, rejects: Rejects) -> tuple[Blueprint, Packed]:
        source = self.planner.source
        plan = self._plan(self._sample())
        room, threads = self._share(plan)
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
        room, _ = self._share(plan)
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


def _columns_in(sample: list[RawBatch]) -> int:
    return max((len(batch.names) for batch in sample), default=0)


def _surprise_in(batch: RawBatch, packer: Packer) -> Surprise | None:
    try:
        packer.convert(batch)
    except Surprise as surprise:
        return surprise
    return None
