"""Work on Spark. Workers are one barrier stage, which starts all its tasks together or none."""

import contextlib
import functools
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from leanfeed._errors import InputError
from leanfeed._system.gpus import visible_gpus
from leanfeed._workers.engines.base import Keep, T, Tasks

if TYPE_CHECKING:
    from pyarrow import RecordBatch
    from pyspark import SparkContext
    from pyspark.sql import DataFrame, SparkSession

Batches = Iterator["RecordBatch"]


class SparkEngine:
    name = "Spark"

    def __init__(self, session: "SparkSession") -> None:
        self._session = session

    @property
    def _context(self) -> "SparkContext":
        """A session of Spark Connect has none, and can only `map`."""
        if self._session.sparkContext._jsc is None:
            raise InputError("The SparkSession has been stopped. Pass one that is running.")
        return self._session.sparkContext

    def slots(self) -> int:
        # The figure that Spark holds a barrier stage against, for ten minutes, before it refuses.
        core = self._context._jsc.sc()
        profile = core.resourceProfileManager().defaultResourceProfile()
        return int(core.maxNumConcurrentTasks(profile))

    def driver_host(self) -> str:
        if self._context.master.startswith("local"):
            return "127.0.0.1"
        return str(self._context.getConf().get("spark.driver.host"))

    def start(self, keep: Keep, count: int) -> Tasks:
        return _Stage(self._context, keep, count)

    def map(self, function: Callable[[T], bytes], items: Sequence[T]) -> list[bytes]:
        if not items:
            return []
        numbers = self._session.range(len(items), numPartitions=len(items))
        return each_partition(numbers, lambda number, _: function(items[number]))


def each_partition(frame: "DataFrame", function: Callable[[int, Batches], bytes]) -> list[bytes]:
    """Spark collects the rows of one successful attempt for each partition, in order."""

    def run(batches: Batches) -> Batches:
        import pyarrow as pa
        from pyspark import TaskContext

        result = function(TaskContext.get().partitionId(), batches)
        for _ in batches:  # Spark would otherwise have to end this Python process
            pass
        yield pa.record_batch({"result": pa.array([result], pa.binary())})

    return [bytes(row.result) for row in frame.mapInArrow(run, "result binary").collect()]


class _Stage:
    def __init__(self, context: "SparkContext", keep: Keep, count: int) -> None:
        from pyspark import InheritableThread

        self._context = context
        self._group = f"leanfeed-{uuid.uuid4().hex}"
        self._error: Exception | None = None
        self._thread = InheritableThread(functools.partial(self._run, keep, count), daemon=True)
        self._thread.start()

    def _run(self, keep: Keep, count: int) -> None:
        try:
            self._context.setJobGroup(self._group, f"leanfeed: {count} workers")
            stage = self._context.parallelize(range(count), count).barrier()
            stage.mapPartitions(functools.partial(_task, keep)).collect()
        except Exception as error:
            self._error = error

    def failure(self) -> str | None:
        if self._error is None:
            return None
        lines = str(self._error).splitlines()
        return "\n".join(line for line in lines if not line.startswith("\t"))  # Java's frames

    def stop(self) -> None:
        self._thread.join(2)
        if self._thread.is_alive():
            with contextlib.suppress(Exception):  # Spark itself may be what has gone
                self._context.cancelJobGroup(self._group)
            self._thread.join(10)


def _task(keep: Keep, indices: Iterable[int]) -> list[None]:
    from pyspark import TaskContext

    (index,) = indices
    task = TaskContext.get()
    gpus = task.resources().get("gpu")
    keep(index, max(1, int(task.cpus())), gpus and _named(list(gpus.addresses)))
    return []


def _named(addresses: list[str]) -> list[str]:
    """Spark's addresses count among the GPUs that the executor is shown."""
    shown = visible_gpus()
    if all(it.isdecimal() and int(it) < len(shown) for it in addresses):
        return [shown[int(it)] for it in addresses]
    return addresses
