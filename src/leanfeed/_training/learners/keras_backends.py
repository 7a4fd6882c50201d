"""The two things that Keras leaves to each backend: taking a gradient, and compiling a step."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import keras

from leanfeed._errors import InputError
from leanfeed._training.learners.base import Tensor
from leanfeed._training.nests import Tree

Objective = Callable[[], tuple[Tensor, Tree]]
Step = Callable[..., Tree]


class KerasBackend(ABC):
    def __init__(self, model: keras.Model) -> None:
        self._model = model

    @abstractmethod
    def gradient(self, objective: Objective, variables: list[Tensor]) -> tuple[list[Tensor], Tree]:
        """From a function that returns `(loss, extras)`, the pair `(gradients, extras)`."""

    def apply(self, gradients: list[Tensor], variables: list[Tensor]) -> None:
        """Take the optimizer's step, within a compiled one."""
        self._model.optimizer.apply(gradients, variables)

    @abstractmethod
    def compile(self, step: Step) -> Step:
        """A step is written once, as code that updates Keras variables."""


class _OnTorch(KerasBackend):
    def gradient(self, objective: Objective, variables: list[Tensor]) -> tuple[list[Tensor], Tree]:
        import torch

        with torch.enable_grad():
            loss, extras = objective()
        tensors = [variable.value for variable in variables]
        return list(torch.autograd.grad(loss, tensors, allow_unused=True)), extras

    def compile(self, step: Step) -> Step:
        import torch

        compiled: Step = torch.no_grad()(_on_tensors(step))
        return compiled


class _OnTensorFlow(KerasBackend):
    def gradient(self, objective: Objective, variables: list[Tensor]) -> tuple[list[Tensor], Tree]:
        import tensorflow as tf

        with tf.GradientTape() as tape:
            loss, extras = objective()
        return tape.gradient(loss, variables), extras

    def compile(self, step: Step) -> Step:
        import tensorflow as tf

        if self._model.run_eagerly:
            return _on_tensors(step)
        compiled: Step = tf.function(
            step, reduce_retracing=True, jit_compile=self._model.jit_compile
        )
        return compiled


class _OnJax(KerasBackend):
    """JAX wants pure functions, so variables go in as arguments and come back as results."""

    def __init__(self, model: keras.Model) -> None:
        super().__init__(model)
        every = [*model.variables, *model.metrics_variables, *model.optimizer.variables]
        self._state = list({id(variable): variable for variable in every}.values())

    def gradient(self, objective: Objective, variables: list[Tensor]) -> tuple[list[Tensor], Tree]:
        import jax

        moved = set(map(id, variables))
        others = [variable for variable in self._state if id(variable) not in moved]

        def pure(values: list[Tensor]) -> Tree:
            mapping = [*zip(variables, values, strict=True), *((v, v.value) for v in others)]
            with keras.StatelessScope(mapping, collect_losses=True) as scope:
                loss, extras = objective()
            return loss, (extras, [scope.get_current_value(variable) for variable in others])

        differentiate = jax.grad(pure, has_aux=True)
        gradients, (extras, updated) = differentiate([variable.value for variable in variables])
        _assign(others, updated)
        return gradients, extras

    def apply(self, gradients: list[Tensor], variables: list[Tensor]) -> None:
        optimizer = self._model.optimizer
        if not isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            super().apply(gradients, variables)
            return
        # Its `apply` assigns within the branches of a condition, which JAX can't trace.
        state, values = ([it.value for it in some] for some in (optimizer.variables, variables))
        values, state = optimizer.stateless_apply(state, gradients, values)
        _assign([*variables, *optimizer.variables], [*values, *state])

    def compile(self, step: Step) -> Step:
        import jax

        def pure(values: list[Tensor], *arrays: Tree) -> Tree:
            mapping = list(zip(self._state, values, strict=True))
            with keras.StatelessScope(mapping, collect_losses=True) as scope:
                result = _on_tensors(step)(*arrays)
            return result, [scope.get_current_value(variable) for variable in self._state]

        eager = self._model.run_eagerly or not self._model.jit_compile
        compiled = pure if eager else jax.jit(pure)

        def run(*arrays: Tree) -> Tree:
            result, updated = compiled([variable.value for variable in self._state], *arrays)
            _assign(self._state, updated)
            return result

        return run


_BACKENDS: dict[str, type[KerasBackend]] = {
    "torch": _OnTorch,
    "tensorflow": _OnTensorFlow,
    "jax": _OnJax,
}


def backend_for(model: keras.Model) -> KerasBackend:
    name = keras.backend.backend()
    if name not in _BACKENDS:
        raise InputError(
            f"Keras can't train on {name}. Set KERAS_BACKEND to one of {[*_BACKENDS]}."
        )
    return _BACKENDS[name](model)


def _on_tensors(step: Step) -> Step:
    def to_tensor(values: Tensor) -> Tensor:
        return None if values is None else keras.ops.convert_to_tensor(values)

    return lambda *arrays: step(*keras.tree.map_structure(to_tensor, arrays))


def _assign(variables: list[Tensor], values: list[Tensor]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
