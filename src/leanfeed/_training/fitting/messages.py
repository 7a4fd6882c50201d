"""What the workers of `fit` and their supervisor say to each other."""

from dataclasses import dataclass, field
from typing import Any

from leanfeed._training.learners.base import Tallies
from leanfeed._training.nests import Tree

Record = dict[str, Any]
"""One epoch's entry in the history, or a watcher's finding, as the user gets it."""


@dataclass
class Position:
    """How far a run has come, and the sums over all workers since its last record."""

    epoch: int = 0
    step: int = 0
    updates: int = 0
    """The optimizer's steps, in all epochs."""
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
    feed: dict[str, Tree]
    weights: Tree
    optimizer: Tree
    random: dict[str, Tree] | None


@dataclass(frozen=True)
class Verdict:
    """The answer to a `Record`, which rank 0 sends at the end of an epoch."""

    stop: bool
    best: bool


@dataclass(frozen=True)
class BestWeights:
    """A worker's weights after the best epoch so far."""

    weights: Tree


@dataclass(frozen=True)
class Progress:
    phase: str
    done: int
    total: int


@dataclass(frozen=True)
class Noticed:
    """Something that a worker's watcher has noticed."""

    finding: Record
