"""The tasks that a cross-validation's workers run: lay out a fold, fit shared steps, fit, refit."""

import time
import traceback
from dataclasses import dataclass, field, replace

import numpy as np
from sklearn import config_context

from leanfeed.search._candidates import configured
from leanfeed.search._cv import pipelines
from leanfeed.search._foreign import ArrayLike, Estimator, Params
from leanfeed.search._inputs.layouts import MatrixLayout
from leanfeed.search._inputs.rows import Examples, Indices, Samples, take, take_params
from leanfeed.search._scheduling.sealed import Sealed
from leanfeed.search._scheduling.shared import Shared
from leanfeed.search._scoring import Scores, Scoring, routing_enabled


@dataclass
class Data:
    """Everything that has a value for each row."""

    rows: Samples
    count: int
    y: ArrayLike
    fit_params: Params
    score_params: Params


@dataclass
class Work:
    """What all tasks of a search have in common. `seed` is for estimators that have none."""

    estimator: Estimator
    scoring: Scoring
    train_scores: bool
    data: Sealed[Data]
    seed: int


@dataclass
class FoldRows:
    """The rows to fit on and those to score, after a pipeline's first `steps_done` steps.

    `pending` are fitted steps that the scored parts have yet to pass through.
    """

    fit: Examples
    scored: dict[str, Examples]
    steps_done: int = 0
    pending: pipelines.Steps = field(default_factory=list)
    fit_time: float = 0.0
    score_time: float = 0.0


@dataclass
class ScoredFit:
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
    layout: MatrixLayout

    def __call__(self, work: Work, _: None, output: Shared) -> None:
        data = work.data.open()
        X_train, X_test = data.rows.split(self.train, self.test, self.layout, output)

        def part(X: ArrayLike, rows: Indices, params: Params) -> Examples:
            return Examples(X, take(data.y, rows), take_params(params, rows, data.count))

        scored = {"test": part(X_test, self.test, data.score_params)}
        if work.train_scores:
            scored["train"] = part(X_train, self.train, data.score_params)
        output.write(FoldRows(part(X_train, self.train, data.fit_params), scored))


@dataclass
class FitSteps:
    """Fit a pipeline up to step `stop`. Returns a `ScoredFit` only if that failed."""

    params: Params
    fold: int
    candidate: int
    stop: int

    def __call__(self, work: Work, fold: FoldRows, output: Shared) -> ScoredFit | None:
        np.random.seed([work.seed, self.fold, self.candidate, self.stop])
        pipeline = configured(work.estimator, self.params)
        part = fold.fit
        started = time.perf_counter()
        try:
            X, steps = pipelines.fit_transform(
                pipeline, fold.steps_done, self.stop, part.X, part.y, part.params
            )
        except Exception as error:
            return _failure(work, fold, started, error)
        fitted = time.perf_counter()
        X = output.adopt(X)
        scored, pending = _transformed(work, fold.scored, fold.pending + steps)
        fit_time = fold.fit_time + fitted - started
        score_time = fold.score_time + time.perf_counter() - fitted
        output.write(FoldRows(replace(part, X=X), scored, self.stop, pending, fit_time, score_time))
        return None


@dataclass
class FitAndScore:
    params: Params
    fold: int
    candidate: int
    key: str | None  # under which a checkpoint saves it
    proven: bool  # it has worked on another fold, so its parameters needn't be validated again

    def __call__(self, work: Work, fold: FoldRows, _: None) -> ScoredFit:
        with config_context(skip_parameter_validation=self.proven or None):
            return self._fit_and_score(work, fold)

    def _fit_and_score(self, work: Work, fold: FoldRows) -> ScoredFit:
        np.random.seed([work.seed, self.fold, self.candidate])
        model = configured(work.estimator, self.params)
        params = fold.fit.params
        if fold.steps_done:
            params = pipelines.params_for(model, fold.steps_done, len(model), params)
            model = pipelines.with_steps(model, model.steps[fold.steps_done :])
        started = time.perf_counter()
        try:
            model.fit(*fold.fit.arguments, **params)
        except Exception as error:
            return _failure(work, fold, started, error)
        fitted = time.perf_counter()
        if fold.pending:
            model = pipelines.with_steps(model, fold.pending + model.steps)
        fit = ScoredFit(fit_time=fold.fit_time + fitted - started, complete=True)
        for name, part in fold.scored.items():
            fit.scores[name], complete = work.scoring(model, part)
            fit.complete &= complete
            if name == "test":
                fit.score_time = fold.score_time + time.perf_counter() - fitted
        return fit


def refit(work: Work, params: Params, layout: MatrixLayout) -> tuple[Estimator, float]:
    """A candidate fitted on all rows, and the seconds that it took."""
    model = configured(work.estimator, params)
    data = work.data.open()
    started = time.perf_counter()
    whole = Examples(data.rows.whole(layout), data.y, data.fit_params)
    model.fit(*whole.arguments, **whole.params)
    return model, time.perf_counter() - started


def _failure(work: Work, fold: FoldRows, started: float, error: Exception) -> ScoredFit:
    if work.scoring.error_score == "raise":
        raise error
    seconds = fold.fit_time + time.perf_counter() - started
    return ScoredFit(fit_time=seconds, error=traceback.format_exc())


def _transformed(
    work: Work, scored: dict[str, Examples], steps: pipelines.Steps
) -> tuple[dict[str, Examples], pipelines.Steps]:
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
