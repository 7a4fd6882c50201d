"""`fit`: its attempts and its result."""

import functools
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from leanfeed._data import Dataset
from leanfeed._data.matrices.models import library_of
from leanfeed._errors import WorkerError, warn
from leanfeed._progress import Activity, progress_bar
from leanfeed._system.gpus import memory_as_needed
from leanfeed._training.boosting.api import fit_trees
from leanfeed._training.distributed.group import WorkerGroup, existing_group
from leanfeed._training.distributed.launching import worker_settings
from leanfeed._training.fitting import loop
from leanfeed._training.fitting.links import GroupLink
from leanfeed._training.fitting.messages import Record
from leanfeed._training.fitting.options import SIGNATURE, FitOptions
from leanfeed._training.fitting.recipe import rows_digest
from leanfeed._training.fitting.supervisor import FinishedRun, Supervisor
from leanfeed._training.learners import rebuild
from leanfeed._training.learners.base import Model
from leanfeed._workers import check_sendable, is_refusal, run, slots

_REPLACEMENT_SECONDS = 60  # for a cluster to replace a worker that it has lost


@dataclass(frozen=True)
class FitResult:
    """What `fit` returns. Pass it to `predict`, which then prepares rows as the training did.

    Attributes:
        model: A fresh model from `build` with the trained weights; for an ensemble, a list.
        history: One dict for each epoch and each `validate_every`, those before a resume included.
        best_epoch: The epoch that `model` is from, if `patience` or `monitor` chose it.
        findings: What the workers' watchers noticed, with `watch=True`.
    """

    __module__ = "leanfeed"

    model: Model
    history: list[Record]
    best_epoch: int | None
    findings: list[Record]
    _job: FitOptions = field(repr=False)


def fit(build: Callable[[], Model], train: Dataset, **options: Any) -> FitResult:
    """Train one model on `workers` fresh processes, each of which reads its share of the store.

    The calling process holds the weights and no rows. In a script started by `torchrun` or
    `srun`, the training joins that group instead, and every rank gets the result.

    Args:
        build: Returns a compiled Keras model or a PyTorch module, or a classifier, regressor or
            ranker of XGBoost or LightGBM. It is called in each worker, and once more here.
        epochs: Passes over the rows. For trees an epoch is a round, by default `n_estimators`.
        steps: The most steps of the optimizer, in place of `epochs` or beside it.
        validate_every: Steps between records within an epoch. `patience` then counts records.
        batch_size: Rows in a batch, over all workers.
        accumulate: Batches in a step of the optimizer, which is as on one batch of all their rows.
        clip: The greatest norm of a step's gradient, over all workers.
        precision: "bfloat16" or "float16" to compute in, with float32 weights.
        device: Such as "cpu". By default the GPU that there is, NVIDIA's or Apple's.
        cluster: `None` for this machine, a `SparkSession` or a Dask `Client`.
        method: "sync", "average", "ensemble", "downpour", "adag", "dynsgd", "aeasgd" or "eamsgd".
        worker_memory: The most that a worker's whole process may have resident.
        checkpoint: A folder or URL. It is written after each epoch and every `checkpoint_every`
            steps. A failed run goes on from it up to `restarts` times, and so does a rerun.
        loss: PyTorch: `loss(model, batch)` gives one loss a row, or a sum and a count, or a dict
            of such with the key "loss", whose other entries are metrics.
        optimizer: PyTorch: `optimizer(parameters)`. The default is Adam.
        metrics: PyTorch: functions like `loss`, by name.
        inputs, label, weight: The fields to use, as in `Feed.keras`.
        schedule: From the epochs done, such as 1.25, to a factor on the first learning rate.
        scheduler: PyTorch: `scheduler(optimizer)` makes an object, which steps when the optimizer
            does. `ReduceLROnPlateau` hears `monitor` at each record instead.
        callbacks: Functions of each epoch's record, which stop the run by returning `True`,
            and Keras callbacks.
        patience: Stop after this many epochs without a better `monitor` (by default "val_loss").
            With either option, the result is the best epoch's model.
        maximize: Whether a higher `monitor` is better, where its name doesn't tell.
        window: Steps between a worker's exchanges, in "average" and the asynchronous methods.
        elasticity, momentum: Of "aeasgd" (0.5) and "eamsgd" (0.5 and 0.9). That momentum makes
            steps up to ten times as long, so lower the optimizer's rate to match.
        timeout: Seconds without a step after which a worker counts as stalled.
        worker_threads: Threads for each worker's maths. By default, its share of the cores.
        progress: Show a bar and a line for each epoch. By default, only on a terminal.
        watch: Run `lf.watch` in every worker.
        group: For a ranker, the column of its queries.
        feed_workers: The `workers` of each worker's feed.
        feed_options: Any other option of `Dataset.batches`. `shuffle` is `True` unless given.
            Trees take only `memory`, which is each worker's for its matrices and for boosting.

    Raises:
        WorkerError: A worker raised, died or stalled. All have been ended.

    Example:
        >>> def loss(model, batch):
        ...     return F.cross_entropy(model(batch["x"]), batch["y"], reduction="none")
        >>> result = lf.fit(lambda: nn.Linear(64, 10), train, valid=valid, loss=loss,
        ...                 epochs=5, batch_size=128, workers=2)
        >>> result.history[-1]["val_loss"]
    """
    job = FitOptions(**SIGNATURE.bind(build, train, **options).arguments)
    job.check_build()
    os.environ.update(memory_as_needed())  # the model is built here too, and workers may follow
    if (trees := _trees_of(job)) is not None:
        return _fit_trees(job, trees)
    job.check()
    group = existing_group(job.workers, job.cluster, job.timeout)
    show = sys.stderr.isatty() if job.progress is None else job.progress
    if group and group.rank:
        show = False
    with progress_bar(Activity("fit", "starting workers", unit="steps"), show) as activity:
        world_size = group.world_size if group else job.workers
        supervise = functools.partial(Supervisor, job, world_size, activity, show)
        done = _fit_in_group(job, supervise, group) if group else _fit_on_workers(job, supervise)
    models = [rebuild(build, weights) for weights in done.weights]
    model = models if job.is_ensemble else models[0]
    return FitResult(model, done.history, done.best_epoch, done.findings, job.for_workers())


fit.__signature__ = SIGNATURE.replace(return_annotation=FitResult)  # type: ignore[attr-defined]


def _trees_of(job: FitOptions) -> Model | None:
    """A model from `build`, if it makes boosted trees. A network is built only where it must be."""
    is_loaded = not sys.modules.keys().isdisjoint({"xgboost", "lightgbm"})
    if job.loss or (job.epochs is not None and (job.batch_size or not is_loaded)):
        return None
    model = job.build()
    return model if library_of(model) else None


def _fit_trees(job: FitOptions, model: Model) -> FitResult:
    with progress_bar(Activity("fit", "reading the rows", unit="rounds"), job.progress) as activity:
        fitted, umpire = fit_trees(job, model, activity)
    return FitResult(fitted, umpire.history, umpire.best_round(fitted), [], job.for_workers())


def _fit_on_workers(job: FitOptions, supervise: Callable[[], Supervisor]) -> FinishedRun:
    sent = job.for_workers()
    check_sendable(**vars(sent))
    restarts = job.restarts if job.checkpoint else 0
    while True:
        supervisor = supervise()
        try:
            weights = run(
                functools.partial(loop.train_as_worker, sent),
                workers=job.workers,
                cluster=job.cluster,
                on_message=supervisor.on_message,
                timeout=job.timeout,
                **worker_settings(job.worker_threads),
            )
            return supervisor.finish(weights)
        except WorkerError as error:
            if not restarts or is_refusal(error):
                raise
            restarts -= 1
            reason = str(error).partition("\n")[0]
            warn(
                f"{reason}\nRestarting from the checkpoint ({restarts} more restarts are allowed)."
            )
            if not _slots_return(job.cluster, job.workers):
                raise


def _slots_return(cluster: object, workers: int) -> bool:
    deadline = time.monotonic() + _REPLACEMENT_SECONDS
    while cluster is not None and slots(cluster) < workers:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
    return True


def _fit_in_group(
    job: FitOptions, supervise: Callable[[], Supervisor], group: WorkerGroup
) -> FinishedRun:
    if len(set(group.share(rows_digest(job.train)))) > 1:
        warn(
            "This job's ranks gave fit different rows. They train one model, for which each reads "
            "only its share of its own. Give every rank the same dataset."
        )
    supervisor = functools.cache(supervise)  # made by rank 0 alone, at its first message
    link = GroupLink(group, lambda rank, message: supervisor().on_message(rank, message))
    weights = group.gather(loop.train(job.for_workers(), group, link))
    done = group.broadcast(None if group.rank else supervisor().finish(weights))
    assert done is not None
    return done
