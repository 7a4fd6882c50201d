"""Which epoch is the best, and when to stop waiting for a better one."""

import math
from dataclasses import dataclass
from numbers import Real

from leanfeed._errors import InputError, quote, suggest, whole_number
from leanfeed._training.fitting.messages import Record
from leanfeed._training.nests import Tree

_LOWER = ("loss", "error", "entropy", "perplexity", "divergence", "hinge", "mse", "mae", "mape")
_HIGHER = ("acc", "auc", "precision", "recall", "f1", "fbeta", "r2", "iou", "similarity")
_RANKING = ("ndcg", "map", "pre")  # these are whole names, before any @


def is_better_lower(metric: str) -> bool:
    """For a metric of XGBoost or LightGBM, in which those that are maximized are few."""
    name = metric.removeprefix("val_").partition("@")[0].rstrip("-")
    return name not in _RANKING and not any(word in name for word in _HIGHER)


@dataclass(frozen=True)
class BestEpoch:
    monitor: str
    epoch: int
    score: float
    models: dict[int, Tree]  # weights, by rank
    record: int | None = None  # its number in the history, where an epoch may have several


@dataclass(frozen=True)
class Stopping:
    monitor: str
    maximize: bool
    patience: int | None

    def score(self, record: Record) -> float:
        score = record.get(self.monitor)
        if not isinstance(score, Real):
            names = [name for name, value in record.items() if isinstance(value, float)]
            raise InputError(
                f"monitor={quote(self.monitor)} is not a number in the history. "
                f"{suggest(self.monitor, names)}"
            )
        return float(score)

    def improves(self, score: float, best: BestEpoch | None) -> bool:
        if best is None or math.isnan(score):
            return not math.isnan(score)
        return score > best.score if self.maximize else score < best.score

    def has_waited_enough(self, records: int, best: BestEpoch | None) -> bool:
        waited = records
        if best:
            waited -= 1 + (best.epoch if best.record is None else best.record)
        return self.patience is not None and waited >= max(self.patience, 1)


def choose_stopping(
    patience: int | None, monitor: str | None, maximize: bool | None, validating: bool
) -> Stopping | None:
    if patience is None and monitor is None:
        if maximize is not None:
            raise InputError("maximize= needs monitor=, the name of a score.")
        return None
    monitor = monitor or ("val_loss" if validating else "loss")
    if monitor.startswith("val_") and not validating:
        raise InputError(f"monitor={quote(monitor)} needs valid=, a dataset to validate on.")
    if maximize is None:
        lower = any(word in monitor.lower() for word in _LOWER)
        higher = any(word in monitor.lower() for word in _HIGHER)
        if not (lower or higher):
            raise InputError(f"Is a higher {quote(monitor)} better? Pass maximize=True or False.")
        maximize = not lower
    if patience is not None:
        whole_number("patience", patience)
    return Stopping(monitor, maximize, patience)
