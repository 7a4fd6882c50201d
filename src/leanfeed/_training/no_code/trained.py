"""What a network and boosted trees have in common, before and after their training."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from leanfeed._columns.packing.remarks import listed
from leanfeed._data import Dataset
from leanfeed._errors import StoreError, printable, warn
from leanfeed._files import Folder
from leanfeed._training.learners.base import Measure, Model
from leanfeed._training.no_code.goals import Goal


@dataclass(frozen=True)
class Training:
    """The command's flags. `None` leaves one to the kind of model. `fitting` is for `fit`."""

    epochs: int | None
    patience: int | None
    batch_size: int | None
    learning_rate: float | None
    checkpoint: str | None
    fitting: Mapping[str, Any]


class Trained(ABC):
    version: ClassVar[int]  # of the folder's format: the first that could hold this kind
    step: ClassVar[str]  # what one record of its history is

    goal: Goal
    model: Model

    @abstractmethod
    def prepared(self, data: Dataset) -> Dataset:
        """The rows as the model takes them."""

    @abstractmethod
    def forward(self, prepared: Dataset) -> Measure:
        """A function of the model and a batch, whose outputs `goal` can read."""

    @abstractmethod
    def write(self, folder: Folder) -> dict[str, object]:
        """Write the model's own files, and return what else it takes to load it."""


def warn_of_unused(names: list[str]) -> None:
    if names:
        warn(f"The model doesn't use {listed(names)}: it takes numbers, categories and times.")


def damaged(folder: Folder, name: str, reason: object) -> StoreError:
    return StoreError(
        f"{printable(folder.location)}: {name} is damaged: {printable(reason)}.\n"
        "Restore the model from a copy, or train it again."
    )
