"""One pass over the source mostly does. If late rows prove the sample wrong, it starts again."""

import sys
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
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
from leanfeed._sources import LookAgain, Source, jobs_of, take_sample
from leanfeed._system import MB, Foresight, Room, too_small, trim

_HOPEFUL_STARTS = 2  # after these, a pass that writes nothing finds all the other surprises
_MANY_COLUMNS = 2000
_FOR_READERS = 4 * MB
_UNSEEN = "Rows that have not been read may need more."
_WORDS_COST = 128  # for each byte of a long text that is split into words or tokens


@dataclass
class Attempts:
    planner: Planner
    budget: Budget
    folder: Folder
    activity: Activity
    foresight: Foresight | None = field(default=None, kw_only=True)

    def pack(self, rejects: Rejects) -> tuple[Blueprint, Packed]:
        try:
            return self._until_unsurprised(rejects)
        except BudgetError as refusal:
            if not self.budget.total or refusal.needed is None:
                raise
            foresight = Foresight(refusal)
        trim()
        if self.budget.total < self.budget.least():
            raise self._foreseen_from_the_start(foresight)
        if self._can_foresee() and replace(self, foresight=foresight)._foresee(foresight):
            raise foresight.worst
        raise BudgetError(f"{foresight.worst} {_UNSEEN}", foresight.worst.needed)

    def _foreseen_from_the_start(self, foresight: Foresight) -> BudgetError:
        """For a budget in which nothing can be read, looking takes the least that there is."""
        if self._can_foresee():
            budget = replace(self.budget, total=self.budget.least(_MANY_COLUMNS))
            replace(self, budget=budget, foresight=foresight)._foresee(foresight)
        return too_small(self._what, foresight.worst.needed or 0, self.budget.total)

    def _can_foresee(self) -> bool:
        """Not where that would use up a stream, download files, or load a library."""
        source = self.planner.source
        is_remote = source.is_spread or (source.listing and source.listing.is_remote)
        is_at_hand = not is_remote and (source.repeatable or source.total is not None)
        return is_at_hand and _has_its_libraries(source)

    def _foresee(self, foresight: Foresight) -> bool:
        """Convert without keeping, to find what doesn't fit. Says whether it came to the end."""
        try:
            plan = self._plan(self._sample())
            room, _ = self._share(plan)
            with (
                Packer(plan, self.folder, room) as packer,
                closing(jobs_of(self.planner.source, room, packer.wanted)) as jobs,
            ):
                for job, _ in pipeline.bounded(jobs, room):
                    with room.skippable(), suppress(InputError, Surprise):
                        packer.convert(job() if callable(job) else job)
                    if foresight.is_over:
                        return False
        except BudgetError as refusal:
            foresight.note(refusal)
            return False
        except (InputError, Surprise):  # each has its own turn
            return False
        return True

    def _until_unsurprised(self, rejects: Rejects) -> tuple[Blueprint, Packed]:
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
        if source.repeatable and _has_its_libraries(source):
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
        splits_text = options.splits_cells or self.planner.like
        return replace(
            room,
            row_cost=_WORDS_COST if splits_text else room.row_cost,
            share_read=lambda: source.done / source.total if source.total else None,
            foresight=self.foresight,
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


def _has_its_libraries(source: Source) -> bool:
    return all(name in sys.modules for name in source.libraries)


def _columns_in(sample: list[RawBatch]) -> int:
    return max((len(batch.names) for batch in sample), default=0)


def _surprise_in(batch: RawBatch, packer: Packer) -> Surprise | None:
    try:
        packer.convert(batch)
    except Surprise as surprise:
        return surprise
    return None
