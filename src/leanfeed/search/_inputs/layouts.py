"""The form in which an estimator wants its rows."""

from dataclasses import dataclass

from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from leanfeed.search._foreign import Estimator
from leanfeed.search._scheduling.shared import Order

# Each of these converts dense numbers to one type before it does anything else. Trees read a column
# at a time and do no arithmetic across columns, so Fortran order speeds them and changes no result.
_TREES = ("DecisionTree", "ExtraTree", "RandomForest", "ExtraTrees", "GradientBoosting")
_FLOAT32 = {family + task for family in _TREES for task in ("Classifier", "Regressor")}
_FLOAT64 = {"SVC", "SVR", "NuSVC", "NuSVR"} | {
    f"HistGradientBoosting{task}" for task in ("Classifier", "Regressor")
}


@dataclass(frozen=True)
class MatrixLayout:
    """`dtype` is None to keep the data as it is. `pairwise` slices both axes of a kernel."""

    dtype: str | None = None
    order: Order = "C"
    pairwise: bool = False


def layout_for(estimator: Estimator, *, convert: bool) -> MatrixLayout:
    if hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).input_tags.pairwise:
        return MatrixLayout(pairwise=True)
    while type(estimator) is Pipeline and len(estimator.steps) == 1:
        estimator = estimator.steps[0][1]
    kind = type(estimator)
    if not convert or not kind.__module__.startswith("sklearn.") or _looks_first(estimator):
        return MatrixLayout()
    if kind.__name__ in _FLOAT32:
        return MatrixLayout("float32", "F")
    return MatrixLayout("float64" if kind.__name__ in _FLOAT64 else None)


def is_sklearn_tree(estimator: Estimator) -> bool:
    kind = type(estimator)
    return kind.__module__.startswith("sklearn.") and kind.__name__ in _FLOAT32


def may_change_layout(value: object) -> bool:
    """Whether setting a parameter to `value` can change what `layout_for` says."""
    if isinstance(value, str):
        return value.startswith("precomputed")
    return callable(value) or hasattr(value, "get_params") or isinstance(value, list | tuple)


def _looks_first(estimator: Estimator) -> bool:
    """Whether the user's own code, or an encoder, sees the rows as well."""
    categories = getattr(estimator, "categorical_features", None)
    return (
        callable(getattr(estimator, "kernel", None))
        or hasattr(getattr(estimator, "init", None), "fit")
        or not (categories is None or isinstance(categories, str))
    )
