"""Workers on Dask: a slot is one thread of a Dask worker."""

import contextlib
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from leanfeed._errors import InputError
from leanfeed._workers.engines.base import Keep, T, Tasks

if TYPE_CHECKING:
    from dask.delayed import Delayed
    from distributed import Client


class DaskEngine:
    """Without a client it can only `map` and `compute`, on Dask's default scheduler."""

    name = "Dask"

    def __init__(self, client: "Client" = None) -> None:
        if client is not None and client.status != "running":
            raise InputError(f"The Dask client is {client.status}. Pass one that is running.")
        self._client = client

    def slots(self) -> int:
        return sum(self._client.nthreads().values())

    def driver_host(self) -> str:
        """The address from which this process talks to the scheduler."""
        address = urlsplit(self._client.scheduler_comm.comm.local_address)
        return "127.0.0.1" if address.scheme == "inproc" else str(address.hostname)

    def start(self, keep: Keep, count: int) -> Tasks:
        return _Futures(self._client, keep, count)

    def map(self, function: Callable[[T], bytes], items: Sequence[T]) -> list[bytes]:
        import dask

        return self.compute([dask.delayed(partial(function, item))() for item in items])

    def compute(self, tasks: list["Delayed"]) -> list[Any]:
        import dask

        if self._client is None:
            return list(dask.compute(*tasks))
        return list(self._client.gather(self._client.compute(tasks, retries=2)))


class _Futures:
    def __init__(self, client: "Client", keep: Keep, count: int) -> None:
        threads = client.nthreads()
        in_turn = sorted((turn, name) for name in threads for turn in range(threads[name]))
        chosen = [name for _, name in in_turn[:count]]
        self._client = client
        self._chosen = Counter(chosen)
        self._futures = [
            client.submit(
                keep,
                index,
                threads[name] // self._chosen[name],
                workers=[name],
                allow_other_workers=False,
                pure=False,
            )
            for index, name in enumerate(chosen)
        ]

    def failure(self) -> str | None:
        for future in self._futures:
            if future.status == "error":
                return str(future.exception())
        # A task that is pinned to a dead worker would stay pending for ever.
        gone = self._chosen.keys() - self._client.nthreads().keys()
        return f"the Dask worker at {min(gone)} has gone." if gone else None

    def stop(self) -> None:
        with contextlib.suppress(OSError):
            if self._client.status == "running":
                self._client.cancel(self._futures)
