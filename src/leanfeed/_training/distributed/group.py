"""The workers of a run as a `torch.distributed` group. A group of one needs no torch."""

import atexit
import os
import socket
import sys
from dataclasses import dataclass
from datetime import timedelta
from types import ModuleType
from typing import TypeVar, cast

import numpy as np

from leanfeed._errors import InputError, require
from leanfeed._system import few_collections
from leanfeed._training.learners.base import Tensor
from leanfeed._workers import Worker

T = TypeVar("T")


@dataclass(frozen=True)
class WorkerGroup:
    """Collectives, which every worker must call in the same order, and messages between two."""

    rank: int = 0
    world_size: int = 1
    on_cpu: object = None  # a gloo group, where the default one has NCCL alone

    def sum(self, values: Tensor) -> None:
        """Replace an array or a tensor by its sum over all workers."""
        if self.world_size > 1:
            tensor = _tensor(values)
            _distributed().all_reduce(tensor, group=None if tensor.is_cuda else self.on_cpu)

    def mean(self, values: np.ndarray, weight: float) -> np.ndarray:
        """The weighted mean over all workers. Where they all agree, it is that value exactly."""
        parts = np.zeros(values.size + 1)
        if weight:
            np.multiply(values.ravel(), weight, out=parts[:-1], dtype=np.float64)
            parts[-1] = weight
        self.sum(parts)
        if not parts[-1]:
            return values
        parts[:-1] /= parts[-1]
        return parts[:-1].astype(values.dtype).reshape(values.shape)

    def broadcast(self, value: T) -> T:
        """Rank 0's value."""
        box = [value]
        if self.world_size > 1:
            _distributed().broadcast_object_list(box, src=0, group=self.on_cpu)
        return box[0]

    def share(self, value: T) -> list[T]:
        """Every worker's value, by rank."""
        values = [value] * self.world_size
        if self.world_size > 1:
            _distributed().all_gather_object(values, value, group=self.on_cpu)
        return values

    def gather(self, value: T) -> list[T]:
        """Every worker's value on rank 0, and nothing on the others."""
        values = [value] * self.world_size if self.rank == 0 else []
        if self.world_size > 1:
            _distributed().gather_object(value, values or None, dst=0, group=self.on_cpu)
        return values

    def scatter(self, values: list[T]) -> T:
        """This worker's entry in rank 0's list."""
        box = values[:1] or [cast(T, None)]
        if self.world_size > 1:
            _distributed().scatter_object_list(box, values or None, src=0, group=self.on_cpu)
        return box[0]

    def send(self, array: np.ndarray, rank: int) -> None:
        _distributed().send(_tensor(array), rank, group=self.on_cpu)

    def receive(self, array: np.ndarray, rank: int | None = None) -> int:
        """Fill `array` from a worker, or from whichever sends first, and return its rank."""
        return int(_distributed().recv(_tensor(array), rank, group=self.on_cpu))


@few_collections()
def form_group(worker: Worker, timeout: float | None) -> WorkerGroup:
    """Start the default process group among the workers of a run."""
    distributed = _distributed()
    place = worker.place
    # The driver notices a stall first, and can say whose it is.
    patience = timedelta(seconds=max(1800, 2 * (timeout or 0)))
    # Left alone, the store would listen on every interface, and gloo on the host name's.
    family = socket.AF_INET6 if ":" in place.address else socket.AF_INET
    listener = socket.create_server((place.address, 0), family=family) if not place.rank else None
    _bind_collectives_to(place.address)
    everyone = worker.share((place, listener and listener.getsockname()[1]))
    host = everyone[0][0].address
    port = everyone[0][1]
    store = distributed.TCPStore(
        host,
        port,
        is_master=listener is not None,
        timeout=patience,
        wait_for_workers=False,
        master_listen_fd=listener and listener.detach(),
    )
    os.environ.update(
        RANK=str(place.rank),
        WORLD_SIZE=str(place.world_size),
        LOCAL_RANK=str(place.local_rank),
        MASTER_ADDR=host,
        MASTER_PORT=str(port),
    )
    gpus = {(other.host, other.gpu) for other, _ in everyone if other.gpu}
    distributed.init_process_group(
        _backend(len(gpus) == place.world_size),  # NCCL refuses two workers on one GPU
        store=store,
        rank=place.rank,
        world_size=place.world_size,
        timeout=patience,
    )
    atexit.register(_leave)
    return WorkerGroup(place.rank, place.world_size)


def existing_group(workers: int, cluster: object, timeout: float | None) -> WorkerGroup | None:
    """The group that this process belongs to already, as under `torchrun` or `launch`."""
    loaded = sys.modules.get("torch.distributed")
    formed = loaded is not None and loaded.is_available() and loaded.is_initialized()
    invited = {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
    if cluster is not None or not (formed or invited):
        return None
    distributed = _distributed()
    world_size = distributed.get_world_size() if formed else int(os.environ["WORLD_SIZE"])
    if workers not in (1, world_size):
        raise InputError(
            f"workers={workers}, but this process is one of a group of {world_size}, which it "
            "joins. Leave workers out, or start the script with python alone."
        )
    if not formed:
        cuda = require("torch", "torch").cuda
        local_rank = int(os.environ.get("LOCAL_RANK", 0))
        if cuda.is_available():
            cuda.set_device(local_rank % cuda.device_count())
        enough = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) <= cuda.device_count()
        distributed.init_process_group(_backend(enough), timeout=timedelta(seconds=timeout or 1800))
        atexit.register(_leave)
    on_cpu = None if "gloo" in distributed.get_backend() else distributed.new_group(backend="gloo")
    return WorkerGroup(distributed.get_rank(), world_size, on_cpu)


def _backend(a_gpu_each: bool) -> str:
    usable = a_gpu_each and require("torch", "torch").cuda.is_available()
    return "cpu:gloo,cuda:nccl" if usable and _distributed().is_nccl_available() else "gloo"


def _bind_collectives_to(address: str) -> None:
    import psutil

    for name, entries in psutil.net_if_addrs().items():
        if any(entry.address == address for entry in entries):
            for setting in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
                if address == "127.0.0.1" or setting not in os.environ:
                    os.environ[setting] = name


def _leave() -> None:
    if _distributed().is_initialized():
        _distributed().destroy_process_group()


def _distributed() -> ModuleType:
    return cast(ModuleType, require("torch.distributed", "torch"))


def _tensor(values: Tensor) -> Tensor:
    return sys.modules["torch"].from_numpy(values) if isinstance(values, np.ndarray) else values
