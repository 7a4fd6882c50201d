"""Hyperband, with dask-ml's arguments and attributes."""

import inspect
import math
import pickle
from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn import model_selection
from sklearn.base import clone, is_classifier
from sklearn.utils import check_random_state

from leanfeed._data import Dataset
from leanfeed._errors import InputError, whole_number
from leanfeed._progress import progress_bar
from leanfeed.search._base import Seed, with_options
from leanfeed.search._candidates import check_names, sample_of
from leanfeed.search._checkpoint import SavedScores
from leanfeed.search._foreign import ArrayLike, Estimator, Params, Scorer
from leanfeed.search._halving.brackets import Bracket, brackets_for
from leanfeed.search._halving.history import History, metadata_of
from leanfeed.search._halving.job import Hyperband, standing
from leanfeed.search._halving.streams import stream_of
from leanfeed.search._inputs.given import code_in
from leanfeed.search._inputs.rows import Examples
from leanfeed.search._inputs.searched import Searched
from leanfeed.search._on_datasets import OnDatasets
from leanfeed.search._scheduling.losses import report_losses
from leanfeed.search._scheduling.machines import resources_of
from leanfeed.search._scheduling.sealed import Sealed
from leanfeed.search._scoring import Scoring


@with_options
class HyperbandSearchCV(OnDatasets, model_selection.RandomizedSearchCV):  # type: ignore[misc]
    """Tune an estimator that has `partial_fit`, on data that needn't fit in memory.

    Many models are drawn from `parameters` and trained a little; the best in every
    `aggressiveness` are trained further, and the last for up to `max_iter` calls of `partial_fit`.
    Each running model takes its own size and a few chunks. The others wait on disk.

    chunk_size:
        The rows in one call of `partial_fit`. By default they make about 4 MB.
    test_size:
        The share or number of rows held out for scoring. By default it is one chunk or 2,000
        rows, whichever is more, but at most a fifth of the data.
    patience, tol:
        Stop a model whose score has risen by at most `tol` in `patience` calls. `True` means
        `max_iter // aggressiveness`.
    n_jobs, memory, cluster, checkpoint, on_crash, progress:
        As in `GridSearchCV`. A candidate that is scored as `error_score` gets NaN.

    The other arguments, and `cv_results_`, `history_`, `model_history_` and `metadata_`, are
    dask-ml's. The three `*_meta` arguments have no effect. The best model is kept, not refitted.

    >>> from sklearn.datasets import load_digits
    >>> from sklearn.linear_model import SGDClassifier
    >>> search = HyperbandSearchCV(SGDClassifier(), {"alpha": [1e-4, 1e-2, 1]}, max_iter=9)
    >>> search.fit(*load_digits(return_X_y=True)).metadata_["n_models"]
    17
    """

    __module__ = "leanfeed.search"
    refit = True  # scikit-learn's `predict` and its like ask for this
    cv = None
    error_score = "raise"

    parameters: Params | Sequence[Params]
    max_iter: int = 81
    aggressiveness: float = 3
    patience: bool | int = False
    tol: float | None = 1e-3
    test_size: float | None = None
    random_state: Seed = None
    scoring: Scorer = None
    verbose: bool | float = False
    prefix: str = ""
    predict_meta: object = None
    predict_proba_meta: object = None
    transform_meta: object = None
    _: KW_ONLY
    chunk_size: int | None = None

    @property
    def metadata(self) -> dict[str, Any]:
        """How many models and calls of `partial_fit` the search will take, without `patience`."""
        return metadata_of(
            [(b, b.calls, [calls for _, calls in b.rungs]) for b in self._brackets()]
        )

    def fit(self, X: ArrayLike, y: ArrayLike = None, **params: object) -> Self:
        """Search on a `Dataset`, or on `X` and `y` as `GridSearchCV.fit` takes them.

        `params` go to `partial_fit`. A classifier's `classes` are found if they aren't given.
        """
        resources = resources_of(self, self.estimator, self.parameters, self.scoring, code_in(X, y))
        searched = Searched.of(X, y, params, self.estimator) if isinstance(X, Dataset) else None
        job = self._job(X, y, params, searched)
        self._forget_results()
        self._remember(searched)
        checkpoint = None if self.checkpoint is None else SavedScores(self.checkpoint, job)
        job.saved = checkpoint.load() if checkpoint else {}
        log = History(job, checkpoint, f"[CV{self.prefix}]" if self.verbose else None)
        try:
            with progress_bar(log.activity, self.progress):
                winners = replace(resources, tasks=len(job.candidates)).run(job, log.hear)
        finally:
            if log.histories:
                self.cv_results_ = log.table()
        self.history_ = log.history
        self.model_history_ = log.by_model_id()
        self.metadata_ = log.metadata()
        self.n_splits_ = 1
        self.multimetric_ = False
        report_losses(log.losses, self.on_crash if any(winners) else "raise")
        scores = self.cv_results_["test_score"]
        best, pickled = min(filter(None, winners), key=lambda it: standing(it[0], scores[it[0]]))
        self.best_index_ = best
        self.best_params_ = job.candidates[best]
        self.best_score_ = scores[best]
        self.best_estimator_ = pickle.loads(pickled)[0]
        if hasattr(self.best_estimator_, "feature_names_in_"):
            self.feature_names_in_ = self.best_estimator_.feature_names_in_
        self.n_iter_ = int(self.cv_results_["partial_fit_calls"].max())
        self.scorer_ = job.scoring.scorer
        return self

    def _brackets(self) -> list[Bracket]:
        if not isinstance(self.aggressiveness, Real) or not float(self.aggressiveness) > 1:
            raise InputError(f"aggressiveness must be above 1, not {self.aggressiveness!r}.")
        return brackets_for(whole_number("max_iter", self.max_iter, 1), float(self.aggressiveness))

    def _job(
        self, X: ArrayLike, y: ArrayLike, params: Params, searched: Searched | None
    ) -> Hyperband:
        estimator = clone(self.estimator)
        brackets = self._brackets()
        if not hasattr(estimator, "partial_fit"):
            raise InputError(
                f"HyperbandSearchCV trains through partial_fit, and {type(estimator).__name__} "
                "has none. Use GridSearchCV or RandomizedSearchCV for it."
            )
        if hasattr(estimator, "fit"):
            scoring = Scoring(estimator, self.scoring, "raise")
        else:  # scikit-learn makes a default scorer only for what has `fit`
            scoring = Scoring(None, self.scoring or _own_score, "raise")
        if scoring.named:
            raise InputError("HyperbandSearchCV needs one score, but scoring names several.")
        seed = int(check_random_state(self._resumable_random_state()).randint(2**31))
        candidates = self._draw(estimator, brackets[-1].models.stop, seed)
        given = {name: value for name, value in params.items() if name != "classes"}
        stream = stream_of(Examples(X, y, given), searched, self.chunk_size, self.test_size, seed)
        fit_params = {name: params[name] for name in params.keys() - given.keys()}
        takes_classes = "classes" in inspect.signature(estimator.partial_fit).parameters
        if takes_classes and not fit_params and is_classifier(estimator):
            fit_params["classes"] = stream.classes()
        return Hyperband(
            estimator=estimator,
            candidates=candidates,
            brackets=brackets,
            stream=Sealed(stream),
            chunk_bytes=stream.chunk_bytes,
            fit_params=fit_params,
            scoring=scoring,
            weighted=stream.weighted and scoring.takes_weights(),
            patience=self._patience(),
            tol=-math.inf if self.tol is None else self.tol,
            seed=seed,
        )

    def _draw(self, estimator: Estimator, count: int, seed: int) -> list[Params]:
        """`count` candidates. A grid that has fewer is gone through again, in another order."""
        random = np.random.RandomState(seed)
        check_names(estimator, sample_of("parameters", self.parameters, 1, seed))
        drawn: list[Params] = []
        while missing := count - len(drawn):
            size = len(model_selection.ParameterSampler(self.parameters, missing))
            drawn += sample_of("parameters", self.parameters, size, random).first(size)
        return drawn

    def _patience(self) -> int:
        if isinstance(self.patience, bool):
            return max(int(self.max_iter // self.aggressiveness), 1) if self.patience else 0
        return whole_number("patience", self.patience)


def _own_score(model: Estimator, *rows: ArrayLike, **params: object) -> object:
    return model.score(*rows, **params)
