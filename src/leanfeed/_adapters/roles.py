"""Which fields of a batch are a Keras model's inputs, label and weight."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from leanfeed._errors import InputError, quote, suggest
from leanfeed._schema import Array, Batch

Names = str | Sequence[str] | None
Arguments = tuple[Array | Batch, ...]
"""`(x,)`, `(x, y)` or `(x, y, weight)`."""


@dataclass(frozen=True)
class Roles:
    """Called with a batch, gives the model's arguments."""

    inputs: str | Sequence[str]
    label: Names
    weight: str | None

    @classmethod
    def of(cls, sample: Batch, inputs: Names, label: Names, weight: str | None) -> "Roles":
        """Check the names against a batch. The default label and weight needn't be there."""
        label = None if label == "y" and "y" not in sample else label
        weight = None if weight == "weight" and "weight" not in sample else weight
        for name in (*_listed(inputs), *_listed(label), *_listed(weight)):
            if name not in sample:
                raise InputError(f"Batches have no field {quote(name)}. {suggest(name, sample)}")
        taken = {"y", "weight", "row", *_listed(label), *_listed(weight)}
        return cls(inputs or _only_input(sample, taken), label, weight)

    @property
    def names(self) -> list[str]:
        return [*_listed(self.inputs), *_listed(self.label)]

    def __call__(self, batch: Batch) -> Arguments:
        chosen = [self.inputs, self.label, self.weight]
        return tuple(
            _numeric(batch[names])
            if isinstance(names, str)
            else {n: _numeric(batch[n]) for n in _listed(names)}
            for names in takewhile(bool, chosen)
        )


def _listed(names: Names) -> Sequence[str]:
    return [names] if isinstance(names, str) else names or []


def _only_input(sample: Batch, taken: set[str]) -> str:
    masks = {f"{name}_mask" for name in sample}
    names = [name for name in sample if name not in taken | masks]
    numeric = [name for name in names if sample[name].dtype.kind in "biufc"]
    if len(numeric or names) == 1:
        return (numeric or names)[0]
    message = (
        f"Say which fields the model takes: inputs=<name> for one array, or inputs={names!r} for "
        "a dict of them."
    )
    if "categories" in names:
        message += " Or map the data through lf.Encoder, which makes one x."
    raise InputError(message)


def _numeric(values: Array) -> Array:
    """Frameworks have no type for times."""
    return values.view(np.int64) if values.dtype.kind in "Mm" else values
