"""Keras callbacks. They run on rank 0, between epochs, and what they decide holds for all."""

from collections.abc import Sequence
from numbers import Real

from leanfeed._errors import InputError
from leanfeed._training.distributed.group import WorkerGroup
from leanfeed._training.fitting.messages import Record
from leanfeed._training.learners.base import Learner


def is_keras_callback(callback: object) -> bool:
    return hasattr(callback, "on_epoch_end") and hasattr(callback, "set_model")


class KerasHooks:
    def __init__(self, callbacks: Sequence[object], learner: Learner, group: WorkerGroup) -> None:
        if callbacks and not hasattr(learner.model, "compiled"):
            raise InputError("Keras callbacks need a Keras model. Pass functions of the record.")
        self._any = bool(callbacks)
        self._callbacks = [] if group.rank else callbacks
        self._learner = learner
        self._group = group

    def begin(self, epochs: int, steps: int) -> None:
        self._call("set_params", {"epochs": epochs, "steps": steps, "verbose": 0})
        self._call("set_model", self._learner.model)
        self._call("on_train_begin", {})

    def begin_epoch(self, epoch: int) -> None:
        self._call("on_epoch_begin", epoch, {})
        self._spread_learning_rate()

    def end_epoch(self, record: Record) -> bool:
        """Whether a callback has asked to stop."""
        logs = {name: value for name, value in record.items() if isinstance(value, Real)}
        self._call("on_epoch_end", record["epoch"], logs)
        self._spread_learning_rate()
        stop = bool(getattr(self._learner.model, "stop_training", False))
        return self._any and self._group.broadcast(stop)

    def end(self) -> None:
        self._call("on_train_end", {})

    def _spread_learning_rate(self) -> None:
        if self._any:
            mine = self._learner.learning_rate()
            if (rate := self._group.broadcast(mine)) != mine:
                self._learner.model.optimizer.learning_rate = rate

    def _call(self, hook: str, *arguments: object) -> None:
        for callback in self._callbacks:
            getattr(callback, hook)(*arguments)
