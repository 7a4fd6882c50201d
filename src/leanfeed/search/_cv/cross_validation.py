"""One call of a grid or randomized search's `fit` or `plan`, as its caller's process sees it."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, asdict, replace
from functools import partial
from numbers import Integral, Real

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.model_selection import check_cv

from leanfeed._data import Dataset
from leanfeed._data.matrices.models import library_of
from leanfeed._errors import InputError
from leanfeed._progress import Activity, progress_bar
from leanfeed._system import format_size, too_small
from leanfeed.search._base import BaseSearch, with_options
from leanfeed.search._candidates import Candidates, check_names, describe
from leanfeed.search._checkpoint import SavedScores
from leanfeed.search._cv.boosters import last_step
from leanfeed.search._cv.fits import Data, ScoredFit, Winner, Work
from leanfeed.search._cv.folds import BYTES_BESIDE_A_ROW, CrossValidation, Finished, instead_of
from leanfeed.search._cv.plan import SearchPlan, forecast
from leanfeed.search._cv.refit import refit_within
from leanfeed.search._cv.results import Results, warn_of_gaps
from leanfeed.search._foreign import ArrayLike, Estimator, Params, Scorer, Splitter
from leanfeed.search._inputs.given import (
    code_in,
    read_inputs,
    seed_from_global_state,
    stored_inputs,
    stored_rows,
)
from leanfeed.search._inputs.layouts import MatrixLayout
from leanfeed.search._inputs.searched import Searched
from leanfeed.search._inputs.splits import Splits, ViewFolds
from leanfeed.search._scheduling.losses import report_losses
from leanfeed.search._scheduling.machines import resources_of
from leanfeed.search._scheduling.scheduler import Limits, budget_for
from leanfeed.search._scheduling.sealed import Sealed
from leanfeed.search._scheduling.worker import LEAST_FOR_A_WORKER
from leanfeed.search._scoring import Scoring, route
from leanfeed.search._tables import CvResults


@with_options
class CvOptions(BaseSearch):
    _: KW_ONLY
    scoring: Scorer = None
    refit: bool | str | Callable[[CvResults], int] = True
    cv: Splitter = None
    verbose: int = 0
    pre_dispatch: int | str = "2*n_jobs"
    error_score: float | str = np.nan
    return_train_score: bool = False
    cache_cv: bool = True
    scheduler: object = None


class CrossValidating:
    """Making one checks everything that can be checked before the first fit."""

    def __init__(
        self, search: CvOptions, candidates: Candidates, X: ArrayLike, y: ArrayLike, params: Params
    ) -> None:
        _check_options(search)
        self._search = search
        self._candidates = candidates
        self._stored = isinstance(X, Dataset)
        estimator = clone(search.estimator)
        check_names(estimator, candidates)
        self._scoring = scoring = Scoring(estimator, search.scoring, search.error_score)
        if scoring.named:
            _check_refit(search.refit, list(scoring.named))
        resources = resources_of(
            search, estimator, candidates.spaces, search.scoring, code_in(X, y)
        )
        self.searched = searched = Searched.of(X, y, params, estimator) if self._stored else None
        if searched:
            _check_labels_fit(X, searched, estimator, resources.limits(1))
            if searched.has_categories and library_of(last_step(estimator)[1]) == "xgboost":
                last_step(estimator)[1].set_params(enable_categorical=True)
        inputs = stored_inputs(X, searched, params) if searched else read_inputs(X, y, params)
        routed = route(search, scoring, inputs.params)
        cv = ViewFolds(search.cv, X) if ViewFolds.are_given(search.cv) else search.cv
        splitter = check_cv(cv, inputs.y, classifier=is_classifier(estimator))
        splits = Splits(splitter, inputs.X, inputs.y, routed.split, inputs.count)
        self._data = Data(inputs.rows, inputs.count, inputs.y, routed.fit, routed.score)
        train_scores = bool(search.return_train_score)
        seed = seed_from_global_state()
        naming = searched.naming if searched else None
        work = Work(estimator, scoring, train_scores, Sealed(self._data), seed, naming)
        row_bytes = {
            t: inputs.rows.bytes_per_row(MatrixLayout(t)) for t in (None, "float32", "float64")
        }
        in_place = {t for t in row_bytes if inputs.rows.in_place(MatrixLayout(t))}
        self._job = CrossValidation(work, candidates, splits, row_bytes, in_place, list(routed.fit))
        self._resources = replace(resources, tasks=len(candidates) * splits.count)

    def plan(self) -> SearchPlan:
        plan, *others = self._resources.run(partial(forecast, self._job), print)
        return replace(plan, seconds=plan.seconds / (1 + len(others)))

    def fit(self) -> None:
        """Search, and set the search's attributes."""
        search = self._search
        count = len(self._candidates)
        parts = ["test", "train"] if search.return_train_score else ["test"]
        results = Results(count, self._job.splits.count, parts, search.error_score)
        if self._scoring.named:
            results.name_metrics(self._scoring.named)
        try:
            self._cross_validate(results)
        except KeyboardInterrupt:
            search.cv_results_ = results.table(self._candidates.first(results.reached))
            raise
        np.random.random()  # the next unseeded search must differ from this one
        results.report_errors()
        search.cv_results_ = results.table(self._candidates.first(count))
        search.n_splits_ = self._job.splits.count
        search.multimetric_ = results.multimetric
        report_losses(results.losses, search.on_crash)
        warn_of_gaps(search.cv_results_)
        if results.multimetric:
            _check_refit(search.refit, results.metrics)
        if search.refit or not results.multimetric:
            self._choose(str(search.refit) if results.multimetric else "score")
        if search.refit:
            self._refit(int(search.best_index_), results)
        search.scorer_ = self._scoring.named or self._scoring.scorer

    def _cross_validate(self, results: Results) -> None:
        search = self._search
        job = self._job
        checkpoint = self._open_checkpoint()
        total = len(self._candidates) * job.splits.count
        activity = Activity("search", "Searching", total, "fits")
        best = _BestSoFar(results, search.refit)
        if search.verbose:
            print(
                f"Fitting {job.splits.count} folds for each of {len(self._candidates)} candidates,"
                f" totalling {total} fits"
            )

        def hear(news: Finished) -> None:
            if checkpoint and news.key:
                checkpoint.save(news.key, asdict(news.fit))
            results.add(news)
            activity.done += 1
            activity.note = best.after(news.candidate)
            if search.verbose > 1:
                print(_line(news, describe(self._candidates[news.candidate]), job.splits.count))

        with progress_bar(activity, search.progress):
            self._resources.run(job, hear)

    def _open_checkpoint(self) -> SavedScores | None:
        if self._search.checkpoint is None:
            return None
        work = self._job.work
        context = (self._data, work.estimator, self._search.scoring, work.train_scores)
        checkpoint = SavedScores(self._search.checkpoint, *context)
        self._job.saved = {key: ScoredFit(**fit) for key, fit in checkpoint.load().items()}
        return checkpoint

    def _choose(self, metric: str) -> None:
        search = self._search
        table = search.cv_results_
        if callable(search.refit):
            search.best_index_ = index = search.refit(table)
            if not isinstance(index, Integral):
                raise TypeError("best_index_ returned is not an integer")
            if not 0 <= int(index) < len(table["params"]):
                raise IndexError("best_index_ index out of range")
        else:
            search.best_index_ = table[f"rank_test_{metric}"].argmin()
            search.best_score_ = table[f"mean_test_{metric}"][search.best_index_]
        search.best_params_ = table["params"][search.best_index_]

    def _refit(self, index: int, results: Results) -> None:
        search = self._search
        job = self._job
        layout = job.layout(index)
        copied = job.fold_bytes(layout, job.splits.rows, 0) if self._stored or layout.dtype else 0
        growth = (job.splits.rows / job.splits.most_trained_on) ** 2  # the worst that is common
        expected = copied + int(results.peak_memory[index] * growth)
        resources = self._resources if self._stored else replace(self._resources, cluster=None)
        winner = Winner(search.best_params_, layout, results.mean_rounds(index))
        with progress_bar(Activity("search", "Refitting", 1, "fits"), search.progress):
            search.best_estimator_, search.refit_time_ = refit_within(
                resources, job.work, winner, expected
            )
        if hasattr(search.best_estimator_, "feature_names_in_"):
            search.feature_names_in_ = search.best_estimator_.feature_names_in_


class _BestSoFar:
    """The best mean over the folds that each candidate has finished, for the progress bar."""

    def __init__(self, results: Results, refit: object) -> None:
        self._results = results
        self._refit = refit
        self._means = np.full(len(results.peak_memory), -math.inf)
        self._leader = 0

    def after(self, candidate: int) -> str:
        metrics = self._results.metrics
        metric = self._refit if self._refit in metrics else metrics[0]
        mean = self._results.mean_so_far(candidate, str(metric))
        self._means[candidate] = -math.inf if math.isnan(mean) else mean
        if candidate == self._leader:
            self._leader = int(self._means.argmax())
        elif mean > self._means[self._leader]:
            self._leader = candidate
        best = self._means[self._leader]
        return f"best {metric} so far {best:.4g}" if best > -math.inf else ""


def _line(news: Finished, candidate: str, folds: int) -> str:
    fit = news.fit
    return (
        f"[CV {news.fold + 1}/{folds}] END {candidate}; score={fit.scores.get('test', 'failed')}"
        f" total time={fit.fit_time + fit.score_time:.1f}s memory={format_size(fit.peak_memory)}"
    )


def _check_options(search: CvOptions) -> None:
    if not hasattr(search.estimator, "fit"):
        raise InputError(f"estimator must have a fit method, and {search.estimator!r} has none.")
    if search.error_score != "raise" and not isinstance(search.error_score, Real):
        raise InputError(f'error_score must be "raise" or a number, not {search.error_score!r}.')
    if not isinstance(search.refit, bool | np.bool_ | str) and not callable(search.refit):
        raise InputError(f"refit must be a boolean, a metric or a function, not {search.refit!r}.")


def _check_labels_fit(
    data: Dataset, searched: Searched, estimator: Estimator, limits: Limits
) -> None:
    """Splitting reads all labels, which must not pass the budget before a fold is refused."""
    if len(data) * BYTES_BESIDE_A_ROW > limits.ceiling:
        row = stored_rows(data, searched).bytes_per_row(MatrixLayout()) + BYTES_BESIDE_A_ROW
        needed = budget_for(int(len(data) * row) + LEAST_FOR_A_WORKER)
        raise too_small(
            "One fold with a worker", needed, limits.memory, instead=instead_of(estimator)
        )


def _check_refit(refit: object, metrics: list[str]) -> None:
    if refit is not False and refit not in metrics and not callable(refit):
        raise InputError(
            "For multi-metric scoring, the parameter refit must be set to a scorer key "
            f"({', '.join(metrics)}), a function that picks the winner, or False, not {refit!r}."
        )
