"""What a model is to predict: one of some classes, or a number."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from leanfeed._data import Dataset
from leanfeed._errors import InputError, quote, suggest
from leanfeed._schema import Array, Batch
from leanfeed._statistics import Classes, Moments

if TYPE_CHECKING:
    from torch import Tensor

_TASKS = ("classification", "regression")
_MOST_GUESSED = 20
_MOST_CLASSES = 10_000
_MOST_COLUMNS = 100  # of probabilities, in a file of predictions
_SCORE_BINS = 1 << 14
Pairs = Iterable[tuple[Array, Array]]  # a model's outputs, and the prepared labels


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
        chances = _softmax(outputs)
        columns = {"prediction": np.array(self.classes)[chances.argmax(1)]}
        if self.outputs > _MOST_COLUMNS:
            return columns | {"probability": chances.max(1)}
        return columns | {f"probability_{it}": chances[:, n] for n, it in enumerate(self.classes)}

    def metrics(self, pairs: Pairs) -> dict[str, float]:
        """`baseline_accuracy` is that of always giving the commonest class."""
        right = 0
        counts = np.zeros(self.outputs, np.int64)
        scores = np.zeros((2, _SCORE_BINS + 1))
        for outputs, y in pairs:
            chances = _softmax(outputs)
            right += int((chances.argmax(1) == y).sum())
            np.add.at(counts, y, 1)
            if self.outputs == 2:
                np.add.at(scores, (y, (np.nan_to_num(chances[:, 1]) * _SCORE_BINS).astype(int)), 1)
        found = {"accuracy": right / counts.sum(), "baseline_accuracy": counts.max() / counts.sum()}
        if self.outputs == 2 and counts.all():
            beaten = scores[0].cumsum() - scores[0] / 2
            found["auc"] = scores[1] @ beaten / scores[0].sum() / scores[1].sum()
        return {name: float(value) for name, value in found.items()}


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
        return {"prediction": outputs.ravel().astype(np.float64) * self.deviation + self.mean}

    def metrics(self, pairs: Pairs) -> dict[str, float]:
        sums = np.zeros(5)
        for outputs, y in pairs:
            errors = outputs.ravel().astype(np.float64) - y
            sums += np.array([len(y), abs(errors).sum(), errors @ errors, y.sum(), y @ y])
        absolute, squared, mean, mean_square = (sums[1:] / sums[0]).tolist()
        found = {"rmse": squared**0.5 * self.deviation, "mae": absolute * self.deviation}
        variance = mean_square - mean**2
        return found | ({"r2": 1 - squared / variance} if variance > 1e-9 else {})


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


def _softmax(outputs: Array) -> Array:
    logits = outputs.reshape(len(outputs), -1)
    logits = np.pad(logits, [(0, 0), (1, 0)]) if logits.shape[1] == 1 else logits
    powers = np.exp(logits - logits.max(1, keepdims=True))
    chances: Array = powers / powers.sum(1, keepdims=True)
    return chances
