"""`fit`: its options, its attempts and its result."""

import functools
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from leanfeed._data import Dataset
from leanfeed._errors import InputError, WorkerError, warn, whole_number
from leanfeed._progress import Activity, progress_bar
from leanfeed._schema import Schema
from leanfeed._system import Size
from leanfeed._training.distributed.group import Group, existing_group
from leanfeed._training.distributed.launching import parse_worker_memory, worker_settings
from leanfeed._training.distributed.methods import choose_method
from leanfeed._training.feeds import training_feed, validation_options
from leanfeed._training.fitting.checkpoint import Checkpoint
from leanfeed._training.fitting.hooks import is_keras_callback
from leanfeed._training.fitting.job import Job, Record
from leanfeed._training.fitting.links import GroupLink
from leanfeed._training.fitting.loop import train as train_in_group
from leanfeed._training.fitting.loop import train_as_worker
from leanfeed._training.fitting.stopping import choose_stopping
from leanfeed._training.fitting.supervisor import Supervisor, print_record
from leanfeed._training.learners import Recipe, no_label, rebuild
from leanfeed._workers import check_sendable, is_refusal, run, slots

_REPLACEMENT_SECONDS = 60  # for a cluster to replace a worker that it has lost


@dataclass(frozen=True)
class FitResult:
    """What `fit` returns.

    Attributes:
        model: A fresh model from `build` with the trained weights; for an ensemble, a list.
        history: One dict for each epoch, those before a resume included.
        best_epoch: The epoch that `model` is from, if `patience` or `monitor` chose it.
        findings: What the workers' watchers noticed, with `watch=True`.
    """

    model: Any
    history: list[Record]
    best_epoch: int | None
    findings: list[dict[str, Any]]
    _job: Job = field(repr=False)


def fit(
    build: Callable[[], Any],
    train: Dataset,
    *,
    valid: Dataset | None = None,
    epochs: int,
    batch_size: int | None = None,
    workers: int = 1,
    cluster: object = None,
    method: str = "sync",
    worker_memory: Size | None = None,
    checkpoint: str | PathLike[str] | None = None,
    seed: int = 0,
    loss: Callable[..., Any] | None = None,
    optimizer: Callable[..., Any] | None = None,
    metrics: Mapping[str, Callable[..., Any]] | None = None,
    inputs: str | Sequence[str] | None = None,
    label: str | Sequence[str] | None = "y",
    weight: str | None = "weight",
    schedule: Callable[[float], float] | None = None,
    callbacks: Sequence[Any] = (),
    patience: int | None = None,
    monitor: str | None = None,
    maximize: bool | None = None,
    window: int | None = None,
    elasticity: float | None = None,
    momentum: float | None = None,
    checkpoint_every: int = 1000,
    restarts: int = 2,
    timeout: float | None = 600,
    worker_threads: int | None = None,
    progress: bool | None = None,
    watch: bool = False,
    **feed_options: Any,
) -> FitResult:
    """Train one model on `workers` fresh processes, each of which reads its share of the store.

    The calling process holds the weights and no rows. In a script started by `torchrun`, the
    training joins that group instead, and every rank gets the result.

    Args:
        build: Returns a compiled Keras model or a PyTorch module. It is called in each worker,
            and once more here for the result.
        batch_size: Rows in a step, over all workers.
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
        callbacks: Functions of each epoch's record, which stop the run by returning `True`,
            and Keras callbacks.
        patience: Stop after this many epochs without a better `monitor` (by default "val_loss").
            With either option, the result is the best epoch's model.
        maximize: Whether a higher `monitor` is better, where its name doesn't tell.
        window: Steps between a worker's exchanges, in "average" and the asynchronous methods.
        elasticity, momentum: Of "aeasgd" (0.5) and "eamsgd" (0.5 and 0.9).
        timeout: Seconds without a step after which a worker counts as stalled.
        worker_threads: Threads for each worker's maths. By default, its share of the cores.
        progress: Show a bar and a line for each epoch. By default, only on a terminal.
        watch: Run `lf.watch` in every worker.
        feed_options: Any other option of `Dataset.batches`. `shuffle` is `True` unless given.

    Raises:
        WorkerError: A worker raised, died or stalled. All have been ended.

    Example:
        >>> def loss(model, batch):
        ...     return F.cross_entropy(model(batch["x"]), batch["y"], reduction="none")
        >>> result = lf.fit(lambda: nn.Linear(64, 10), train, valid=valid, loss=loss,
        ...                 epochs=5, batch_size=128, workers=2)
        >>> result.history[-1]["val_loss"]
    """
    whole_number("workers", workers, 1)
    whole_number("restarts", restarts)
    whole_number("checkpoint_every", checkpoint_every, 1)
    job = Job(
        build=build,
        recipe=Recipe(loss, optimizer, metrics or {}, inputs, label, weight),
        train=train,
        valid=valid,
        epochs=whole_number("epochs", epochs, 1),
        seed=whole_number("seed", seed),
        feed_options={"batch_size": batch_size, "seed": seed, **feed_options},
        method=choose_method(method, window=window, elasticity=elasticity, momentum=momentum),
        schedule=schedule,
        keras_callbacks=[callback for callback in callbacks if is_keras_callback(callback)],
        checkpoint_every=None if checkpoint is None else checkpoint_every,
        worker_memory=parse_worker_memory(worker_memory),
        watch=watch,
    )
    functions = [callback for callback in callbacks if not is_keras_callback(callback)]
    _check_functions(job, functions)
    _check_data(job, workers)
    stopping = choose_stopping(patience, monitor, maximize, valid is not None)
    group = existing_group(workers, cluster, timeout)
    show = (sys.stderr.isatty() if progress is None else progress) and not (group and group.rank)
    with progress_bar(Activity("fit", "starting workers", unit="steps"), show) as activity:
        supervise = functools.partial(
            Supervisor,
            job,
            group.world_size if group else workers,
            None if checkpoint is None else Checkpoint(checkpoint),
            stopping,
            [print_record, *functions] if show else functions,
            activity,
        )
        if group:
            outcome = _fit_in_group(job, supervise, group)
        else:
            options = {"workers": workers, "cluster": cluster, "timeout": timeout}
            options |= worker_settings(worker_threads)
            outcome = _fit_on_workers(job, supervise, restarts if checkpoint else 0, options)
    weights, history, best_epoch, findings = outcome
    models = [rebuild(build, each) for each in weights]
    model = models[0] if job.method.kind.one_model else models
    return FitResult(model, history, best_epoch, findings, job)


def _check_functions(job: Job, callbacks: Sequence[Any]) -> None:
    recipe = job.recipe
    is_model = hasattr(job.build, "parameters") or hasattr(job.build, "compiled")
    if is_model and not isinstance(job.build, type):
        raise InputError("build must be a function that makes the model, not the model itself.")
    if not isinstance(recipe.metrics, Mapping):
        raise InputError('metrics must be a dict of functions, such as {"accuracy": accuracy}.')
    optional = {"loss": recipe.loss, "optimizer": recipe.optimizer, "schedule": job.schedule}
    given = [(name, function) for name, function in optional.items() if function is not None]
    given += [("Each metric", function) for function in recipe.metrics.values()]
    for name, function in [("build", job.build), *given, *(("A callback", f) for f in callbacks)]:
        if not callable(function):
            raise InputError(f"{name} must be a function, not a {type(function).__name__}.")
    if recipe.loss is None and (recipe.optimizer or recipe.metrics):
        raise InputError(
            "optimizer= and metrics= go with loss=, for a PyTorch module. "
            "A Keras model brings all three from model.compile()."
        )


def _check_data(job: Job, workers: int) -> None:
    for name in ("rank", "world_size", "epoch"):
        if name in job.feed_options:
            raise InputError(f"fit sets {name} for each feed itself. Leave it out.")
    recipe = job.recipe
    uses = [("train", job.train, job.feed_options)]
    if job.valid is not None:
        uses.append(("valid", job.valid, validation_options(job.feed_options)))
    for name, data, options in uses:
        if not isinstance(data, Dataset):
            raise InputError(
                f"{name} must be a Dataset, from lf.pack, not a {type(data).__name__}."
            )
        if not len(training_feed(data, options, 0, workers)):
            raise InputError(f"{name} gives no batches: it has {len(data):,} rows.")
        needs_y = recipe.label == "y" and (recipe.loss is None or _reads_y(recipe.loss))
        schema = data._view.known  # what the user's own maps return is left to the workers
        if needs_y and isinstance(schema, Schema) and "y" not in schema.fields:
            raise no_label(name, schema.fields)


def _reads_y(loss: Callable[..., Any]) -> bool:
    """Whether a loss plainly asks for the label. If it hides that, its first step will tell."""
    return "y" in getattr(getattr(loss, "__code__", None), "co_consts", ())


def _fit_on_workers(
    job: Job, supervise: Callable[[], Supervisor], restarts: int, options: dict[str, Any]
) -> tuple[Any, ...]:
    check_sendable(build=job.build, **vars(job.recipe), schedule=job.schedule)
    check_sendable(train=job.train, valid=job.valid, callbacks=job.keras_callbacks)
    work = functools.partial(train_as_worker, job, options["timeout"])
    while True:
        supervisor = supervise()
        try:
            return _outcome(supervisor, run(work, on_message=supervisor.on_message, **options))
        except WorkerError as error:
            if not restarts or is_refusal(error):
                raise
            restarts -= 1
            reason = str(error).partition("\n")[0]
            warn(
                f"{reason}\nRestarting from the checkpoint ({restarts} more restarts are allowed)."
            )
            if not _slots_return(options["cluster"], options["workers"]):
                raise


def _slots_return(cluster: object, workers: int) -> bool:
    deadline = time.monotonic() + _REPLACEMENT_SECONDS
    while cluster is not None and slots(cluster) < workers:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)
    return True


def _fit_in_group(job: Job, supervise: Callable[[], Supervisor], group: Group) -> tuple[Any, ...]:
    supervisor = functools.cache(supervise)  # made by rank 0 alone, at its first message
    link = GroupLink(group, lambda rank, message: supervisor().on_message(rank, message))
    weights = group.gather(train_in_group(job, group, link))
    return group.broadcast(() if group.rank else _outcome(supervisor(), weights))


def _outcome(supervisor: Supervisor, last: list[Any]) -> tuple[Any, ...]:
    best = supervisor.best
    weights = [best["models"][rank] for rank in sorted(best["models"])] if best else last
    weights = [each for each in weights if each is not None]
    return weights, supervisor.history, best and best["epoch"], supervisor.findings
