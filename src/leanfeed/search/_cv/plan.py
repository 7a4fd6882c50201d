"""What a search is expected to take, from one trial fit."""

import math
from dataclasses import dataclass, replace

from leanfeed._errors import InputError
from leanfeed._system import format_size
from leanfeed.search._cv.folds import Cost, CrossValidation, Finished
from leanfeed.search._scheduling.losses import lost_error
from leanfeed.search._scheduling.machines import Machine
from leanfeed.search._scheduling.scheduler import budget_for


@dataclass(frozen=True)
class SearchPlan:
    """What a search's `plan` expects, if every candidate costs what the first one does.

    `workers` of the `fits` would run at once. Sizes are bytes on one machine: `memory` is the
    peak, `fold_memory` what they share, and `fit_memory` what each adds.
    """

    __module__ = "leanfeed.search"

    fits: int
    workers: int
    fold_memory: int
    fit_memory: int
    memory: int
    seconds: float

    def __str__(self) -> str:
        return (
            f"{self.fits:,} fits, {self.workers} at a time: about {math.ceil(self.seconds):,} s "
            f"and {format_size(self.memory)}\n"
            f"  each fold, shared: {format_size(self.fold_memory)}\n"
            f"  each running fit: {format_size(self.fit_memory)}"
        )


def forecast(search: CrossValidation, machine: Machine) -> SearchPlan:
    """Run the first candidate on the first fold, and scale up what that took."""
    limits = machine.limits
    folds = search.splits.count
    fits = folds * len(search.candidates)
    costs = _costs(search, machine)
    *shared, fit = costs
    fold = sum(cost.output for cost in shared)
    fit_memory = max(cost.peak - cost.output for cost in costs)
    held = limits.held()
    workers = min(max((limits.ceiling - held - fold) // fit_memory, 1), limits.workers)
    overlap = min(folds, workers)
    if len(shared) == 1:  # without shared steps, only one fold ends as the next begins
        overlap = min(overlap, 2)
    memory = min(budget_for(held + overlap * fold + workers * fit_memory), limits.memory)
    runs = [1, *search.distinct_stages()]
    seconds = fits * fit.seconds + folds * sum(
        count * cost.seconds for count, cost in zip(runs, shared, strict=True)
    )
    seconds /= min(workers, machine.cores)
    return SearchPlan(fits, workers, fold, fit_memory, memory, seconds)


def _costs(search: CrossValidation, machine: Machine) -> list[Cost]:
    def hear(news: object) -> None:
        if isinstance(news, Finished) and news.lost:
            raise lost_error([news.lost], "Leave out this candidate")
        if isinstance(news, Finished) and news.fit.error:
            raise InputError(f"The trial fit failed:\n{news.fit.error}")

    costs: list[Cost] = []
    trial = replace(search, splits=search.splits.first(), only=[0], costs=costs)
    trial(replace(machine, report=hear))
    return costs
