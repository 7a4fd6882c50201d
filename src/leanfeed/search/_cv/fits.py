"""The tasks that a cross-validation's workers run: lay out a fold, fit shared steps, fit, refit."""

import os
import time
import traceback
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from sklearn import config_context

from leanfeed.search._candidates import configured
from leanfeed.search._cv import boosters, pipelines, prefixes
from leanfeed.search._foreign import ArrayLike, Estimator, Params
from leanfeed.search._inputs.layouts import MatrixLayout
from leanfeed.search._inputs.rows import Examples, Indices, Samples, take, take_params
from leanfeed.search._inputs.searched import Named, Naming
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
    naming: Naming | None = None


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
    token: bytes = field(default_factory=lambda: os.urandom(8))  # by which a worker knows it again


@dataclass
class ScoredFit:
    """One candidate on one fold. `scores` has "test" and perhaps "train", unless it failed."""

    scores: dict[str, Scores] = field(default_factory=dict)
    fit_time: float = 0.0
    score_time: float = 0.0
    peak_memory: int = 0
    error: str | None = None
    complete: bool = False
    rounds: int | None = None  # the best, of a booster that stopped early


@dataclass
class LayOut:
    train: Indices
    test: Indices
    layout: MatrixLayout

    def __call__(self, work: Work, _: None, output: Shared) -> None:
        data = work.data.open()
        X_train, X_test = data.rows.split(self.train, self.test, self.layout, output)

        def part(X: ArrayLike, rows: Indices, params: Params) -> Examples:
            X = Named(work.naming, X) if work.naming else X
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


class Entrant(NamedTuple):
    """A candidate on one fold. `key` is what a checkpoint saves it under."""

    candidate: int
    params: Params
    key: str | None


@dataclass
class FitAndScore:
    """One fit scores all `entrants`. They differ only in the parameter `count`, which falls."""

    entrants: list[Entrant]
    fold: int
    count: str | None
    proven: bool  # it has worked on another fold, so its parameters needn't be validated again

    def __call__(self, work: Work, fold: FoldRows, _: None) -> list[ScoredFit]:
        """If the fit fails, that is the first entrant's result alone."""
        with config_context(skip_parameter_validation=self.proven or None):
            return self._fit_and_score(work, fold)

    def _fit_and_score(self, work: Work, fold: FoldRows) -> list[ScoredFit]:
        first, *others = self.entrants
        np.random.seed([work.seed, self.fold, first.candidate])
        model = configured(work.estimator, first.params)
        params = fold.fit.params
        if fold.steps_done:
            params = pipelines.params_for(model, fold.steps_done, len(model), params)
            model = pipelines.with_steps(model, model.steps[fold.steps_done :])
        started = time.perf_counter()
        try:
            held_out = fold.scored["test"]
            if fold.pending and boosters.stops_early(model, params):
                held_out = replace(held_out, X=pipelines.transform(fold.pending, held_out.X))
            rounds = boosters.fit(model, replace(fold.fit, params=params), held_out, fold.token)
        except Exception as error:
            return [_failure(work, fold, started, error)]
        seconds = time.perf_counter() - started
        if fold.pending:
            model = pipelines.with_steps(model, fold.pending + model.steps)
        fits = [replace(_scored(work, fold, model, seconds), rounds=rounds)]
        for other in others:
            assert self.count is not None
            trees = other.params[self.count]
            prefixes.cut(model, trees)
            fits.append(_scored(work, fold, model, seconds * trees / first.params[self.count]))
        return fits


def _scored(work: Work, fold: FoldRows, model: Estimator, fit_seconds: float) -> ScoredFit:
    fit = ScoredFit(fit_time=fold.fit_time + fit_seconds, complete=True)
    started = time.perf_counter()
    for name, part in fold.scored.items():
        fit.scores[name], complete = work.scoring(model, part)
        fit.complete &= complete
        if name == "test":
            fit.score_time = fold.score_time + time.perf_counter() - started
    return fit


class Winner(NamedTuple):
    """`rounds` is the mean of the folds' best, if it stopped early on them."""

    params: Params
    layout: MatrixLayout
    rounds: int | None


def refit(work: Work, winner: Winner) -> tuple[Estimator, float]:
    """A candidate fitted on all rows, and the seconds that it took."""
    model = configured(work.estimator, winner.params)
    data = work.data.open()
    params = data.fit_params
    if winner.rounds is not None:
        params = boosters.with_rounds(model, params, winner.rounds)
    started = time.perf_counter()
    X = data.rows.whole(winner.layout)
    whole = Examples(work.naming(X) if work.naming else X, data.y, params)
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
