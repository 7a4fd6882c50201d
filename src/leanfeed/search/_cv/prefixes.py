"""Ensembles whose first trees are the very model that fewer trees would have given."""

from collections.abc import Collection
from numbers import Integral

from leanfeed._data.matrices.models import library_of
from leanfeed.search._cv import boosters
from leanfeed.search._foreign import Estimator

_FAMILIES = {
    "RandomForest": "n_estimators",
    "ExtraTrees": "n_estimators",
    "GradientBoosting": "n_estimators",
    "HistGradientBoosting": "max_iter",
    "XGB": "n_estimators",
    "LGBM": "n_estimators",
}
_COUNTED_BY = {
    family + task: name
    for family, name in _FAMILIES.items()
    for task in ("Classifier", "Regressor")
}
_DROPPING = ("rate_drop", "one_drop")  # DART changes earlier trees as it goes


def count_parameter(model: Estimator) -> str | None:
    """The parameter that says how many trees it grows. A subclass may do anything with it."""
    prefix, last = boosters.last_step(model)
    kind = type(last)
    is_known = kind.__module__.partition(".")[0] in ("sklearn", "xgboost", "lightgbm")
    name = _COUNTED_BY.get(kind.__name__) if is_known else None
    return name and prefix + name


def is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0


def can_be_cut(model: Estimator, fit_names: Collection[str]) -> bool:
    prefix, last = boosters.last_step(model)
    if count_parameter(model) is None or {*fit_names} - {f"{prefix}sample_weight"}:
        return False
    if library_of(last) is None:
        return True
    own = last.get_params()
    ways = {own.get(name) for name in ("booster", "boosting_type", "boosting", "boost")}
    return (
        ways <= {None, "gbtree", "gbdt", "goss"}
        and not any(own.get(name) for name in ("callbacks", *_DROPPING))
        and not boosters.stops_early(model, {})
        and not boosters.has_other_name_for_rounds(last)
    )


def cut(model: Estimator, trees: int) -> None:
    """Have a fitted model predict with its first trees alone."""
    last = boosters.last_step(model)[1]
    library = library_of(last)
    if library == "xgboost":
        last.get_booster().best_iteration = trees - 1
    elif library == "lightgbm":
        last.booster_.best_iteration = trees
    elif hasattr(last, "estimators_"):
        last.estimators_ = last.estimators_[:trees]
        last.n_estimators = trees
    else:
        last._predictors = last._predictors[:trees]
