"""A view as boosting reads it: the same blocks of rows in every pass, and their labels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from leanfeed._columns import type_of
from leanfeed._data.floats import as_floats
from leanfeed._data.labels import class_names, label_shape
from leanfeed._data.matrices.features import Feature, Features
from leanfeed._errors import InputError, quote
from leanfeed._feeding import Passes
from leanfeed._order import Ints
from leanfeed._schema import Array, Batch, Strings
from leanfeed._system import MB
from leanfeed._views.filtering import warn_of_freezing
from leanfeed._views.keys import column_to_split_by, keys_of
from leanfeed._views.names import find
from leanfeed._views.view import View

_BLOCK_CELLS = 1 << 18
_MOST_BLOCK_ROWS = 1 << 15
_PAGE_BLOCKS = 8  # XGBoost's bins depend on the pages, so their size must not on the budget
_READ_AHEAD = 2 * MB
_USUAL_GROUP = "qid"


@dataclass(frozen=True)
class Columns:
    """What a validation matrix takes over from the training matrix."""

    features: list[Feature]
    classes: Strings | None
    group: str | None


class Targets(NamedTuple):
    labels: Array | None
    weights: Array | None


class Table:
    def __init__(self, view: View, columns: Columns) -> None:
        self.view = view
        self.columns = columns
        self.features = Features.like(view.schema, columns.features)
        self.width = len(columns.features)
        self.block_rows = min(max(_BLOCK_CELLS // self.width, 1), _MOST_BLOCK_ROWS)
        self.page_rows = min(_PAGE_BLOCKS * self.block_rows, len(view))
        self._least_by_fields: dict[tuple[str, ...], int] = {}

    @classmethod
    def of(cls, view: View, group: str | None, like: Columns | None = None) -> "Table":
        """`group` names the queries of a ranking. By default that is an exact id called qid."""
        if not len(view):
            raise InputError("There are no rows to make a matrix of.")
        warn_of_freezing(view, "making a matrix of it")
        schema = view.schema
        if like is not None:
            return cls(view, Columns(like.features, like.classes, group or like.group))
        if group is None and _USUAL_GROUP in schema.fields:
            group = _USUAL_GROUP
        features = Features.of(view, without=[group] if group else [])
        return cls(view, Columns(features.columns, class_names(schema), group))

    def __len__(self) -> int:
        return len(self.view)

    @property
    def reading_bytes(self) -> int:
        return self._least_to_read(self.features.fields) + _READ_AHEAD

    def blocks(self) -> Iterator[Array]:
        return map(self.features.matrix, self.batches(self.features.fields))

    def pages(self) -> Iterator[Array]:
        """Several blocks at a time, by column, in float32. Each is written over by the next."""
        page = np.empty((self.page_rows, self.width), np.float32, "F")
        filled = 0
        for block in self.blocks():
            page[filled : filled + len(block)] = block
            filled += len(block)
            if filled == len(page):
                yield page
                filled = 0
        if filled:
            yield page[:filled]

    def targets(self) -> Targets:
        """A label of words has the codes of the training matrix."""
        schema = self.view.schema
        has_label = "y" in schema.fields
        shape = label_shape(schema)
        if has_label and (shape is None or None in shape):
            raise InputError("Trees need a label of numbers or classes, of one shape in all rows.")
        names = [name for name in ("y", "weight") if name in schema.fields]
        shapes = {"y": tuple(size or 0 for size in shape or ()), "weight": ()}
        read = {name: np.empty((len(self), *shapes[name]), np.float32) for name in names}
        gap = type_of(find(schema, "y"), schema).gap if has_label else None
        for number, batch in enumerate(self.batches(names) if names else ()):
            rows = slice(number * self.block_rows, (number + 1) * self.block_rows)
            for name in names:
                read[name][rows] = as_floats(batch[name], gap if name == "y" else None)
        labels = read.get("y")
        if labels is not None:
            labels = self._checked(labels[:, 0] if labels.shape[1:] == (1,) else labels)
        return Targets(labels, read.get("weight"))

    def group_sizes(self) -> Ints | None:
        """The rows of each query, in order."""
        if (name := self.columns.group) is None:
            return None
        starts = []
        keys = []
        done = 0
        last = None
        for piece in keys_of(column_to_split_by(self.view, name), name):
            is_first = np.append(last is None or piece[0] != last, piece[1:] != piece[:-1])
            starts.append(done + np.flatnonzero(is_first))
            keys.append(piece[is_first])
            done += len(piece)
            last = piece[-1]
        if len(np.unique(runs := np.concatenate(keys))) < len(runs):
            raise InputError(
                f"The rows of a value of {quote(name)} lie apart, and a ranking needs each query's "
                f"together.\nCall sort({quote(name)}) first."
            )
        sizes: Ints = np.diff(np.concatenate(starts), append=done).astype(np.int64)
        return sizes

    def _checked(self, labels: Array) -> Array:
        if missing := int(np.count_nonzero(~np.isfinite(labels))):
            is_coded = class_names(self.view.schema) is not None
            keep = 'c["y"] >= 0' if is_coded else 'np.isfinite(c["y"])'
            raise InputError(
                f"{missing:,} labels are missing or infinite, which trees can't learn from.\n"
                f"Leave those rows out, as with where(lambda c: {keep})."
            )
        own = class_names(self.view.schema)
        wanted = self.columns.classes
        if own == wanted or (own is not None and wanted is not None and labels.ndim > 1):
            return labels
        if own is None or wanted is None:
            raise InputError(
                "The label holds words in one of this data and the training data, and numbers in "
                "the other.\nPack both alike, with like=."
            )
        recoded = Feature("y", wanted).places_of(own).astype(np.float32)[labels.astype(np.intp)]
        if np.isnan(recoded).any():
            new = own[int(labels[np.isnan(recoded).argmax()])]
            raise InputError(
                f"The label has the class {quote(new)}, which the training data lacks.\n"
                "Leave those rows out with where."
            )
        return recoded

    def batches(self, fields: list[str]) -> Iterator[Batch]:
        memory = self._least_to_read(fields) + _READ_AHEAD
        return iter(self._passes(fields, memory))

    def _least_to_read(self, fields: list[str]) -> int:
        key = tuple(fields)
        if key not in self._least_by_fields:
            self._least_by_fields[key] = self._passes(fields, None).enough()
        return self._least_by_fields[key]

    def _passes(self, fields: list[str], memory: int | None) -> Passes:
        return self.view.select(fields).passes(min(self.block_rows, len(self)), memory)
