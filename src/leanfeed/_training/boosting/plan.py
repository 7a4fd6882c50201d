"""What the driver and the workers of boosted trees say to each other."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from leanfeed._data import Dataset
from leanfeed._data.matrices.models import Estimator
from leanfeed._data.matrices.table import Columns

Scores = dict[str, float]


@dataclass(frozen=True)
class Plan:
    """`shares` and `valid` have each worker's rows."""

    build: Callable[[], Estimator]
    library: str
    columns: Columns
    shares: list[Dataset]
    valid: list[Dataset]
    class_counts: dict[float, int]
    rounds: int | None
    seed: int
    memory: int | None
    worker_memory: int | None
    timeout: float | None


class Round(NamedTuple):
    """News of one of at most `rounds`."""

    train: Scores
    valid: Scores
    seconds: float
    rounds: int


class Ruling(NamedTuple):
    stop: bool
    best: int | None
