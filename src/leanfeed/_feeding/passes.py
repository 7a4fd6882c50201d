"""Passes over a dataset, and where they stand."""

import os
import sys
import traceback
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from leanfeed._columns import batch_form
from leanfeed._errors import BudgetError, InputError, warn, whole_number
from leanfeed._feeding import state as states
from leanfeed._feeding.budget import DEFAULT_BUDGET, FeedPlan
from leanfeed._feeding.options import FeedOptions
from leanfeed._feeding.rows import ReadingList
from leanfeed._feeding.state import Cursor, Place, State
from leanfeed._feeding.stream import Streamer
from leanfeed._feeding.widths import Widths
from leanfeed._order import EvenSchedule, GroupedSchedule, Schedule, derive, order_for
from leanfeed._progress import Activity
from leanfeed._schema import Batch
from leanfeed._store import Store
from leanfeed._system import too_small
from leanfeed._system.ranks import ranks_in_job

_first_orders: WeakKeyDictionary[Store, str] = WeakKeyDictionary()


class Passes:
    """One epoch after another over some rows. `Feed` is its public face, and says what it does."""

    def __init__(self, rows: ReadingList, options: FeedOptions, epoch: int = 0) -> None:
        self.rows = rows
        self.options = options
        self._streamer = Streamer(rows, options)
        start = Place.start(rows, whole_number("epoch", epoch))
        self.cursor = Cursor(start, start)
        self._pass: tuple[Place, Activity] | None = None  # the latest; it may have ended
        self._running = False
        self.warns_of_repeat = bool(options.shuffle)
        self._scheduled: tuple[Place, Schedule] | None = None
        if options.padding.pack_length and len(rows.grouping[0]) > 1:
            raise InputError(
                "pack_length needs datasets with the same fields and maps.\n"
                "Pack them with like=, and map them after concat or mix."
            )
        self._streamer.allowance(self._schedule(self.cursor.place))

    def __len__(self) -> int:
        return self._schedule(self._current).steps

    def __iter__(self) -> Generator[Batch, None, None]:
        place = self.cursor.place
        before = self._pass
        activity = Activity("feed", "feeding", self._schedule(place).steps, "batches", place.step)
        this = place, activity
        with closing(self.batches(place, activity)) as batches:
            self._pass = this
            self._running = True
            try:
                for batch in batches:
                    yield batch
                    break
                if self._pass is this:  # the caller asks for more, so this is a pass, not a look
                    self._warn_of_repeat(place)
                    self.cursor.move(self.cursor.start_of(place.epoch + 1))
                    before = this
                batch = {}  # let go of the first
                yield from batches
            finally:
                if self._pass is this:
                    self._pass = before
                    self._running = False

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_running": False, "_scheduled": None}

    @property
    def epoch(self) -> int:
        return self._current.epoch

    def set_epoch(self, epoch: int) -> None:
        if whole_number("epoch", epoch) != self.cursor.place.epoch:
            self.cursor.move(self.cursor.start_of(int(epoch)))
        self._pass = None
        self._running = False

    def state_dict(self) -> dict[str, Any]:
        if self.cursor.unsettled:
            raise InputError(
                "A DataLoader's workers are in the middle of a pass, and only they know how far.\n"
                "Use torchdata's StatefulDataLoader and its state_dict(), or num_workers=0: the "
                "feed reads ahead on threads of its own."
            )
        place = self.cursor.place
        if self._pass and place.epoch <= self._pass[0].epoch + 1:
            place, activity = self._pass
            place = place._replace(step=activity.done)
            if activity.done == activity.total:
                place = self.cursor.start_of(place.epoch + 1)
        return states.dump(place, self.rows, self.options)

    def load_state_dict(self, state: State) -> None:
        place = states.load(state, self.rows, self.options)
        if place.step > self._schedule(place).steps:
            raise InputError(f"The state's step, {place.step:,}, lies beyond its epoch's end.")
        self.cursor.move(place)
        self._pass = None
        self._running = False

    def plan(self) -> FeedPlan:
        return self._streamer.allowance(self._schedule(self._current)).plan

    @property
    def _current(self) -> Place:
        return self._pass[0] if self._pass and self._running else self.cursor.place

    def _schedule(self, place: Place) -> Schedule:
        place = place._replace(step=0)
        scheduled = self._scheduled
        if scheduled is None or scheduled[0] != place:
            self._scheduled = scheduled = place, self._make_schedule(place)
        return scheduled[1]

    def _make_schedule(self, place: Place) -> Schedule:
        options = self.options
        key = derive("order", options.seed, place.epoch)
        if options.grouping:
            return GroupedSchedule(
                options.grouping,
                partial(Widths(self.rows, options), epoch=place.epoch),
                rows=place.rows,
                shuffle=options.shuffle,
                key=key,
                version=place.order,
                rank=options.share,
                drop_last=options.drop_last,
            )
        width = options.batch_size or 1
        order = order_for(options.shuffle, place.rows, width, key, place.row_bytes, place.order)
        return EvenSchedule(order, options.share, options.drop_last)

    def batches(
        self, place: Place, activity: Activity, every: int = 1
    ) -> Generator[Batch, None, None]:
        """Every `every`th batch from `place` on, leaving the feed's own place as it is."""
        schedule = self._schedule(place)
        first = activity.done
        steps = range(place.step, schedule.steps, every)
        with activity:
            while left := steps[activity.done - first :]:
                process = os.getpid()
                with closing(self._streamer.batches(schedule, place.epoch, left, activity)) as some:
                    for batch in some:
                        yield batch
                        if os.getpid() != process:  # a fork left the threads behind
                            break

    @property
    def length_varies(self) -> bool:
        options = self.options
        return bool(options.shuffle and (options.tokens or options.padding.pack_length))

    def sample(self, other: bool = False) -> Batch:
        """The coming epoch's first batch, or an `other` one that differs on each axis that may."""
        place = self.cursor.place._replace(step=0)
        schedule = self._schedule(place)
        if not schedule.steps:
            raise InputError("This feed has no batches. Check the view's len(), and drop_last.")
        fields = (field for leaf in self.rows.leaves for field in leaf.fields.values())
        padded = any(None in batch_form(field)[1] for field in fields)
        step = min(1, schedule.steps - 1) if other and not padded else 0
        padding = replace(self.options.padding, spare=1 if other else 0)
        options = replace(self.options, once=True, padding=padding)
        steps = range(step, step + 1)
        activity = Activity("scan", "sampling")
        (batch,) = Streamer(self.rows, options).batches(schedule, place.epoch, steps, activity)
        return batch

    def one_of(self, workers: int) -> "Passes":
        """These passes with one worker's share of the budget."""
        budget = self.options.memory or max(DEFAULT_BUDGET, 2 * workers * self.plan().least)
        try:
            return Passes(self.rows, replace(self.options, memory=budget // workers, threads=1))
        except BudgetError as error:
            what = f"Feeding among {workers} workers"
            needed = workers * (error.needed or budget)
            raise too_small(what, needed, budget, instead="Use fewer workers") from None

    def _warn_of_repeat(self, place: Place) -> None:
        if not self.warns_of_repeat:
            return
        self.warns_of_repeat = False
        store = self.rows.leaves[0].store
        options = replace(self.options, memory=0)
        order = repr((self.rows.positions.identity(place.rows), place, options))
        if _first_orders.get(store) == order and not _is_in_a_trial():
            warn(
                "This feed repeats the order of the last one that was made. Make the feed once, "
                "outside the epoch loop, or pass epoch= to batches()."
            )
        _first_orders[store] = order


def _is_in_a_trial() -> bool:
    """Each of Optuna's trials makes its own feed, and should get the same order."""
    frames = traceback.walk_stack(None) if "optuna" in sys.modules else ()
    return any(str(it.f_globals.get("__name__")).startswith("optuna.") for it, _ in frames)


def warn_of_unnamed_ranks() -> None:
    """Warn in a job of several ranks, where each would otherwise train on all the rows."""
    distributed = sys.modules.get("torch.distributed")
    ranks = ranks_in_job()
    if distributed and distributed.is_available() and distributed.is_initialized():
        ranks = distributed.get_world_size()
    if ranks > 1:
        warn(
            f"This job has {ranks} ranks, and each will get every row. Pass rank= and world_size= "
            "to batches(), or world_size=1 if your trainer shares out the batches itself."
        )
