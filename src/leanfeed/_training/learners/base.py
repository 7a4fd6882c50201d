"""What training needs of a model, whichever framework it is in."""

import random
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from leanfeed._errors import InputError, quote
from leanfeed._schema import Batch

Tallies = dict[str, np.ndarray]
"""Sums that add up over batches and workers, and from which scores follow."""


@dataclass(frozen=True)
class Recipe:
    """The user's options for running a model: PyTorch's three, then Keras's."""

    loss: Callable[[Any, Batch], Any] | None = None
    optimizer: Callable[[Any], Any] | None = None
    metrics: Mapping[str, Callable[[Any, Batch], Any]] = field(default_factory=dict)
    inputs: str | Sequence[str] | None = None
    label: str | Sequence[str] | None = "y"
    weight: str | None = "weight"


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

    model: Any
    parameters: list[Any]
    """The tensors that the optimizer moves."""
    statistics: list[Any]
    """The other float tensors, such as batch norm's running means."""

    @abstractmethod
    def __init__(self, model: Any, recipe: Recipe) -> None: ...

    @abstractmethod
    def prepare(self, sample: Callable[[], Batch], shares_gradients: bool) -> None:
        """Create all state. `sample` gives a batch, for a model that has to see shapes."""

    @abstractmethod
    def step(self, batch: Batch) -> None:
        """Take one optimizer step on this batch alone."""

    @abstractmethod
    def gradient(self, batch: Batch | None) -> Any:
        """A flat array or tensor. Its sum over the parts of a batch is what `apply` takes."""

    @abstractmethod
    def apply(self, gradient: Any) -> None: ...

    @abstractmethod
    def evaluate(self, batch: Batch) -> None: ...

    @abstractmethod
    def take_tallies(self) -> Tallies:
        """What steps and evaluations have summed since this was last called."""

    @abstractmethod
    def scores(self, tallies: Tallies) -> dict[str, Any]:
        """The loss and the metrics, by name."""

    @abstractmethod
    def learning_rate(self) -> float: ...

    @abstractmethod
    def scale_learning_rate(self, factor: float) -> None:
        """Set the rate to `factor` times the one that the optimizer was made with."""

    @abstractmethod
    def optimizer_state(self) -> Any:
        """Like all state here: dicts, lists and tuples of NumPy arrays and plain values."""

    @abstractmethod
    def load_optimizer_state(self, state: Any) -> None: ...

    @abstractmethod
    def describe(self) -> str:
        """Text that tells this model and optimizer from others, and is alike in every process."""

    @staticmethod
    @abstractmethod
    def weights_of(model: Any) -> Any:
        """A copy of all that a fresh model from the same `build` needs to equal this one."""

    @staticmethod
    @abstractmethod
    def load_weights(model: Any, weights: Any) -> None: ...

    @staticmethod
    @abstractmethod
    def predictor(
        model: Any, forward: Callable[..., Any] | None, inputs: Any, on_gpu: bool
    ) -> Callable[[Batch], Any]:
        """A function from a batch to the model's outputs, as NumPy arrays.

        With `on_gpu`, the model is a worker's own copy, which may be moved to its GPU.
        """

    @staticmethod
    @abstractmethod
    def read(tensor: Any) -> np.ndarray: ...

    @staticmethod
    @abstractmethod
    def write(tensor: Any, values: np.ndarray) -> None: ...

    def weights(self) -> Any:
        return self.weights_of(self.model)

    def vector(self) -> np.ndarray:
        """All parameters, as one new flat array."""
        return np.concatenate([self.read(tensor).ravel() for tensor in self.parameters])

    def set_vector(self, vector: np.ndarray) -> None:
        for tensor, values in zip(self.parameters, self.split(vector, np.reshape), strict=True):
            self.write(tensor, values)

    def split(self, vector: Any, reshape: Callable[..., Any]) -> list[Any]:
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

    def random_state(self) -> dict[str, Any]:
        version, words, gauss = random.getstate()
        state: dict[str, Any] = {
            "python": (version, np.array(words), gauss),
            "numpy": np.random.get_state(),
        }
        if torch := sys.modules.get("torch"):  # Keras's dropout draws from it too
            cuda = torch.cuda.get_rng_state().numpy() if torch.cuda.is_initialized() else None
            state["torch"] = [torch.get_rng_state().numpy(), cuda]
        return state

    def load_random_state(self, state: dict[str, Any]) -> None:
        version, words, gauss = state["python"]
        random.setstate((version, tuple(words.tolist()), gauss))
        np.random.set_state(state["numpy"])
        if "torch" in state and (torch := sys.modules.get("torch")):
            cpu, cuda = state["torch"]
            torch.set_rng_state(torch.from_numpy(cpu))
            if cuda is not None and torch.cuda.is_available():
                torch.cuda.set_rng_state(torch.from_numpy(cuda))
