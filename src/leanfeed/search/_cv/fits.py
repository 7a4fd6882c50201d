"""The tasks that a cross-validation's workers run: lay out a fold, fit shared steps, fit, refit."""

import time
import traceback
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn import config_context

from leanfeed.search._candidates import Params, configured
from leanfeed.search._cv import pipelines
from leanfeed.search._inputs.layouts import Layout
from leanfeed.search._inputs.rows import Indices, Rows, take, take_params
from leanfeed.search._scheduling.parcel import Parcel
from leanfeed.search._scheduling.shared import Shared
from leanfeed.search._scoring import Scores, Scoring, routing_enabled


@dataclass
class Data:
    """Everything that has a value for each row."""

    rows: Rows
    count: int
    y: Any
    fit_params: dict[str, Any]
    score_params: dict[str, Any]


@dataclass
class Work:
    """What all tasks of a search have in common. `seed` is for estimators that have none."""

    estimator: Any
    scoring: Scoring
    train_scores: bool
    data: Parcel[Data]
    seed: int


@dataclass
class Part:
    X: Any
    y: Any
    params: dict[str, Any]


@dataclass
class Fold:
    """The rows to fit on and those to score, after a pipeline's first `steps_done` steps.

    `pending` are fitted steps that the scored parts have yet to pass through.
    """

    fit: Part
    scored: dict[str, Part]
    steps_done: int = 0
    pending: pipelines.Steps = field(default_factory=list)
    fit_time: float = 0.0
    score_time: float = 0.0


@dataclass
class Fit:
    """One candidate on one fold. `scores` has "test" and perhaps "train", unless it failed."""

    scores: dict[str, Scores] = field(default_factory=dict)
    fit_time: float = 0.0
    score_time: float = 0.0
    peak_memory: int = 0
    error: str | None = None
    complete: bool = False


@dataclass
class LayOut:
    train: Indices
    test: Indices
    layout: Layout

    def __call__(self, work: Work, _: None, output: Shared) -> None:
        data = work.data.open()
        X_train, X_test = data.rows.split(self.train, self.test, self.layout, output)

        def part(X: Any, rows: Indices, params: dict[str, Any]) -> Part:
            return Part(X, take(data.y, rows), take_params(params, rows, data.count))

        scored = {"test": part(X_test, self.test, data.score_params)}
        if work.train_scores:
            scored["train"] = part(X_train, self.train, data.score_params)
        output.write(Fold(part(X_train, self.train, data.fit_params), scored))


@dataclass
class FitSteps:
    """Fit a pipeline up to step `stop`. Returns a `Fit` only if that failed."""

    params: Params
    fold: int
    candidate: int
    stop: int

    def __call__(self, work: Work, fold: Fold, output: Shared) -> Fit | None:
        np.random.seed([work.seed, self.fold, self.candidate, self.stop])
        pipeline = configured(work.estimator, self.params)
        part = fold.fit
        started = time.perf_counter()
        try:
            X, steps = pipelines.fit_transform(
                pipeline, fold.steps_done, self.stop, part.X, part.y, part.params
            )
        except Exception:
            if work.scoring.error_score == "raise":
                raise
            return _failure(fold, started)
        fitted = time.perf_counter()
        X = output.adopt(X)
        scored, pending = _transformed(work, fold.scored, fold.pending + steps)
        fit_time = fold.fit_time + fitted - started
        score_time = fold.score_time + time.perf_counter() - fitted
        output.write(Fold(replace(part, X=X), scored, self.stop, pending, fit_time, score_time))
        return None


@dataclass
class FitAndScore:
    params: Params
    fold: int
    candidate: int
    key: str | None  # under which a checkpoint saves it
    proven: bool  # it has worked on another fold, so its parameters needn't be validated again

    def __call__(self, work: Work, fold: Fold, _: None) -> Fit:
        with config_context(skip_parameter_validation=self.proven or None):
            return self._fit_and_score(work, fold)

    def _fit_and_score(self, work: Work, fold: Fold) -> Fit:
        np.random.seed([work.seed, self.fold, self.candidate])
        model = configured(work.estimator, self.params)
        params = fold.fit.params
        if fold.steps_done:
            params = pipelines.params_for(model, fold.steps_done, len(model), params)
            model = pipelines.with_steps(model, model.steps[fold.steps_done :])
        started = time.perf_counter()
        try:
            _fit(model, fold.fit.X, fold.fit.y, params)
        except Exception:
            if work.scoring.error_score == "raise":
                raise
            return _failure(fold, started)
        fitted = time.perf_counter()
        if fold.pending:
            model = pipelines.with_steps(model, fold.pending + model.steps)
        fit = Fit(fit_time=fold.fit_time + fitted - started, complete=True)
        for name, part in fold.scored.items():
            fit.scores[name], complete = work.scoring(model, part.X, part.y, part.params)
            fit.complete &= complete
            if name == "test":
                fit.score_time = fold.score_time + time.perf_counter() - fitted
        return fit


def refit(work: Work, params: Params, layout: Layout) -> tuple[Any, float]:
    """A candidate fitted on all rows, and the seconds that it took."""
    model = configured(work.estimator, params)
    data = work.data.open()
    started = time.perf_counter()
    _fit(model, data.rows.whole(layout), data.y, data.fit_params)
    return model, time.perf_counter() - started


def _fit(model: Any, X: Any, y: Any, params: dict[str, Any]) -> None:
    if y is None:
        model.fit(X, **params)
    else:
        model.fit(X, y, **params)


def _failure(fold: Fold, started: float) -> Fit:
    return Fit(fit_time=fold.fit_time + time.perf_counter() - started, error=traceback.format_exc())


def _transformed(
    work: Work, scored: dict[str, Part], steps: pipelines.Steps
) -> tuple[dict[str, Part], pipelines.Steps]:
    """The parts after the steps, or else both as they are, for each fit's scorer to apply."""
    steps_may_want_params = routing_enabled() and scored["test"].params
    if not work.scoring.only_predicts or steps_may_want_params:
        return scored, steps
    try:
        return {
            name: replace(part, X=pipelines.transform(steps, part.X))
            for name, part in scored.items()
        }, []
    except Exception:  # it will fail again inside the scorer, and count as scikit-learn counts it
        return scored, steps
