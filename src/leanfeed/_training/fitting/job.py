"""What `fit` sends to its workers, and the messages that come back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from leanfeed._data import Dataset
from leanfeed._training.distributed.methods import Choice
from leanfeed._training.learners import Recipe, Tallies

Record = dict[str, Any]
"""One epoch's entry in the history."""


@dataclass(frozen=True)
class Job:
    build: Callable[[], Any]
    recipe: Recipe
    train: Dataset
    valid: Dataset | None
    epochs: int
    seed: int
    feed_options: Mapping[str, Any]
    method: Choice
    schedule: Callable[[float], float] | None
    keras_callbacks: Sequence[Any]
    checkpoint_every: int | None
    worker_memory: int | None
    watch: bool


@dataclass
class Position:
    """How far a run has come, and the sums over all workers of its unfinished epoch."""

    epoch: int = 0
    step: int = 0
    rows: int = 0
    train_seconds: float = 0.0
    wait_seconds: float = 0.0
    tallies: Tallies = field(default_factory=dict)


@dataclass(frozen=True)
class Ready:
    """A worker has its model. The answer: its `Snapshot` if any, and whether the run is over."""

    model: str


@dataclass(frozen=True)
class Snapshot:
    """One worker's state. What all have in common is `None` on every rank but 0."""

    position: Position
    feed: dict[str, Any]
    weights: Any
    optimizer: Any
    random: dict[str, Any] | None


@dataclass(frozen=True)
class Verdict:
    """The answer to a `Record`, which rank 0 sends at the end of an epoch."""

    stop: bool
    best: bool


@dataclass(frozen=True)
class Best:
    """A worker's weights after the best epoch so far."""

    weights: Any


@dataclass(frozen=True)
class Progress:
    phase: str
    done: int
    total: int


@dataclass(frozen=True)
class Finding:
    """Something that a worker's watcher has noticed."""

    details: dict[str, Any]
