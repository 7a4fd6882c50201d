"""One face for the models of each framework."""

import sys
from collections.abc import Callable

from leanfeed._errors import InputError
from leanfeed._training.learners.base import Learner, Model
from leanfeed._training.nests import Tree


def is_network(model: Model) -> bool:
    return is_keras(model) or _is_torch(model)


def learner_type(model: Model) -> type[Learner]:
    # Keras comes first, since on its torch backend a model is a torch module too.
    if is_keras(model):
        from leanfeed._training.learners.keras import KerasLearner

        return KerasLearner
    if _is_torch(model):
        from leanfeed._training.learners.torch import TorchLearner

        return TorchLearner
    raise InputError(
        f"Expected a Keras model or a PyTorch module, not a {type(model).__name__}. "
        "For XGBoost and LightGBM, leave epochs= out."
    )


def is_keras(model: Model) -> bool:
    return "keras" in sys.modules and isinstance(model, sys.modules["keras"].Model)


def _is_torch(model: Model) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def rebuild(build: Callable[[], Model], weights: Tree) -> Model:
    """A fresh model with these weights."""
    model = build()
    learner_type(model).load_weights(model, weights)
    return model
