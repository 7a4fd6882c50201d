"""A batch as the arguments of a Hugging Face model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leanfeed._errors import InputError, quote, suggest
from leanfeed._feeding import Padding
from leanfeed._schema import Array, Batch

IGNORED = -100

_PASSED_ON = ("token_type_ids",)


@dataclass(frozen=True)
class ModelInputs:
    """Called with a batch. Several `inputs` lend their names: chosen_input_ids, and so on."""

    inputs: Sequence[str]
    label: str | None
    """With None, each input's own next tokens."""
    left: Sequence[str]
    """The inputs that are padded on the left."""

    @classmethod
    def of(
        cls, sample: Batch, inputs: str | Sequence[str] | None, label: str | None, padding: Padding
    ) -> "ModelInputs":
        if any(it.time_major for it in padding.each):
            raise InputError("Hugging Face's models take rows first, so leave time_major out.")
        sequences = [name for name in sample if _holds_ids(sample, name)]
        if label is None:
            label = next((name for name in ("labels", "y") if name in sample), None)
        if inputs is None:
            inputs = _default_inputs([name for name in sequences if name != label], sample)
        names = [inputs] if isinstance(inputs, str) else list(inputs)
        for name in names:
            if name not in sequences:
                raise InputError(
                    f"inputs={quote(name)} is no field of ids. {suggest(name, sequences)}"
                )
        if label is not None and label not in sample:
            raise InputError(f"Batches have no field {quote(label)}. {suggest(label, sample)}")
        is_packed = f"{names[0]}_segments" in sample
        if is_packed and label is not None and not _is_aligned(sample, names[0], label):
            raise InputError(
                f"Packed rows need a label for each token, and {quote(label)} has none.\nLeave "
                f"pack_length out, or pass label={quote(names[0])} to predict the next tokens."
            )
        left = [name for name in names if padding.of(name).pad_side == "left"]
        return cls(names, None if label in names else label, left)

    def __call__(self, batch: Batch) -> Batch:
        real = real_rows(batch)
        made: Batch = {}
        for name in self.inputs:
            prefix = f"{name}_" if len(self.inputs) > 1 else ""
            made |= {prefix + key: it for key, it in self._arguments(batch, name, real).items()}
        if f"{self.inputs[0]}_positions" in batch:
            # With a cache, which is the default, packed sequences would attend to each other.
            made["use_cache"] = np.array(False)
        return made | {name: batch[name].astype(np.int64) for name in _PASSED_ON if name in batch}

    def _arguments(self, batch: Batch, name: str, real: int | None) -> Batch:
        ids = batch[name].astype(np.int64, copy=False)
        mask = _mask_of(batch, name)
        made = {"input_ids": ids}
        label = self.label or name
        labels = batch[label]
        labels = labels.astype(np.int64 if labels.dtype.kind in "biu" else np.float32)
        if _holds_ids(batch, label):
            labels[~batch.get(f"{label}_answers", _mask_of(batch, label))] = IGNORED
        elif labels.dtype.kind == "i":
            labels[labels < 0] = IGNORED  # a missing class
        if f"{name}_positions" in batch:
            made["position_ids"] = batch[f"{name}_positions"].astype(np.int64)
            labels[made["position_ids"] == 0] = (
                IGNORED  # no sequence foretells the next one's start
            )
        else:
            made["attention_mask"] = mask.astype(np.int64)
            if name in self.left and self.label in (None, "labels"):
                labels[(mask.cumsum(axis=1) == 1) & mask] = IGNORED  # nor does padding
                made["position_ids"] = np.maximum(mask.cumsum(axis=1) - 1, 0)
        made["labels"] = labels
        if real is not None and labels.dtype.kind == "i":
            labels[real:] = IGNORED
        elif real is not None and real < len(labels):
            if not real:
                raise InputError(
                    "The last step has fewer rows than there are ranks, and no label can tell a "
                    "regression to ignore a row.\nPass drop_last=True, or another batch_size."
                )
            made = {key: values[:real] for key, values in made.items()}
        return made


def real_rows(batch: Batch) -> int | None:
    """How many rows come before the filler, in a feed that has ranks."""
    if "row" in batch:
        marks = batch["row"] >= 0
    elif "weight" in batch:
        marks = batch["weight"] != 0
    else:
        return None
    return int(np.flatnonzero(marks.reshape(len(marks), -1).any(axis=1)).max(initial=-1)) + 1


def _holds_ids(batch: Batch, name: str) -> bool:
    values = batch[name]
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "iu" or values.ndim != 2:
        return False
    is_companion = name.endswith(("_segments", "_positions")) or name in (
        *_PASSED_ON,
        "attention_mask",
    )
    return not is_companion and (f"{name}_mask" in batch or name in ("input_ids", "labels"))


def _mask_of(batch: Batch, name: str) -> Array:
    mask = batch.get(f"{name}_mask", np.ones(batch[name].shape, np.bool_))
    if name == "input_ids" and "attention_mask" in batch:  # the source had padding of its own
        mask = mask & (batch["attention_mask"] > 0)
    return mask  # type: ignore[no-any-return]


def _is_aligned(batch: Batch, name: str, other: str) -> bool:
    return np.array_equal(batch[f"{name}_segments"], batch.get(f"{other}_segments", ()))


def _default_inputs(names: list[str], sample: Batch) -> list[str]:
    chats = [name for name in names if f"{name}_answers" in sample]
    if "input_ids" in names:
        return ["input_ids"]
    if chats or len(names) == 1:
        return chats or names
    if not names:
        raise InputError("These batches have no token ids. Pack the text with tokenize=.")
    raise InputError(
        f"Say which of {names} the model takes, as in transformers(inputs={quote(names[0])}, "
        f"label={quote(names[1])})."
    )
