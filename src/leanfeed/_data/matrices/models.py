"""What a fitted XGBoost, LightGBM or scikit-learn model takes, and how to call it."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from leanfeed._data.matrices.features import Feature, Features, Spelling, input_fields
from leanfeed._data.matrices.frames import as_pandas
from leanfeed._errors import InputError, warn
from leanfeed._schema import Array, Batch
from leanfeed._views.view import View

Estimator = Any
"""A booster, or a model with scikit-learn's methods."""


def library_of(model: object) -> str | None:
    """ "xgboost" or "lightgbm", for their boosters and their scikit-learn models."""
    for library, wrapper in (("xgboost", "XGBModel"), ("lightgbm", "LGBMModel")):
        module = sys.modules.get(library)
        if module and isinstance(model, (module.Booster, getattr(module, wrapper))):
            return library
    return None


def is_estimator(model: object) -> bool:
    return library_of(model) is not None or hasattr(model, "predict")


class Takes(NamedTuple):
    """A model's columns, if it knows their names. `call` takes the matrix of them."""

    columns: Sequence[Feature] | None
    width: int | None
    call: Callable[[Array], Array]
    spelled: Spelling = str

    def features_in(self, view: View) -> Features:
        if self.columns is not None:
            return Features.like(view.schema, self.columns, self.spelled)
        return _by_position(view, self.width)


def predictor(model: Estimator, view: View) -> Callable[[Batch], Array]:
    """A classifier gives its probabilities: for two classes, that of the second."""
    if hasattr(model, "_inputs_for"):  # one of our searches
        inputs = model._inputs_for(view)
        return lambda batch: _scores(model.best_estimator_, inputs(batch))
    model = getattr(model, "best_estimator_", model)
    names = getattr(model, "feature_names_in_", None)
    if library_of(model) is None and names is not None:
        return _by_value(model, view, [str(name) for name in names])
    takes = takes_of(model)
    features = takes.features_in(view)
    return lambda batch: takes.call(features.matrix(batch))


def takes_of(model: Estimator) -> Takes:
    library = library_of(model)
    is_fitted = getattr(model, "__sklearn_is_fitted__", None)
    if is_fitted and not is_fitted():
        raise InputError(f"This {type(model).__name__} isn't fitted. Pass the result of lf.fit.")
    if library == "xgboost":
        return _xgboost(model)
    if library == "lightgbm":
        from leanfeed._data.matrices import lightgbm

        booster: Estimator = getattr(model, "booster_", model)
        columns = lightgbm.features_of(booster)
        return Takes(columns, booster.num_feature(), booster.predict, lightgbm.spelled)
    return Takes(None, getattr(model, "n_features_in_", None), lambda rows: _scores(model, rows))


def _xgboost(model: Estimator) -> Takes:
    from leanfeed._data.matrices import xgboost

    is_booster = not hasattr(model, "get_booster")
    booster = model if is_booster else model.get_booster()

    def call(matrix: Array) -> Array:
        return booster.inplace_predict(matrix) if is_booster else _scores(model, matrix)

    return Takes(xgboost.features_of(booster), booster.num_features(), call, xgboost.spelled)


def _scores(model: Estimator, rows: object) -> Array:
    if hasattr(model, "predict_proba"):
        scores = model.predict_proba(rows)
        is_binary = getattr(scores, "shape", ())[1:] == (2,) and len(model.classes_) == 2
        return cast(Array, scores[:, 1] if is_binary else scores)
    is_classifier = hasattr(model, "classes_") and hasattr(model, "decision_function")
    return cast(Array, model.decision_function(rows) if is_classifier else model.predict(rows))


def _by_value(model: Estimator, view: View, names: list[str]) -> Callable[[Batch], Array]:
    """A model that was fitted on a DataFrame gets one, and finds the categories' values itself."""
    features = Features.named(view.schema, names)
    return lambda batch: _scores(model, as_pandas(features.matrix(batch), features.columns))


def _by_position(view: View, width: int | None) -> Features:
    """All inputs, or else `x` alone."""
    features = Features.of(view, report=False)
    if width not in (None, len(features.columns)) and "x" in features.fields:
        others = [name for name in input_fields(view)[0] if name != "x"]
        numbers = Features.of(view, others, report=False)
        features = numbers if len(numbers.columns) == width else features
    if width not in (None, len(features.columns)):
        raise InputError(
            f"The model takes {width:,} columns and doesn't know their names, but this data has "
            f"{len(features.columns):,}.\nPrepare it as the training data was, or pass encoder=."
        )
    if features.categories:
        warn(
            "The model doesn't know its categories' values, so it gets this data's codes less 1. "
            "That is right only for the store that it was trained on, and those packed like= it."
        )
    return features
