"""One face for the models of each framework."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from leanfeed._errors import InputError, require
from leanfeed._system import few_collections
from leanfeed._training.learners.base import Learner, Model, ModelOptions
from leanfeed._training.nests import Tree


def is_network(model: Model) -> bool:
    return is_keras(model) or _is_torch(model)


def learner_type(model: Model) -> type[Learner]:
    # Keras comes first, since on its torch backend a model is a torch module too.
    if is_keras(model):
        from leanfeed._training.learners.keras import KerasLearner
        from leanfeed._training.learners.keras_own_step import OwnStepLearner

        is_usual = type(model).train_step is sys.modules["keras"].Model.train_step
        return KerasLearner if is_usual else OwnStepLearner
    if _is_torch(model):
        from leanfeed._training.learners.torch import TorchLearner

        return TorchLearner
    raise InputError(
        f"Expected a Keras model or a PyTorch module, not a {type(model).__name__}. "
        "For XGBoost and LightGBM, leave epochs= out."
    )


@few_collections()
def set_up(options: ModelOptions, build: Callable[[], Model]) -> AbstractContextManager[object]:
    """A block in which to build and train. Keras takes its device and precision before a model."""
    if options.loss:
        require("torch", "torch")  # so that it is seeded before `build` runs
    # A first model shows that it is Keras's, and may choose the backend as it is built.
    if options.loss or not (options.half_type or options.device) or not is_keras(build()):
        return nullcontext()
    if options.half_type:
        sys.modules["keras"].config.set_dtype_policy(f"mixed_{options.half_type}")
    from leanfeed._training.learners.keras import keras_device

    return keras_device(options.device)


def is_keras(model: Model) -> bool:
    return "keras" in sys.modules and isinstance(model, sys.modules["keras"].Model)


def _is_torch(model: Model) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def rebuild(build: Callable[[], Model], weights: Tree) -> Model:
    """A fresh model with these weights."""
    model = build()
    learner_type(model).load_weights(model, weights)
    return model
