"""Who is asking for batches, and where that trainer stands.

Lightning and Hugging Face's Trainer tell the dataset behind a loader nothing when they resume,
and Accelerate doesn't say that it shares batches out. But they are on the stack when they ask.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from leanfeed._errors import InputError

_SHARERS = ("DataLoaderDispatcher", "DataLoaderShard", "IterableDatasetShard")
_LIGHTNING = ("lightning.pytorch.loops.", "pytorch_lightning.loops.")


@dataclass(frozen=True)
class Standing:
    """The epoch that a trainer is in, and the step at which it expects the next batch."""

    trainer: str
    epoch: int
    step: int = 0
    has_other_loaders: bool = False


def standing() -> Standing | None:
    """That of the training loop that is asking. A validation loop has none."""
    for module, frame in _callers():
        name = frame.f_code.co_name
        if module.startswith(_LIGHTNING):
            if module.endswith(("evaluation_loop", "prediction_loop")):
                return None
            if module.endswith("fit_loop"):
                return _in_lightning(frame.f_locals["self"])
        elif module == "transformers.trainer":
            if name in ("evaluation_loop", "evaluate", "predict"):
                return None
            if name in ("_run_epoch", "_inner_training_loop") and "epoch" in frame.f_locals:
                return Standing("Trainer", frame.f_locals["epoch"])  # it skips batches by itself
    return None


def is_under_lightning() -> bool:
    return any(module.startswith(_LIGHTNING) for module, _ in _callers())


def accelerates_ranks() -> int:
    """Among how many processes Accelerate shares out what is asked for. 0 if it isn't asking."""
    for module, frame in _callers():
        asker = frame.f_locals.get("self") if module == "accelerate.data_loader" else None
        if type(asker).__name__ in _SHARERS:
            return int(sys.modules["accelerate"].PartialState().num_processes)
    return 0


def shared_out_twice(ranks: int) -> InputError:
    return InputError(
        f"This feed has one rank's rows, and Accelerate is about to share them out among {ranks} "
        "processes again, which would leave most rows out.\nLoop over feed.torch() without "
        "preparing it, or give Hugging Face's Trainer feed.transformers()."
    )


def _in_lightning(loop: Any) -> Standing:
    epochs = loop.epoch_progress.current
    batches = loop.epoch_loop.batch_progress
    epoch = epochs.processed
    step = batches.current.processed if epochs.ready > epoch else 0
    if step and batches.is_last_batch:  # a checkpoint from an epoch's last step
        epoch += 1
        step = 0
    loaders = loop._combined_loader
    return Standing("Lightning", epoch, step, loaders is not None and len(loaders.flattened) > 1)


def _callers() -> Iterator[tuple[str, FrameType]]:
    frame = sys._getframe().f_back
    while frame is not None:
        yield str(frame.f_globals.get("__name__")), frame
        frame = frame.f_back
