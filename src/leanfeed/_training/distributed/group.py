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
from leanfeed._system.ranks import Task, slurm_task
from leanfeed._training.distributed.devices import count_gpus, take_own_gpu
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
    listener = None if place.rank else _listener(place.address, 0)
    _bind_collectives_to(place.address)
    everyone = worker.share((place, listener and listener.getsockname()[1]))
    host = everyone[0][0].address
    port = everyone[0][1]
    store = _store(host, port, listener, patience)
    os.environ.update(
        RANK=str(place.rank),
        WORLD_SIZE=str(place.world_size),
        LOCAL_RANK=str(0 if place.gpu else place.local_rank),  # which names a GPU that is shown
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
    """The group that this process belongs to already, as under `torchrun`, `srun` or `launch`."""
    loaded = sys.modules.get("torch.distributed")
    formed = loaded is not None and loaded.is_available() and loaded.is_initialized()
    invited = {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
    task = slurm_task()
    if cluster is not None or not (formed or invited or task):
        return None
    distributed = _distributed()
    if formed:
        world_size = distributed.get_world_size()
    else:
        world_size = task.world_size if task and not invited else int(os.environ["WORLD_SIZE"])
    if workers not in (1, world_size):
        raise InputError(
            f"workers={workers}, but this process is one of a group of {world_size}, which it "
            "joins. Leave workers out, or start the script with python alone."
        )
    if task and task.world_size == world_size:  # and not where each task is a torchrun
        os.environ.setdefault("LOCAL_RANK", str(task.local_rank))
        os.environ.setdefault("LOCAL_WORLD_SIZE", str(task.most_on_a_node))
    if "LOCAL_RANK" in os.environ:
        take_own_gpu(int(os.environ["LOCAL_RANK"]))
    if not formed:
        _join(None if invited else task, world_size, timedelta(seconds=timeout or 1800))
    on_cpu = None if "gloo" in distributed.get_backend() else distributed.new_group(backend="gloo")
    group = WorkerGroup(distributed.get_rank(), world_size, on_cpu)
    if "LOCAL_RANK" not in os.environ:
        hosts = group.share(socket.gethostname())
        take_own_gpu(hosts[: group.rank].count(hosts[group.rank]))
    return group


def _join(task: Task | None, world_size: int, patience: timedelta) -> None:
    """Form the group that the environment describes, or else that of `srun`'s tasks."""
    options: dict[str, object] = {}
    if task:
        host = os.environ.get("MASTER_ADDR", task.first_node)
        port = int(os.environ.get("MASTER_PORT", task.port))
        if host is None:
            host = "127.0.0.1"
            _bind_collectives_to(host)
            listener = None if task.rank else _listener(host, port)
            store = _store(host, port, listener, patience)
            options = {"store": store, "rank": task.rank, "world_size": world_size}
        os.environ.update(RANK=str(task.rank), WORLD_SIZE=str(world_size))
        os.environ.update(MASTER_ADDR=host, MASTER_PORT=str(port))
    enough = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) <= count_gpus()
    _distributed().init_process_group(_backend(enough), timeout=patience, **options)
    atexit.register(_leave)


def _listener(address: str, port: int) -> socket.socket:
    """Left alone, the store would listen on every interface."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        return socket.create_server((address, port), family=family)
    except OSError as error:
        raise InputError(
            f"Rank 0 can't listen for the others at {address}, port {port}: {error}.\n"
            "If the port is taken, set MASTER_PORT to a free one."
        ) from error


def _store(host: str, port: int, listener: socket.socket | None, patience: timedelta) -> object:
    return _distributed().TCPStore(
        host,
        port,
        is_master=listener is not None,
        timeout=patience,
        wait_for_workers=False,
        master_listen_fd=listener and listener.detach(),
    )


def _backend(a_gpu_each: bool) -> str:
    usable = a_gpu_each and require("torch", "torch").cuda.is_available()
    return "cpu:gloo,cuda:nccl" if usable and _distributed().is_nccl_available() else "gloo"


def _bind_collectives_to(address: str) -> None:
    """Left alone, gloo would listen on the host name's interface."""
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
