"""What a model is to predict: one of some classes, or a number."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from leanfeed._data import Dataset
from leanfeed._errors import InputError, quote, suggest
from leanfeed._schema import Array, Batch
from leanfeed._statistics import Classes, Moments
from leanfeed._training.evaluating.tallies import softmax

if TYPE_CHECKING:
    from torch import Tensor

_TASKS = ("classification", "regression")
_MOST_GUESSED = 20
_MOST_CLASSES = 10_000
_MOST_COLUMNS = 100  # of probabilities, in a file of predictions


@dataclass(frozen=True)
class Classification:
    """The model gives a logit for each class. `is_coded` says whether `y` is an index already."""

    label: str
    classes: Sequence[str | float]
    is_coded: bool
    task: str = "classification"

    @property
    def outputs(self) -> int:
        return len(self.classes)

    def prepare(self, batch: Batch) -> Batch:
        y = batch["y"]
        return batch | {"y": y if self.is_coded else np.array(self.classes).searchsorted(y)}

    def loss(self, outputs: "Tensor", y: "Tensor") -> dict[str, "Tensor"]:
        from torch.nn import functional

        logits = outputs.reshape(len(y), -1)
        logits = functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits
        loss = functional.cross_entropy(logits, y, reduction="none")
        return {"loss": loss, "accuracy": (logits.argmax(1) == y).float()}

    def columns(self, outputs: Array) -> dict[str, Array]:
        chances = softmax(outputs)
        columns = {"prediction": np.array(self.classes)[chances.argmax(1)]}
        if self.outputs > _MOST_COLUMNS:
            return columns | {"probability": chances.max(1)}
        return columns | {f"probability_{it}": chances[:, n] for n, it in enumerate(self.classes)}

    def scores(self, outputs: Array) -> Array:
        """In float64, in which chances near 1 stay apart."""
        return softmax(outputs.astype(np.float64))


@dataclass(frozen=True)
class Regression:
    """The model gives the label's z-score."""

    label: str
    mean: float
    deviation: float
    task: str = "regression"
    outputs = 1

    def prepare(self, batch: Batch) -> Batch:
        return batch | {"y": ((batch["y"] - self.mean) / self.deviation).astype(np.float32)}

    def loss(self, outputs: "Tensor", y: "Tensor") -> dict[str, "Tensor"]:
        errors = outputs.reshape(len(y)) - y
        return {"loss": errors**2, "mae": errors.abs() * self.deviation}

    def columns(self, outputs: Array) -> dict[str, Array]:
        return {"prediction": self.scores(outputs)}

    def scores(self, outputs: Array) -> Array:
        return outputs.ravel().astype(np.float64) * self.deviation + self.mean


Goal = Classification | Regression


def goal_of(data: Dataset, train: Dataset, task: str | None) -> Goal:
    """Words, and a few whole numbers, are taken for classes. A number is scaled by `train`."""
    if task not in (None, *_TASKS):
        raise InputError(f"{quote(task)} is no task. {suggest(task, _TASKS)}")
    field = data.fields["y"]
    label = next(iter(field.columns), "y")
    if field.shape or field.dtype.kind not in "biuf":
        raise InputError(f"The label {quote(label)} must be one number or one word in each row.")
    is_coded = data.classes is not None
    if is_coded and task == "regression":
        raise InputError(f"The label {quote(label)} holds words, so it can't be a regression's.")
    if task == "regression" or (task is None and field.dtype.kind == "f"):
        return _regression(label, train)
    classes = data.classes or _distinct(data, _MOST_CLASSES if task else _MOST_GUESSED)
    if not (classes or task):
        return _regression(label, train)
    if not 2 <= len(classes) <= _MOST_CLASSES:
        count = "only one value" if len(classes) == 1 else "too many values for classes"
        raise InputError(f"The label {quote(label)} has {count}. Is it the right column?")
    return Classification(label, classes, is_coded)


def _labels(data: Dataset) -> Iterable[Array]:
    return (batch["y"] for batch in data._view.select(["y"]).scan())


def _distinct(data: Dataset, most: int) -> list[float]:
    """The label's values, or none if there are more than `most`."""
    classes = Classes(most)
    for labels in _labels(data):
        classes.add(labels)
        if classes.too_many:
            break
    return classes.values


def _regression(label: str, train: Dataset) -> Regression:
    moments = Moments(1)
    for labels in _labels(train):
        moments.add(labels[:, None].astype(np.float64))
    found = moments.of(0)
    if found.infinite or found.mean is None or found.std is None:
        raise InputError(f"The label {quote(label)} has infinite values. Pass --missing inf.")
    return Regression(label, found.mean, found.std or 1.0)
