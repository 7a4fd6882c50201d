"""Keras's training, validation and prediction, recognised without a change to the script."""

from __future__ import annotations

import dis
import itertools
import types
from functools import partial
from typing import TYPE_CHECKING, Any

from . import hooks

if TYPE_CHECKING:
    from .frames import Stacks

_PHASES = {"train": "training", "test": "validation", "predict": "prediction"}
_TF_INFINITE_CARDINALITY = -1


class KerasPasses:
    """Follows the calls that Keras makes to its callbacks."""

    def __init__(self) -> None:
        self._callbacks: dict[str, Any] = {"on_epoch_begin": self._epoch_begins}
        for mode, phase in _PHASES.items():
            self._callbacks[f"on_{mode}_batch_begin"] = partial(self._step_begins, phase)
        for end in ("on_epoch_end", "on_test_begin", "on_test_end", "on_predict_end"):
            self._callbacks[end] = self._pass_ends
        self.forget()

    def attach(self) -> None:
        hooks.listen("keras.src.callbacks.callback_list", "CallbackList", self._callbacks)
        iterator: dict[str, Any] = {"__init__": _note_source, "__iter__": self._note_length}
        hooks.listen("keras.src.trainers.epoch_iterator", "EpochIterator", iterator)

    def forget(self) -> None:
        self._steps = self._step = 0
        self._epoch: int | None = None
        self._phase: str | None = None
        self._length: dict[str, object] = {}
        self._longest: dict[str, int] = {}

    def progress(self, stacks: Stacks) -> dict[str, Any]:
        phase = self._phase
        totals = {"steps": self._steps, "epoch": self._epoch, "keras_passes": dict(self._longest)}
        if phase is None or not _inside_keras(stacks):  # an exception ends a pass in silence
            return totals
        current = dict(self._length, phase=phase, step=self._step)
        return dict(totals, phase=phase, in_pass=True, keras=current)

    def _epoch_begins(self, callbacks: object, epoch: int, logs: object = None) -> None:
        self._epoch = int(epoch)

    def _step_begins(self, phase: str, callbacks: object, batch: int, logs: object = None) -> None:
        self._steps += 1
        self._step = batch + 1
        self._phase = phase

    def _pass_ends(self, *arguments: object, **options: object) -> None:
        if self._phase is not None:
            self._longest[self._phase] = max(self._step, self._longest.get(self._phase, 0))
            self._phase = None

    def _note_length(self, iterator: Any) -> None:
        self._length = {}
        steps = iterator.num_batches
        repeats = None if steps else getattr(iterator, "_leanfeed_repeats", None)
        self._length = {"length": steps and int(steps), "repeats": repeats}


def _note_source(iterator: Any, x: object = None, *arguments: object, **options: object) -> None:
    repeats = _why_it_never_ends(x)
    if repeats:
        iterator._leanfeed_repeats = repeats


def _why_it_never_ends(source: Any) -> str | None:
    if isinstance(source, (itertools.cycle, itertools.count)):
        return "an endless iterator"
    if isinstance(source, types.GeneratorType):
        # The compiler drops the return of a function whose loop has no way out.
        names = {instruction.opname for instruction in dis.get_instructions(source.gi_code)}
        ends = names & {"RETURN_VALUE", "RETURN_CONST"}
        return None if ends else f"the generator {source.gi_code.co_name}(), whose loop has no end"
    ancestors = {kind.__name__ for kind in type(source).__mro__}
    if "DatasetV2" in ancestors and int(source.cardinality()) == _TF_INFINITE_CARDINALITY:
        return "a tf.data.Dataset that repeats for ever"
    if "PyDataset" in ancestors and not hasattr(source, "__len__") and source.num_batches is None:
        return "a PyDataset without a length"
    return None


def _inside_keras(stacks: Stacks) -> bool:
    return any(
        frame.f_code.co_name in ("fit", "evaluate", "predict")
        and frame.f_code.co_filename.endswith("trainer.py")
        for stack in stacks.values()
        for frame in stack
    )
