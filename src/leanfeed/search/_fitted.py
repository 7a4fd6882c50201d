"""What the three searches add to scikit-learn's base class, which has `predict` and so on."""

import copy
from typing import Any, NoReturn, Self

from sklearn.base import BaseEstimator

from leanfeed._errors import InputError

_CONNECTIONS = ("cluster", "scheduler")


class FittedState(BaseEstimator):  # type: ignore[misc]
    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "scorer_")  # a search that was stopped has only `cv_results_`

    def __sklearn_clone__(self) -> Self:
        """A connection to a cluster can't be copied, so a clone shares it."""
        unconnected = copy.copy(self)
        twin: Self = BaseEstimator.__sklearn_clone__(unconnected)
        twin.set_params(**self._connections())
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """Nor can it be pickled, so a search comes back without it."""
        return dict(super().__getstate__()) | dict.fromkeys(self._connections())

    def set_callbacks(self, *callbacks: object) -> NoReturn:
        raise InputError("leanfeed's searches don't run callbacks. Use progress=True or verbose=2.")

    def _resumable_random_state(self) -> Any:
        """A search can resume only if it draws the same candidates again."""
        return 0 if self.random_state is None and self.checkpoint else self.random_state

    def _connections(self) -> dict[str, Any]:
        given = {name: getattr(self, name, None) for name in _CONNECTIONS}
        return {name: value for name, value in given.items() if not isinstance(value, str | None)}

    def _keep_arguments(self, arguments: dict[str, Any]) -> None:
        for name, value in arguments.items():
            if name != "self":
                setattr(self, name, value)

    def _forget_results(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_") and name[0] != "_"]:
            delattr(self, name)
