"""`map`: a user's function of each batch, or one of ours that is bound to a schema."""

import copy
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, runtime_checkable

import numpy as np

from leanfeed._columns import batch_form
from leanfeed._columns.forms import COMPANIONS
from leanfeed._errors import InputError, quote
from leanfeed._feeding import Context, Leaf, ReadingList, Step
from leanfeed._schema import Array, Batch, Column, Field, Schema
from leanfeed._store import Annexed, Store, ViewFile
from leanfeed._views.comparing import Meant, meaning_of
from leanfeed._views.names import twin
from leanfeed._views.offering import coded_fields
from leanfeed._views.steps import Around, annexed
from leanfeed._views.view import Needed, Preparation, Stepped, View, row_bytes, rows_in, then
from leanfeed._views.words import Codes

Function = Callable[..., Batch]

_THREAD_BYTES = 1 << 18  # a smaller batch is encoded in less time than it takes to change threads


@runtime_checkable
class Bindable(Protocol):
    """A function of batches that wants to know whose batches they are, as an encoder does."""

    def _bind(self, schema: Schema) -> tuple[Function, Schema]:
        """The function for batches of this schema, and the schema of what it returns."""


@runtime_checkable
class FoldAware(Protocol):
    """A `Bindable` whose function also takes each row's fold, in the stores where it has them."""

    def _folds_of(self, store: Store) -> ViewFile | None: ...


@runtime_checkable
class LabelLearner(Protocol):
    """A `Bindable` that may have learned from the label."""

    @property
    def _saw_labels(self) -> bool: ...

    def _refitted(self, rows: View) -> Bindable:
        """A copy that has learned all that from these rows alone."""


def mapped(view: View, function: Function, random: bool) -> View:
    return Bound(view, function) if isinstance(function, Bindable) else Map(view, function, random)


class UsersStep(Step):
    """It holds a user's function. Lambdas and a notebook's functions must reach workers too."""

    thread_rows = 0.0

    def __getstate__(self) -> bytes:
        import cloudpickle

        return bytes(cloudpickle.dumps(self._content()))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))

    def _content(self) -> dict[str, object]:
        """A digest sees this too, since a pickle may name a function and not show its code."""
        return {name: value for name, value in vars(self).items() if name != "_codes"}


class Call(UsersStep):
    def __init__(self, function: Function, number: int | None, before: View) -> None:
        self.function = function
        self._number = number  # among a view's random maps, which mustn't share their draws
        schema = before.known.schema
        coded = tuple(column for column in schema.columns if column.values is not None)
        self._coded = Schema({it.field: schema.fields[it.field] for it in coded}, coded)
        self._may_be_moved = before.untried and bool(coded)

    def __call__(self, batch: Batch, context: Context) -> Batch:
        results = self.results(batch, context)
        return {name: _field_of(name, values, context.rows) for name, values in results.items()}

    def results(self, batch: Batch, context: Context) -> Mapping[str, Array]:
        for name in batch if self._may_be_moved else self._codes.keys() & batch.keys():
            if isinstance(batch[name], np.ndarray) and batch[name].dtype.kind == "i":
                batch[name] = Meant.of(batch[name], self._codes.get(name) or Codes(name, {}))
        if self._number is None:
            results = self.function(batch)
        else:
            seed = [context.seed, context.epoch, context.step, context.rank, self._number]
            results = self.function(batch, np.random.default_rng(seed))
        if not isinstance(results, Mapping):
            raise InputError(
                f"The function given to map returned {type(results).__name__}. "
                "It must return a dict of arrays, such as the batch that it got."
            )
        return results

    @cached_property
    def _codes(self) -> dict[str, Codes]:
        return coded_fields(self._coded)


class Map(Stepped):
    """Only a trial tells what a user's function returns, so that waits until somebody asks."""

    untried = True
    step: Call

    def __init__(self, parent: View, function: Function, random: bool) -> None:
        number = parent.traits.random_maps
        traits = replace(parent.traits, mapped=True, random_maps=number + 1 if random else number)
        super().__init__(len(parent), traits, parent)
        self._random = random
        self.step = Call(function, number if random else None, parent)

    def described(self) -> Schema:
        before = self.parents[0].schema
        trials = []
        for batch in self.parents[0].samples():
            rows = rows_in(batch)
            results = self.step.results(batch, Context(rows, seed=0, epoch=0, step=0, rank=0))
            trials.append({name: _field_of(name, it, rows) for name, it in results.items()})
        if not trials:
            return before
        fields = _fields_of(trials[0], trials[-1], before)
        kept = [it for it in before.columns if fields.get(it.field) is before.fields[it.field]]
        named = {column.field for column in kept}
        for name in [name for name in fields if name not in named]:
            kept += _copied_codes(name, results[name], before)
        return Schema(fields, tuple(kept))

    def over(self, *parents: View) -> View:
        return Map(parents[0], self.step.function, self._random)

    def preparations(self) -> tuple[Preparation, ...]:
        return (Preparation("map", self.step.function, self, skipped=self._random),)


class BoundCall(UsersStep):
    """Its results need no checking, and have a known size."""

    def __init__(self, function: Function, row_bytes: int) -> None:
        self.function = function
        self.row_bytes = 2 * row_bytes  # the result, and as much again to work in
        self.thread_rows = _THREAD_BYTES / max(row_bytes, 1)

    def __call__(self, batch: Batch, context: Context) -> Batch:
        return self.function(batch)


@dataclass(frozen=True)
class FoldedCall(Around):
    """It hands the field `key` to a `BoundCall`'s function."""

    step: BoundCall
    key: str

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["row_bytes"] = self.step.row_bytes

    def __call__(self, batch: Batch, context: Context) -> Batch:
        folds = batch.pop(self.key)
        return self.step.function(batch, folds)


class Bound(Stepped):
    step: BoundCall

    def __init__(self, parent: View, given: Bindable) -> None:
        self._given = given = copy.copy(given)  # the user may fit theirs again
        self.learner = given if isinstance(given, LabelLearner) and given._saw_labels else None
        traits = replace(parent.traits, saw_labels=True) if self.learner else parent.traits
        super().__init__(len(parent), traits, parent)
        function, self._made = given._bind(parent.schema)
        self.step = BoundCall(function, row_bytes(self._made))

    def lowered(self, read: list[ReadingList], needed: Needed) -> ReadingList:
        if not isinstance(self._given, FoldAware):
            return super().lowered(read, needed)
        key = f"folds (after {len(self.nodes)} views)"  # unlike any other's
        leaves: list[Leaf] = []
        for leaf in read[0].leaves:
            step: Step = self.step
            if file := self._given._folds_of(leaf.store):
                leaf = annexed(leaf, Annexed(leaf.store, key, file, 0), key)
                step = FoldedCall(self.step, leaf.span, key)
            leaves += then(ReadingList(read[0].positions, (leaf,)), step, needed).leaves
        return ReadingList(read[0].positions, tuple(leaves))

    def described(self) -> Schema:
        return self._made

    def over(self, *parents: View) -> View:
        return Bound(parents[0], self._given)

    def preparations(self) -> tuple[Preparation, ...]:
        return (Preparation("encoder", self._given, self),)


def _field_of(name: str, values: Array, rows: int) -> Array:
    if not hasattr(values, "tocsr"):
        try:
            values = np.asarray(values)
        except ValueError:
            raise InputError(
                f"The function given to map returned {quote(name)} as rows of unequal shapes.\n"
                "Use map_rows, whose function gets one row and whose results are padded."
            ) from None
        if not (values.flags.c_contiguous and values.flags.writeable):
            values = values.copy()
    if values.shape[:1] != (rows,):
        raise InputError(
            f"The function given to map got {rows:,} rows, but returned {quote(name)} with shape "
            f"{values.shape}.\nA map keeps the rows; use where to leave some out."
        )
    return values


def _fields_of(batch: Batch, padded_more: Batch, before: Schema) -> dict[str, Field]:
    """The fields of what a map returned. Those of unchanged form stay the very same."""
    fields = {}
    companions = {name + suffix for name in batch for suffix in COMPANIONS[1:]}
    for name, values in batch.items():
        if name in companions and f"{name.rpartition('_')[0]}_mask" in batch:
            continue
        if f"{name}_mask" in batch:
            padded = batch[f"{name}_mask"].ndim - 1
            shape = (*[None] * padded, *values.shape[1 + padded :])
        else:
            sizes = zip(values.shape[1:], padded_more[name].shape[1:], strict=True)
            shape = tuple(size if size == other else None for size, other in sizes)
        if name in before.fields and batch_form(before.fields[name]) == (values.dtype, shape):
            fields[name] = before.fields[name]
        else:
            fields[name] = Field(values.dtype, shape)
    return fields


def _copied_codes(field: str, values: Array, before: Schema) -> list[Column]:
    """Columns for codes that a map handed on under another name."""
    codes = meaning_of(values)
    if not isinstance(codes, Codes):
        return []
    found = ((index, before.column(words.name)) for index, words in codes.columns.items())
    return [twin(column, field, index) for index, column in found if column]
