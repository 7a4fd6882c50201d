"""The workers that boost one model: processes that `fit` starts, or the ranks of a job."""

import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from leanfeed._system import cores
from leanfeed._system.ranks import ranks_here
from leanfeed._training.boosting.plan import Round, Ruling
from leanfeed._training.distributed.group import WorkerGroup
from leanfeed._workers import Worker


@dataclass(frozen=True)
class Teammate:
    """One worker. All `share` a value together; only rank 0 may `ask` whether to go on."""

    rank: int
    world_size: int
    address: str  # at which the others reach it
    threads: int
    share: Callable[[Any], list[Any]]
    ask: Callable[[Round], Ruling]

    @classmethod
    def of_worker(cls, worker: Worker) -> Self:
        address = worker.place.address
        return cls(worker.rank, worker.world_size, address, _threads(1), worker.share, worker.ask)

    @classmethod
    def of_rank(cls, group: WorkerGroup, ask: Callable[[Round], Ruling]) -> Self:
        threads = _threads(ranks_here(group.world_size))
        return cls(group.rank, group.world_size, _own_address(), threads, group.share, ask)


def _threads(sharers: int) -> int:
    told = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return int(told) if told.isdecimal() else max(cores() // sharers, 1)


def _own_address() -> str:
    """On the network that leads to rank 0. Connecting a datagram socket sends nothing."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((os.environ.get("MASTER_ADDR") or socket.gethostname(), 1))
        return str(probe.getsockname()[0])
