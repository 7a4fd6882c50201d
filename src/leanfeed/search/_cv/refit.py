"""Fitting the winner on all rows, inside the budget."""

import pickle
from dataclasses import replace
from functools import partial

from leanfeed._workers.sending import dumps, wrap_by_name
from leanfeed.search._candidates import describe
from leanfeed.search._cv.fits import Winner, Work, refit
from leanfeed.search._foreign import Estimator
from leanfeed.search._scheduling.losses import Loss, lost_error
from leanfeed.search._scheduling.machines import Machine, Resources
from leanfeed.search._scheduling.tree import TaskNode
from leanfeed.search._scheduling.worker import Task, TaskResult


def refit_within(
    resources: Resources, work: Work, winner: Winner, expected: int
) -> tuple[Estimator, float]:
    """The fitted winner and its seconds. It is fitted in this process if it is sure to fit."""
    resources = replace(resources, tasks=1)
    limits = resources.limits(1)
    at_risk = limits.held() + expected > limits.ceiling
    if at_risk or resources.cluster is not None:
        largest = limits.memory // 4 if resources.cluster is None else None
        task = partial(_pickled_refit, winner, largest)
        what = f"Refitting {describe(winner.params)} on all rows"
        model, *_ = resources.run(partial(_watch, what, task, work), print)
        if model is not None:
            fitted: tuple[Estimator, float] = pickle.loads(model)
            return fitted
    return refit(work, winner)


def _watch(what: str, task: Task, work: Work, machine: Machine) -> bytes | None:
    results: list[bytes | None] = []

    def finished(node: TaskNode, result: TaskResult | Loss) -> bool:
        if isinstance(result, TaskResult) and result.value is None:
            # It is to be fitted again unwatched, and its peak may have come between readings.
            used = machine.limits.held() + result.peak
            if used > machine.limits.ceiling:
                result = machine.limits.loss(result.peak, used)
        if isinstance(result, Loss):
            kept = "\nThe search itself has finished: see best_params_ and cv_results_."
            raise lost_error([result.of(what)], "Pass refit=False", kept)
        results.append(result.value)
        return True

    if machine.rank == 0:
        machine.run(TaskNode(children=iter([TaskNode(task, alone=True)])), work, finished)
    return results[0] if results else None


def _pickled_refit(winner: Winner, largest: int | None, work: Work, *_: None) -> bytes | None:
    """The model's pickle, or None if it can't be passed back or is too large for that."""
    fitted = refit(work, winner)
    try:
        size = sum(map(len, wrap_by_name(fitted)))
    except TypeError:  # it holds something that can't be pickled
        return None
    return dumps(fitted) if largest is None or size <= largest else None
