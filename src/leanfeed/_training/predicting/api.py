"""`predict`: a model's outputs for every row, in order."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from leanfeed._data import Dataset
from leanfeed._errors import InputError, whole_number
from leanfeed._files import Location
from leanfeed._progress import Activity, progress_bar
from leanfeed._schema import Batch
from leanfeed._system import MB, Size, parse_size, too_small
from leanfeed._training.distributed.launching import parse_worker_memory, worker_settings
from leanfeed._training.feeds import feed_budget
from leanfeed._training.fitting.api import FitResult
from leanfeed._training.learners import learner_type, rebuild
from leanfeed._training.predicting.outputs import SOLE_OUTPUT, Scored, joined, named, writing
from leanfeed._views.replaying import prepared_like
from leanfeed._views.view import source_of
from leanfeed._workers import Worker, check_sendable, run

if TYPE_CHECKING:
    import pyarrow as pa

_PIECE_BYTES = 2 * MB
_WRITING_BYTES = 12 * _PIECE_BYTES  # a piece in parts, whole, as a table, and encoded
_IMPORT_BYTES = {"pyarrow.parquet": 70 * MB, "pandas": 50 * MB}  # pyarrow imports pandas
_UNORDERED = ("shuffle", "bucket", "pack_length", "drop_last", "time_major", "rank", "world_size")


@dataclass(frozen=True)
class _Scoring:
    models: Callable[[], list[Any]]
    data: Dataset
    ids: Sequence[Dataset]
    forward: Callable[..., Any] | None
    inputs: str | Sequence[str] | None
    feed_options: Mapping[str, Any]
    worker_memory: int | None


def predict(
    model: Any,
    data: Dataset,
    path: Location | None = None,
    *,
    ids: str | Sequence[str] = (),
    encoder: Callable[[Batch], Batch] | None = None,
    forward: Callable[..., Any] | None = None,
    inputs: str | Sequence[str] | None = None,
    batch_size: int = 1024,
    memory: Size | None = None,
    workers: int = 1,
    cluster: object = None,
    worker_memory: Size | None = None,
    worker_threads: int | None = None,
    timeout: float | None = 600,
    progress: bool | None = None,
    **feed_options: Any,
) -> Any:
    """Run a model over `data`, and write its outputs in row order to a `.parquet` or `.csv` file.

    Returns the number of rows written. With no `path`, returns the outputs instead: an array, or a
    dict of arrays if there are several, which takes as much memory as they do.

    Args:
        model: The result of `fit`, a Keras model or a PyTorch module, or a list of models, whose
            outputs are averaged. With a result, the rows are prepared as the training rows were,
            unless they have a `map` of their own; `inputs` and padding are those of training.
        ids: Columns of the source to write beside the outputs.
        encoder: An `Encoder` or another function of a batch, to map `data` with.
        forward: `forward(model, batch)` gives an array, or a dict of them by column name.
        inputs: The fields to call the model with. PyTorch's default is "x".
        batch_size: Rows that the model gets at once.
        memory: What reading and writing may add to the process that runs the model.
        workers, cluster, worker_memory, worker_threads, timeout: As in `fit`. With one local
            worker and no option for it, the model runs in this process.
        feed_options: Other options of `Dataset.batches` that keep every row in its place.

    Example:
        >>> lf.predict(result, lf.pack("new.csv", like=data), "scores.csv", ids=["customer"])
    """
    ids = [ids] if isinstance(ids, str) else list(ids)
    _check(data, path, ids, feed_options)
    unset = all(option is None for option in (cluster, worker_memory, worker_threads))
    here = whole_number("workers", workers, 1) == 1 and unset
    id_columns = [_id_column(data, name) for name in dict.fromkeys(ids)]
    if encoder is not None:
        data = data.map(encoder)
    if isinstance(model, FitResult):
        data = Dataset(prepared_like(data._view, model._job.train._view))
        inputs = inputs or model._job.inputs
        feed_options = _padding_of(model) | feed_options
    feed_options |= {"batch_size": batch_size, "shuffle": False, "world_size": 1}
    feed_options["memory"] = _feed_memory(data, feed_options, memory, path is not None)
    budget = parse_worker_memory(worker_memory)
    task = _Scoring(_models(model, here), data, id_columns, forward, inputs, feed_options, budget)

    kept: list[dict[str, np.ndarray]] = []
    output = (
        nullcontext(lambda piece: kept.append(piece.outputs)) if path is None else writing(path)
    )
    activity = Activity("predict", "predicting", len(data))
    with progress_bar(activity, progress), output as write:
        collector = _Collector(1 if here else workers, write, activity)
        if here:
            _score(task, 0, 1, functools.partial(collector, 0), lambda value: [value])
        else:
            check_sendable(model=task.models, data=data, forward=forward)
            run(
                functools.partial(_score_as_worker, task),
                workers=workers,
                cluster=cluster,
                on_message=collector,
                timeout=timeout,
                worker_memory=budget,
                **worker_settings(worker_threads),
            )
    if path is not None:
        return len(data)
    outputs = joined(kept)
    return outputs[SOLE_OUTPUT] if list(outputs) == [SOLE_OUTPUT] else outputs


def _check(
    data: Dataset, path: Location | None, ids: list[str], options: Mapping[str, Any]
) -> None:
    if not isinstance(data, Dataset):
        raise InputError(
            f"data must be a Dataset, not a {type(data).__name__}. "
            "Make one with lf.pack(source, like=training_data)."
        )
    if not len(data):
        raise InputError("data has no rows to predict.")
    if ids and path is None:
        raise InputError("ids are written beside the predictions, so they need a path.")
    refused = [name for name in _UNORDERED if options.get(name)]
    if options.get("too_long") == "drop":
        refused.append("too_long")
    if refused:
        raise InputError(f"predict keeps every row in its place, so leave {refused[0]} out.")


def _padding_of(result: FitResult) -> dict[str, Any]:
    shaping = ("pad_id", "pad_to", "add_start", "add_end", "max_length", "sparse")
    return {name: value for name, value in result._job.feed_options.items() if name in shaping}


def _feed_memory(
    data: Dataset, options: Mapping[str, Any], memory: Size | None, to_file: bool
) -> int | None:
    least = data.batches(**options).plan().least
    if memory is None:
        return None
    imports = sum(size for module, size in _IMPORT_BYTES.items() if module not in sys.modules)
    budget = parse_size(memory)
    others = _WRITING_BYTES + imports if to_file else 3 * _PIECE_BYTES
    if budget < least + others:
        raise too_small("Predicting", least + others, budget)
    return budget - others


def _models(model: Any, here: bool) -> Callable[[], list[Any]]:
    """A function that gives the models where they run."""
    found = model.model if isinstance(model, FitResult) else model
    models = list(found) if isinstance(found, list | tuple) and found else [found]
    kinds = [learner_type(each) for each in models]
    if here or not isinstance(model, FitResult):
        return lambda: models
    # Built anew, a Keras model needs none of its custom layers to be registered.
    build = model._job.build
    weights = [kind.weights_of(each) for kind, each in zip(kinds, models, strict=True)]
    return lambda: [rebuild(build, each) for each in weights]


class _Collector:
    """Takes a piece from each worker, and passes them on in the order of the ranks."""

    def __init__(self, workers: int, write: Callable[[Scored], None], activity: Activity) -> None:
        self._workers = workers
        self._write = write
        self._activity = activity
        self._waiting: dict[int, Scored | None] = {}
        self._turn = 0

    def __call__(self, rank: int, piece: Scored | None) -> None:
        self._waiting[rank] = piece
        while self._turn in self._waiting:
            if due := self._waiting.pop(self._turn):
                self._write(due)
                self._activity.done += due.rows
            self._turn = (self._turn + 1) % self._workers


def _score_as_worker(task: _Scoring, worker: Worker) -> None:
    _score(task, worker.rank, worker.world_size, worker.tell, worker.share, on_gpu=True)


def _score(
    task: _Scoring,
    rank: int,
    world_size: int,
    send: Callable[[Scored | None], None],
    share: Callable[[float], list[float]],
    on_gpu: bool = False,
) -> None:
    """Go through the rows in rounds, in each of which the workers take consecutive stretches."""
    predictors = [
        learner_type(model).predictor(model, task.forward, task.inputs, on_gpu)
        for model in task.models()
    ]
    options = dict(task.feed_options)
    if task.worker_memory and not options["memory"]:
        options["memory"] = feed_budget(task.data, options, task.worker_memory, _WRITING_BYTES)
    batch_size = options["batch_size"]
    total = len(task.data)
    start = 0
    batches = 1
    while start < total:
        batches = min(batches, -(-(total - start) // (world_size * batch_size)))
        stretch = batches * batch_size
        rows = slice(start + rank * stretch, start + (rank + 1) * stretch)
        piece = None
        if rows.start < total:
            parts = [_mean(predictors, batch) for batch in task.data[rows].batches(**options)]
            ids = [_cells(column[rows]) for column in task.ids]
            piece = Scored(joined(parts), ids)
        send(piece)
        batch_bytes = max(share(piece.nbytes / batches if piece else 0))
        start += world_size * stretch
        batches = max(1, int(_PIECE_BYTES / (batch_bytes + 200)))


def _mean(predictors: list[Callable[[Batch], Any]], batch: Batch) -> dict[str, np.ndarray]:
    first, *rest = (named(predictor(batch), len(batch["weight"])) for predictor in predictors)
    if not rest:
        return first
    return {name: np.mean([first[name], *(each[name] for each in rest)], axis=0) for name in first}


def _id_column(data: Dataset, name: str) -> Dataset:
    """A column as the source had it, even if `data` has mapped it or left it out."""
    source = source_of(data._view, name)
    return Dataset(source or data._view.select([name]))


def _cells(column: Dataset) -> "pa.Table":
    import pyarrow as pa

    return pa.RecordBatchReader.from_stream(column).read_all()
