"""One face for the models of each framework."""

import sys
from collections.abc import Callable

from leanfeed._errors import InputError
from leanfeed._training.learners.base import Learner, Model
from leanfeed._training.trees import Tree


def learner_type(model: Model) -> type[Learner]:
    # Keras comes first, since on its torch backend a model is a torch module too.
    if "keras" in sys.modules and isinstance(model, sys.modules["keras"].Model):
        from leanfeed._training.learners.keras import KerasLearner

        return KerasLearner
    if "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module):
        from leanfeed._training.learners.torch import TorchLearner

        return TorchLearner
    raise InputError(f"Expected a Keras model or a PyTorch module, not a {type(model).__name__}.")


def rebuild(build: Callable[[], Model], weights: Tree) -> Model:
    """A fresh model with these weights."""
    model = build()
    learner_type(model).load_weights(model, weights)
    return model
