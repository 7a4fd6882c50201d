"""The asynchronous update rules. Each says how a worker's weights and the centre's meet.

Every `window` steps a worker makes an offer, the centre takes it in, and the worker goes on from
the weights that come back. All weights are flat vectors.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.floating]


@dataclass(frozen=True)
class Downpour:
    """The centre gains all that the worker has learnt since it last pulled."""

    window: int = 5
    follows_centre: ClassVar[bool] = True

    def offer(self, local: Vector, pulled: Vector) -> Vector:
        return local - pulled

    def commit(self, centre: Vector, offer: Vector, missed: int) -> Vector:
        """Update `centre` in place. `missed` counts others' commits since this worker's pull."""
        centre += offer / self.divisor(missed)
        return centre.copy()

    def divisor(self, missed: int) -> int:
        return 1


@dataclass(frozen=True)
class Adag(Downpour):
    """The centre gains the mean step of the window."""

    window: int = 12

    def divisor(self, missed: int) -> int:
        return self.window


@dataclass(frozen=True)
class DynSgd(Downpour):
    """The staler a change is, the less of it the centre takes."""

    def divisor(self, missed: int) -> int:
        return missed + 1


@dataclass(frozen=True)
class Aeasgd:
    """Worker and centre each move toward the other, by `elasticity` of the gap."""

    window: int = 32
    elasticity: float = 0.5
    follows_centre: ClassVar[bool] = False

    def offer(self, local: Vector, pulled: Vector) -> Vector:
        return local

    def commit(self, centre: Vector, offer: Vector, missed: int) -> Vector:
        pull = self.elasticity * (offer - centre)
        centre += pull
        return offer - pull


@dataclass(frozen=True)
class Eamsgd(Aeasgd):
    """The same, with Nesterov momentum around each of the worker's own steps."""

    momentum: float = 0.9


Rule = Downpour | Aeasgd
RULES: dict[str, type[Rule]] = {
    "downpour": Downpour,
    "adag": Adag,
    "dynsgd": DynSgd,
    "aeasgd": Aeasgd,
    "eamsgd": Eamsgd,
}
