"""Drop-in replacements for scikit-learn's grid and randomized searches."""

import os
from typing import Any, Self

import numpy as np
from sklearn import model_selection

from leanfeed._errors import whole_number
from leanfeed._system import Size
from leanfeed.search._candidates import Candidates, grid_of, sample_of
from leanfeed.search._cv.cross_validation import Run
from leanfeed.search._cv.plan import Plan
from leanfeed.search._fitted import FittedState


class _CrossValidated(FittedState):
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every candidate on every fold, and refit the best on all rows.

        `X` is an array, DataFrame, sparse matrix or list with one item a row, or a square kernel.
        `params` are routed as in scikit-learn. `X` may also be a `Dataset`, whose fields `x`, `y`
        and `weight` are then used; `y`, `groups` and `sample_weight` may name other columns of it.
        """
        run = Run(self, self._candidates(), X, y, params)
        self._forget_results()
        run.fit()
        return self

    def plan(self, X: Any, y: Any = None, **params: Any) -> Plan:
        """Predict what `fit` would take before the refit, by running one fit within the budget.

        The result prints as a summary. It has `seconds`, `memory` (the peak, in bytes), `fits`,
        `workers` (how many fits would run at once), `fold_memory` and `fit_memory`.
        """
        return Run(self, self._candidates(), X, y, params).plan()

    def _candidates(self) -> Candidates:
        raise NotImplementedError


class GridSearchCV(_CrossValidated, model_selection.GridSearchCV):  # type: ignore[misc]
    """scikit-learn's `GridSearchCV`, with one copy of a fold however many workers run.

    It takes about one fold, or two where they overlap, plus what the running fits allocate.
    Arguments, attributes and results are scikit-learn's, and `cv_results_["peak_memory"]` has
    each candidate's peak in bytes. These arguments are new:

    memory:
        The most that the search may add on a machine, such as `"500MB"`. It decides how many of
        the `n_jobs` fits run at once. By default the search may take what is free.
    cluster:
        A Dask `Client` or a `SparkSession`. `memory` and `n_jobs` are then each machine's.
    checkpoint:
        A folder for the scores of finished fits, which a later search doesn't run again.
    on_crash:
        For a candidate that crashes its process, or passes `memory` even when run alone:
        `"raise"` once the others have finished, or `"error_score"` to score it so, and warn.
    progress:
        Whether to show a bar. By default it shows on a terminal.
    cache_cv, scheduler:
        dask-ml's. A `Client` as `scheduler` means `cluster`, and `"synchronous"` one job.
        `cache_cv` has no effect, and nor has `pre_dispatch`.

    >>> from sklearn.datasets import load_iris
    >>> from sklearn.svm import SVC
    >>> search = GridSearchCV(SVC(), {"C": [0.1, 10]}, n_jobs=2, memory="200MB")
    >>> search.fit(*load_iris(return_X_y=True)).best_params_
    {'C': 10}
    """

    __module__ = "leanfeed.search"

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        memory: Size | None = None,
        cluster: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        on_crash: str = "raise",
        progress: bool | None = None,
        cache_cv: bool = True,
        scheduler: Any = None,
    ) -> None:
        self._keep_arguments(locals())

    def _candidates(self) -> Candidates:
        return grid_of(self.param_grid)


class RandomizedSearchCV(_CrossValidated, model_selection.RandomizedSearchCV):  # type: ignore[misc]
    """scikit-learn's `RandomizedSearchCV`, with the additions and the costs of `GridSearchCV`.

    The same `random_state` draws the same candidates as in scikit-learn.

    >>> from scipy.stats import loguniform
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.svm import SVC
    >>> search = RandomizedSearchCV(SVC(), {"C": loguniform(0.1, 10)}, n_iter=4, random_state=0)
    >>> len(search.fit(*load_iris(return_X_y=True)).cv_results_["params"])
    4
    """

    __module__ = "leanfeed.search"

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        n_iter: int = 10,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: Any = None,
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        memory: Size | None = None,
        cluster: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        on_crash: str = "raise",
        progress: bool | None = None,
        cache_cv: bool = True,
        scheduler: Any = None,
    ) -> None:
        self._keep_arguments(locals())

    def _candidates(self) -> Candidates:
        count = whole_number("n_iter", self.n_iter, 1)
        random_state = self._resumable_random_state()
        return sample_of("param_distributions", self.param_distributions, count, random_state)
