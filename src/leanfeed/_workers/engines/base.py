"""What a kind of cluster has to offer."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

T = TypeVar("T")
Keep = Callable[..., None]
"""Called in each slot as `keep(index, slot_cores=None, gpus=None)`; returns when the run ends."""


class Tasks(Protocol):
    """The calls of `keep` that were handed to a cluster."""

    def failure(self) -> str | None:
        """Why one of them will never start, if that is known."""

    def stop(self) -> None:
        """Withdraw those that are still waiting, and free the slots."""


class Engine(Protocol):
    name: str

    def slots(self) -> int | None:
        """How many tasks can run at once, or `None` for any number."""

    def driver_host(self) -> str:
        """The address of this machine that workers should dial."""

    def start(self, keep: Keep, count: int) -> Tasks:
        """Begin `count` calls of `keep`, all at once, without waiting for them."""

    def map(self, function: Callable[[T], bytes], items: Sequence[T]) -> list[bytes]:
        """One result for each item, in order. The cluster places these tasks, and retries them."""
