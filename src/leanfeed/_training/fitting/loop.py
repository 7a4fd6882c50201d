"""The epochs of `fit`, as each worker runs them."""

import contextlib
import dataclasses
import time
from collections.abc import Mapping
from itertools import islice

from leanfeed._errors import InputError
from leanfeed._progress import Activity
from leanfeed._schema import Batch
from leanfeed._system import MB, few_collections, peak_resident, reuse_freed_pages, too_small
from leanfeed._training.distributed.group import WorkerGroup, form_group
from leanfeed._training.distributed.launching import parse_worker_memory
from leanfeed._training.feeds import RealRows, training_feed, validation_feed
from leanfeed._training.fitting.hooks import KerasHooks
from leanfeed._training.fitting.links import Link
from leanfeed._training.fitting.messages import (
    BestWeights,
    Noticed,
    Position,
    Progress,
    Ready,
    Record,
    Snapshot,
)
from leanfeed._training.fitting.options import FitOptions
from leanfeed._training.learners import learner_type, set_up
from leanfeed._training.learners.base import NotFinite, Scores, Tallies, seed_everything
from leanfeed._training.nests import Tree
from leanfeed._workers import Worker

_REPORT_SECONDS = 0.2
_FIRST_STEP = 80 * MB  # what a framework loads and compiles on top of its import


def train_as_worker(job: FitOptions, worker: Worker) -> Tree:
    reuse_freed_pages()
    group = form_group(worker, job.timeout) if worker.world_size > 1 else WorkerGroup()
    return train(job, group, worker)


def train(job: FitOptions, group: WorkerGroup, link: Link) -> Tree:
    """Train to the end. Returns the last weights, or `None` where they are the same as rank 0's."""
    with (
        _watching(job, group, link),
        set_up(job, job.build),
        Activity("fit", "starting", unit="steps") as activity,
    ):
        return _Epochs(job, group, link, activity).run()


def _watching(
    job: FitOptions, group: WorkerGroup, link: Link
) -> contextlib.AbstractContextManager[object]:
    if not job.watch:
        return contextlib.nullcontext()
    from leanfeed._watching import watch

    def send(finding: Mapping[str, object]) -> None:
        link.tell(Noticed({**finding, "rank": group.rank}))

    return watch(name=f"worker {group.rank}", on_finding=send)


class _Epochs:
    @few_collections()
    def __init__(self, job: FitOptions, group: WorkerGroup, link: Link, activity: Activity) -> None:
        self._job = job
        self._group = group
        self._link = link
        self._activity = activity
        self._position = Position()
        self._reported = 0.0
        self._factor: float | None = None
        self._alone = job.is_ensemble
        self._one_optimizer = job.method == "sync"
        self._budget = parse_worker_memory(job.worker_memory)
        seed_everything(job.seed, group.rank if self._alone else 0)
        model = job.build()
        self._learner = learner_type(model)(model, job)
        self._open_feeds()
        shares_gradients = self._one_optimizer and group.world_size > 1
        batches = RealRows(self._feed, job.batching, self._budget)
        self._learner.prepare(batches.sample, shares_gradients)
        self._hooks = KerasHooks(job.callbacks, self._learner, group)

    def run(self) -> Tree:
        go_on = self._start()
        self._method = self._job.chosen_method()(self._learner, self._group)
        steps = len(self._feed)
        updates = -(-steps // self._job.accumulate)
        self._epochs = self._job.epochs or -(-(self._job.steps or 0) // updates)
        self._hooks.begin(self._epochs, steps)
        while go_on and not self._job.is_over(self._position):
            self._hooks.begin_epoch(self._position.epoch)
            try:
                go_on = self._epoch()
            except NotFinite as error:
                raise self._not_finite(error) from None
        self._hooks.end()
        return self._own_weights()

    def _open_feeds(self) -> None:
        job = self._job
        rank = self._group.rank
        world_size = self._group.world_size
        self._feed = training_feed(
            job.train, job.batching, rank, world_size, self._budget, _FIRST_STEP
        )
        self._valid = None
        if job.valid is not None:
            share = (0, 1) if self._alone else (rank, world_size)
            taken = _FIRST_STEP + self._feed.plan().peak
            self._valid = validation_feed(job.valid, job.batching, *share, self._budget, taken)

    def _start(self) -> bool:
        """Take up the checkpoint or rank 0's first weights. False if there is nothing to do."""
        learner = self._learner
        saved, finished = self._link.ask(Ready(learner.describe()))
        if saved is None:
            if not self._alone and self._group.world_size > 1:
                learner.load_weights(learner.model, self._group.broadcast(self._own_weights()))
            self._feed.set_epoch(0)
        else:
            learner.load_weights(learner.model, saved.weights)
            learner.load_optimizer_state(saved.optimizer)
            self._feed.load_state_dict(saved.feed)
            self._position = saved.position
        learner.seed(self._job.seed, self._group.rank, self._position.epoch, self._position.step)
        if saved is not None and saved.random is not None:
            learner.load_random_state(saved.random)
        return not finished

    def _epoch(self) -> bool:
        """Train, and validate, report and save as is due. False if the run is to stop here."""
        job = self._job
        steps = len(self._feed)
        self._enter("training", self._position.step, steps)
        batches = RealRows(self._feed, job.batching, self._budget)
        began = time.perf_counter()
        rows = 0
        with contextlib.closing(iter(batches)) as coming:
            while some := list(islice(coming, job.accumulate)):
                rows += self._step(some, steps)
                position = self._position
                if position.step == steps:
                    continue
                is_last = job.is_over(position)
                reports = is_last or _is_due(position.updates, job.validate_every)
                saves = _is_due(position.step // job.accumulate, job.checkpoint_every)
                if not (reports or (saves and job.checkpoint is not None)):
                    continue
                self._end_round(rows, began, batches)
                if reports and (
                    not self._report(position.epoch, position.step, is_last) or is_last
                ):
                    return False
                if not reports:
                    self._save()
                self._enter("training", position.step, steps)
                began = time.perf_counter()
                rows = 0
        self._end_round(rows, began, batches)
        return self._report(self._position.epoch + 1, 0, ends_epoch=True)

    def _step(self, batches: list[tuple[Batch | None, int]], steps: int) -> int:
        """One step of the optimizer. Gives this worker's rows in it."""
        position = self._position
        if self._job.schedule:
            self._scale_rate(self._job.schedule(position.epoch + position.step / steps))
        rows = sum(rows for _, rows in batches)
        self._method.step([batch for batch, _ in batches if batch is not None], rows)
        position.step += len(batches)
        position.updates += 1
        self._advance(len(batches))
        return rows

    def _report(self, epoch: int, step: int, ends_epoch: bool) -> bool:
        """Validate, and save the run as standing at that step. False if it is to stop there."""
        record = self._record()
        monitored = self._job.monitor or "val_loss"
        self._learner.hear_score(
            record[monitored] if monitored in record else record.get("loss", 0)
        )
        asked_to_stop = ends_epoch and self._hooks.end_epoch(record)
        verdict = self._group.broadcast(self._link.ask(None if self._group.rank else record))
        self._position = Position(epoch, step, self._position.updates)
        if not step:
            self._feed.set_epoch(epoch)
        if verdict.best:
            self._link.ask(BestWeights(self._own_weights()))
        if self._job.checkpoint is not None:
            self._save()
        return not (verdict.stop or asked_to_stop)

    def _not_finite(self, error: NotFinite) -> InputError:
        position = self._position
        what = f"The loss is {error.args[0]} at step {position.step + 1:,}"
        if self._activity.phase == "checking":
            what = f"The weights aren't finite after step {position.step:,}"
        return InputError(
            f"{what} of epoch {position.epoch + 1}, so the run stops.\nLook for infinite or "
            "missing values with describe(); or lower the learning rate, or pass clip=."
        )

    def _end_round(self, rows: int, began: float, batches: RealRows) -> None:
        """Bring the workers to one model, and their sums into the position."""
        learner = self._learner
        position = self._position
        self._method.settle()
        self._activity.phase = "checking"
        learner.check_weights()
        if not self._alone and self._group.world_size > 1:
            for tensor in learner.statistics:
                learner.write(tensor, self._group.mean(learner.read(tensor), rows))
        parts = self._group.share((rows, batches.wait_seconds, learner.take_tallies()))
        counts, waits, tallies = zip(*parts, strict=True)
        position.rows += sum(counts)
        position.wait_seconds += max(waits)
        position.train_seconds += time.perf_counter() - began - max(waits)
        position.tallies = _add([position.tallies, *tallies])
        batches.wait_seconds = 0.0

    def _record(self) -> Record:
        position = self._position
        record: Record = {"epoch": position.epoch, **self._learner.scores(position.tallies)}
        if self._job.steps or self._job.validate_every:
            record["step"] = position.updates
        began = time.perf_counter()
        if self._valid is not None:
            record |= {f"val_{name}": score for name, score in self._validate().items()}
        self._check_memory()
        return record | {
            "rows": position.rows,
            "learning_rate": self._learner.learning_rate(),
            "train_seconds": position.train_seconds,
            "wait_seconds": position.wait_seconds,
            "valid_seconds": time.perf_counter() - began,
            "peak_memory": self._group.share(peak_resident()),
        }

    def _validate(self) -> Scores:
        assert self._valid is not None
        self._enter("validation", 0, len(self._valid))
        for batch, _ in RealRows(self._valid, self._job.batching, self._budget):
            if batch is not None:
                self._learner.evaluate(batch)
            self._advance()
        return self._learner.scores(_add(self._group.share(self._learner.take_tallies())))

    def _save(self) -> None:
        learner = self._learner
        has_own_optimizer = self._group.rank == 0 or not self._one_optimizer
        snapshot = Snapshot(
            dataclasses.replace(self._position),
            self._feed.state_dict(),
            self._own_weights(),
            learner.optimizer_state() if has_own_optimizer else None,
            learner.random_state(),
        )
        self._link.ask(snapshot)

    def _own_weights(self) -> Tree:
        return self._learner.weights() if self._alone or self._group.rank == 0 else None

    def _scale_rate(self, factor: float) -> None:
        if factor != self._factor:
            self._factor = factor
            self._learner.scale_learning_rate(float(factor))

    def _enter(self, phase: str, done: int, total: int) -> None:
        activity = self._activity
        activity.phase = phase
        activity.done = done
        activity.total = total
        activity.facts["epoch"] = self._position.epoch

    def _advance(self, steps: int = 1) -> None:
        activity = self._activity
        activity.done += steps
        if (now := time.monotonic()) - self._reported > _REPORT_SECONDS:
            self._reported = now
            self._check_memory()
            if self._group.rank == 0:
                phase = f"{activity.phase}, epoch {self._position.epoch + 1} of {self._epochs}"
                self._link.tell(Progress(phase, activity.done, activity.total or 0))

    def _check_memory(self) -> None:
        budget = self._budget
        if budget and (peak := peak_resident()) > budget:
            what = f"In {self._activity.phase}, the worker's process"
            instead = "Use a smaller batch_size or more workers"
            raise too_small(
                what, round(1.1 * peak), budget, instead=instead, option="worker_memory"
            )


def _is_due(count: int, every: int | None) -> bool:
    return every is not None and count % every == 0


def _add(parts: list[Tallies]) -> Tallies:
    total: Tallies = {}
    for part in parts:
        for name, values in part.items():
            total[name] = total[name] + values if name in total else values
    return total
