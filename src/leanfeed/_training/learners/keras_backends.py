"""The two things that Keras leaves to each backend: taking a gradient, and compiling a step.

A step is written once, as code that updates Keras variables. `gradient(objective, variables)`
takes a function that returns `(loss, extras)`, and returns `(gradients, extras)`.
"""

from collections.abc import Callable
from typing import Any

import keras

from leanfeed._errors import InputError

Objective = Callable[[], tuple[Any, Any]]


class Torch:
    def __init__(self, model: Any) -> None:
        import torch

        self._torch = torch

    def gradient(self, objective: Objective, variables: list[Any]) -> tuple[list[Any], Any]:
        with self._torch.enable_grad():
            loss, extras = objective()
        tensors = [variable.value for variable in variables]
        return list(self._torch.autograd.grad(loss, tensors, allow_unused=True)), extras

    def compile(self, step: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arrays: Any) -> Any:
            with self._torch.no_grad():
                return step(*keras.tree.map_structure(_to_tensor, arrays))

        return run


class TensorFlow:
    def __init__(self, model: Any) -> None:
        import tensorflow

        self._tf = tensorflow
        self._model = model

    def gradient(self, objective: Objective, variables: list[Any]) -> tuple[list[Any], Any]:
        with self._tf.GradientTape() as tape:
            loss, extras = objective()
        return tape.gradient(loss, variables), extras

    def compile(self, step: Callable[..., Any]) -> Callable[..., Any]:
        if self._model.run_eagerly:
            return lambda *arrays: step(*keras.tree.map_structure(_to_tensor, arrays))
        compiled: Callable[..., Any] = self._tf.function(
            step, reduce_retracing=True, jit_compile=self._model.jit_compile
        )
        return compiled


class Jax:
    """JAX wants pure functions, so variables go in as arguments and come back as results."""

    def __init__(self, model: Any) -> None:
        import jax

        self._jax = jax
        self._model = model
        every = [*model.variables, *model.metrics_variables, *model.optimizer.variables]
        self._state = list({id(variable): variable for variable in every}.values())

    def gradient(self, objective: Objective, variables: list[Any]) -> tuple[list[Any], Any]:
        moved = set(map(id, variables))
        others = [variable for variable in self._state if id(variable) not in moved]

        def pure(values: list[Any]) -> Any:
            mapping = [*zip(variables, values, strict=True), *((v, v.value) for v in others)]
            with keras.StatelessScope(mapping, collect_losses=True) as scope:
                loss, extras = objective()
            return loss, (extras, [scope.get_current_value(variable) for variable in others])

        differentiate = self._jax.grad(pure, has_aux=True)
        gradients, (extras, updated) = differentiate([variable.value for variable in variables])
        _assign(others, updated)
        return gradients, extras

    def compile(self, step: Callable[..., Any]) -> Callable[..., Any]:
        def pure(values: list[Any], *arrays: Any) -> Any:
            mapping = list(zip(self._state, values, strict=True))
            with keras.StatelessScope(mapping, collect_losses=True) as scope:
                result = step(*keras.tree.map_structure(_to_tensor, arrays))
            return result, [scope.get_current_value(variable) for variable in self._state]

        eager = self._model.run_eagerly or not self._model.jit_compile
        compiled = pure if eager else self._jax.jit(pure)

        def run(*arrays: Any) -> Any:
            result, updated = compiled([variable.value for variable in self._state], *arrays)
            _assign(self._state, updated)
            return result

        return run


_BACKENDS = {"torch": Torch, "tensorflow": TensorFlow, "jax": Jax}


def backend_for(model: Any) -> Any:
    name = keras.backend.backend()
    if name not in _BACKENDS:
        raise InputError(
            f"Keras can't train on {name}. Set KERAS_BACKEND to one of {[*_BACKENDS]}."
        )
    return _BACKENDS[name](model)


def _to_tensor(values: Any) -> Any:
    return None if values is None else keras.ops.convert_to_tensor(values)


def _assign(variables: list[Any], values: list[Any]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
