"""The share of a budget that a pass over a source may use."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from leanfeed._errors import BudgetError
from leanfeed._system.sizes import FORESIGHT_SECONDS, MB, too_small

_FOR_LATER_STEPS = 2 * MB  # which set aside a little each
_GROWTH_MARGIN = 3  # tables grow by doubling, and reading is ahead of them


class Foresight:
    """What a short pass, which leaves out whatever doesn't fit, has found of such things."""

    def __init__(self, first: BudgetError) -> None:
        self.worst = _bare(first)
        self._deadline = time.monotonic() + FORESIGHT_SECONDS

    @property
    def is_over(self) -> bool:
        return time.monotonic() > self._deadline

    def note(self, refusal: BudgetError) -> None:
        if (refusal.needed or 0) > (self.worst.needed or 0):
            self.worst = _bare(refusal)


def _bare(refusal: BudgetError) -> BudgetError:
    """Without its frames, which hold the buffers of the pass that it ended."""
    return BudgetError(str(refusal), refusal.needed)


@dataclass(frozen=True)
class Room:
    """The memory that a pass over a source may use."""

    block: int  # the bytes of text, or of decoded values, to aim at in a batch
    rows: int  # the most rows in a batch
    extra: int  # beyond the usual batches: for decoders, dictionaries and very long rows
    budget: int = 0  # the caller's whole budget, for messages
    taken: dict[str, int] = field(default_factory=dict)  # of `extra`, by whom
    # The rest only make the budget that a refusal names large enough.
    price: int = 2  # the budget that buys a byte of `extra`; up to half goes to larger batches
    row_cost: int = 8  # the most that a later step takes for each byte of a long row
    share_read: Callable[[], float | None] = lambda: None
    growing: set[str] = field(default_factory=set)
    foresight: Foresight | None = None

    @property
    def spare(self) -> int:
        return self.extra - sum(list(self.taken.values()))

    def rows_of(self, row_bytes: float) -> int:
        return max(1, min(self.rows, int(self.block / max(row_bytes, 1))))

    def require(self, what: str, size: int, instead: str = "", *, row: int = 0) -> None:
        """Raise unless `size` more bytes fit for a moment."""
        if size > max(self.spare, 0):
            raise self.refusal(what, size, instead, row=row)

    def admits(self, what: str, size: int, *, row: int = 0) -> bool:
        """`require`, for a piece that a pass with foresight leaves out if it doesn't fit."""
        with self.skippable():
            self.require(what, size, row=row)
            return True
        return False

    @contextmanager
    def skippable(self) -> Iterator[None]:
        """Around a piece of the source that a pass with foresight can go on without."""
        try:
            yield
        except BudgetError as refusal:
            if self.foresight is None or self.foresight.is_over:
                raise
            self.foresight.note(refusal)

    def take(self, holder: str, what: str, size: int, instead: str = "", *, row: int = 0) -> None:
        """Set `size` bytes aside for `holder`, in place of what it had."""
        self.taken.pop(holder, None)
        self.require(what, size, instead, row=row)
        self.taken[holder] = size

    def grow(self, holder: str, what: str, size: int, instead: str = "") -> None:
        """`take`, for what grows with the rows. A refusal allows for those that are to come."""
        self.growing.add(holder)
        self.taken.pop(holder, None)
        if size > max(self.spare, 0):
            others = sum(self.taken.get(it, 0) for it in list(self.growing))
            times = _GROWTH_MARGIN / (self.share_read() or 0.5)
            raise self.refusal(what, round((size + others) * times) - others, instead)
        self.taken[holder] = size

    def refusal(self, what: str, size: int, instead: str = "", *, row: int = 0) -> BudgetError:
        """`row` is the length of the row that `size` is for, if it has yet to be converted."""
        lacking = max(size, row * self.row_cost) - self.spare
        needed = self.budget + self.price * (max(lacking, 0) + _FOR_LATER_STEPS)
        return too_small(what, needed, self.budget, instead=instead)
