"""What an encoder does to `y` and `weight`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from leanfeed._columns import type_of
from leanfeed._columns.lists import HotColumns
from leanfeed._data.encoder.rules import Label, Learned
from leanfeed._errors import InputError
from leanfeed._schema import Array, Batch, Field, Schema, Strings

_FLOAT = np.dtype(np.float32)


class Relabel:
    """Gives classes the codes that they had when fitted, and makes one-hot labels and weights."""

    def __init__(self, learned: Learned, label: Label, classes: Sequence[str] | None) -> None:
        self._onehot = learned.onehot_label
        self._balance = learned.balance
        self._count = len(label.classes)
        self._weights = np.array([*label.weights, 0], _FLOAT)
        self._numbers = None if label.is_coded else np.array(label.classes)
        self._classes = list(dict.fromkeys([*label.classes, *(classes or ())]))  # new ones go last
        code_of = {name: code for code, name in enumerate(self._classes)}
        self._codes = None if classes is None else np.array([*map(code_of.get, classes), -1])
        self._mismatch = label.is_coded == (classes is None)

    @classmethod
    def of(cls, learned: Learned, classes: Sequence[str] | None) -> "Relabel | None":
        """`None` if there is nothing to do."""
        label = learned.label
        if label is None:
            return None
        differs = label.is_coded and classes is not None and list(classes) != list(label.classes)
        needed = differs or learned.onehot_label or learned.balance
        return cls(learned, label, classes) if needed else None

    def __call__(self, batch: Batch) -> Batch:
        if self._mismatch:
            raise InputError(
                "The label holds words in one of this data and the data that the encoder was "
                "fitted on, and numbers in the other.\nPack both alike, with like=."
            )
        if self._codes is not None and batch["y"].dtype.kind == "f":
            batch["y"] = HotColumns(self._codes[:-1], len(self._classes))(batch["y"])
        elif self._codes is not None:
            batch["y"] = self._codes[np.minimum(batch["y"], len(self._codes) - 1)]
        if not (self._onehot or self._balance):
            return batch
        index = self._index(np.asarray(batch["y"]))
        if self._balance:
            batch["weight"] = self._weights[index] * np.asarray(batch.get("weight", 1), _FLOAT)
        if self._onehot:
            batch["y"] = (index[..., None] == np.arange(self._count)).astype(_FLOAT)
        return batch

    def _index(self, labels: Array) -> Array:
        """Each label's place among the fitted classes, or -1 if it is missing or new."""
        if self._numbers is None:
            return np.where(labels < self._count, labels, -1)
        index = np.searchsorted(self._numbers, labels).clip(max=self._count - 1)
        return np.where(self._numbers[index] == labels, index, -1)

    def schema(self, before: Schema) -> Schema:
        fields = dict(before.fields)
        columns = list(before.columns)
        if self._codes is not None:
            values = Strings.of(map(str, self._classes))
            columns = [replace(it, values=values) if it.field == "y" else it for it in columns]
            for column in (it for it in columns if it.field == "y"):
                fields["y"] = type_of(column, before).field_for(fields["y"])
        if self._balance:
            fields["weight"] = Field(_FLOAT, fields["y"].shape)
        if self._onehot:
            fields["y"] = Field(_FLOAT, (*fields["y"].shape, self._count))
            columns = [column for column in columns if column.field != "y"]
        return Schema(fields, tuple(columns))
