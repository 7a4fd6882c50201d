"""What the three searches share: options, and what they add to scikit-learn's base class."""

import copy
import inspect
import os
from dataclasses import KW_ONLY, dataclass
from typing import NoReturn, Self, TypeVar, dataclass_transform

import numpy as np
from sklearn.base import BaseEstimator

from leanfeed._errors import InputError
from leanfeed._system import Size
from leanfeed.search._foreign import Estimator

T = TypeVar("T", bound=type[BaseEstimator])
Seed = int | np.random.RandomState | None

_CONNECTIONS = ("cluster", "scheduler")


@dataclass_transform(eq_default=False)
def with_options(search: T) -> T:
    """Write `__init__` from the annotated options of a class and its bases, as `dataclass` does.

    The search itself mustn't be one: Dask would take two that were fitted differently for equal.
    """
    annotations = inspect.get_annotations(search)
    defaults = {name: vars(search)[name] for name in annotations if name in vars(search)}
    for name in defaults:
        delattr(search, name)
    inherited = getattr(search, "_declared", object)
    fields = {"__annotations__": annotations, **defaults}
    search._declared = dataclass(type(search.__name__, (inherited,), fields))
    search.__init__ = search._declared.__init__
    return search


@with_options
class BaseSearch(BaseEstimator):  # type: ignore[misc]
    estimator: Estimator
    _: KW_ONLY
    n_jobs: int | None = None
    memory: Size | None = None
    cluster: object = None
    checkpoint: str | os.PathLike[str] | None = None
    on_crash: str = "raise"
    progress: bool | None = None

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "scorer_")  # a search that was stopped has only `cv_results_`

    def __sklearn_clone__(self) -> Self:
        """A connection to a cluster can't be copied, so a clone shares it."""
        twin: Self = BaseEstimator.__sklearn_clone__(copy.copy(self))
        twin.set_params(**self._connections())
        return twin

    def __getstate__(self) -> dict[str, object]:
        """Nor can it be pickled, so a search comes back without it."""
        return dict(super().__getstate__()) | dict.fromkeys(self._connections())

    def set_callbacks(self, *callbacks: object) -> NoReturn:
        raise InputError("leanfeed's searches don't run callbacks. Use progress=True or verbose=2.")

    def _resumable_random_state(self) -> Seed:
        """A search can resume only if it draws the same candidates again."""
        seed: Seed = self.random_state
        return 0 if seed is None and self.checkpoint else seed

    def _connections(self) -> dict[str, object]:
        given = {name: getattr(self, name, None) for name in _CONNECTIONS}
        return {name: value for name, value in given.items() if not isinstance(value, str | None)}

    def _forget_results(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
