"""Fitting the winner on all rows, inside the budget."""

import pickle
from dataclasses import dataclass, replace
from functools import partial

from leanfeed._workers.sending import dumps, wrap_by_name
from leanfeed.search._candidates import describe
from leanfeed.search._cv.fits import Work, refit
from leanfeed.search._foreign import Estimator, Params
from leanfeed.search._inputs.layouts import RowLayout
from leanfeed.search._scheduling.losses import lost_error
from leanfeed.search._scheduling.machines import Machine, Resources
from leanfeed.search._scheduling.scheduler import Loss
from leanfeed.search._scheduling.tree import TaskNode
from leanfeed.search._scheduling.worker import TaskResult


def refit_within(
    resources: Resources, work: Work, params: Params, layout: RowLayout, expected: int
) -> tuple[Estimator, float]:
    """The fitted winner and its seconds. It is fitted in this process if it is sure to fit."""
    resources = replace(resources, tasks=1)
    limits = resources.limits(1)
    at_risk = limits.held() + expected > limits.ceiling
    if at_risk or resources.cluster is not None:
        largest = limits.memory // 4 if resources.cluster is None else None
        model = resources.run(_WatchedRefit(work, params, layout, largest), print)[0]
        if model is not None:
            fitted: tuple[Estimator, float] = pickle.loads(model)
            return fitted
    return refit(work, params, layout)


@dataclass
class _WatchedRefit:
    """Gives the model's pickle, or None if it has proved to fit but is too large to pass back."""

    work: Work
    params: Params
    layout: RowLayout
    largest: int | None

    def __call__(self, machine: Machine) -> bytes | None:
        results: list[bytes | None] = []

        def finished(node: TaskNode, result: TaskResult | Loss) -> bool:
            if isinstance(result, TaskResult) and result.value is None:
                # It is to be fitted again unwatched, and its peak may have come between readings.
                total = machine.limits.held() + result.peak
                if total > machine.limits.ceiling:
                    result = Loss(None, result.peak, total)
            if isinstance(result, Loss):
                lost = machine.lost(f"Refitting {describe(self.params)} on all rows", result)
                kept = "\nThe search itself has finished: see best_params_ and cv_results_."
                raise lost_error([lost], "Pass refit=False", kept)
            results.append(result.value)
            return True

        task = partial(_pickled_refit, self.params, self.layout, self.largest)
        if machine.rank == 0:
            machine.run(TaskNode(children=iter([TaskNode(task, alone=True)])), self.work, finished)
        return results[0] if results else None


def _pickled_refit(
    params: Params, layout: RowLayout, largest: int | None, work: Work, *_: None
) -> bytes | None:
    fitted = refit(work, params, layout)
    try:
        size = sum(map(len, wrap_by_name(fitted)))
    except TypeError:  # it holds something that can't be pickled
        return None
    return dumps(fitted) if largest is None or size <= largest else None
