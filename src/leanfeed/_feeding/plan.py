"""What a feed tells its user of the memory that it will take."""

from collections.abc import Mapping
from dataclasses import dataclass

from leanfeed._system import format_size


@dataclass(frozen=True)
class FeedPlan:
    """What a feed will add to the process's memory, in bytes. Made by `Feed.plan`; print it.

    Attributes:
        peak: The most that a pass adds, which is the sum of `parts`.
        parts: What it goes to: `read-ahead`, `kept`, `batches`, `order` and `overhead`, and any
            `workers`.
        least: The smallest `memory` that would do. A batch of unusually long rows may need more.
        reads: How often an epoch reads each byte of its rows, on average.
    """

    __module__ = "leanfeed"

    peak: int
    parts: Mapping[str, int]
    least: int
    reads: float

    def __str__(self) -> str:
        lines = [f"Peak memory: {format_size(self.peak)} (least budget: {format_size(self.least)})"]
        lines += [f"  {name:<12}{format_size(size):>9}" for name, size in self.parts.items()]
        return "\n".join([*lines, f"Each byte is read about {self.reads:.2g} times an epoch."])
