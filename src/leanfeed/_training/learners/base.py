"""What training needs of a model, whichever framework it is in."""

import random
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from leanfeed._errors import InputError, quote
from leanfeed._schema import Batch
from leanfeed._training.nests import Tree

Model = Any
"""A Keras model or a PyTorch module."""
Tensor = Any
"""A tensor or a variable of the model's framework."""
Measure = Callable[[Model, dict[str, Tensor]], Tree]
"""The user's function of a model and a batch, such as a loss."""
Fields = str | Sequence[str] | None
Tallies = dict[str, np.ndarray]
"""Sums that add up over batches and workers, and from which scores follow."""
Scores = dict[str, float | list[float]]

_PRECISIONS = {
    **dict.fromkeys(
        ["bfloat16", "bf16", "bf16-mixed", "mixed_bfloat16", "torch.bfloat16"], "bfloat16"
    ),
    **dict.fromkeys(["float16", "fp16", "16-mixed", "mixed_float16", "torch.float16"], "float16"),
    **dict.fromkeys(["float32", "fp32", "32", "torch.float32"]),
}


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The options of `fit` that say how to run a model."""

    loss: Measure | None = None
    optimizer: Callable[[Iterable[Tensor]], Any] | None = None
    metrics: Mapping[str, Measure] | None = None
    inputs: Fields = None
    label: Fields = "y"
    weight: str | None = "weight"
    scheduler: Callable[[Any], Any] | None = None
    accumulate: int = 1
    clip: float | None = None
    precision: str | None = None
    device: object = None

    @property
    def half_type(self) -> str | None:
        """The name of the type that `precision` asks to compute in, unless that is float32."""
        if self.precision is not None and str(self.precision) not in _PRECISIONS:
            raise InputError(
                f'precision must be "bfloat16", "float16" or "float32", not {self.precision!r}.'
            )
        return _PRECISIONS.get(str(self.precision))

    @property
    def has_keras_callbacks(self) -> bool:
        return False


class NotFinite(Exception):
    """A step's loss is its argument."""


def check_finite(loss: float) -> None:
    if not np.isfinite(loss).all():
        raise NotFinite(loss)


def no_label(data: str, fields: Iterable[str]) -> InputError:
    return InputError(
        f"{data} has no label: its fields are {', '.join(map(quote, fields))}.\n"
        "Pack it with label=, or pass fit another field as label=, or label=None."
    )


def seed_everything(*numbers: int) -> None:
    """Seed the global generators. Keras draws its layers' seeds from Python's."""
    seed = int(np.random.SeedSequence(numbers).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


class Learner(ABC):
    """A model with its loss and optimizer. Batches reach it without filler rows."""

    model: Model
    parameters: list[Tensor]
    """The tensors that the optimizer moves."""
    statistics: list[Tensor]
    """The other float tensors, such as batch norm's running means."""

    @abstractmethod
    def __init__(self, model: Model, options: ModelOptions) -> None: ...

    @abstractmethod
    def prepare(self, sample: Callable[[], Batch], shares_gradients: bool) -> None:
        """Create all state. `sample` gives a batch, for a model that has to see shapes."""

    @abstractmethod
    def step(self, batches: Sequence[Batch]) -> None:
        """Take one optimizer step, as if on one batch of all their rows. Raises `NotFinite`."""

    @abstractmethod
    def gradient(self, batches: Sequence[Batch]) -> Tensor:
        """A flat array or tensor. Its sum over the workers is what `apply` takes."""

    @abstractmethod
    def apply(self, gradient: Tensor) -> None: ...

    @abstractmethod
    def evaluate(self, batch: Batch) -> None: ...

    @abstractmethod
    def take_tallies(self) -> Tallies:
        """What steps and evaluations have summed since this was last called."""

    @abstractmethod
    def scores(self, tallies: Tallies) -> Scores:
        """The loss and the metrics, by name."""

    @abstractmethod
    def learning_rate(self) -> float: ...

    @abstractmethod
    def scale_learning_rate(self, factor: float) -> None:
        """Set the rate to `factor` times the one that the optimizer was made with."""

    @abstractmethod
    def optimizer_state(self) -> Tree:
        """Like all state here: dicts, lists and tuples of NumPy arrays and plain values."""

    @abstractmethod
    def load_optimizer_state(self, state: Tree) -> None:
        """Settings that the user has changed since, such as the rate, stay as they are now."""

    @abstractmethod
    def describe(self) -> str:
        """Text that tells this model and optimizer from others, and is alike in every process."""

    @staticmethod
    @abstractmethod
    def weights_of(model: Model) -> Tree:
        """A copy of all that a fresh model from the same `build` needs to equal this one."""

    @staticmethod
    @abstractmethod
    def load_weights(model: Model, weights: Tree) -> None: ...

    @staticmethod
    @abstractmethod
    def predictor(
        model: Model, forward: Measure | None, inputs: Fields, device: object
    ) -> Callable[[Batch], Tree]:
        """A function from a batch to the model's outputs, as NumPy arrays.

        It runs on the `device`, or with None on the GPU that there is. The model stays where it is.
        """

    @staticmethod
    @abstractmethod
    def read(tensor: Tensor) -> np.ndarray: ...

    @staticmethod
    @abstractmethod
    def write(tensor: Tensor, values: np.ndarray) -> None: ...

    def hear_score(self, score: float) -> None:  # noqa: B027
        """For a scheduler that waits for a plateau."""

    def check_weights(self) -> None:
        for tensor in self.parameters:
            check_finite(np.abs(self.read(tensor)).max(initial=0))

    def weights(self) -> Tree:
        return self.weights_of(self.model)

    def vector(self) -> np.ndarray:
        """All parameters, as one new flat array."""
        return np.concatenate([self.read(tensor).ravel() for tensor in self.parameters])

    def set_vector(self, vector: np.ndarray) -> None:
        for tensor, values in zip(self.parameters, self.split(vector, np.reshape), strict=True):
            self.write(tensor, values)

    def split(self, vector: Tensor, reshape: Callable[..., Tensor]) -> list[Tensor]:
        """Views of the start of a flat array or tensor, in the parameters' shapes."""
        views = []
        start = 0
        for shape in (tuple(tensor.shape) for tensor in self.parameters):
            stop = start + int(np.prod(shape))
            views.append(reshape(vector[start:stop], shape))
            start = stop
        return views

    def seed(self, *numbers: int) -> None:
        """Give this worker random numbers of its own, as for dropout."""
        seed_everything(*numbers)

    def random_state(self) -> dict[str, Tree]:
        version, words, gauss = random.getstate()
        state: dict[str, Tree] = {
            "python": (version, np.array(words), gauss),
            "numpy": np.random.get_state(),
        }
        if torch := sys.modules.get("torch"):  # Keras's dropout draws from it too
            cuda = torch.cuda.get_rng_state().numpy() if torch.cuda.is_initialized() else None
            state["torch"] = [torch.get_rng_state().numpy(), cuda]
            if torch.backends.mps.is_available():
                state["mps"] = torch.mps.get_rng_state().numpy()
        return state

    def load_random_state(self, state: dict[str, Tree]) -> None:
        version, words, gauss = state["python"]
        random.setstate((version, tuple(words.tolist()), gauss))
        np.random.set_state(state["numpy"])
        if "torch" in state and (torch := sys.modules.get("torch")):
            cpu, cuda = state["torch"]
            torch.set_rng_state(torch.from_numpy(cpu))
            if cuda is not None and torch.cuda.is_available():
                torch.cuda.set_rng_state(torch.from_numpy(cuda))
            if "mps" in state and torch.backends.mps.is_available():
                torch.mps.set_rng_state(torch.from_numpy(state["mps"]))
