"""The columns that every search's `cv_results_` has, in scikit-learn's form."""

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.stats import rankdata

from leanfeed.search._foreign import ArrayLike, Params

CvResults = dict[str, ArrayLike]


def ranks(scores: NDArray[np.float64]) -> NDArray[np.int32]:
    """1 for the best. Ties share the lowest rank, and NaN comes last."""
    known = ~np.isnan(scores)
    worst = scores[known].min() - 1 if known.any() else 0
    return np.asarray(rankdata(-np.where(known, scores, worst), method="min"), np.int32)


def param_columns(params: list[Params]) -> CvResults:
    """A masked array for each parameter, and the list of all settings."""
    columns: CvResults = {}
    for name in dict.fromkeys(name for candidate in params for name in candidate):
        given = {at: candidate[name] for at, candidate in enumerate(params) if name in candidate}
        values = np.empty(len(params), _column_type(list(given.values())))
        mask = np.ones(len(params), bool)
        for at, value in given.items():
            values[at] = value
            mask[at] = False
        columns[f"param_{name}"] = np.ma.MaskedArray(values, mask)
    return columns | {"params": params}


def _column_type(values: list[object]) -> DTypeLike:
    try:
        array = np.array(values)
    except ValueError:  # sequences of several lengths
        return object
    return array.dtype if array.ndim == 1 and array.dtype.kind != "U" else object
