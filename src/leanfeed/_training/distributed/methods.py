"""How workers combine what they learn."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from leanfeed._errors import InputError, quote, suggest, whole_number
from leanfeed._schema import Batch
from leanfeed._training.distributed.centre import Centre
from leanfeed._training.distributed.group import WorkerGroup
from leanfeed._training.distributed.rules import RULES, Eamsgd, Rule
from leanfeed._training.learners.base import Learner


class Method:
    """Takes steps in rounds. A round ends in `settle`, at each checkpoint and each epoch's end.

    As it stands here, each worker trains a model of its own.
    """

    def __init__(self, learner: Learner, group: WorkerGroup) -> None:
        self._learner = learner
        self._group = group

    def step(self, batches: Sequence[Batch], rows: int) -> None:
        """Learn from this worker's parts of a step's batches: those in which it has rows."""
        if batches:
            self._learner.step(batches)

    def settle(self) -> None:
        """Wait for all workers, and leave the model as it stands in each one's learner."""


class Sync(Method):
    """Every step takes the gradient of the whole batch."""

    def step(self, batches: Sequence[Batch], rows: int) -> None:
        if self._group.world_size == 1:
            super().step(batches, rows)
        else:
            gradient = self._learner.gradient(batches)
            self._group.sum(gradient)
            self._learner.apply(gradient)


class Average(Method):
    """Every `window` steps, weights become their mean, in which a worker counts by its rows."""

    def __init__(self, learner: Learner, group: WorkerGroup, window: int | None = None) -> None:
        super().__init__(learner, group)
        self._window = window
        self._steps = self._rows = 0

    def step(self, batches: Sequence[Batch], rows: int) -> None:
        super().step(batches, rows)
        self._steps += 1
        self._rows += rows
        if self._steps == self._window:
            self.settle()

    def settle(self) -> None:
        if self._steps:
            self._learner.set_vector(self._group.mean(self._learner.vector(), self._rows))
        self._steps = self._rows = 0


class Asynchronous(Method):
    """Workers go at their own pace, and meet the centre by a rule."""

    def __init__(self, learner: Learner, group: WorkerGroup, rule: Rule) -> None:
        super().__init__(learner, group)
        self._rule = rule
        self._centre: Centre | None = None
        self._pulled = learner.vector()
        self._own: np.ndarray | None = None  # set aside while the learner holds the centre
        self._velocity: np.ndarray | float = 0.0
        self._steps = 0

    def step(self, batches: Sequence[Batch], rows: int) -> None:
        centre = self._centre or self._begin_round()
        if not batches:
            return
        if isinstance(self._rule, Eamsgd):
            before = self._learner.vector()
            self._learner.set_vector(before + self._rule.momentum * self._velocity)
            self._learner.step(batches)
            self._velocity = self._learner.vector() - before
        else:
            self._learner.step(batches)
        self._steps += 1
        if self._steps == self._rule.window:
            self._exchange(centre)

    def settle(self) -> None:
        if self._centre is None:
            return
        if self._steps:
            self._exchange(self._centre)
        self._own = None if self._rule.follows_centre else self._learner.vector()
        self._learner.set_vector(self._centre.close())
        self._centre = None

    def _begin_round(self) -> Centre:
        self._pulled = self._learner.vector()
        self._centre = Centre(self._rule, self._pulled, self._group)
        if self._own is not None:
            self._learner.set_vector(self._own)
        return self._centre

    def _exchange(self, centre: Centre) -> None:
        self._pulled = centre.exchange(self._rule.offer(self._learner.vector(), self._pulled))
        self._learner.set_vector(self._pulled)
        self._steps = 0


_METHODS: dict[str, type[Method]] = {"sync": Sync, "average": Average, "ensemble": Method}


def choose_method(name: str, **options: Any) -> Callable[[Learner, WorkerGroup], Method]:
    """Check a method's name and those of its options that were given."""
    names = [*_METHODS, *RULES]
    if name not in names:
        raise InputError(f"There is no method {quote(name)}. {suggest(name, names)}")
    given = {option: value for option, value in options.items() if value is not None}
    for option, value in given.items():
        if option not in _options_of(name):
            takers = ", ".join(quote(other) for other in names if option in _options_of(other))
            raise InputError(f"method={quote(name)} takes no {option}. These do: {takers}.")
        if option == "window":
            whole_number(option, value, 1)
        elif not (isinstance(value, Real) and 0 <= float(value) <= 1):
            raise InputError(f"{option} must be a number from 0 to 1, not {value!r}.")
    if name in RULES:
        return partial(Asynchronous, rule=RULES[name](**given))
    return partial(_METHODS[name], **given)


def _options_of(name: str) -> list[str]:
    if name in RULES:
        return [field.name for field in dataclasses.fields(RULES[name])]
    return ["window"] if _METHODS[name] is Average else []
