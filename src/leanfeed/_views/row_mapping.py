"""`map_rows`: a user's function of each row, before any padding."""

import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Protocol

import numpy as np

from leanfeed._columns import batch_form, field_type
from leanfeed._digest import reachable
from leanfeed._errors import InputError, quote
from leanfeed._feeding import ROW_BITS, Context, ReadingList, Unpadded, row_of
from leanfeed._order import derive
from leanfeed._schema import Array, Batch, Field, Schema
from leanfeed._schema.objects import as_array
from leanfeed._views.mapping import UsersStep
from leanfeed._views.view import Needed, Preparation, Stepped, View, then

RowFunction = Callable[..., Mapping[str, object]]

_TRIAL_ROWS = 8
_AUGMENTERS = {"albumentations", "kornia", "random", "timm", "torchaudio", "torchvision"}


class _Seeded(Protocol):
    """A transform of albumentations, which has generators of its own."""

    def set_random_seed(self, seed: int) -> None: ...


class RowCall(UsersStep):
    unfolded = True

    def __init__(self, function: RowFunction, number: int, is_random: bool) -> None:
        self.function = function
        self._number = number  # among a view's maps, which mustn't share their draws
        self._is_random = is_random

    def __call__(self, batch: Batch, context: Context) -> Batch:
        assert context.keys is not None and self.row_fields is not None
        columns: dict[str, list[Array]] = {name: [] for name in self.row_fields}
        with _keeping_generators() if self.draws_globally else nullcontext():
            for place, key in enumerate(context.keys.tolist()):
                made = self.result(row_of(batch, place), context.seed, context.epoch, key)
                if made.keys() != columns.keys():
                    raise InputError(
                        f"The function given to map_rows returned {sorted(made)} for row "
                        f"{key % 2**ROW_BITS:,}, but {sorted(columns)} for others.\n"
                        "Return the same fields for every row."
                    )
                for name, value in made.items():
                    columns[name].append(_as_value(value))
        return {name: Unpadded.of(rows) for name, rows in columns.items()}

    def result(self, row: Batch, seed: int, epoch: int, key: int) -> Mapping[str, object]:
        draws = derive("map_rows", seed, epoch, key, self._number)
        if self.draws_globally:
            self._seed_generators(derive(draws, "global"))
        try:
            if self._is_random:
                made = self.function(row, np.random.default_rng(draws))
            else:
                made = self.function(row)
        except Exception as error:
            error.add_note(
                f"The function given to map_rows raised this on row {key % 2**ROW_BITS:,}."
            )
            raise
        if not isinstance(made, Mapping) or not made:
            raise InputError(
                f"The function given to map_rows returned {quote(repr(made))}. "
                "It must return a dict of values, such as the row that it got."
            )
        return made

    @property
    def holds_augmenter(self) -> bool:
        """Such a function may draw for some rows alone, which a trial can miss."""
        found = reachable(self.function)
        names = (getattr(it, "__module__", None) or getattr(it, "__name__", "") for it in found)
        return any(str(it).partition(".")[0] in _AUGMENTERS for it in names) or bool(self._seeded)

    def _seed_generators(self, seed: int) -> None:
        random.seed(seed)
        np.random.seed(seed % 2**32)
        if torch := sys.modules.get("torch"):
            torch.default_generator.manual_seed(seed % 2**63)
        for number, transform in enumerate(self._seeded):
            transform.set_random_seed(derive(seed, number))

    @cached_property
    def _seeded(self) -> list[_Seeded]:
        found = reachable(self.function) if "albumentations" in sys.modules else ()
        return [it for it in found if hasattr(type(it), "set_random_seed")]  # type: ignore[misc]

    def _content(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_seeded"}


class MapRows(Stepped):
    """A trial on a few rows tells the fields, and whether the function uses global generators."""

    untried = True

    def __init__(self, parent: View, function: RowFunction, is_random: bool) -> None:
        number = parent.traits.random_maps
        traits = replace(parent.traits, mapped=True, random_maps=number + 1)
        if is_random:
            traits = replace(traits, random_rows=True)
        super().__init__(len(parent), traits, parent)
        self._untried_step = RowCall(function, number, is_random)
        self._is_random = is_random

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in super().__getstate__().items() if name != "_trial"}

    def described(self) -> Schema:
        return self._trial[1]

    def lowered(self, read: list[ReadingList], needed: Needed) -> ReadingList:
        return then(read[0], self._trial[0], needed)

    def over(self, *parents: View) -> View:
        return MapRows(parents[0], self._untried_step.function, self._is_random)

    def preparations(self) -> tuple[Preparation, ...]:
        return (Preparation("map", self._untried_step.function, self, skipped=self._is_random),)

    @cached_property
    def _trial(self) -> tuple[RowCall, Schema]:
        step = copy(self._untried_step)
        before = self.parents[0].schema
        with _keeping_generators() as have_drawn:
            made = [dict(step.result(row, 0, 0, 0)) for row in self._trial_rows()]
            step.draws_globally = have_drawn() or step.holds_augmenter
        if not made:
            step.row_fields = {}
            return step, before
        values = {name: [it[name] for it in made if name in it] for name in made[0]}
        step.row_fields = {name: _field_of(name, some, before) for name, some in values.items()}
        # The rows, and then their batch.
        step.row_bytes = 2 * sum(
            max(np.asarray(it).nbytes for it in map(_as_value, some)) for some in values.values()
        )
        fields = {
            name: before.fields[name] if _is_unchanged(name, field, before) else field
            for name, field in step.row_fields.items()
        }
        kept = [it for it in before.columns if fields.get(it.field) is before.fields[it.field]]
        return step, Schema(fields, tuple(kept))

    def _trial_rows(self) -> list[Batch]:
        parent = self.parents[0]
        if not len(parent):
            return [row_of(batch, 0) for batch in parent.samples()[:1]]
        positions = np.unique(np.linspace(0, len(parent) - 1, _TRIAL_ROWS).astype(np.int64))
        return [row_of(parent.fetch(position), 0) for position in positions.tolist()]


def _as_value(value: object) -> Array:
    """Any library's array or image as NumPy's. Text stays as it is."""
    if value is None or isinstance(value, str | bytes):
        return value  # type: ignore[return-value]
    return as_array(value)


def _field_of(name: str, values: list[object], before: Schema) -> Field:
    """A list is a sequence. An array is one if it was before, or if the trial shows so."""
    if any(value is None or isinstance(value, str | bytes) for value in values):
        return Field(np.dtype(object))
    try:
        arrays = [as_array(value) for value in values]
    except ValueError:
        arrays = [np.array(None)]
    filled = [array for array in arrays if array.size] or arrays
    dtype = np.result_type(*(array.dtype for array in filled))
    if dtype.kind in "OUS" or len({array.ndim for array in filled}) > 1:
        raise InputError(
            f"The function given to map_rows returned {quote(name)} as {quote(repr(values[0]))}.\n"
            "Each value must be a number, a text, bytes, or an array or list of numbers, with the "
            "same number of axes in every row."
        )
    axes = zip(*(array.shape for array in filled), strict=True)
    shape = [sizes[0] if len({*sizes}) == 1 else None for sizes in axes]
    if shape and (isinstance(values[0], list | tuple) or len(filled) < len(arrays)):
        shape[0] = None
    old = before.fields.get(name)
    if old is not None and len(shape) == 1 and batch_form(old)[1] == (None,):
        if field_type(old).is_tokens and dtype.kind in "iu":  # with its marks and its padding
            return replace(old, dtype=np.dtype(np.int64), kind="tokens", words=None)
        shape = [None]
    return Field(dtype, tuple(shape))


def _is_unchanged(name: str, field: Field, before: Schema) -> bool:
    old = before.fields.get(name)
    return old is not None and batch_form(old) == (field.dtype, field.shape)


@contextmanager
def _keeping_generators() -> Iterator[Callable[[], bool]]:
    """Puts the global generators back, for the model. Gives a way to ask whether they were used."""
    torch = sys.modules.get("torch")
    python = random.getstate()
    numpy = np.random.get_state()
    tensor = torch.get_rng_state() if torch else None

    def have_drawn() -> bool:
        return (
            random.getstate() != python
            or not all(map(np.array_equal, np.random.get_state(), numpy))
            or sys.modules.get("torch") is not torch
            or bool(torch and not torch.get_rng_state().equal(tensor))
        )

    try:
        yield have_drawn
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
        if torch:
            torch.set_rng_state(tensor)
