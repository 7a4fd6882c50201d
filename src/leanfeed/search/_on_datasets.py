"""A fitted search's predictions and score, on a `Dataset` too."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from leanfeed._data import Dataset
from leanfeed._data.matrices.features import Features
from leanfeed._schema import Batch
from leanfeed._views.view import View
from leanfeed.search._base import BaseSearch
from leanfeed.search._foreign import ArrayLike
from leanfeed.search._inputs.rows import Examples
from leanfeed.search._inputs.searched import Naming, Searched
from leanfeed.search._inputs.stored import read_column
from leanfeed.search._scoring import Scoring


def _batch_by_batch(name: str) -> Callable[..., ArrayLike]:
    def method(self: "OnDatasets", X: ArrayLike) -> ArrayLike:
        inherited = getattr(super(OnDatasets, self), name)
        if not isinstance(X, Dataset):
            return inherited(X)
        return np.concatenate([inherited(rows) for rows in self._pieces_of(X)])

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"The best estimator's `{name}`. A `Dataset` is read a batch at a time."
    available: Callable[..., ArrayLike]
    available = available_if(lambda self: getattr(super(OnDatasets, self), name))(method)
    return available


class OnDatasets(BaseSearch):
    predict = _batch_by_batch("predict")
    predict_proba = _batch_by_batch("predict_proba")
    predict_log_proba = _batch_by_batch("predict_log_proba")
    decision_function = _batch_by_batch("decision_function")
    score_samples = _batch_by_batch("score_samples")

    def score(self, X: ArrayLike, y: ArrayLike = None, **params: object) -> float:
        """The best estimator's score by `scoring`. A `Dataset` is read whole, with weights."""
        if not isinstance(X, Dataset):
            return float(super().score(X, y, **params))
        searched = self._known(X._view)
        label = y if isinstance(y, str) else searched.roles.label
        if label and (y is None or isinstance(y, str)):
            y = searched.recoded(read_column(X, label), X._view)
        scorer = self.scorer_[self.refit] if isinstance(self.scorer_, dict) else self.scorer_
        scoring = Scoring(self.best_estimator_, scorer, "raise")
        weight = searched.roles.per_row.get("sample_weight")
        if weight == "weight" and weight not in X.fields:
            weight = None
        if weight and "sample_weight" not in params and scoring.takes_weights():
            params["sample_weight"] = read_column(X, weight)
        rows = searched.inputs_for(X._view)(X.read())
        score, _ = scoring(self.best_estimator_, Examples(rows, y, params))
        return score[self.refit] if isinstance(score, dict) else score

    def _inputs_for(self, view: View) -> Callable[[Batch], ArrayLike]:
        return self._known(view).inputs_for(view)

    def _pieces_of(self, data: Dataset) -> Iterator[ArrayLike]:
        return map(self._inputs_for(data._view), data._view.passes())

    def _known(self, view: View) -> Searched:
        """What `fit` found; or after a fit on arrays, the same for this data."""
        check_is_fitted(self, "best_estimator_")
        if (searched := vars(self).get("_searched")) is not None:
            assert isinstance(searched, Searched)
            return searched
        searched = Searched.of(Dataset(view), None, {}, self.best_estimator_)
        if (names := getattr(self, "feature_names_in_", None)) is None:
            return searched if searched.has_categories else replace(searched, naming=None)
        naming = searched.naming or Naming((), "pandas", str)
        by_name = {naming.spelled(it.name): it.name for it in searched.columns or ()}
        columns = Features.named(view.schema, [by_name.get(it, it) for it in names]).columns
        return replace(searched, columns=columns, naming=replace(naming, columns=columns))

    def _remember(self, searched: Searched | None) -> None:
        self.__dict__.pop("_searched", None)
        if searched is not None:
            self._searched = searched
