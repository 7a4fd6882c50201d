"""Running a job on this machine, or on each machine of a cluster."""

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np
import sklearn
from joblib import effective_n_jobs, parallel_config
from threadpoolctl import ThreadpoolController

from leanfeed import _workers
from leanfeed._errors import BudgetError, InputError
from leanfeed._system import MB, cores, free_memory, parse_size, resident, too_small, trim
from leanfeed._system.tuning import refuse_huge_pages
from leanfeed._workers.forking import can_fork_here
from leanfeed.search._base import BaseSearch
from leanfeed.search._scheduling.losses import Loss
from leanfeed.search._scheduling.scheduler import Limits, Scheduler, budget_for
from leanfeed.search._scheduling.tree import TaskNode
from leanfeed.search._scheduling.worker import TaskResult

T = TypeVar("T")

_SMALL_MARGIN = 40 * MB  # with huge pages, a fit can cross this between two readings
_THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


@dataclass(frozen=True)
class Resources:
    """What a search may use. `baseline` is what the caller held when the search began."""

    memory: int | None
    n_jobs: int | None
    cluster: object
    can_fork: bool
    baseline: int
    tasks: int = sys.maxsize
    batches: bool = True

    def run(self, job: Callable[["Machine"], T], on_news: Callable[[Any], None]) -> list[T]:
        """Call `job` once on each machine. `on_news` gets what they report, in this thread."""
        shown: dict[str | tuple[str, type[Warning], int], int] = {}

        def hear(news: object) -> None:
            if isinstance(news, BaseException):
                raise news
            if isinstance(news, _Warnings):
                for warning in news.caught:
                    warnings.warn_explicit(*warning, registry=shown)
            else:
                on_news(news)

        if self.cluster is None and self.can_fork:
            return [job(Machine(0, 1, self.limits(cores()), cores(), hear))]
        settings = replace(self, cluster=None, baseline=0)
        if self.cluster is not None and self.n_jobs is None:
            settings = replace(settings, n_jobs=-1)
        return _workers.run(
            partial(_run_in_fresh_process, job, settings, sklearn.get_config()),
            workers=1 if self.cluster is None else None,
            cluster=self.cluster,
            per_machine=True,
            on_message=lambda rank, news: hear(news),
        )

    def limits(self, usable_cores: int) -> Limits:
        jobs = self.n_jobs or 1
        workers = max(min(jobs if jobs > 0 else usable_cores + 1 + jobs, self.tasks), 1)
        memory = self.memory or free_memory() + max(resident() - self.baseline, 0)
        return Limits(memory, self.memory is not None, workers, self.baseline, self.batches)


@dataclass(frozen=True)
class _Warnings:
    caught: list[tuple[str, type[Warning], str, int]]


@dataclass
class Machine:
    """A job's view of the machine that it runs on, which is number `rank` of `count`."""

    rank: int
    count: int
    limits: Limits
    cores: int
    report: Callable[[object], None]

    def run(
        self,
        root: TaskNode,
        context: object,
        finished: Callable[[TaskNode, TaskResult | Loss], bool],
    ) -> None:
        """Call each task of a tree as `task(context, input, output)`. Its error is raised here."""

        def check(node: TaskNode, result: TaskResult | Loss) -> bool:
            if isinstance(result, TaskResult):
                if result.warnings:
                    self.report(_Warnings(result.warnings))
                if result.failure:
                    raise result.failure.error("A fit", noted="In a worker of the search")
            return finished(node, result)

        threads = max(self.cores // self.limits.workers, 1)
        margin = self.limits.memory - self.limits.ceiling
        prepare = _WorkerSettings(threads if threads < cores() else None, margin < _SMALL_MARGIN)
        Scheduler(self.limits, context, prepare, check).run(root)

    def shortfall(self, what: str, needed: int, instead: str = "") -> BudgetError | None:
        """The refusal for work that needs more bytes than are left, or None if it fits."""
        needed += self.limits.held()
        if needed <= self.limits.ceiling:
            return None
        option = "memory" if self.limits.strict else "free memory"
        return too_small(
            what, budget_for(needed), self.limits.memory, instead=instead, option=option
        )


class _WorkerSettings:
    """Made in the parent and entered in each worker: the caller's settings, and fewer threads."""

    def __init__(self, threads: int | None, grow_slowly: bool) -> None:
        self._config = sklearn.get_config()
        self._threads = threads
        self._grow_slowly = grow_slowly
        pools = _thread_pools(len(sys.modules)).lib_controllers
        self._pools = [(pool, pool.num_threads) for pool in pools]

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        if self._grow_slowly:
            refuse_huge_pages()
        for pool, count in self._pools:
            wanted = min(count, self._threads or count)
            if pool.num_threads != wanted:
                pool.set_num_threads(wanted)
        if self._threads:
            os.environ.update(dict.fromkeys(_THREAD_SETTINGS, str(self._threads)))
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(self._threads)
        # An estimator's own n_jobs gets threads, as under scikit-learn, so that it is measured too.
        with sklearn.config_context(**self._config), parallel_config(backend="threading"):
            yield


@lru_cache(maxsize=1)
def _thread_pools(modules_loaded: int) -> ThreadpoolController:
    """Finding them is slow, and only an import can add one."""
    return ThreadpoolController()


def _run_in_fresh_process(
    job: Callable[[Machine], T],
    resources: Resources,
    config: dict[str, object],
    worker: _workers.Worker,
) -> T:
    usable = worker.place.cores
    machine = Machine(worker.rank, worker.world_size, resources.limits(usable), usable, worker.tell)
    try:
        with sklearn.config_context(**config):
            return job(machine)
    except Exception as error:
        worker.ask(error)  # the driver raises it as it is, and so ends this process
        raise


def resources_of(search: BaseSearch, *used: object) -> Resources:
    """Read a search's options. `used` is all of the user's code that workers will run."""
    cluster = search.cluster
    n_jobs = search.n_jobs
    scheduler = getattr(search, "scheduler", None)
    if scheduler in ("sync", "synchronous", "single-threaded"):
        n_jobs = 1
    elif cluster is None and not isinstance(scheduler, str) and not callable(scheduler):
        cluster = scheduler
    if n_jobs is None and cluster is None:
        n_jobs = effective_n_jobs(None)
    if n_jobs is not None and (not isinstance(n_jobs, int | np.integer) or n_jobs == 0):
        raise InputError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")
    if search.on_crash not in ("raise", "error_score"):
        raise InputError(f'on_crash must be "raise" or "error_score", not {search.on_crash!r}.')
    jobs = None if n_jobs is None else int(n_jobs)
    memory = None if search.memory is None else parse_size(search.memory)
    can_fork = can_fork_here(*used, sklearn.get_config())
    if memory is not None:
        trim()  # free pages that the search reused would not count as added
    return Resources(memory, jobs, cluster, can_fork, resident(), batches=not search.checkpoint)
