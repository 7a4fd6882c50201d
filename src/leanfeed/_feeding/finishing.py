"""From what was read to the batch that the caller gets."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from leanfeed._columns.forms import COMPANIONS, Form, Sequences, Unreadable
from leanfeed._errors import InputError
from leanfeed._feeding.budget import Demand
from leanfeed._feeding.fetching import unreadable
from leanfeed._feeding.forms import fill_of
from leanfeed._feeding.merging import Merger
from leanfeed._feeding.options import FeedOptions
from leanfeed._feeding.rows import Context, ReadingList
from leanfeed._feeding.waves import Outgrown, Wave
from leanfeed._order import Ints
from leanfeed._schema import Array, Batch, Ragged


@dataclass(slots=True)
class Unfinished:
    """One step as it was read: a batch for each group in it, and what finishing needs."""

    raw: dict[int, Batch]
    step: int
    positions: Ints
    groups: Ints | None
    row_numbers: Ints | None
    real: int
    packed: Ints | None


class Finisher:
    def __init__(
        self, rows: ReadingList, options: FeedOptions, forms: list[dict[str, Form]], epoch: int
    ) -> None:
        self._rows = rows
        self._options = options
        self._forms = forms
        self._epoch = epoch
        self._groups, _ = rows.grouping
        self._rank = options.share.number
        fields = self._groups[0].fields
        self._fills = {name: fill_of(field, options.padding) for name, field in fields.items()}
        self.idle = not (
            any(forms)
            or any(leaf.steps for leaf in rows.leaves)
            or len(self._groups) > 1
            or options.row_numbers
            or options.world_size
        )
        """Whether batches are ready just as they were read."""

    def unfinished(self, wave: Wave) -> Iterator[Unfinished]:
        raws = wave.by_group()
        steps = wave.steps
        groups = wave.groups
        rows = wave.row_numbers
        each = zip(raws, wave.numbers, pairwise(wave.bounds), steps.real, steps.packed, strict=True)
        for raw, step, (start, stop), real, packed in each:
            yield Unfinished(
                raw,
                step,
                steps.positions[start:stop],
                None if groups is None else groups[start:stop],
                None if rows is None else rows[start:stop].copy(),
                real,
                packed,
            )

    def detached(self, it: Unfinished, made: int, room: int) -> tuple[Callable[[], Batch], int]:
        """A task that finishes a step and may outlive its wave, and the bytes that it holds."""
        held = 0
        for number, raw in it.raw.items():
            for name, form in self._forms[number].items():
                rows = raw[name]
                raw[name] = Ragged(rows.flat.copy(), rows.offsets - rows.offsets[0])
                try:
                    exact = form.exact_cost(rows)
                except Unreadable as error:
                    raise self._naming_the_row(error, it, number, name) from error
                if exact:
                    more, dearest = exact
                    made += more
                    if made > room:
                        raise Outgrown(Demand(0, made), self._position(it, number, dearest))
            held += sum((v.values if isinstance(v, Ragged) else v).nbytes for v in raw.values())
        it.positions = it.positions.copy()
        return partial(self.finish, it), made + held

    def finish(self, it: Unfinished) -> Batch:
        rows = len(it.positions if it.packed is None else it.packed)
        options = self._options
        context = Context(rows, options.seed, self._epoch, it.step, self._rank)
        if it.groups is None:
            batch = self._made(it, 0, context)
        else:
            merger = Merger(rows, self._fills)
            for number in it.raw:
                places = np.flatnonzero(it.groups == number)
                merger.add(self._made(it, number, context._replace(rows=len(places))), places)
            batch = merger.batch
        for step in self._rows.shared_steps:
            batch = step(batch, context)

        if it.row_numbers is not None:
            batch["row"] = self._by_packed_row(it.row_numbers, it.packed, -1)
            batch["row"][it.real :] = -1
        if options.world_size:
            weight = np.array(batch["weight"]) if "weight" in batch else np.ones(rows, np.float32)
            weight[it.real :] = 0
            batch["weight"] = weight
        if options.padding.time_major:
            self._put_time_first(batch)
        return batch

    def _made(self, it: Unfinished, number: int, context: Context) -> Batch:
        batch: Batch = {}
        group = self._groups[number]
        forms = self._forms[number]
        raw = it.raw[number]
        for name in group.fields:
            form = forms.get(name)
            try:
                made = form.make(raw[name], it.packed) if form else {name: raw[name]}
            except Unreadable as error:
                raise self._naming_the_row(error, it, number, name) from error
            if it.packed is not None and not isinstance(form, Sequences):
                made = {key: self._by_packed_row(v, it.packed, 0) for key, v in made.items()}
            batch |= made
        for step in group.steps:
            batch = step(batch, context)
        return batch

    def _naming_the_row(
        self, error: Unreadable, it: Unfinished, number: int, name: str
    ) -> InputError:
        place, reason = error.args
        row = self._rows.name_of(self._position(it, number, place), self._epoch)
        return unreadable(row, name, reason)

    def _position(self, it: Unfinished, number: int, place: int) -> int:
        positions = it.positions if it.groups is None else it.positions[it.groups == number]
        return int(positions[place // self._groups[number].span])

    @staticmethod
    def _put_time_first(batch: Batch) -> None:
        for sequence in [name for name in batch if f"{name}_mask" in batch]:
            if batch[f"{sequence}_mask"].ndim == 2:
                for name in batch.keys() & {sequence + suffix for suffix in COMPANIONS}:
                    batch[name] = np.ascontiguousarray(batch[name].swapaxes(0, 1))

    def _by_packed_row(self, values: Array, packed: Ints | None, fill: int) -> Array:
        """A value for each sequence, as (rows, segments) where several sequences share a row."""
        if packed is None:
            return values
        segments = packed.max() + self._options.padding.spare
        out = np.full((len(packed), segments, *values.shape[1:]), fill, values.dtype)
        out[np.arange(segments) < packed[:, None]] = values
        return out
