"""How a training worker reaches the supervisor of its run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from leanfeed._training.distributed.group import WorkerGroup


class Link(Protocol):
    def tell(self, message: object) -> None:
        """Pass on news, which may be dropped."""

    def ask(self, message: object) -> Any:
        """Send a message and wait for its answer. All workers ask together."""


@dataclass(frozen=True)
class GroupLink:
    """Where there is no driver, as under `torchrun`, rank 0 is the supervisor as well."""

    group: WorkerGroup
    on_message: Callable[[int, object], object]

    def tell(self, message: object) -> None:
        if self.group.rank == 0:
            self.on_message(0, message)

    def ask(self, message: object) -> Any:
        messages = self.group.gather(message)
        try:
            answers = [self.on_message(rank, each) for rank, each in enumerate(messages)]
        except Exception as error:
            answers = [error] * len(messages)
        answer = self.group.scatter(answers)
        if isinstance(answer, Exception):
            raise answer
        return answer
