"""Passes over a dataset, and where they stand."""

import os
import sys
import traceback
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from leanfeed._columns import batch_form
from leanfeed._columns.forms import Imaging
from leanfeed._errors import InputError, quote, suggest, warn, whole_number
from leanfeed._feeding import state as states
from leanfeed._feeding.making import Maker
from leanfeed._feeding.options import FeedOptions
from leanfeed._feeding.plan import FeedPlan
from leanfeed._feeding.rows import ReadingList
from leanfeed._feeding.scheduling import Scheduling
from leanfeed._feeding.state import Cursor, Place, State
from leanfeed._feeding.stream import Conveyor, Streamer
from leanfeed._order import Schedule
from leanfeed._progress import Activity
from leanfeed._schema import Batch
from leanfeed._store import Store
from leanfeed._system import as_part_of
from leanfeed._system.ranks import ranks_in_job

_first_orders: WeakKeyDictionary[Store, str] = WeakKeyDictionary()


class Passes:
    """One epoch after another over some rows. `Feed` is its public face, and says what it does."""

    def __init__(self, rows: ReadingList, options: FeedOptions, epoch: int = 0) -> None:
        self.rows = rows
        self.options = options
        self._streamer = Streamer(rows, options)
        _check_use(rows, options)
        self._scheduling = Scheduling(rows, options)
        start = self._scheduling.start(whole_number("epoch", epoch))
        self.cursor = Cursor(start, start)
        self._pass: tuple[Place, Activity] | None = None  # the latest; it may have ended
        self._running = False
        self.warns_of_repeat = bool(options.shuffle)
        self._streamer.allowance(self._scheduling.outline(start), start.epoch)

    def __len__(self) -> int:
        return self._schedule(self._current).steps

    def __iter__(
        self, convey: Conveyor | None = None, may_look: bool = True
    ) -> Generator[Batch, None, None]:
        """Unless the caller `may_look`, this pass doesn't go on from a look at its first batch."""
        place = self.cursor.place
        before = self._pass
        activity = Activity("feed", "feeding", self._schedule(place).steps, "batches", place.step)
        this = place, activity
        with closing(self.batches(place, activity, convey=convey)) as batches:
            self._pass = this
            self._running = True
            try:
                for batch in batches if may_look else ():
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
        return vars(self) | {"_running": False}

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
        place = self.place_in(state)
        if place.step > self._schedule(place).steps:
            raise InputError(f"The state's step, {place.step:,}, lies beyond its epoch's end.")
        self.move(place)

    def move(self, place: Place) -> None:
        self.cursor.move(place)
        self._pass = None
        self._running = False

    def place_in(self, state: State) -> Place:
        return states.load(state, self.rows, self.options, self.cursor.start_of(0))

    def steps_of(self, epoch: int) -> int:
        return self._schedule(self.cursor.start_of(epoch)).steps

    def plan(self) -> FeedPlan:
        return self._streamer.allowance(self._schedule(self._current), self.epoch).plan

    def least(self) -> int:
        """A budget that isn't refused at the start."""
        return self._streamer.least(self._scheduling.outline(self._current))

    def enough(self) -> int:
        """A budget that isn't refused on the way either. It may take seconds to find."""
        return self._streamer.enough(self._scheduling.outline(self._current), self.epoch)

    @property
    def _current(self) -> Place:
        return self._pass[0] if self._pass and self._running else self.cursor.place

    def _schedule(self, place: Place) -> Schedule:
        return self._scheduling.of(place)

    def batches(
        self, place: Place, activity: Activity, every: int = 1, convey: Conveyor | None = None
    ) -> Generator[Batch, None, None]:
        """Every `every`th batch from `place` on, leaving the feed's own place as it is."""
        schedule = self._schedule(place)
        first = activity.done
        steps = range(place.step, schedule.steps, every)
        with activity:
            while left := steps[activity.done - first :]:
                process = os.getpid()
                some = self._streamer.batches(schedule, place.epoch, left, activity, convey)
                with closing(some):
                    for batch in some:
                        yield batch
                        if os.getpid() != process:  # a fork left the threads behind
                            break

    @property
    def length_varies(self) -> bool:
        options = self.options
        is_first_order = self.cursor.place.order == 1
        return options.counts_lengths and bool(
            options.rotates or (is_first_order and options.shuffle)
        )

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
        options = replace(self.options, once=True, padding=padding, workers=0)
        steps = range(step, step + 1)
        activity = Activity("scan", "sampling")
        (batch,) = Streamer(self.rows, options).batches(schedule, place.epoch, steps, activity)
        return batch

    def with_options(self, **changes: Any) -> "Passes":
        """Other passes over the same rows, from the same place on."""
        other = Passes(self.rows, replace(self.options, **changes))
        other.cursor.move(self.cursor.place)
        other.warns_of_repeat = False
        return other

    def batches_of_one(
        self, workers: int, place: Place, activity: Activity
    ) -> Generator[Batch, None, None]:
        """One worker's `batches`, within its share of the budget."""
        budget = self.options.memory
        share = budget and max(budget // workers, 1)
        options = replace(self.options, memory=share, sharers=workers, threads=1, workers=0)
        what = f"Feeding among {workers} workers"
        with as_part_of(budget, lambda part: workers * part, what, "Use fewer workers"):
            yield from Passes(self.rows, options).batches(place, activity, workers)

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


def _check_use(rows: ReadingList, options: FeedOptions) -> None:
    """Refuse options that would do nothing."""
    if not options.padding.by_field and options.imaging == Imaging():
        return
    makers = [Maker(group, options) for group in rows.grouping[0]]
    forms = [form for maker in makers for form in maker.forms.values()]
    if options.imaging != Imaging() and not any(form.is_picture for form in forms):
        raise InputError(
            "image_size, crop and flip need a field of images, and this data has none."
        )
    names = [form.name for maker in makers for form in maker.sequences]
    names += [form.name for form in forms if form.is_picture]
    for name, given in options.padding.by_field.items():
        if name not in names:
            offer = suggest(name, names) if names else "This data has none."
            raise InputError(f"{', '.join(given)}: {quote(name)} is no padded field. {offer}")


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
            "to batches(), or world_size=1 if your trainer shares out the batches itself, as "
            "Hugging Face's does with feed.transformers()."
        )
