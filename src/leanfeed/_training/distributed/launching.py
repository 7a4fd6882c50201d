"""`launch`: the user's own function on every worker."""

import functools
import importlib.util
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from typing import TypedDict, TypeVar

from leanfeed._errors import InputError, whole_number
from leanfeed._system import Size, parse_size
from leanfeed._training.distributed.group import existing_group, form_group
from leanfeed._workers import Worker, check_sendable, run

T = TypeVar("T")


def launch(
    function: Callable[..., T],
    *,
    args: Sequence[object] = (),
    workers: int = 1,
    cluster: object = None,
    worker_memory: Size | None = None,
    worker_threads: int | None = None,
    timeout: float | None = None,
) -> list[T]:
    """Call `function(rank, world_size, *args)` on every worker, and list the results by rank.

    Each worker is a fresh process. Where PyTorch is installed, the default `torch.distributed`
    group is ready when the function starts. In a script started by `torchrun` or `srun`, the
    function runs in the calling process, and every rank gets the list.

    Args:
        cluster: `None` for this machine, a `SparkSession` or a Dask `Client`.
        worker_memory: The most that a worker's whole process may have resident.
        worker_threads: Threads for each worker's maths. By default, its share of the cores.
        timeout: Seconds that a worker may go without taking a batch from a feed.

    Raises:
        WorkerError: A worker raised, died, stalled or outgrew its budget. All have been ended.

    Example:
        >>> def count(rank, world_size):
        ...     feed = data.batches(64, shuffle=True, rank=rank, world_size=world_size)
        ...     return sum(batch["weight"].sum() for batch in feed)
        >>> sum(lf.launch(count, workers=2)) == len(data)
        True
    """
    _check_arguments(function, args)
    if group := existing_group(workers, cluster, timeout):
        return group.share(function(group.rank, group.world_size, *args))
    check_sendable(function=function, args=args)
    return run(
        functools.partial(_call, function, tuple(args), timeout),
        workers=whole_number("workers", workers, 1),
        cluster=cluster,
        timeout=timeout,
        worker_memory=parse_worker_memory(worker_memory),
        **worker_settings(worker_threads),
    )


def parse_worker_memory(size: Size | None) -> int | None:
    return None if size is None else parse_size(size, "worker_memory")


class _RunOptions(TypedDict):
    threads: int | None
    environment: dict[str, str]


def worker_settings(threads: int | None) -> _RunOptions:
    """Options of `run` that give workers their threads, and this process's Keras backend."""
    keras = sys.modules.get("keras")
    backend = keras.backend.backend() if keras else os.environ.get("KERAS_BACKEND")
    return {
        "threads": None if threads is None else whole_number("worker_threads", threads, 1),
        "environment": {"KERAS_BACKEND": backend} if backend else {},
    }


def _check_arguments(function: Callable[..., object], args: Sequence[object]) -> None:
    try:
        inspect.signature(function).bind(0, 1, *args)
    except TypeError as error:
        raise InputError(
            f"launch calls function(rank, world_size, *args), which won't do here: {error}."
        ) from None
    except ValueError:  # a built-in that doesn't tell its signature
        pass


def _call(
    function: Callable[..., T], args: tuple[object, ...], timeout: float | None, worker: Worker
) -> T:
    if importlib.util.find_spec("torch"):
        form_group(worker, timeout)
    return function(worker.rank, worker.world_size, *args)
