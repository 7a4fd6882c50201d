"""Compiled Keras models, on any backend."""

import functools
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress

import keras
import numpy as np
from keras import ops
from keras.src.backend.common.masking import get_keras_mask

from leanfeed._adapters.roles import Roles
from leanfeed._errors import InputError, printable, quote
from leanfeed._schema import Batch
from leanfeed._training.learners.base import (
    Fields,
    Learner,
    Measure,
    ModelOptions,
    Scores,
    Tallies,
    Tensor,
    check_finite,
    no_label,
)
from leanfeed._training.learners.keras_backends import backend_for
from leanfeed._training.nests import Tree, map_leaves

# A model without an `Input` has no weights until it has seen a batch. These are batches of no rows.
_inputs_seen: weakref.WeakKeyDictionary[keras.Model, Tree] = weakref.WeakKeyDictionary()


class KerasLearner(Learner):
    def __init__(self, model: keras.Model, options: ModelOptions) -> None:
        _check(model, options)
        self.model = model
        self._options = options
        self._loss = np.zeros(2)
        loss = model.loss
        self._loss_options = loss.get_config() if isinstance(loss, keras.losses.Loss) else {}
        if options.clip is not None:
            optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
            optimizer.clipnorm = optimizer.clipvalue = None
            optimizer.global_clipnorm = options.clip

    def prepare(self, sample: Callable[[], Batch], shares_gradients: bool) -> None:
        is_in_parts = shares_gradients or self._options.accumulate > 1
        if is_in_parts and self._loss_options.get("reduction") == "sum":
            raise InputError(
                'Workers, or batches that accumulate, can\'t share a loss with reduction="sum". '
                "Use the default."
            )
        # Scores are worked out once an epoch. On torch this would add a collective to each step.
        self.model.get_metrics_result = dict
        self._build(sample())
        self._dtype = np.result_type("float32", *(self.read(v).dtype for v in self.parameters))
        self._backend = backend_for(self.model)
        self._step = self._backend.compile(self._whole_step)
        self._gradient = self._backend.compile(self._flat_gradient)
        self._apply = self._backend.compile(self._apply_flat)
        self._evaluate = self._backend.compile(self._evaluation)

    def _build(self, batch: Batch) -> None:
        options = self._options
        if options.label == "y" and "y" not in batch:
            raise no_label("The data", batch)
        self._roles = Roles.of(batch, options.inputs, options.label, options.weight)
        arguments = self._arguments(batch)
        self.model._symbolic_build(data_batch=arguments[:2])
        _inputs_seen[self.model] = map_leaves(lambda x: x[:0].copy(), arguments[0], np.ndarray)
        self.parameters = self.model.trainable_weights
        if not self.parameters:
            raise InputError("The model has no weights to train.")
        self.statistics = [v for v in self.model.non_trainable_weights if "float" in v.dtype]
        weights = set(map(id, self.model.weights))
        self._seeds = [variable for variable in self.model.variables if id(variable) not in weights]
        self._first_rate = self.learning_rate()

    def step(self, batches: Sequence[Batch]) -> None:
        if len(batches) > 1:
            self.apply(self.gradient(batches))
            return
        self._tally(self._step(*self._arguments(batches[0])))
        check_finite(self._loss[0])

    def gradient(self, batches: Sequence[Batch]) -> np.ndarray:
        total = np.zeros(sum(int(np.prod(v.shape)) for v in self.parameters) + 1, self._dtype)
        for batch in batches:
            flat, loss = self._gradient(*self._arguments(batch))
            self._tally(loss)
            check_finite(self._loss[0])
            total += self.read(flat)
        return total

    def apply(self, gradient: np.ndarray) -> None:
        self._apply(gradient)

    def evaluate(self, batch: Batch) -> None:
        self._tally(self._evaluate(*self._arguments(batch)))

    def take_tallies(self) -> Tallies:
        # The state of every Keras metric is a sum.
        variables = enumerate(self.model.metrics_variables)
        tallies = {str(index): self.read(v).astype(np.float64) for index, v in variables}
        tallies["loss"] = self._loss
        self._loss = np.zeros(2)
        self.model.reset_metrics()
        return tallies

    def scores(self, tallies: Tallies) -> Scores:
        for index, variable in enumerate(self.model.metrics_variables):
            self.write(variable, tallies[str(index)])
        scores: dict[str, Tensor] = {}
        for metric in self.model.metrics:
            result = metric.result()
            scores |= result if isinstance(result, dict) else {metric.name: result}
        scores = {name: ops.convert_to_numpy(value).tolist() for name, value in scores.items()}
        self.model.reset_metrics()
        total, count = tallies["loss"]
        return scores | {"loss": float(total / (count or np.nan))}

    def learning_rate(self) -> float:
        return float(ops.convert_to_numpy(self.model.optimizer.learning_rate))

    def scale_learning_rate(self, factor: float) -> None:
        try:
            self.model.optimizer.learning_rate = self._first_rate * factor
        except TypeError:
            raise InputError(
                "The optimizer has a schedule of its own. Leave out schedule=."
            ) from None

    def optimizer_state(self) -> Tree:
        values = [self.read(variable).copy() for variable in self.model.optimizer.variables]
        return {"values": values, "first_rate": self._first_rate}

    def load_optimizer_state(self, state: Tree) -> None:
        if isinstance(state, list):  # as in version 1 of the checkpoint
            state = {"values": state, "first_rate": self._first_rate}
        if len(state["values"]) != len(self.model.optimizer.variables):
            raise InputError(
                "The checkpoint was made with other settings of the optimizer, whose state depends "
                "on them.\nUse those, or name another folder to start afresh."
            )
        for variable, values in zip(self.model.optimizer.variables, state["values"], strict=True):
            self.write(variable, values)
        if state["first_rate"] != self._first_rate or not self._options.has_keras_callbacks:
            with suppress(TypeError):  # an optimizer with a schedule of its own saves no rate
                self.model.optimizer.learning_rate = self._first_rate

    def seed(self, *numbers: int) -> None:
        super().seed(*numbers)
        for variable in self._seeds:
            self.write(variable, np.array([np.random.randint(2**30), 0]))

    def random_state(self) -> dict[str, Tree]:
        return super().random_state() | {"keras": [self.read(v).copy() for v in self._seeds]}

    def load_random_state(self, state: dict[str, Tree]) -> None:
        super().load_random_state(state)
        for variable, values in zip(self._seeds, state["keras"], strict=True):
            self.write(variable, values)

    def describe(self) -> str:
        layers = [
            (type(layer).__name__, getattr(getattr(layer, "activation", None), "__name__", None))
            for layer in self.model._flatten_layers()
        ]
        shapes = [(tuple(v.shape), v.trainable) for v in self.model.weights]
        return f"{layers} {shapes} {type(self.model.optimizer).__name__}"

    @staticmethod
    def weights_of(model: keras.Model) -> Tree:
        values = [KerasLearner.read(variable).copy() for variable in model.weights]
        return {"values": values, "inputs": _inputs_seen.get(model)}

    @staticmethod
    def load_weights(model: keras.Model, weights: Tree) -> None:
        _inputs_seen[model] = weights["inputs"]
        if len(model.weights) != len(weights["values"]):
            model(map_leaves(_symbolic, weights["inputs"], np.ndarray))
        model.set_weights(weights["values"])

    @staticmethod
    def predictor(
        model: keras.Model, forward: Measure | None, inputs: Fields, device: object
    ) -> Callable[[Batch], Tree]:
        call = model.predict_on_batch
        if keras.backend.backend() == "torch":  # that would wait for the rest of a process group
            call = backend_for(model).compile(functools.partial(model, training=False))

        def as_array(values: Tensor) -> Tensor:
            return KerasLearner.read(values) if ops.is_tensor(values) else values

        def predict(batch: Batch) -> Tree:
            with keras_device(device):
                if forward:
                    return map_leaves(as_array, forward(model, batch))
                return map_leaves(as_array, call(Roles.of(batch, inputs, None, None)(batch)[0]))

        return predict

    @staticmethod
    def read(tensor: Tensor) -> np.ndarray:
        array: np.ndarray = ops.convert_to_numpy(tensor)
        return array.astype(np.float32) if array.dtype.name == "bfloat16" else array

    @staticmethod
    def write(tensor: Tensor, values: np.ndarray) -> None:
        tensor.assign(ops.cast(values, tensor.dtype))

    def _arguments(self, batch: Batch) -> tuple[Tree, ...]:
        return (*self._roles(batch), None, None)[:3]

    def _tally(self, loss: Tensor) -> None:
        self._loss += ops.convert_to_numpy(loss)

    # The rest is traced and compiled by the backend.

    def _whole_step(self, x: Tree, y: Tree, weight: Tree) -> Tensor:
        gradients, loss = self._gradients(x, y, weight)
        self._backend.apply(gradients, self.parameters)
        return loss

    def _flat_gradient(self, x: Tree, y: Tree, weight: Tree) -> tuple[Tensor, Tensor]:
        gradients, loss = self._gradients(x, y, weight)
        dtype = self._dtype.name
        count = ops.cast(loss[1:], dtype)
        parts = [
            ops.zeros(variable.shape) if part is None else ops.convert_to_tensor(part, sparse=False)
            for variable, part in zip(self.parameters, gradients, strict=True)
        ]
        sums = [ops.reshape(ops.cast(part, dtype), [-1]) * count for part in parts]
        return ops.concatenate([*sums, count]), loss

    def _apply_flat(self, flat: Tensor) -> None:
        parts = self.split(ops.divide_no_nan(flat, flat[-1]), ops.reshape)
        gradients = [
            ops.cast(part, v.dtype) for part, v in zip(parts, self.parameters, strict=True)
        ]
        self._backend.apply(gradients, self.parameters)

    def _evaluation(self, x: Tree, y: Tree, weight: Tree) -> Tensor:
        return self._measure(x, y, weight, training=False)[1]

    def _gradients(self, x: Tree, y: Tree, weight: Tree) -> tuple[list[Tensor], Tensor]:
        def objective() -> tuple[Tensor, Tensor]:
            mean, loss = self._measure(x, y, weight, training=True)
            return self.model.optimizer.scale_loss(mean), loss

        return self._backend.gradient(objective, self.parameters)

    def _measure(self, x: Tree, y: Tree, weight: Tree, training: bool) -> tuple[Tensor, Tensor]:
        """The batch's mean loss, and the same as a pair of its sum and its count."""
        predicted = self.model(x, training=training)
        if weight is not None and len(weight.shape) == 1 and not keras.tree.is_nested(predicted):
            # Keras won't spread a row's weight over the losses of its tokens or pixels.
            weight = ops.reshape(weight, [-1, *[1] * (len(predicted.shape) - 2)])
        for_loss = _like_mask(weight, predicted)
        mean = self.model._compute_loss(x, y, predicted, for_loss, training=training)
        frozen = keras.tree.map_structure(_without_gradient, predicted)
        self.model.compute_metrics(x, y, frozen, _like_mask(weight, predicted))
        count = self._count(x, y, predicted, weight)
        return mean, ops.stack([ops.cast(ops.stop_gradient(mean), "float32") * count, count])

    def _count(self, x: Tree, y: Tree, predicted: Tree, weight: Tree) -> Tensor:
        """What Keras divided the loss by, up to a factor that all workers have in common."""
        counted = None if keras.tree.is_nested(predicted) else get_keras_mask(predicted)
        ignored = self._loss_options.get("ignore_class")
        if ignored is not None:
            kept = ops.reshape(ops.not_equal(y, ignored), ops.shape(predicted)[:-1])
            counted = kept if counted is None else ops.logical_and(counted, kept)
        rows = ops.shape(keras.tree.flatten(x)[0])[0]
        counts = ops.ones((rows,), "float32") if counted is None else ops.cast(counted, "float32")
        counts = ops.reshape(counts, (rows, -1))
        if weight is not None and self._loss_options.get("reduction") == "mean_with_sample_weight":
            counts = counts * ops.reshape(ops.cast(weight, "float32"), (rows, -1))
        return ops.sum(counts)


def keras_device(device: object) -> AbstractContextManager[object]:
    """A block in which Keras works on a device, given by PyTorch's name for it or by its own."""
    if device is None:
        return nullcontext()
    kind, _, number = str(device).replace("cuda", "gpu").partition(":")
    try:
        scope: AbstractContextManager[object] = keras.device(f"{kind}:{number or 0}")
    except (ValueError, RuntimeError) as error:
        raise InputError(
            f"device={quote(device)} can't be used here ({printable(error)})."
        ) from None
    return scope


def _like_mask(weight: Tree, predicted: Tree) -> Tree:
    """A copy in the mask's shape, which Keras before 3.15 multiplies by the mask in place."""
    mask = None if keras.tree.is_nested(predicted) else get_keras_mask(predicted)
    if mask is None or len(getattr(weight, "shape", ())) != len(mask.shape):
        return weight
    return weight * ops.ones_like(mask, weight.dtype)


def _without_gradient(tensor: Tensor) -> Tensor:
    # Only torch would keep the graph alive through a metric's state.
    if keras.backend.backend() != "torch" or tensor is None:
        return tensor
    frozen = tensor.detach()
    frozen._keras_mask = get_keras_mask(tensor)
    return frozen


def _symbolic(array: np.ndarray) -> Tensor:
    return keras.KerasTensor((None, *array.shape[1:]), array.dtype.name)


def _check(model: keras.Model, options: ModelOptions) -> None:
    if options.loss or options.optimizer or options.metrics or options.scheduler:
        raise InputError(
            "loss=, optimizer=, scheduler= and metrics= are for PyTorch modules. "
            "A Keras model brings its own, from model.compile() in build."
        )
    if not model.compiled or model.optimizer is None:
        raise InputError("build must return a compiled model: call model.compile(optimizer, loss).")
