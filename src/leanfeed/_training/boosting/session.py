"""A worker's rows, its budget and its line to the driver, whichever library it runs."""

import time

import numpy as np

from leanfeed._data.matrices.budget import Boosting
from leanfeed._data.matrices.table import Table
from leanfeed._progress import Activity
from leanfeed._schema import Array
from leanfeed._system import resident
from leanfeed._training.boosting.plan import Plan, Round, Ruling, Scores
from leanfeed._training.boosting.teams import Teammate


class Session:
    def __init__(self, plan: Plan, worker: Teammate, activity: Activity) -> None:
        self.plan = plan
        self.worker = worker
        self.train = Table(plan.shares[worker.rank]._view, plan.columns)
        self.valid = Table(plan.valid[worker.rank]._view, plan.columns) if plan.valid else None
        self.ruling = Ruling(False, None)
        self._activity = activity
        self._began = time.perf_counter()

    def stub(self) -> tuple[Array, Array]:
        """A few rows with every class, for a model's `fit` to learn its shapes from."""
        labels = np.array(list(self.plan.class_counts) or [0, 1]).astype(np.int64)
        return np.zeros((len(labels), self.train.width)), labels

    def job(self, leaves: int | None, rounds: int) -> Boosting:
        """The budget of both matrices, for so many rounds of trees with so many leaves."""
        plan = self.plan
        outputs = len(plan.class_counts) if len(plan.class_counts) > 2 else 1
        job = Boosting(plan.memory, outputs, self.valid, leaves, rounds, tick=self._tick)
        if plan.worker_memory is None:
            return job
        return job.within(plan.worker_memory, resident(), "worker_memory")

    def after_round(self, train: Scores, valid: Scores, rounds: int) -> bool:
        """Whether to stop. Scores on the training rows may be of this worker's share alone."""
        worker = self.worker
        self._tick()
        if worker.world_size > 1:
            shares = worker.share((len(self.train), train))
            weights = [rows for rows, _ in shares]
            train = {
                k: float(np.average([it[k] for _, it in shares], weights=weights)) for k in train
            }
        news = Round(train, valid, time.perf_counter() - self._began, rounds)
        if worker.rank == 0:
            self.ruling = worker.ask(news)
        if worker.world_size > 1:
            self.ruling = worker.share(self.ruling)[0]
        self._began = time.perf_counter()
        return self.ruling.stop

    def _tick(self) -> None:
        self._activity.done += 1
