"""Names for what users bring from other libraries. scikit-learn goes by what these can do."""

from typing import Any, TypeAlias

Estimator: TypeAlias = Any  # it has `fit` or `partial_fit`, and needn't be a `BaseEstimator`
ArrayLike: TypeAlias = Any  # an array, frame, sparse matrix or list, with one item a row
Scorer: TypeAlias = Any  # a name or a function, or several in a list or a dict
Splitter: TypeAlias = Any  # whatever scikit-learn takes as `cv`
Choices: TypeAlias = Any  # a parameter's list of values, or a distribution with `rvs`
Params = dict[str, Any]
