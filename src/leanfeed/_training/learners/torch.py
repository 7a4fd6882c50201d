"""PyTorch modules."""

import copy
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NoReturn

import numpy as np
import torch

from leanfeed._adapters.devices import device_for, on_device
from leanfeed._adapters.torch import to_tensors
from leanfeed._digest import digest
from leanfeed._errors import InputError, quote, suggest
from leanfeed._schema import Batch
from leanfeed._training.learners.base import (
    Fields,
    Learner,
    Measure,
    ModelOptions,
    Scores,
    Tallies,
    check_finite,
)
from leanfeed._training.nests import Tree, map_leaves


class MissingField(InputError, KeyError):
    __str__ = InputError.__str__  # KeyError would show the message in quotes


class _DeviceBatch(dict[str, torch.Tensor]):
    """A batch as tensors on a device."""

    def __init__(self, batch: Batch, device: torch.device) -> None:
        tensors = to_tensors(batch)
        if device.type != "cpu":
            tensors = on_device(tensors, device, pinned=device.type == "cuda")
        super().__init__(tensors)

    def __missing__(self, name: str) -> NoReturn:
        remedy = "Pack the data with label=." if name == "y" else suggest(name, self)
        raise MissingField(f"The data has no field {quote(name)}. {remedy}")


class TorchLearner(Learner):
    def __init__(self, model: torch.nn.Module, options: ModelOptions) -> None:
        if options.loss is None:
            raise InputError(
                "A PyTorch module needs loss=, a function of the model and a batch, such as "
                'lambda model, batch: F.cross_entropy(model(batch["x"]), batch["y"], '
                'reduction="none").'
            )
        self._device = _device_for(model, options.device)
        self.model = model.to(self._device)
        self._options = options
        self._loss = options.loss
        half = options.half_type
        dtype = half and getattr(torch, half)
        self._autocast = partial(torch.autocast, self._device.type, dtype) if half else nullcontext
        self._scaler = torch.amp.GradScaler(self._device.type, enabled=half == "float16")
        self._scaler.scale(torch.zeros((), device=self._device))  # also where a step has no rows
        self._tallies: dict[str, list[float]] = {}

    def prepare(self, sample: Callable[[], Batch], shares_gradients: bool) -> None:
        if any(map(torch.nn.parameter.is_lazy, self.model.parameters())):
            with torch.no_grad():
                self._loss(self.model.eval(), _DeviceBatch(sample(), self._device))
        self.parameters = [tensor for tensor in self.model.parameters() if tensor.requires_grad]
        if not self.parameters:
            raise InputError("The model has no parameters to train.")
        self.statistics = [tensor for tensor in self.model.buffers() if tensor.is_floating_point()]
        make_optimizer = self._options.optimizer or torch.optim.Adam
        self._optimizer: torch.optim.Optimizer = make_optimizer(self.model.parameters())
        self._first_rates = [float(group["lr"]) for group in self._optimizer.param_groups]
        make_scheduler = self._options.scheduler
        self._scheduler = make_scheduler(self._optimizer) if make_scheduler else None
        if make_scheduler and not all(
            hasattr(self._scheduler, it) for it in ("step", "state_dict")
        ):
            raise InputError(
                "scheduler= must make a scheduler from the optimizer, as in "
                "lambda optimizer: CosineAnnealingLR(optimizer, 1000)."
            )
        self._waits_for_plateau = isinstance(
            self._scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau
        )
        self._first_settings = copy.deepcopy(self._optimizer.state_dict()["param_groups"])
        self._schedule_name = self._scheduler and digest(
            self._first_settings, self._scheduler.state_dict()
        )
        self._sparse = {
            module.weight
            for module in self.model.modules()
            if isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag) and module.sparse
        }
        if shares_gradients:
            # Gradients, then for each parameter whether it has one, then the loss's count.
            size = sum(tensor.numel() for tensor in self.parameters) + len(self.parameters) + 1
            double = any(tensor.dtype == torch.float64 for tensor in self.parameters)
            place = "cpu" if self._device.type == "mps" else self._device  # where gloo can sum it
            dtype = torch.float64 if double else torch.float32
            self._flat = torch.zeros(size, dtype=dtype, device=place)
            self._views = self.split(self._flat, torch.reshape)
            self._used = self._flat[-len(self.parameters) - 1 : -1]

    def step(self, batches: Sequence[Batch]) -> None:
        count, divisor = self._backward(batches)
        for tensor in self.parameters if count and count != divisor else ():
            if tensor.grad is not None:
                tensor.grad *= divisor / count
        self._update()

    def gradient(self, batches: Sequence[Batch]) -> torch.Tensor:
        count, divisor = self._backward(batches)
        for tensor, view in zip(self.parameters, self._views, strict=True):
            if tensor.grad is None:
                view.zero_()
            else:
                view.copy_(tensor.grad.to_dense())
        self._flat *= divisor
        self._used.copy_(torch.tensor([tensor.grad is not None for tensor in self.parameters]))
        self._flat[-1] = count
        return self._flat

    def apply(self, gradient: torch.Tensor) -> None:
        gradient /= float(gradient[-1]) or 1
        used = self._used.tolist()
        for tensor, view, is_used in zip(self.parameters, self._views, used, strict=True):
            if is_used:  # as in one process, where the optimizer skips a parameter with none
                values = view.to(tensor.device, tensor.dtype)
                tensor.grad = values.to_sparse(1) if tensor in self._sparse else values
        self._update()

    def evaluate(self, batch: Batch) -> None:
        with torch.no_grad():
            self._measure(batch, training=False)

    def take_tallies(self) -> Tallies:
        taken = self._tallies
        self._tallies = {}
        return {name: np.array(pair, np.float64) for name, pair in taken.items()}

    def scores(self, tallies: Tallies) -> Scores:
        return {name: float(total / (count or np.nan)) for name, (total, count) in tallies.items()}

    def learning_rate(self) -> float:
        return float(self._optimizer.param_groups[0]["lr"])

    def scale_learning_rate(self, factor: float) -> None:
        for group, first in zip(self._optimizer.param_groups, self._first_rates, strict=True):
            group["lr"] = first * factor

    def hear_score(self, score: float) -> None:
        if self._scheduler and self._waits_for_plateau:
            self._scheduler.step(score)

    def optimizer_state(self) -> Tree:
        state = {**self._optimizer.state_dict(), "scaler": self._scaler.state_dict()}
        if self._scheduler:
            state["scheduler"] = [self._schedule_name, self._scheduler.state_dict()]
        return _arrays(state)

    def load_optimizer_state(self, state: Tree) -> None:
        state = map_leaves(torch.from_numpy, state, np.ndarray)
        scaler = state.pop("scaler", None)
        name, scheduled = state.pop("scheduler", (None, None))
        if self._scheduler and scheduled is not None:
            if name != self._schedule_name:
                raise InputError(
                    "The checkpoint was made with other settings of the optimizer or its "
                    "scheduler, whose state depends on them.\n"
                    "Use those, or name another folder to start afresh."
                )
            self._scheduler.load_state_dict(scheduled)
        else:
            state["param_groups"] = self._first_settings
        self._optimizer.load_state_dict(state)
        if scaler:
            self._scaler.load_state_dict(scaler)

    def describe(self) -> str:
        shapes = [(name, tuple(tensor.shape)) for name, tensor in self.model.named_parameters()]
        text = f"{self.model!r} {shapes} {type(self._optimizer).__name__}"
        return re.sub(r"0x[0-9a-f]+", "", text)

    @staticmethod
    def weights_of(model: torch.nn.Module) -> Tree:
        return _arrays(dict(model.state_dict()))

    @staticmethod
    def load_weights(model: torch.nn.Module, weights: Tree) -> None:
        model.eval().load_state_dict(map_leaves(torch.from_numpy, weights, np.ndarray))

    @staticmethod
    def predictor(
        model: torch.nn.Module, forward: Measure | None, inputs: Fields, device: object
    ) -> Callable[[Batch], Tree]:
        lies_on = next((tensor.device for tensor in model.parameters()), torch.device("cpu"))
        is_placed = device is None and lies_on.type != "cpu"
        place = lies_on if is_placed else _device_for(model, device)
        if place != lies_on:
            model = copy.deepcopy(model).to(place)
        names = [inputs] if isinstance(inputs, str) else inputs or ["x"]

        def on_inputs(model: torch.nn.Module, tensors: Batch) -> Tree:
            return model(*(tensors[name] for name in names))

        def predict(batch: Batch) -> Tree:
            tensors = _DeviceBatch(batch, place)
            modes = [(module, module.training) for module in model.modules()]
            try:
                with torch.no_grad():
                    model.eval()
                    outputs = (forward or on_inputs)(model, tensors)
            finally:
                for module, training in modes:
                    module.training = training
            return _arrays(outputs)

        return predict

    @staticmethod
    def read(tensor: torch.Tensor) -> np.ndarray:
        values = tensor.detach().cpu()
        array: np.ndarray = (values.float() if values.dtype == torch.bfloat16 else values).numpy()
        return array

    @staticmethod
    def write(tensor: torch.Tensor, values: np.ndarray) -> None:
        with torch.no_grad():
            tensor.copy_(torch.from_numpy(values))

    def _backward(self, batches: Sequence[Batch]) -> tuple[float, float]:
        """The loss's count, and what its sum's gradients are divided by, to keep them small."""
        counts = []
        for batch in batches:
            total, count = self._measure(batch, training=True)
            counts.append(count)
            self._scaler.scale(total / (counts[0] or 1)).backward()
        return sum(counts), (counts[0] if counts else 0) or 1

    def _measure(self, batch: Batch, training: bool) -> tuple[torch.Tensor, float]:
        """Tally the loss and the metrics, and return the loss's sum and count."""
        if self.model.training != training:
            self.model.train(training)
        tensors = _DeviceBatch(batch, self._device)
        weight = tensors.get(self._options.weight or "", None)
        rows = len(batch["weight"])
        with self._autocast():
            found = self._loss(self.model, tensors)
        values = dict(found) if isinstance(found, Mapping) else {"loss": found}
        if "loss" not in values:
            raise InputError('loss= returned a dict, which must have the key "loss".')
        if self._options.metrics:
            self.model.eval()  # so that batch norm doesn't count the batch twice
            with torch.no_grad(), self._autocast():
                values |= {
                    name: f(self.model, tensors) for name, f in self._options.metrics.items()
                }
            self.model.train(training)
        sums = {name: _sum_and_count(name, value, weight, rows) for name, value in values.items()}
        for name, (total, count) in sums.items():
            pair = self._tallies.setdefault(name, [0.0, 0.0])
            pair[0] += total.item()
            pair[1] += count
        if training:
            check_finite(self._tallies["loss"][0])
        return sums["loss"]

    def _update(self) -> None:
        if self._options.clip is not None:
            self._scaler.unscale_(self._optimizer)
            _clip([it.grad for it in self.parameters if it.grad is not None], self._options.clip)
        scale = self._scaler.get_scale()
        self._scaler.step(self._optimizer)
        self._scaler.update()
        is_skipped = self._scaler.get_scale() < scale  # since float16 overflowed
        if self._scheduler and not (self._waits_for_plateau or is_skipped):
            self._scheduler.step()
        for tensor in self.parameters:
            tensor.grad = None


def _device_for(model: torch.nn.Module, asked: object) -> torch.device:
    device = device_for(asked)
    has_doubles = any(tensor.dtype == torch.float64 for tensor in model.parameters())
    return torch.device("cpu") if asked is None and device.type == "mps" and has_doubles else device


def _clip(gradients: list[torch.Tensor], most: float) -> None:
    """As `clip_grad_norm_`, which takes no sparse gradients."""
    norm = torch.nn.utils.get_total_norm(
        [it.coalesce().values() if it.is_sparse else it for it in gradients]
    )
    factor = (most / (norm + 1e-6)).clamp(max=1)
    for gradient in gradients:
        gradient *= factor


def _sum_and_count(
    name: str, value: Tree, weight: torch.Tensor | None, rows: int
) -> tuple[torch.Tensor, float]:
    if isinstance(value, tuple | list) and len(value) == 2:
        return torch.as_tensor(value[0]).sum(), float(value[1])
    if not torch.is_tensor(value) or value.shape not in ((rows,), (rows, 1)):
        found = f"shape {tuple(value.shape)}" if torch.is_tensor(value) else type(value).__name__
        raise InputError(
            f"The function for {quote(name)} must give one value for each of the {rows} rows, "
            f'or a sum and a count, but gave {found}. Pass reduction="none" to a PyTorch loss.'
        )
    if value.dtype in (torch.float16, torch.bfloat16):
        value = value.float()
    if weight is None:
        return value.sum(), rows
    return (value.reshape(rows) * weight).sum(), weight.sum().item()


def _arrays(tree: Tree) -> Tree:
    return map_leaves(lambda tensor: TorchLearner.read(tensor).copy(), tree, torch.Tensor)
