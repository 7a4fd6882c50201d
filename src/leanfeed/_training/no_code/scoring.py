"""Predict with a saved model, and hold its predictions or anyone's against the labels."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial

from leanfeed._data import Dataset
from leanfeed._errors import InputError, quote
from leanfeed._files import scratch_folder
from leanfeed._packing import pack
from leanfeed._schema import Array, Batch, Schema
from leanfeed._store import Store
from leanfeed._training.evaluating.api import Told, evaluate, judged
from leanfeed._training.evaluating.evaluation import Evaluation
from leanfeed._training.learners.base import Measure, Model
from leanfeed._training.no_code.goals import Classification, Goal
from leanfeed._training.no_code.saved import load
from leanfeed._training.no_code.sides import one_source, opened_store
from leanfeed._training.no_code.trained import Trained
from leanfeed._training.predicting.api import predict
from leanfeed._training.predicting.raw import Packing, inputs_of, packed_like, reading_of
from leanfeed._training.predicting.running import ModelRun, RunOptions


def score_table(
    model: str,
    sources: list[str],
    output: str,
    ids: Sequence[str],
    packing: Packing,
    run: RunOptions,
) -> int:
    """Write a prediction for every row, in order, and return how many there are."""
    trained, columns = load(model)
    options = {**packing, "memory": run.memory}
    rows = packed_like(one_source(sources), inputs_of(columns), ids, options)
    with _store_or(sources, rows) as data:
        prepared = trained.prepared(data)
        count: int = predict(
            trained.model,
            prepared,
            output,
            ids=ids,
            forward=partial(_columns, trained.goal, trained.forward(prepared)),
            batch_size=run.batch_size,
            workers=run.workers,
            memory=run.memory,
        )
    return count


def evaluate_model(model: str, sources: list[str], packing: Packing, run: RunOptions) -> Evaluation:
    trained, columns = load(model)
    options = {**packing, "memory": run.memory}
    rows = _with_label(sources, trained.goal.label, columns, options)
    with _store_or(sources, rows) as data:
        if "y" not in data.fields:
            raise InputError(f"These rows lack the label, {quote(trained.goal.label)}.")
        return evaluation_of(trained, data, run)


def evaluate_scores(
    sources: list[str], score: str, packing: Packing, run: RunOptions
) -> Evaluation:
    """Scores are read as float64, since rounding would make ties of them."""
    options = {**packing, "columns": [score], "types": {score: "float64"}, "memory": run.memory}
    with _store_or(sources, _packed(sources, options)) as data:
        if "y" not in data.fields:
            raise InputError("Say which column has the true values, with --label.")
        return evaluate(score, data, memory=run.memory)


def evaluation_of(trained: Trained, data: Dataset, run: RunOptions) -> Evaluation:
    goal = trained.goal
    is_coded = isinstance(goal, Classification) and goal.is_coded
    if is_coded != (data.classes is not None):
        raise InputError(
            f"The label {quote(goal.label)} holds words in one of these rows and the training "
            "rows, and numbers in the other. Write it as the training rows had it."
        )
    prepared = trained.prepared(data)
    forward = partial(_scores, goal, trained.forward(prepared))
    told = Told(goal.classes) if isinstance(goal, Classification) else Told(is_regressor=True)
    return judged(ModelRun(trained.model, prepared, replace(run, forward=forward)), told)


def _columns(goal: Goal, forward: Measure, model: Model, batch: Batch) -> dict[str, Array]:
    return goal.columns(forward(model, batch))


def _scores(goal: Goal, forward: Measure, model: Model, batch: Batch) -> Array:
    return goal.scores(forward(model, batch))


def _store_or(
    sources: list[str], packed: AbstractContextManager[Dataset]
) -> AbstractContextManager[Dataset]:
    data = opened_store(sources)
    return packed if data is None else nullcontext(data)


@contextmanager
def _with_label(
    sources: list[str], label: str, columns: Store, options: Packing
) -> Iterator[Dataset]:
    """Where a model's folder doesn't say how its label was read, these rows show it."""
    reading = reading_of(columns)
    inputs = reading.schema
    with ExitStack() as stack:
        if "y" not in inputs.fields:
            alone = _packed(sources, {"label": label, **options, "columns": [label]})
            own = stack.enter_context(alone)._view.schema
            schema = Schema({**inputs.fields, **own.fields}, (*inputs.columns, *own.columns))
            reading = replace(reading, schema=schema)
        yield stack.enter_context(packed_like(one_source(sources), reading, (), options))


@contextmanager
def _packed(sources: list[str], options: Packing) -> Iterator[Dataset]:
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
        yield pack(one_source(sources), f"{folder}/rows", **options)
