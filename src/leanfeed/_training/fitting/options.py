"""The options of `fit`. They are declared here, and described in its docstring."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from os import PathLike
from typing import Any, Self

from leanfeed._data import Dataset
from leanfeed._errors import InputError, quote, suggest, whole_number
from leanfeed._system import Size
from leanfeed._training.distributed.group import WorkerGroup
from leanfeed._training.distributed.launching import parse_worker_memory
from leanfeed._training.distributed.methods import Method, choose_method
from leanfeed._training.feeds import Batching, training_feed, validation_options
from leanfeed._training.fitting.hooks import is_keras_callback
from leanfeed._training.fitting.messages import Position, Record
from leanfeed._training.fitting.stopping import Stopping, choose_stopping
from leanfeed._training.learners.base import Learner, Measure, Model, ModelOptions, no_label

_LEAST = {"workers": 1, "restarts": 0, "checkpoint_every": 1, "accumulate": 1, "seed": 0}


class UnknownOption(InputError, TypeError):
    """To be caught as Python's own error for that, too."""


@dataclass(frozen=True)
class FitOptions(ModelOptions):
    """One call of `fit`. A new field here is a new argument there, and reaches every worker."""

    build: Callable[[], Model]
    train: Dataset
    _: KW_ONLY
    valid: Dataset | None = None
    epochs: int | None = None
    steps: int | None = None
    validate_every: int | None = None
    batch_size: int | None = None
    workers: int = 1
    cluster: object = None
    method: str = "sync"
    worker_memory: Size | None = None
    checkpoint: str | PathLike[str] | None = None
    seed: int = 0
    schedule: Callable[[float], float] | None = None
    callbacks: Sequence[Any] = ()
    patience: int | None = None
    monitor: str | None = None
    maximize: bool | None = None
    window: int | None = None
    elasticity: float | None = None
    momentum: float | None = None
    checkpoint_every: int = 1000
    restarts: int = 2
    timeout: float | None = 600
    worker_threads: int | None = None
    progress: bool | None = None
    watch: bool = False
    group: str | None = None
    feed_workers: int | None = None
    feed_options: Batching = field(default_factory=dict)

    @property
    def is_ensemble(self) -> bool:
        return self.method == "ensemble"

    @property
    def batching(self) -> Batching:
        own = {"batch_size": self.batch_size, "seed": self.seed, "workers": self.feed_workers}
        return {**own, **self.feed_options}

    @property
    def has_keras_callbacks(self) -> bool:
        return any(map(is_keras_callback, self.callbacks))

    def is_over(self, position: Position) -> bool:
        has_all_epochs = self.epochs is not None and position.epoch >= self.epochs
        return has_all_epochs or (self.steps is not None and position.updates >= self.steps)

    @property
    def record_callbacks(self) -> list[Callable[[Record], object]]:
        """Those that the driver calls. The others are Keras's, and run in a worker."""
        return [callback for callback in self.callbacks if not is_keras_callback(callback)]

    def chosen_method(self) -> Callable[[Learner, WorkerGroup], Method]:
        return choose_method(
            self.method, window=self.window, elasticity=self.elasticity, momentum=self.momentum
        )

    def stopping(self) -> Stopping | None:
        return choose_stopping(self.patience, self.monitor, self.maximize, self.valid is not None)

    def for_workers(self) -> Self:
        """Without what only the driver can use, and may not be able to send."""
        return dataclasses.replace(
            self,
            cluster=None,
            callbacks=list(filter(is_keras_callback, self.callbacks)),
            worker_memory=parse_worker_memory(self.worker_memory),  # "25%" is of this machine
        )

    def check(self) -> None:
        """Refuse what can be known to be wrong before any worker starts."""
        if self.epochs is None and self.steps is None:
            raise InputError(
                "A neural network needs epochs=, the most passes over the rows, or steps=."
            )
        if self.group is not None:
            raise InputError("group= names the queries of XGBoost's and LightGBM's rankers.")
        for name, least in _LEAST.items():
            whole_number(name, getattr(self, name), least)
        for name in ("epochs", "steps", "validate_every"):
            if getattr(self, name) is not None:
                whole_number(name, getattr(self, name), 1)
        if self.clip is not None and not (isinstance(self.clip, Real) and self.clip > 0):
            raise InputError(
                f"clip must be a gradient's greatest norm, above 0, not {self.clip!r}."
            )
        if self.schedule and self.scheduler:
            raise InputError("schedule= and scheduler= would both set the rate. Pass one of them.")
        self.half_type  # noqa: B018 (which checks `precision`)
        parse_worker_memory(self.worker_memory)
        self.chosen_method()
        self._check_functions()
        for name in ("rank", "world_size", "epoch"):
            if name in self.feed_options:
                raise InputError(f"fit sets {name} for each feed itself. Leave it out.")
        known = inspect.signature(Dataset.batches).parameters
        for name in self.feed_options.keys() - known.keys():
            raise UnknownOption(
                f"fit has no option {quote(name)}. {suggest(name, [*SIGNATURE.parameters, *known])}"
            )
        self._check_data("train", self.train, self.batching)
        if self.valid is not None:
            self._check_data("valid", self.valid, validation_options(self.batching))
        self.stopping()

    def check_build(self) -> None:
        is_model = any(hasattr(self.build, it) for it in ("parameters", "compiled", "get_params"))
        if is_model and not isinstance(self.build, type):
            raise InputError("build must be a function that makes the model, not the model itself.")
        if not callable(self.build):
            raise InputError(f"build must be a function, not a {type(self.build).__name__}.")

    def check_labelled(self, name: str, data: Dataset) -> None:
        _check_dataset(name, data)
        if "y" not in data.fields:
            raise no_label(name, data.fields)

    def _check_functions(self) -> None:
        metrics = self.metrics or {}
        if not isinstance(metrics, Mapping):
            raise InputError('metrics must be a dict of functions, such as {"accuracy": accuracy}.')
        optional = {
            "loss": self.loss,
            "optimizer": self.optimizer,
            "schedule": self.schedule,
            "scheduler": self.scheduler,
        }
        given: list[tuple[str, object]] = [
            (name, function) for name, function in optional.items() if function is not None
        ]
        given += [("Each metric", function) for function in metrics.values()]
        given += [("A callback", function) for function in self.record_callbacks]
        for name, function in given:
            if not callable(function):
                raise InputError(f"{name} must be a function, not a {type(function).__name__}.")
        if self.loss is None and (self.optimizer or metrics):
            raise InputError(
                "optimizer= and metrics= go with loss=, for a PyTorch module. "
                "A Keras model brings all three from model.compile()."
            )

    def _check_data(self, name: str, data: Dataset, batching: Batching) -> None:
        _check_dataset(name, data)
        if not len(training_feed(data, batching, 0, self.workers)):
            raise InputError(f"{name} gives no batches: it has {len(data):,} rows.")
        needs_y = self.label == "y" and (self.loss is None or _reads_y(self.loss))
        view = data._view  # what the user's own maps return is left to the workers
        if needs_y and not view.untried and "y" not in view.schema.fields:
            raise no_label(name, view.schema.fields)


def _check_dataset(name: str, data: object) -> None:
    if not isinstance(data, Dataset):
        raise InputError(f"{name} must be a Dataset, from lf.pack, not a {type(data).__name__}.")


def _reads_y(loss: Measure) -> bool:
    """Whether a loss plainly asks for the label. If it hides that, its first step will tell."""
    return "y" in getattr(getattr(loss, "__code__", None), "co_consts", ())


def _signature() -> inspect.Signature:
    *named, rest = inspect.signature(FitOptions).parameters.values()
    return inspect.Signature([*named, inspect.Parameter(rest.name, rest.VAR_KEYWORD)])


SIGNATURE = _signature()
"""The fields as arguments, of which `feed_options` takes all that have no field of their own."""
