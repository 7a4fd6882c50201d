"""XGBoost and LightGBM in a search: a fold is binned once, and each fit stops on its own fold."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import TypeVar, cast

from sklearn.pipeline import Pipeline

from leanfeed._data.matrices.models import library_of
from leanfeed._digest import digest
from leanfeed.search._cv import pipelines
from leanfeed.search._foreign import Estimator, Params
from leanfeed.search._inputs.rows import Examples

M = TypeVar("M")

_XGBOOST_BINS_BY = {
    *("max_bin", "missing", "enable_categorical", "feature_types", "feature_weights"),
    *("tree_method", "booster", "device", "n_jobs", "nthread"),
}
# LightGBM has too many names for one parameter to list those that matter, so these don't.
_LIGHTGBM_BINS_WITHOUT = {
    *("n_estimators", "learning_rate", "num_leaves", "max_depth", "min_split_gain"),
    *("min_child_weight", "subsample", "subsample_freq", "colsample_bytree", "colsample_bynode"),
    *("reg_alpha", "reg_lambda", "lambda_l1", "lambda_l2", "feature_fraction", "bagging_fraction"),
    *("bagging_freq", "boosting_type", "scale_pos_weight", "is_unbalance", "extra_trees"),
    *("path_smooth", "cat_smooth", "cat_l2", "max_cat_threshold", "min_data_per_group"),
}
_PATIENCE = ("early_stopping_rounds", "early_stopping_round", "early_stopping", "n_iter_no_change")
_ROUNDS = (
    "num_iterations",
    "num_iteration",
    "n_iter",
    "num_tree",
    "num_trees",
    "num_round",
    "num_rounds",
    "nrounds",
    "num_boost_round",
    "max_iter",
)

_binned: dict[object, list[object]] = {}  # this worker's matrices, of one fold and one way to bin


def last_step(model: Estimator) -> tuple[str, Estimator]:
    """The estimator that ends a pipeline, and what its parameters' names start with."""
    if type(model) is not Pipeline:
        return "", model
    name, step = model.steps[-1]
    return f"{name}__", step


def changes_bins(booster: Estimator, name: str) -> bool:
    if library_of(booster) == "xgboost":
        return name in _XGBOOST_BINS_BY
    return name not in _LIGHTGBM_BINS_WITHOUT


def has_other_name_for_rounds(booster: Estimator) -> bool:
    return not booster.get_params().keys().isdisjoint(_ROUNDS)


def stops_early(model: Estimator, params: Params) -> bool:
    """Whether it wants rows to stop on, and has been given none."""
    prefix, booster = last_step(model)
    if library_of(booster) is None or {f"{prefix}eval_set", f"{prefix}eval_X"} & params.keys():
        return False
    own = booster.get_params()
    callbacks = [*(own.get("callbacks") or ()), *(params.get(f"{prefix}callbacks") or ())]
    return any(own.get(name) for name in _PATIENCE) or any(map(_is_stopping, callbacks))


def _is_stopping(callback: object) -> bool:
    return "EarlyStopping" in type(callback).__name__


def fit(model: Estimator, train: Examples, held_out: Examples, fold: Hashable) -> int | None:
    """Fit any estimator. Returns the best number of rounds, if it stopped on `held_out`."""
    prefix, booster = last_step(model)
    is_stopping = stops_early(model, train.params)
    has_steps = booster is not model and len(model) > 1
    if library_of(booster) is None or (has_steps and not is_stopping):
        model.fit(*train.arguments, **train.params)
        return None
    params = train.params
    X, X_held_out = train.X, held_out.X
    if has_steps:
        X, steps = pipelines.fit_transform(model, 0, len(model) - 1, X, train.y, params)
        model.steps[:-1] = steps
        X_held_out = pipelines.transform(steps, X_held_out)
    if booster is not model:
        params = pipelines.params_for(model, len(model) - 1, len(model), params)
        params = {name.removeprefix(prefix): value for name, value in params.items()}
    if is_stopping:
        params = _validation(booster, X_held_out, held_out) | params
    with _binned_once(booster, object() if has_steps else fold, is_stopping):
        booster.fit(X, train.y, **params)
    if not is_stopping:
        return None
    if library_of(booster) == "xgboost":
        return int(booster.best_iteration) + 1
    return int(booster.best_iteration_ or booster.n_estimators)


def with_rounds(model: Estimator, params: Params, rounds: int) -> Params:
    """Make a model boost so many rounds and not stop early. Returns what is left of `params`."""
    prefix, booster = last_step(model)
    own = booster.get_params()
    booster.set_params(n_estimators=rounds, **{name: None for name in _PATIENCE if own.get(name)})
    booster.set_params(**{name: rounds for name in _ROUNDS if name in own})
    if own.get("callbacks"):
        booster.set_params(callbacks=[it for it in own["callbacks"] if not _is_stopping(it)])
    if callbacks := params.get(name := f"{prefix}callbacks"):
        return params | {name: [it for it in callbacks if not _is_stopping(it)]}
    return params


def _validation(booster: Estimator, X: object, held_out: Examples) -> Params:
    weights = held_out.params.get("sample_weight")
    if library_of(booster) == "xgboost":
        return {
            "eval_set": [(X, held_out.y)],
            "sample_weight_eval_set": [weights],
            "verbose": False,
        }
    each = None if weights is None else [weights]
    return {"eval_set": [(X, held_out.y)], "eval_sample_weight": each}


@contextmanager
def _binned_once(booster: Estimator, fold: Hashable, is_stopping: bool) -> Iterator[None]:
    """This fit gets the matrices that the last one was given, if it bins the same rows alike."""
    own = booster.get_params()
    binning = {name: value for name, value in own.items() if changes_bins(booster, name)}
    key = (fold, type(booster), is_stopping, digest(binning))
    if key not in _binned:
        _binned.clear()
    kept = _binned.pop(key, [])  # so that none is left of a fit that fails
    asked = itertools.count()

    def keeping(make: Callable[..., M]) -> Callable[..., M]:
        def matrix(**arguments: object) -> M:
            if (number := next(asked)) == len(kept):
                kept.append(make(**arguments))
            return cast(M, kept[number])

        return matrix

    if library_of(booster) == "xgboost":
        from leanfeed._data.matrices import xgboost

        make = getattr(booster, "_create_ltr_dmatrix", booster._create_dmatrix)
        making = xgboost.making_matrices(booster, keeping(make))
    else:
        from lightgbm import Dataset

        from leanfeed._data.matrices import lightgbm

        making = lightgbm.making_matrices(keeping(Dataset))
    with making:
        yield
    _binned[key] = kept
