"""Drop-in replacements for scikit-learn's grid and randomized searches."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Self

from sklearn import model_selection

from leanfeed._errors import whole_number
from leanfeed.search._base import Seed, with_options
from leanfeed.search._candidates import Candidates, grid_of, sample_of
from leanfeed.search._cv.cross_validation import CrossValidating, CvOptions
from leanfeed.search._cv.plan import SearchPlan
from leanfeed.search._foreign import ArrayLike, Params
from leanfeed.search._on_datasets import OnDatasets


class _CrossValidated(CvOptions, OnDatasets):
    def fit(self, X: ArrayLike, y: ArrayLike = None, **params: object) -> Self:
        """Score every candidate on every fold, and refit the best on all rows.

        `X` is an array, DataFrame, sparse matrix or list with one item a row, or a square kernel.
        `params` are routed as in scikit-learn. `X` may also be a `Dataset`, whose inputs, `y` and
        `weight` are then used; `y`, `groups` and `sample_weight` may name other columns of it, and
        `cv` may be its `folds`.
        """
        run = CrossValidating(self, self._candidates(), X, y, params)
        self._forget_results()
        self._remember(run.searched)
        run.fit()
        return self

    def plan(self, X: ArrayLike, y: ArrayLike = None, **params: object) -> SearchPlan:
        """Predict what `fit` would take before the refit, by running one fit within the budget.

        The result prints as a summary.
        """
        return CrossValidating(self, self._candidates(), X, y, params).plan()

    def _candidates(self) -> Candidates:
        raise NotImplementedError


@with_options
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

    param_grid: Params | Sequence[Params]

    def _candidates(self) -> Candidates:
        return grid_of(self.param_grid)


@with_options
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

    param_distributions: Params | Sequence[Params]
    _: KW_ONLY
    n_iter: int = 10
    random_state: Seed = None

    def _candidates(self) -> Candidates:
        count = whole_number("n_iter", self.n_iter, 1)
        random_state = self._resumable_random_state()
        return sample_of("param_distributions", self.param_distributions, count, random_state)
