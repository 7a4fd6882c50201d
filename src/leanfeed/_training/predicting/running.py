"""A model run over all rows of a dataset, here or on workers, with its outputs in row order."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from leanfeed._data import Dataset
from leanfeed._data.matrices import models as estimators
from leanfeed._errors import InputError, whole_number
from leanfeed._progress import Activity, progress_bar
from leanfeed._schema import Batch
from leanfeed._system import Size, as_part_of, parse_size, too_small
from leanfeed._training.api import FitResult
from leanfeed._training.distributed.launching import parse_worker_memory, worker_settings
from leanfeed._training.feeds import Batching, feed_budget, unaugmented, worker_memory_for
from leanfeed._training.learners import is_network, learner_type, rebuild
from leanfeed._training.learners.base import Fields, Measure, Model
from leanfeed._training.nests import Tree
from leanfeed._training.predicting.budget import PIECE_BYTES, WRITING_BYTES, FeedShare
from leanfeed._training.predicting.outputs import Scored, joined, named
from leanfeed._views.replaying import prepared_like
from leanfeed._workers import Worker, check_sendable, run

if TYPE_CHECKING:
    import pyarrow as pa

_UNORDERED = ("shuffle", "bucket", "pack_length", "drop_last", "time_major", "rank", "world_size")
_SHAPING = (
    "pad_id",
    "pad_to",
    "add_start",
    "add_end",
    "max_length",
    "sparse",
    "pad_side",
    "image_size",
    "crop",
)


@dataclass(frozen=True)
class RunOptions:
    """What `predict` and `evaluate` have in common."""

    encoder: Callable[[Batch], Batch] | None = None
    forward: Measure | None = None
    inputs: Fields = None
    batch_size: int = 1024
    memory: Size | None = None
    workers: int = 1
    cluster: object = None
    worker_memory: Size | None = None
    worker_threads: int | None = None
    timeout: float | None = 600
    progress: bool | None = None
    feed_options: Batching = field(default_factory=dict)
    device: object = None

    @property
    def is_here(self) -> bool:
        unset = all(it is None for it in (self.cluster, self.worker_memory, self.worker_threads))
        return whole_number("workers", self.workers, 1) == 1 and unset


@dataclass(frozen=True)
class _Scoring:
    models: Callable[[], list[Model]]
    data: Dataset
    ids: Sequence[Dataset]
    carried: Sequence[str]
    forward: Measure | None
    inputs: Fields
    feed_options: Batching
    device: object
    share: FeedShare
    memory: int | None = None
    worker_memory: int | None = None


class ModelRun:
    """`data` has the rows as the model gets them."""

    def __init__(self, model: Model, data: Dataset, options: RunOptions) -> None:
        if not len(data):
            raise InputError("data has no rows to predict.")
        feed_options = dict(options.feed_options)
        refused = [name for name in _UNORDERED if feed_options.get(name)]
        too_long = feed_options.get("too_long", "cut")
        if {*(too_long.values() if isinstance(too_long, Mapping) else [too_long])} - {"cut"}:
            refused.append("too_long")
        if refused:
            raise InputError(f"predict keeps every row in its place, so leave {refused[0]} out.")
        if options.encoder is not None:
            data = data.map(options.encoder)
        self._inputs = options.inputs
        if isinstance(model, FitResult):
            job = model._job
            data = Dataset(prepared_like(data._view, job.train._view))
            self._inputs = options.inputs or job.inputs
            shaping = {name: it for name, it in job.feed_options.items() if name in _SHAPING}
            feed_options = {**unaugmented(shaping), **feed_options}
        self.data = data
        self._options = options
        self._models = _models(model, options.is_here)
        self._feed_options: dict[str, Any] = feed_options | {
            "batch_size": options.batch_size,
            "shuffle": False,
            "world_size": 1,
        }

    def start(
        self, share: FeedShare, ids: Sequence[Dataset] = (), carried: Sequence[str] = ()
    ) -> Callable[[Callable[[Scored], None]], None]:
        """A function that hands all pieces to its argument, which has what `share` leaves.

        Each piece also has its rows of the `ids`, and of the fields `carried`.
        """
        options = self._options
        memory = None if options.memory is None else parse_size(options.memory)
        if memory and share.of(memory) < self.least_for_the_feed:
            raise too_small("Predicting", share.budget_for(self.enough_for_the_feed()), memory)
        task = _Scoring(
            self._models,
            self.data,
            ids,
            carried,
            options.forward,
            self._inputs,
            self._feed_options,
            options.device,
            share,
            memory,
            parse_worker_memory(options.worker_memory),
        )
        return functools.partial(self._run, task)

    def _run(self, task: _Scoring, take: Callable[[Scored], None]) -> None:
        options = self._options
        activity = Activity("predict", "predicting", len(self.data))
        with progress_bar(activity, options.progress):
            collector = _Collector(options.workers, take, activity)
            if options.is_here:
                _score(task, 0, 1, functools.partial(collector, 0), lambda value: [value])
                return
            check_sendable(model=task.models, data=self.data, forward=options.forward)
            run(
                functools.partial(_score_as_worker, task),
                workers=options.workers,
                cluster=options.cluster,
                on_message=collector,
                timeout=options.timeout,
                worker_memory=task.worker_memory,
                **worker_settings(options.worker_threads),
            )

    @functools.cached_property
    def least_for_the_feed(self) -> int:
        return self.data.batches(**self._feed_options).plan().least

    def enough_for_the_feed(self) -> int:
        return _enough(self.data, self._feed_options)

    def first_row(self) -> Scored:
        """Its outputs, made in this process."""
        options = self._feed_options
        given = self._options.forward, self._inputs
        task = _Scoring(self._models, self.data, (), (), *given, options, "cpu", FeedShare(0))
        predictors = [_predictor(model, task) for model in task.models()]
        return _piece(task, predictors, slice(0, 1), options)


def models_in(model: Model) -> list[Model]:
    found = model.model if isinstance(model, FitResult) else model
    return list(found) if isinstance(found, list | tuple) and found else [found]


def _models(model: Model, here: bool) -> Callable[[], list[Model]]:
    """A function that gives the models where they run."""
    models = models_in(model)
    for each in models:
        if not (callable(each) or estimators.is_estimator(each)):
            raise InputError(
                "Expected a model of Keras, PyTorch, XGBoost, LightGBM or scikit-learn, or a "
                f"function of a batch, not a {type(each).__name__}."
            )
    if here or not isinstance(model, FitResult) or not is_network(models[0]):
        return lambda: models
    # Built anew, a Keras model needs none of its custom layers to be registered.
    build = model._job.build
    weights = [learner_type(each).weights_of(each) for each in models]
    return lambda: [rebuild(build, each) for each in weights]


def _predictor(model: Model, task: _Scoring) -> Callable[[Batch], Tree]:
    if is_network(model):
        return learner_type(model).predictor(model, task.forward, task.inputs, task.device)
    if task.forward is not None:
        return functools.partial(task.forward, model)
    if estimators.is_estimator(model):
        names = [task.inputs] if isinstance(task.inputs, str) else task.inputs
        return estimators.predictor(model, (task.data.select(*names) if names else task.data)._view)
    return lambda batch: model(dict(batch))


class _Collector:
    """Takes a piece from each worker, and passes them on in the order of the ranks."""

    def __init__(self, workers: int, take: Callable[[Scored], None], activity: Activity) -> None:
        self._workers = workers
        self._take = take
        self._activity = activity
        self._waiting: dict[int, Scored | None] = {}
        self._turn = 0

    def __call__(self, rank: int, piece: Scored | None) -> None:
        self._waiting[rank] = piece
        while self._turn in self._waiting:
            if due := self._waiting.pop(self._turn):
                self._take(due)
                self._activity.done += due.rows
            self._turn = (self._turn + 1) % self._workers


def _score_as_worker(task: _Scoring, worker: Worker) -> None:
    _score(task, worker.rank, worker.world_size, worker.tell, worker.share)


def _score(
    task: _Scoring,
    rank: int,
    world_size: int,
    send: Callable[[Scored | None], None],
    share: Callable[[float], list[float]],
) -> None:
    """Go through the rows in rounds, in each of which the workers take consecutive stretches."""
    predictors = [_predictor(model, task) for model in task.models()]
    options = dict(task.feed_options)
    if task.memory:
        options["memory"] = task.share.of(task.memory)
    elif task.worker_memory:
        options["memory"] = feed_budget(task.data, options, task.worker_memory, WRITING_BYTES)
    batch_size = options["batch_size"]
    total = len(task.data)
    start = 0
    batches = 1
    while start < total:
        batches = min(batches, -(-(total - start) // (world_size * batch_size)))
        stretch = batches * batch_size
        rows = slice(start + rank * stretch, start + (rank + 1) * stretch)
        with _refusing_for_all_rows(task):
            piece = _piece(task, predictors, rows, options) if rows.start < total else None
        send(piece)
        batch_bytes = max(share(piece.nbytes / batches if piece else 0))
        start += world_size * stretch
        batches = max(1, int(PIECE_BYTES / (batch_bytes + 200)))


def _refusing_for_all_rows(task: _Scoring) -> AbstractContextManager[None]:
    """A piece's feed knows only its own rows, and its own part of the budget."""

    def whole_for(part: int) -> int:
        feed = max(part, _enough(task.data, task.feed_options))
        if task.memory:
            return task.share.budget_for(feed)
        return worker_memory_for(feed, task.worker_memory or 0)

    option = "memory" if task.memory else "worker_memory"
    return as_part_of(task.memory or task.worker_memory, whole_for, option=option)


def _enough(data: Dataset, options: Batching) -> int:
    return data.batches(**options)._passes.enough()


def _piece(
    task: _Scoring,
    predictors: list[Callable[[Batch], Tree]],
    rows: slice,
    options: Mapping[str, Any],
) -> Scored:
    outputs = []
    carried = []
    for batch in task.data[rows].batches(**options):
        carried.append({name: batch[name].copy() for name in task.carried})
        outputs.append(_mean(predictors, batch))
    return Scored(joined(outputs), [_cells(column[rows]) for column in task.ids], joined(carried))


def _mean(predictors: list[Callable[[Batch], Tree]], batch: Batch) -> dict[str, np.ndarray]:
    first, *rest = (named(predictor(batch), len(batch["weight"])) for predictor in predictors)
    if not rest:
        return first
    return {name: np.mean([first[name], *(each[name] for each in rest)], axis=0) for name in first}


def _cells(column: Dataset) -> "pa.Table":
    import pyarrow as pa

    return pa.RecordBatchReader.from_stream(column).read_all()
