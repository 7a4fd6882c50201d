"""What `evaluate` returns."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field

import numpy as np

from leanfeed._data.describing.plots import Bars, Curve, Points
from leanfeed._data.describing.tables import (
    Shown,
    TextTable,
    as_html,
    as_text,
    counted,
    figure,
    percent,
    save_page,
    short,
)
from leanfeed._errors import InputError, whole_number
from leanfeed._files import Location
from leanfeed._schema import Array
from leanfeed._training.evaluating.ranking import Ranked

_SCORES = {
    "accuracy": "accuracy",
    "baseline_accuracy": "accuracy of the commonest class",
    "auc": "AUC",
    "pr_auc": "PR-AUC",
    "ks": "KS",
    "log_loss": "log loss",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
}
_MOST_POINTS = 200


@dataclass(frozen=True)
class Gain:
    """One band of a gains table. `score` is its lowest, and `rate` its share of positives.

    With the bands above it, it has `share` of all rows and `gain` of all positives; `lift` is the
    one over the other. All of them go by weight.
    """

    share: float
    score: float
    weight: float
    positives: float
    rate: float
    gain: float
    lift: float


@dataclass(frozen=True, repr=False, kw_only=True)
class Evaluation:
    """A model's weighted scores on some `rows`. Those that don't apply are `None`.

    `pr_auc` is the average precision, and `baseline_accuracy` that of always giving the commonest
    class. Of two classes the later one is positive. It prints as tables; a notebook adds plots.
    """

    __module__ = "leanfeed"

    rows: int
    accuracy: float | None = None
    baseline_accuracy: float | None = None
    auc: float | None = None
    pr_auc: float | None = None
    ks: float | None = None
    log_loss: float | None = None
    rmse: float | None = None
    mae: float | None = None
    r2: float | None = None
    _ranked: Ranked | None = field(default=None, compare=False)
    _plots: Sequence[Shown] = field(default=(), compare=False)

    def gains(self, n: int = 10) -> list[Gain]:
        """`n` bands of equal weight, from the highest scores down. Ties are shared out evenly."""
        if self._ranked is None:
            raise InputError("Gains need a label of two classes, both among the rows.")
        scores, negatives, positives = self._ranked
        weights = np.append(0, (negatives + positives).cumsum())
        shares = np.arange(1, whole_number("n", n, 1) + 1) / n
        found = np.interp(shares * weights[-1], weights, np.append(0, positives.cumsum()))
        lowest = scores[weights[1:].searchsorted(shares * weights[-1] * (1 - 1e-12))]
        each = float(weights[-1]) / n
        bands = np.column_stack([shares, lowest, np.diff(found, prepend=0), found / found[-1]])
        return [
            Gain(share, score, each, inside, inside / each, gain, gain / share)
            for share, score, inside, gain in bands.tolist()
        ]

    def to_dict(self) -> dict[str, object]:
        """The rows, the scores that apply, and ten bands of gains, fit for JSON."""
        gains = {"gains": [asdict(it) for it in self.gains()]} if self._ranked else {}
        return {"rows": self.rows, **self._scores, **gains}

    def save_html(self, path: Location) -> None:
        """Write one page with the tables and the plots."""
        save_page(path, self._title, self._page())

    def __repr__(self) -> str:
        return as_text([self._title, *self._tables()])

    def _repr_html_(self) -> str:
        return as_html([self._title, *self._page()])

    @property
    def _scores(self) -> dict[str, float]:
        return {name: score for name in _SCORES if (score := getattr(self, name)) is not None}

    @property
    def _title(self) -> str:
        return f"Scores on {counted(self.rows, 'row')}"

    def _tables(self) -> list[TextTable]:
        scores = [(_SCORES[name], f"{score:.5g}") for name, score in self._scores.items()]
        tables = [TextTable(("score", "value"), scores, ("value",))]
        if self._ranked:
            headings = "top", "from score", "positives", "rate", "gain", "lift"
            rows = [
                (
                    f"{it.share:.0%}",
                    figure(it.score),
                    figure(it.positives),
                    percent(it.rate),
                    percent(it.gain),
                    f"{it.lift:.2f}",
                )
                for it in self.gains()
            ]
            tables.append(TextTable(headings, rows, headings))
        return tables

    def _page(self) -> list[Shown]:
        scores, *gains = self._tables()
        return [scores, *(_curves(self._ranked) if self._ranked else ()), *self._plots, *gains]


def _curves(ranked: Ranked) -> list[Curve]:
    false, true = ranked.rates()
    weights = (ranked.negatives + ranked.positives).cumsum()
    shares = weights / weights[-1]
    usual = float(ranked.precision()[-1])
    way = np.linspace(0, 2, _MOST_POINTS)
    shown = np.unique((false + true).searchsorted(way).clip(max=len(true) - 1))

    def points(xs: Array, ys: Array) -> Points:
        return list(zip(xs[shown].tolist(), ys[shown].tolist(), strict=True))

    diagonal = [(0.0, 0.0), (1.0, 1.0)]
    origin = diagonal[0]
    return [
        Curve(
            "ROC",
            "share of negatives",
            "share of positives",
            [origin, *points(false, true)],
            diagonal,
        ),
        Curve(
            "Precision and recall",
            "recall",
            "precision",
            points(true, ranked.precision()),
            [(0, usual), (1, usual)],
        ),
        Curve(
            "Gains",
            "share of rows",
            "share of positives",
            [origin, *points(shares, true)],
            diagonal,
        ),
        Curve("Lift", "share of rows", "lift", points(shares, true / shares), [(0, 1), (1, 1)]),
    ]


def recall_bars(names: Sequence[object], weights: Array, right: Array) -> Bars:
    shown = [it for it in np.argsort(-weights, kind="stable")[:14].tolist() if weights[it]]
    recalls = (right[shown] / weights[shown]).tolist()
    return Bars("Share of each class that is found", [short(names[it]) for it in shown], recalls)


def calibration(title: str, predicted: Array, seen: Array) -> Curve:
    """The mean label against the mean prediction, in bands of the latter."""
    low, high = float(predicted.min()), float(predicted.max())
    points = list(zip(predicted.tolist(), seen.tolist(), strict=True))
    return Curve(title, "predicted", "observed", points, [(low, low), (high, high)])
