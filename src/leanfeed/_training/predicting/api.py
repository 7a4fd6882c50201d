"""`predict`: a model's outputs for every row, in order."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from leanfeed._data import Dataset
from leanfeed._errors import InputError
from leanfeed._files import Location
from leanfeed._schema import Batch
from leanfeed._system import MB, Size, parse_size
from leanfeed._training.api import FitResult
from leanfeed._training.learners.base import Fields, Measure, Model
from leanfeed._training.predicting.budget import PIECE_BYTES, WRITING_BYTES, FeedShare, FileBudget
from leanfeed._training.predicting.outputs import SOLE_OUTPUT, is_parquet, joined, writing
from leanfeed._training.predicting.running import (
    ModelRun,
    RunOptions,
    models_in,
)
from leanfeed._views.replaying import store_like
from leanfeed._views.view import source_of

_IMPORT_BYTES = {"pyarrow.parquet": 70 * MB, "pandas": 50 * MB}  # pyarrow imports pandas
_ID_BYTES = 100


def predict(
    model: Model,
    data: object,
    path: Location | None = None,
    *,
    ids: str | Sequence[str] = (),
    encoder: Callable[[Batch], Batch] | None = None,
    forward: Measure | None = None,
    inputs: Fields = None,
    batch_size: int = 1024,
    memory: Size | None = None,
    workers: int = 1,
    cluster: object = None,
    worker_memory: Size | None = None,
    worker_threads: int | None = None,
    timeout: float | None = 600,
    progress: bool | None = None,
    device: object = None,
    **feed_options: Any,
) -> Any:
    """Run a model over `data`, and write its outputs in row order to a `.parquet` or `.csv` file.

    Returns the number of rows written. With no `path`, returns the outputs instead: an array, or a
    dict of arrays if there are several, which takes as much memory as they do.

    Args:
        model: The result of `fit`; a model of Keras, PyTorch, XGBoost, LightGBM or scikit-learn;
            a function of a batch; or a list of those, whose outputs are averaged. A classifier of
            the last three gives probabilities: for two classes, that of the second. With a result,
            the rows are prepared as the training rows were, unless they have a `map` of their own;
            `inputs` and padding are those of training.
        data: A `Dataset`. A result or a booster also takes raw rows: a table, or rows as dicts.
        ids: Columns of the source to write beside the outputs.
        encoder: An `Encoder` or another function of a batch, to map `data` with.
        forward: `forward(model, batch)` gives an array, or a dict of them by column name.
        inputs: The fields to call the model with. PyTorch's default is "x".
        batch_size: Rows that the model gets at once.
        memory: What reading and writing may add to the process that runs the model.
        workers, cluster, worker_memory, worker_threads, timeout: As in `fit`. With one local
            worker and no option for it, the model runs in this process.
        device: Where a network runs. By default the GPU that there is, on a copy of the model.
        feed_options: Other options of `Dataset.batches` that keep every row in its place.

    Example:
        >>> lf.predict(result, lf.pack("new.csv", like=data), "scores.csv", ids=["customer"])
    """
    ids = [ids] if isinstance(ids, str) else list(ids)
    if ids and path is None:
        raise InputError("ids are written beside the predictions, so they need a path.")
    options = RunOptions(
        encoder,
        forward,
        inputs,
        batch_size,
        memory,
        workers,
        cluster,
        worker_memory,
        worker_threads,
        timeout,
        progress,
        feed_options,
        device,
    )
    with _stored(model, data, ids, memory) as rows:
        id_columns = [_id_column(rows, name) for name in dict.fromkeys(ids)]
        run = ModelRun(model, rows, options)
        if path is None:
            return _in_memory(run)
        imports = sum(size for module, size in _IMPORT_BYTES.items() if module not in sys.modules)
        besides = WRITING_BYTES + imports
        total = None if memory is None else parse_size(memory)
        least = besides + run.least_for_the_feed
        budget = FileBudget(total, least, len(rows), batch_size, workers, is_parquet(path))
        share = budget.feed_share(run.least_for_the_feed)
        if total and total < least and options.is_here:  # so that the refusal allows for the width
            columns, row_bytes = run.first_row().width
            for_the_feed = share.budget_for(run.enough_for_the_feed())
            budget.check(columns + len(ids), row_bytes + _ID_BYTES * len(ids), for_the_feed)
        score = run.start(share, id_columns)
        with writing(path, budget) as write:
            score(write)
        return len(rows)


def _in_memory(run: ModelRun) -> np.ndarray | dict[str, np.ndarray]:
    kept: list[dict[str, np.ndarray]] = []
    run.start(FeedShare(3 * PIECE_BYTES))(lambda piece: kept.append(piece.outputs))
    outputs = joined(kept)
    return outputs[SOLE_OUTPUT] if list(outputs) == [SOLE_OUTPUT] else outputs


def _stored(
    model: Model, data: object, ids: Sequence[str], memory: Size | None
) -> AbstractContextManager[Dataset]:
    if isinstance(data, Dataset):
        return nullcontext(data)
    from leanfeed._training.predicting import raw

    options = {"memory": memory, "progress": False}
    if isinstance(model, FitResult):
        return raw.packed_like(
            data, raw.inputs_of(store_like(model._job.train._view)), ids, options
        )
    return raw.packed_for(models_in(model)[0], data, ids, options)


def _id_column(data: Dataset, name: str) -> Dataset:
    """A column as the source had it, even if `data` has mapped it or left it out."""
    source = source_of(data._view, name)
    return Dataset(source or data._view.select([name]))
