"""A Keras model with a `train_step` of its own, which only Keras can run."""

from collections.abc import Callable, Sequence

import keras
import numpy as np

from leanfeed._errors import InputError
from leanfeed._schema import Batch
from leanfeed._training.learners.base import Scores, Tallies, check_finite
from leanfeed._training.learners.keras import KerasLearner


class OwnStepLearner(KerasLearner):
    """The scores are the means, by rows, of what its steps return."""

    def prepare(self, sample: Callable[[], Batch], shares_gradients: bool) -> None:
        if shares_gradients or self._options.accumulate > 1:
            raise InputError(
                f"{type(self.model).__name__} has a train_step of its own, which can't be split "
                "among workers or batches. Override compute_loss instead, use one worker, or run "
                "your own loop with lf.launch."
            )
        self._sums: Tallies = {}
        self._build(sample())

    def step(self, batches: Sequence[Batch]) -> None:
        for batch in batches:
            check_finite(self._run(self.model.train_on_batch, batch).get("loss", 0.0))

    def evaluate(self, batch: Batch) -> None:
        self._run(self.model.test_on_batch, batch)

    def take_tallies(self) -> Tallies:
        taken, self._sums = self._sums, {}
        return taken

    def scores(self, tallies: Tallies) -> Scores:
        return {name: float(total / count) for name, (total, count) in tallies.items()}

    def _run(self, step: Callable[..., dict[str, float]], batch: Batch) -> dict[str, float]:
        x, y, weight = self._arguments(batch)
        if weight is not None and (weight == 1).all():
            weight = None  # such a step often unpacks just x and y
        self.model.reset_metrics()
        logs = step(x, y, weight, return_dict=True)
        rows = len(keras.tree.flatten(x)[0])
        for name, value in logs.items():
            self._sums[name] = self._sums.get(name, 0) + np.array([np.mean(value) * rows, rows])
        return logs
