"""A feed as PyTorch takes it, with or without a `DataLoader`'s worker processes."""

import os
import shutil
from collections.abc import Iterator
from typing import Any

import numpy as np

from leanfeed._adapters import trainers
from leanfeed._adapters.devices import Device, conveyed, device_for
from leanfeed._errors import BudgetError, InputError, require
from leanfeed._feeding import Passes
from leanfeed._feeding import state as states
from leanfeed._feeding.state import Cursor, Place, State
from leanfeed._progress import Activity
from leanfeed._schema import Batch
from leanfeed._system import format_size

torch = require("torch", "torch")

_MOST_WORKERS = 256
_SHARED_FOLDER = "/dev/shm"


class SharedCursor(Cursor):
    """A cursor in shared memory, where each worker counts its own passes.

    Ordinary workers get a new copy of the feed every epoch and persistent ones never do, so neither
    could count epochs alone.
    """

    def __init__(self, place: Place, fresh: Place) -> None:
        self._shared = torch.zeros(3, _MOST_WORKERS, dtype=torch.int64).share_memory_()
        super().__init__(place, fresh)

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._shared.share_memory_()  # a copy has memory of its own, which its workers must see

    @property
    def place(self) -> Place:
        return self.place_of(0)

    @property
    def unsettled(self) -> bool:
        return bool(self._shared.numpy()[2].any())

    def move(self, place: Place) -> None:
        moved_to, epochs, busy = self._shared.numpy()
        moved_to[: len(place)] = place
        epochs[:] = place.epoch
        busy[:] = False

    def place_of(self, worker: int) -> Place:
        moved_to, epochs, _ = self._shared.numpy()
        place = Place(*moved_to[: len(Place._fields)].tolist())
        if epochs[worker] == place.epoch:
            return place
        return self._fresh._replace(order=place.order, epoch=int(epochs[worker]))

    def mark(self, worker: int, workers: int, place: Place, *, busy: bool) -> None:
        """Count a worker's pass from `place`, also for those that a larger loader would add."""
        shared = self._shared.numpy()
        shared[0, Place._fields.index("order")] = place.order  # a worker may have loaded a state
        shared[1:, worker::workers] = [[place.epoch + 1], [busy]]


class TorchFeed(torch.utils.data.IterableDataset):  # type: ignore[name-defined,misc]
    """Dicts of tensors. Of `n` workers, each makes every `n`th batch in an `n`th of the budget."""

    def __init__(self, feed: Passes, device: Device = None) -> None:
        self.feed = feed
        if not isinstance(feed.cursor, SharedCursor):
            feed.cursor = SharedCursor(feed.cursor.place, feed.cursor.start_of(0))
        self._cursor = feed.cursor
        self._device = device_for("cpu" if device is None else device)
        self._resumed: Place | None = None
        self._worker_pass: tuple[Place, Activity] | None = None
        self._follows: bool | None = None  # whether a trainer's progress decides the place
        self._is_prepared = False  # by Accelerate

    @property
    def epoch(self) -> int:
        return self.feed.epoch

    def __len__(self) -> int:
        if self.feed.length_varies and trainers.is_under_lightning():
            raise TypeError("Its epochs differ in length.")  # or all would be cut to the first
        if self._follows is None:  # now, since a worker that isn't forked can't see the trainer
            self._move_to(self._trainers_place())
        return len(self.feed)

    def __iter__(self) -> Iterator[Batch]:
        # Not a generator: every worker must count this pass, even one that is never asked for more.
        worker = torch.utils.data.get_worker_info()
        if worker is None:
            return self._own_pass()
        if self._device.type != "cpu":
            raise InputError(
                "A DataLoader's workers can't use a GPU.\n"
                "Loop over feed.torch(device=...) itself, and pass workers= to batches()."
            )
        self._refuse_sharing()
        place = self._trainers_place() or self._cursor.place_of(worker.id)
        place = self._resumed or place._replace(step=place.step + worker.id)
        self._resumed = None
        self._cursor.mark(worker.id, worker.num_workers, place, busy=True)
        self._worker_pass = place, Activity("feed", "feeding", unit="batches")
        return self._share(worker.id, worker.num_workers, *self._worker_pass)

    def set_epoch(self, epoch: int) -> None:
        self._refuse_sharing()
        # Accelerate counts a prepared loader's epochs from 0, also after a state was loaded.
        if not trainers.accelerates_ranks():
            self._follows = False
        elif self._follows is False and epoch < self.feed.epoch:
            return
        self.feed.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The feed's state. In a worker, where `StatefulDataLoader` asks, it is that worker's."""
        worker = torch.utils.data.get_worker_info()
        if worker is None or self._worker_pass is None:
            if (
                self._follows
                and trainers.is_under_lightning()
                and (place := self._trainers_place())
            ):
                return states.dump(place, self.feed.rows, self.feed.options)  # it may fetch ahead
            state = self.feed.state_dict()
            if state["step"] and self._is_prepared and not trainers.accelerates_ranks():
                raise InputError(
                    "A loader that Accelerate has prepared reads ahead, so this state would skip "
                    "batches.\nLoop over feed.torch() without preparing it."
                )
            return state
        place, activity = self._worker_pass
        place = place._replace(step=place.step + activity.done * worker.num_workers)
        return states.dump(place, self.feed.rows, self.feed.options)

    def load_state_dict(self, state: State) -> None:
        self._follows = False
        if torch.utils.data.get_worker_info() is None:
            self.feed.load_state_dict(state)
            if (standing := trainers.standing()) and not standing.has_other_loaders:
                place = self._cursor.place
                self._follows = (place.epoch, place.step) == (standing.epoch, standing.step)
        else:
            self._resumed = self.feed.place_in(state)

    def _own_pass(self) -> Iterator[Batch]:
        self._refuse_sharing()
        self._move_to(self._trainers_place())
        may_look = trainers.standing() is None  # a trainer doesn't ask beyond the last batch
        if self._device.type == "cpu":
            yield from map(to_tensors, self.feed.__iter__(None, may_look))
        else:
            yield from self.feed.__iter__(self._conveyed, may_look)

    def _conveyed(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        return conveyed(map(to_tensors, batches), self._device)

    def _trainers_place(self) -> Place | None:
        """Where the trainer that asks stands, unless the user has put the feed somewhere else."""
        standing = trainers.standing()
        if standing is None:
            return None
        if self._follows is None:
            place = self._cursor.place
            self._follows = place.step == 0 and place.epoch in (0, standing.epoch)
            if standing.has_other_loaders and self._follows:
                self._follows = False
                if standing.epoch or standing.step:
                    raise InputError(
                        "Lightning resumes with several training loaders, whose places it doesn't "
                        "know.\nReturn each feed.torch() without a DataLoader, so that its state "
                        "is saved, or join the datasets with mix."
                    )
        if standing.trainer == "Trainer" and self.feed.length_varies:
            raise InputError(
                "This feed's epochs differ in length, and the Trainer would cut them to the first."
                "\nGive it feed.transformers()."
            )
        if not self._follows:
            return None
        return self._cursor.start_of(standing.epoch)._replace(step=standing.step)

    def _move_to(self, place: Place | None) -> None:
        if place is not None:
            self.feed.move(place)

    def _refuse_sharing(self) -> None:
        ranks = trainers.accelerates_ranks()
        self._is_prepared = ranks > 0
        if ranks > 1 and self.feed.options.share.of > 1:
            raise trainers.shared_out_twice(ranks)

    def _share(
        self, worker: int, workers: int, place: Place, activity: Activity
    ) -> Iterator[Batch]:
        if workers > _MOST_WORKERS:
            raise InputError(f"A feed serves at most {_MOST_WORKERS} workers, not {workers}.")
        for batch in self.feed.batches_of_one(workers, place, activity):
            yield _in_shared_memory(to_tensors(batch), workers)
        self._cursor.mark(worker, workers, place, busy=False)


def to_tensors(batch: Batch) -> Batch:
    """Numbers become tensors on the same memory, times int64, and text a list."""
    return {name: _tensor(values) for name, values in batch.items()}


def _in_shared_memory(batch: Batch, workers: int) -> Batch:
    """The loader would do this on a thread whose failure leaves the caller hanging."""
    tensors = [it for it in batch.values() if torch.is_tensor(it) and it.layout == torch.strided]
    try:
        for tensor in tensors:
            tensor.share_memory_()
    except RuntimeError as error:
        if not os.path.isdir(_SHARED_FOLDER):
            raise
        needed = (2 * workers + 1) * sum(tensor.nbytes for tensor in tensors)
        total, _, free = map(format_size, shutil.disk_usage(_SHARED_FOLDER))
        raise BudgetError(
            f"The DataLoader's workers need {format_size(needed)} of shared memory to pass batches "
            f"on. {_SHARED_FOLDER} has {total}, of which {free} is free: {error}.\n"
            "Use num_workers=0, since a feed has threads of its own, or enlarge shared memory "
            "(Docker's --shm-size)."
        ) from None
    return batch


def _tensor(values: Any) -> Any:
    if not isinstance(values, np.ndarray):
        parts = (torch.from_numpy(it) for it in (values.indptr, values.indices, values.data))
        return torch.sparse_csr_tensor(*parts, values.shape, check_invariants=False)
    if values.dtype.kind in "OUS":
        return values.tolist()
    return torch.from_numpy(values.view(np.int64) if values.dtype.kind in "Mm" else values)
