"""What every described column answers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leanfeed._errors import InputError
from leanfeed._schema import Array
from leanfeed._schema.raw import BadRow, RawBatch, Values
from leanfeed._sources.source import Reading


class Meaning(ABC):
    """One column as its maker meant it, made from the columns in which it is stored."""

    name: str
    classes: Sequence[str] = ()  # the words that it may hold, in their maker's order

    @property
    def members(self) -> Sequence[str]:
        """The stored columns."""
        return [self.name]

    @property
    def usual_type(self) -> str | None:
        """What `types` is taken to say of it, unless the user says otherwise."""
        return None

    def under(self, reading: Reading) -> "Meaning | None":
        """None where the options, or a store to be like, speak of the stored columns."""
        return None if any(map(reading.speaks_of, {*self.members} - {self.name})) else self

    def survey(self, batch: RawBatch) -> tuple[Array, dict[int, BadRow]]:
        """The bytes that each row grows by, and the rows that can't be read, by their number."""
        return np.zeros(batch.rows, np.int64), {}

    @abstractmethod
    def values(self, batch: RawBatch) -> Values:
        """The column, for rows in which `survey` found no fault."""


@dataclass
class Refused(Meaning):
    """A column that can't be packed as it was meant. The others can, if it is left out."""

    name: str
    message: str

    def values(self, batch: RawBatch) -> Values:
        raise InputError(self.message)
