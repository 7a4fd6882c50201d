"""The sums from which each kind of score follows. Labels come as indices, or as numbers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from leanfeed._data.describing.plots import Curve
from leanfeed._errors import warn
from leanfeed._schema import Array
from leanfeed._training.evaluating.evaluation import Evaluation, calibration, recall_bars
from leanfeed._training.evaluating.ranking import Ranking

_BANDS = 10
_SAMPLE_ROWS = 1 << 14


class Scorecard(ABC):
    rows = 0
    weight = 0.0

    def add(self, outputs: Array, labels: Array, weights: Array) -> None:
        """`outputs` has a row for each label."""
        self.rows += len(labels)
        self.weight += float(weights.sum())
        counted = weights > 0
        if counted.any():
            self._add(outputs[counted], labels[counted], weights[counted])

    @abstractmethod
    def _add(self, outputs: Array, labels: Array, weights: Array) -> None: ...

    @abstractmethod
    def evaluation(self) -> Evaluation: ...


class TwoClasses(Scorecard):
    """One output is a probability if it is always from 0 to 1, and else a logit."""

    def __init__(self) -> None:
        self._ranking = Ranking()
        self._are_chances = True
        self._losses = np.zeros(2)  # if they are probabilities, and if they are logits
        self._right = np.zeros(2)

    def _add(self, outputs: Array, labels: Array, weights: Array) -> None:
        least = _least_chance(outputs)
        scores = outputs[:, -1].astype(np.float64)
        if outputs.shape[1] == 2 and not _are_chances(outputs):
            scores -= outputs[:, 0]
            self._are_chances = False
        elif scores.min() < 0 or scores.max() > 1:
            self._are_chances = False
        is_positive = labels == 1
        self._ranking.add(scores, is_positive, weights)
        chances = np.where(is_positive, scores, 1 - scores).clip(least, 1 - least)
        margins = np.where(is_positive, scores, -scores)
        self._losses += [weights @ -np.log(chances), weights @ np.logaddexp(0, -margins)]
        self._right += [weights @ ((scores > cut) == is_positive) for cut in (0.5, 0)]

    def evaluation(self) -> Evaluation:
        ranked = self._ranking.ranked()
        reading = 0 if self._are_chances else 1
        commonest = max(ranked.negatives.sum(), ranked.positives.sum())
        shared = {
            "accuracy": float(self._right[reading]) / self.weight,
            "baseline_accuracy": float(commonest) / self.weight,
            "log_loss": float(self._losses[reading]) / self.weight,
        }
        if not (ranked.negatives.any() and ranked.positives.any()):
            warn("All these rows are of one class, so there is no AUC, KS or gains.")
            return Evaluation(rows=self.rows, **shared)  # type: ignore[arg-type]
        weights = ranked.negatives + ranked.positives
        chances = ranked.scores if self._are_chances else np.exp(-np.logaddexp(0, -ranked.scores))
        return Evaluation(
            rows=self.rows,
            auc=ranked.auc(),
            pr_auc=ranked.average_precision(),
            ks=ranked.ks(),
            _ranked=ranked,
            _plots=[_banded("Calibration", chances, ranked.positives / weights, weights)],
            **shared,
        )


class ManyClasses(Scorecard):
    """The outputs are a probability or a logit for each class, or else the class's index."""

    def __init__(self, names: Sequence[object]) -> None:
        self._names = names
        self._weights = np.zeros(len(names))
        self._right = np.zeros(len(names))
        self._loss: float | None = None

    def _add(self, outputs: Array, labels: Array, weights: Array) -> None:
        chosen = outputs[:, 0] if outputs.shape[1] == 1 else outputs.argmax(axis=1)
        self._weights += np.bincount(labels, weights, len(self._names))
        self._right += np.bincount(labels, weights * (chosen == labels), len(self._names))
        if outputs.shape[1] > 1:
            chances = outputs if _are_chances(outputs) else softmax(outputs.astype(np.float64))
            given = chances[np.arange(len(labels)), labels].clip(_least_chance(chances))
            self._loss = (self._loss or 0.0) - float(weights @ np.log(given.astype(np.float64)))

    def evaluation(self) -> Evaluation:
        return Evaluation(
            rows=self.rows,
            accuracy=float(self._right.sum()) / self.weight,
            baseline_accuracy=float(self._weights.max()) / self.weight,
            log_loss=None if self._loss is None else self._loss / self.weight,
            _plots=[recall_bars(self._names, self._weights, self._right)],
        )


class Numbers(Scorecard):
    def __init__(self) -> None:
        self._origin: float | None = None  # near the labels, so that their squares stay exact
        self._sums = np.zeros(4)
        self._sample = np.empty((0, 3))
        self._every = 1

    def _add(self, outputs: Array, labels: Array, weights: Array) -> None:
        if self._origin is None:
            self._origin = float(labels[0])
        errors = outputs[:, 0].astype(np.float64) - labels
        shifted = labels - self._origin
        self._sums += [weights @ it for it in (errors**2, abs(errors), shifted, shifted**2)]
        rows = np.column_stack([outputs[:, 0], labels, weights])
        self._sample = np.vstack([self._sample, rows[:: self._every]])
        while len(self._sample) > _SAMPLE_ROWS:
            self._sample = self._sample[::2]
            self._every *= 2

    def evaluation(self) -> Evaluation:
        squared, absolute, mean, mean_square = (self._sums / self.weight).tolist()
        variance = mean_square - mean**2
        sample = self._sample[self._sample[:, 0].argsort()]
        return Evaluation(
            rows=self.rows,
            rmse=squared**0.5,
            mae=absolute,
            r2=1 - squared / variance if variance > 1e-12 * mean_square else None,
            _plots=[_banded("Mean label by prediction", *sample.T)],
        )


def softmax(outputs: Array) -> Array:
    """One logit stands for the second of two classes."""
    logits = outputs.reshape(len(outputs), -1)
    logits = np.pad(logits, [(0, 0), (1, 0)]) if logits.shape[1] == 1 else logits
    powers = np.exp(logits - logits.max(1, keepdims=True))
    chances: Array = powers / powers.sum(1, keepdims=True)
    return chances


def _are_chances(outputs: Array) -> bool:
    return bool(outputs.min() >= 0 and np.abs(outputs.sum(axis=1) - 1).max() < 0.01)


def _least_chance(outputs: Array) -> float:
    """As in scikit-learn."""
    return float(np.finfo(outputs.dtype if outputs.dtype.kind == "f" else np.float64).eps)


def _banded(title: str, predicted: Array, seen: Array, weights: Array) -> Curve:
    """The rows come in the order of `predicted`."""
    before = weights.cumsum() - weights
    _, bands = np.unique((before * _BANDS / weights.sum()).astype(int), return_inverse=True)
    totals = np.bincount(bands, weights)
    means = (np.bincount(bands, weights * it) / totals for it in (predicted, seen))
    return calibration(title, *means)
