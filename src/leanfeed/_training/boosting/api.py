"""The driver's part of fitting boosted trees: checks, shares of the rows, history and stopping."""

import dataclasses
import functools
from collections.abc import Sequence
from importlib.util import find_spec

import numpy as np

from leanfeed._data import Dataset
from leanfeed._data.matrices.models import Estimator, library_of
from leanfeed._data.matrices.table import Table
from leanfeed._digest import digest
from leanfeed._errors import InputError, warn, whole_number
from leanfeed._order import Ints
from leanfeed._progress import Activity
from leanfeed._statistics import Classes
from leanfeed._system import parse_size
from leanfeed._system.ranks import ranks_in_job
from leanfeed._training.boosting.plan import Plan, Round, Ruling, Scores
from leanfeed._training.boosting.teams import Teammate
from leanfeed._training.boosting.worker import boost, boost_as_worker
from leanfeed._training.distributed.group import WorkerGroup, existing_group
from leanfeed._training.distributed.launching import parse_worker_memory, worker_settings
from leanfeed._training.fitting.messages import Record
from leanfeed._training.fitting.options import FitOptions
from leanfeed._training.fitting.recipe import recipe_of, rows_digest
from leanfeed._training.fitting.stopping import BestEpoch, Stopping, is_better_lower
from leanfeed._training.fitting.supervisor import asks_to_stop, summary
from leanfeed._views.positions import Stretches
from leanfeed._views.view import View
from leanfeed._workers import check_sendable, run

_OPTIONS = {
    *("build", "train", "valid", "epochs", "workers", "cluster", "worker_memory", "seed", "group"),
    *("callbacks", "patience", "monitor", "maximize", "timeout", "worker_threads", "progress"),
    "feed_options",
}
_STRETCHES = 256  # for each worker, so that its share is like the whole however the rows are sorted
_MOST_CLASSES = 10_000


def fit_trees(job: FitOptions, model: Estimator, activity: Activity) -> tuple[Estimator, "Umpire"]:
    """`model` is one that `build` made, which only shows its kind."""
    _check(job)
    umpire = Umpire(job, activity)
    if group := _group_to_join(job, model):
        plan = _plan(dataclasses.replace(job, workers=group.world_size), model)
        ask = functools.partial(umpire.on_message, 0)
        fitted = boost(plan, Teammate.of_rank(group, ask))
        fitted, umpire.history, umpire.best = group.broadcast((fitted, umpire.history, umpire.best))
        return fitted, umpire
    plan = _plan(job, model)
    check_sendable(build=job.build, train=job.train, valid=job.valid)
    fitted, *_ = run(
        functools.partial(boost_as_worker, plan),
        workers=job.workers,
        cluster=job.cluster,
        on_message=umpire.on_message,
        timeout=job.timeout,
        worker_memory=plan.worker_memory,
        **worker_settings(job.worker_threads),
    )
    return fitted, umpire


def _group_to_join(job: FitOptions, model: Estimator) -> WorkerGroup | None:
    """The ranks of `torchrun` or `srun`, unless they are training different models."""
    ranks = ranks_in_job()
    if ranks > 1 and job.cluster is None and not find_spec("torch"):
        warn(
            f"This job has {ranks} ranks, and each will train its own model on every row. For them "
            'to train one together, install PyTorch, through which they meet: "leanfeed[torch]".'
        )
        return None
    group = existing_group(job.workers, job.cluster, job.timeout)
    if group is None or group.world_size == 1:
        return None
    sides = [rows_digest(data) for data in (job.train, job.valid) if data is not None]
    own = digest(sides, recipe_of(job), sorted(model.get_params().items()), job.epochs, job.seed)
    if len(set(group.share(own))) > 1:
        warn("This job's ranks gave fit different rows or models, so each trains its own.")
        return None
    return group


def _check(job: FitOptions) -> None:
    given = [
        it.name
        for it in dataclasses.fields(job)
        if it.name not in _OPTIONS and getattr(job, it.name) != it.default
    ]
    for name in [*given, *job.feed_options.keys() - {"memory"}]:
        raise InputError(f"{name}= is for neural networks. Leave it out for boosted trees.")
    if job.epochs is not None:
        whole_number("epochs", job.epochs, 1)
    whole_number("workers", job.workers, 1)
    whole_number("seed", job.seed)
    if not all(map(callable, job.callbacks)):
        raise InputError("A callback must be a function of a round's record.")
    _stopping(job, job.monitor)
    job.check_labelled("train", job.train)
    if job.valid is not None:
        job.check_labelled("valid", job.valid)


def _plan(job: FitOptions, model: Estimator) -> Plan:
    library = library_of(model)
    if library is None or not hasattr(model, "fit"):
        raise InputError("build must make a scikit-learn model, such as XGBClassifier().")
    is_ranker = any(kind.__name__ in ("XGBRanker", "LGBMRanker") for kind in type(model).__mro__)
    train = Table.of(job.train._view, job.group)
    if is_ranker and train.columns.group is None:
        raise InputError('A ranker needs the column of its queries. Pass it, as in group="query".')
    if not is_ranker:  # the column is still no input
        train = Table(train.view, dataclasses.replace(train.columns, group=None))
    valid = None if job.valid is None else Table.of(job.valid._view, None, train.columns)
    is_classifier = hasattr(type(model), "predict_proba")
    if train.columns.classes is not None and not is_classifier:
        raise InputError(
            f"The label holds words, which {type(model).__name__} can't learn. Use a classifier."
        )
    memory = job.feed_options.get("memory")
    return Plan(
        build=job.build,
        library=library,
        columns=train.columns,
        shares=[Dataset(it) for it in _shares(train, job.workers)],
        valid=_valid_shares(valid, job.workers, library),
        class_counts=_class_counts(train, library) if is_classifier else {},
        rounds=job.epochs,
        seed=job.seed,
        memory=None if memory is None else parse_size(memory),
        worker_memory=parse_worker_memory(job.worker_memory),
        timeout=job.timeout,
    )


def _valid_shares(valid: Table | None, workers: int, library: str) -> list[Dataset]:
    if valid is None:
        return []
    if library == "lightgbm":  # its workers don't pool their scores, and must stop together
        return [Dataset(valid.view)] * workers
    return [Dataset(it) for it in _shares(valid, workers)]


def _shares(table: Table, workers: int) -> list[View]:
    """Stretches of rows, dealt out in turn. A query stays whole."""
    if workers == 1:
        return [table.view]
    sizes = table.group_sizes()
    units = len(table) if sizes is None else len(sizes)
    if units < workers:
        what = "rows" if sizes is None else "queries"
        raise InputError(f"{units:,} {what} are too few for {workers} workers. Use fewer workers.")
    count = min(_STRETCHES * workers, units)
    ends: Ints = np.arange(count + 1) * units // count
    if sizes is not None:
        ends = np.append(0, sizes.cumsum())[ends]
    starts, stops = ends[:-1], ends[1:]
    return [
        table.view.take(Stretches(starts[n::workers], stops[n::workers])) for n in range(workers)
    ]


def _class_counts(table: Table, library: str) -> dict[float, int]:
    """The rows of each value of the label. A word's code counts even if no row has it."""
    names = table.columns.classes
    classes = Classes(_MOST_CLASSES, names)
    for batch in table.view.select(["y"]).scan():
        if batch["y"].size > len(batch["y"]):
            return {0: 1, 1: 1}  # several labels, each of two classes
        classes.add(batch["y"])
    values: Sequence[float] = classes.values if names is None else range(len(names))
    if classes.too_many or not all(float(it).is_integer() for it in values):
        raise InputError("The label holds amounts, and no classes. Use a regressor.")
    if len(classes.values) < 2:
        raise InputError("All the training rows are of one class, so there is nothing to learn.")
    if library == "xgboost" and list(values) != list(range(len(values))):
        shown = ", ".join(f"{it:g}" for it in values[:6])
        raise InputError(
            f"XGBoost's classes must be 0, 1, 2 and so on, but the label has {shown}.\n"
            f'Pack it with types={{label: "category"}}, or renumber it with assign(y=...).'
        )
    return {value: classes.counts[value] for value in values}


class Umpire:
    """Keeps the history, and answers each round with whether to go on."""

    def __init__(self, job: FitOptions, activity: Activity) -> None:
        self.history: list[Record] = []
        self.best: BestEpoch | None = None
        self._job = job
        self._stopping = _stopping(job, job.monitor)
        self._activity = activity

    def on_message(self, rank: int, news: Round) -> Ruling:
        record: Record = {"epoch": len(self.history), **_named(news.train, "")}
        record |= _named(news.valid, "val_") | {"train_seconds": news.seconds}
        self.history.append(record)
        activity = self._activity
        activity.phase, activity.unit = "boosting", "rounds"
        activity.done = len(self.history)
        activity.total = news.rounds
        activity.note = summary(record)
        stop = asks_to_stop(self._job.callbacks, record)
        if stopping := self._stopping:
            if self._job.monitor is None and stopping.monitor not in record:
                self._stopping = stopping = _by_last_score(self._job, record)
            if stopping.improves(score := stopping.score(record), self.best):
                self.best = BestEpoch(stopping.monitor, record["epoch"], score, {})
            stop = stop or stopping.has_waited_enough(len(self.history), self.best)
        return Ruling(stop, self.best.epoch if self.best else None)

    def best_round(self, model: Estimator) -> int | None:
        """By `patience` or `monitor`, or else by the model's own early stopping."""
        if self.best:
            return self.best.epoch
        if library_of(model) == "xgboost":
            return getattr(model, "best_iteration", None)
        return model.best_iteration_ - 1 if model.best_iteration_ else None


def _named(scores: Scores, prefix: str) -> Scores:
    """The first score that is better when lower is also called the loss."""
    losses = [score for name, score in scores.items() if is_better_lower(name)]
    named = {"loss": losses[0], **scores} if losses else scores
    return {prefix + name: score for name, score in named.items()}


def _stopping(job: FitOptions, monitor: str | None) -> Stopping | None:
    maximize = job.maximize
    if monitor is not None and maximize is None:
        maximize = not is_better_lower(monitor)
    return dataclasses.replace(job, monitor=monitor, maximize=maximize).stopping()


def _by_last_score(job: FitOptions, record: Record) -> Stopping:
    """A ranker has no loss, and nor has a model whose only metric is AUC."""
    names = [name for name in record if name not in ("epoch", "train_seconds")]
    if not names:
        raise InputError("patience needs a score, and this model has no metric.")
    stopping = _stopping(job, names[-1])
    assert stopping is not None
    return stopping
