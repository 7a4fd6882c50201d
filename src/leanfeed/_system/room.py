"""The share of a budget that a pass over a source may use."""

from dataclasses import dataclass, field

from leanfeed._errors import BudgetError
from leanfeed._system.sizes import MB, too_small


@dataclass(frozen=True)
class Room:
    """The memory that a pass over a source may use."""

    block: int  # the bytes of text, or of decoded values, to aim at in a batch
    rows: int  # the most rows in a batch
    extra: int  # beyond the usual batches: for decoders, dictionaries and very long rows
    budget: int = 0  # the caller's whole budget, for messages
    taken: dict[str, int] = field(default_factory=dict)  # of `extra`, by whom

    @property
    def spare(self) -> int:
        return self.extra - sum(list(self.taken.values()))

    def rows_of(self, row_bytes: float) -> int:
        return max(1, min(self.rows, int(self.block / max(row_bytes, 1))))

    def require(self, what: str, size: int, instead: str = "") -> None:
        """Raise unless `size` more bytes fit for a moment."""
        if size > max(self.spare, 0):
            raise self.refusal(what, size, instead)

    def take(self, holder: str, what: str, size: int, instead: str = "") -> None:
        """Set `size` bytes aside for `holder`, in place of what it had."""
        self.taken.pop(holder, None)
        self.require(what, size, instead)
        self.taken[holder] = size

    def refusal(self, what: str, size: int, instead: str = "") -> BudgetError:
        # Up to half of any further budget goes to larger batches.
        needed = self.budget + 2 * (size - self.spare) + MB
        return too_small(what, needed, self.budget, instead=instead)
