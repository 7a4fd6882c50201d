"""`evaluate`: which kind of scores a label and a model's outputs call for."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, NamedTuple, Self

import numpy as np

from leanfeed._columns import type_of
from leanfeed._data import Dataset
from leanfeed._data.floats import as_floats
from leanfeed._data.labels import class_names, is_multi_hot, label_shape
from leanfeed._errors import InputError, quote, warn
from leanfeed._schema import Array, Batch
from leanfeed._statistics import Classes
from leanfeed._system import MB
from leanfeed._training.evaluating.evaluation import Evaluation
from leanfeed._training.evaluating.tallies import ManyClasses, Numbers, Scorecard, TwoClasses
from leanfeed._training.learners.base import Model
from leanfeed._training.predicting.budget import FeedShare
from leanfeed._training.predicting.outputs import Scored
from leanfeed._training.predicting.running import ModelRun, RunOptions, models_in
from leanfeed._views.names import find, find_clearly
from leanfeed._views.steps import column_of
from leanfeed._views.view import View

_TALLY_BYTES = 32 * MB
_MOST_CLASSES = 10_000


def evaluate(model: Model, data: Dataset, **options: Any) -> Evaluation:
    """A model's weighted scores on all rows that have a label, in memory that doesn't grow.

    Two classes get `auc`, `pr_auc`, `ks`, `log_loss`, `accuracy` and `gains(n)`; more get the last
    two scores; a number gets `rmse`, `mae` and `r2`. Outputs may be probabilities or logits.

    Args:
        model: Whatever `predict` takes; or scores, as a column's name or one item a row.
        options: Those of `predict`, such as `forward`, `memory` and `workers`.

    Example:
        >>> found = lf.evaluate(booster, valid)
        >>> found.auc, found.gains(10)[0].lift
    """
    if not isinstance(data, Dataset):
        raise InputError(
            f"data must be a Dataset with a label, not a {type(data).__name__}. "
            "Make one with lf.pack(source, like=training_data)."
        )
    own = {it.name: options.pop(it.name) for it in fields(RunOptions) if it.name in options}
    if isinstance(model, str) or hasattr(model, "__array__"):
        own.setdefault("batch_size", 1 << 14)
        model = _given_scores(model, data)
    run = ModelRun(model, data, RunOptions(**own, feed_options=options))
    return judged(run, Told.by(models_in(model)[0]))


class Told(NamedTuple):
    """What a model says of its outputs. `classes` are words, or values of the label."""

    classes: Sequence[str | float] = ()
    is_regressor: bool = False

    @classmethod
    def by(cls, model: Model) -> Self:
        model = getattr(model, "best_estimator_", model)
        tags = getattr(model, "__sklearn_tags__", None)
        is_regressor = tags is not None and tags().estimator_type == "regressor"
        return cls(np.asarray(getattr(model, "classes_", ())).tolist(), is_regressor)


def judged(run: ModelRun, told: Told) -> Evaluation:
    judge = Judge(run.data._view, told)
    run.start(FeedShare(_TALLY_BYTES), carried=("y", "weight"))(judge.add)
    return judge.evaluation()


def _given_scores(scores: object, data: Dataset) -> Callable[[Batch], Array]:
    if not isinstance(scores, str):
        return _InOrder(np.asarray(scores), len(data))
    column = find_clearly(data._view.schema, scores)
    if type_of(column, data._view.schema).dtype.kind not in "biuf" or column.values is not None:
        raise InputError(f"{quote(scores)} holds no numbers, so it can't be a model's scores.")
    field, index = column.field, column.index
    return lambda batch: batch[field] if index is None else column_of(batch[field], index)


class _InOrder:
    """Hands out an array's rows, as many as each batch has."""

    def __init__(self, scores: Array, rows: int) -> None:
        if scores.shape[:1] != (rows,):
            raise InputError(
                f"The scores have the shape {scores.shape}, but there are {rows:,} rows.\n"
                "Give one item a row, in the rows' order."
            )
        self._scores = scores
        self._done = 0

    def __call__(self, batch: Batch) -> Array:
        start = self._done
        self._done += len(batch["weight"])
        return self._scores[start : self._done]

    def __reduce__(self) -> tuple[object, ...]:
        raise TypeError("an array of scores is evaluated here, so leave workers= out")


class Judge:
    """Takes outputs beside their labels. The first of them settle the kind of scores."""

    def __init__(self, view: View, told: Told) -> None:
        schema = view.schema
        shape = label_shape(schema)
        if "y" not in schema.fields:
            raise InputError("This data has no label to hold the model against. Pack it with one.")
        if shape is None or None in shape or len(shape) > 1 or is_multi_hot(schema):
            raise _several_labels()
        self._view = view
        self._told = told
        self._gap = type_of(find(schema, "y"), schema).gap
        self._names = class_names(schema)
        self._tally: Scorecard | None = None
        self._values: Array | None = None  # of the label, in the order of the outputs
        self._unlabelled = 0

    def add(self, piece: Scored) -> None:
        if len(piece.outputs) > 1:
            raise InputError(
                f"The model gives {', '.join(map(quote, piece.outputs))}. Pass forward=, a "
                "function of the model and a batch that gives the scores alone."
            )
        (outputs,) = piece.outputs.values()
        outputs = outputs.reshape(len(outputs), -1)
        labels = self._labels(piece.carried)
        known = np.isfinite(labels)
        self._unlabelled += int((~known).sum())
        outputs, labels = outputs[known], labels[known]
        if outputs.dtype.kind not in "biuf" or not np.isfinite(outputs).all():
            raise InputError(
                "Some of the model's outputs are missing, infinite or no numbers, so they can't be "
                "ranked.\nLeave those rows out with where, or mend the model."
            )
        self._tally = self._tally or self._tally_for(outputs.shape[1])
        if self._values is not None:
            labels = self._indices(labels)
            if isinstance(self._tally, ManyClasses) and outputs.shape[1] == 1:
                outputs = self._indices(outputs)
        self._tally.add(outputs, labels, piece.carried["weight"][known].astype(np.float64))

    def evaluation(self) -> Evaluation:
        if self._tally is None or not self._tally.weight > 0:
            raise InputError(
                "No row has a label and a weight above 0, so there is nothing to score."
            )
        if self._unlabelled:
            warn(f"Left out {self._unlabelled:,} rows without a label.")
        return self._tally.evaluation()

    def _labels(self, batch: Batch) -> Array:
        labels = as_floats(batch["y"], self._gap).astype(np.float64).reshape(len(batch["y"]), -1)
        if labels.shape[1] == 1:
            return labels[:, 0]
        if not np.isin(labels, (0, 1)).all() or labels.sum(axis=1).max() > 1:
            raise _several_labels()
        return np.where(labels.any(axis=1), labels.argmax(axis=1), np.nan)  # from one-hot

    def _tally_for(self, width: int) -> Scorecard:
        values = self._classes(width)
        if values is None and width == 1:
            return Numbers()
        if values is None or width not in (1, len(values)):
            held = "no classes" if values is None else f"{len(values):,} classes"
            raise InputError(
                f"The model gives {width:,} outputs a row, but the label has {held}.\n"
                "Pack the data with like= the training data, or pass forward=."
            )
        self._values = np.array(values, np.float64)
        return TwoClasses() if len(values) == 2 else ManyClasses(self._names or values)

    def _classes(self, width: int) -> Sequence[float] | None:
        """The label's values that the outputs stand for. None for a regression."""
        told = np.asarray(self._told.classes)
        if told.size and told.dtype.kind in "biuf":
            return list(told.tolist())
        if self._names is not None:
            if told.size:  # it was fitted on the words themselves
                codes = {name: code for code, name in enumerate(self._names)}
                return [codes.get(str(name), -2 - n) for n, name in enumerate(told)]
            if len(self._names) < 2:
                raise InputError(
                    "The label has one class here, so it is unclear which of the model's that is.\n"
                    "Pack the data with like= the training data."
                )
            return range(len(self._names))
        if width == 1 and self._told.is_regressor:
            return None
        values = self._distinct_labels(2 if width == 1 else _MOST_CLASSES)
        if values and set(values) <= set(range(max(width, 2))):
            return range(max(width, 2))
        return values if len(values) > 1 and all(it.is_integer() for it in values) else None

    def _distinct_labels(self, most: int) -> list[float]:
        classes = Classes(most)
        for batch in self._view.select(["y"]).scan():
            classes.add(self._labels(batch))
            if classes.too_many:
                break
        return classes.values

    def _indices(self, labels: Array) -> Array:
        assert self._values is not None
        order = self._values.argsort()
        indices: Array = order[self._values[order].searchsorted(labels).clip(max=len(order) - 1)]
        if len(unknown := labels[self._values[indices] != labels]):
            label = quote(self._names[int(unknown[0])]) if self._names else f"{unknown[0]:g}"
            raise InputError(
                f"{label} is none of the {len(order):,} classes that the model's outputs and the "
                "label have in common.\nGive a score for each class, or leave those rows out."
            )
        return indices


def _several_labels() -> InputError:
    return InputError(
        "evaluate takes one label a row: a class or a number.\nChoose one with assign(y=...)."
    )
