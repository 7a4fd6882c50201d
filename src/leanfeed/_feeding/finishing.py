"""From what was read to the batch that the caller gets."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from leanfeed._columns.forms import COMPANIONS, Arrangement, EachRow, Unreadable, in_turn
from leanfeed._errors import InputError
from leanfeed._feeding.budget import Demand
from leanfeed._feeding.forms import fills_of
from leanfeed._feeding.making import Maker, by_packed_row, unreadable
from leanfeed._feeding.merging import Merger
from leanfeed._feeding.options import FeedOptions
from leanfeed._feeding.rows import ROW_BITS, Context, ReadingList
from leanfeed._feeding.waves import Outgrown, Wave
from leanfeed._order import Ints
from leanfeed._schema import Batch, Ragged


@dataclass(slots=True)
class Unfinished:
    """One step as it was read: a batch for each group in it, and what finishing needs."""

    raw: dict[int, Batch]
    step: int
    positions: Ints
    groups: Ints | None
    keys: Ints | None
    real: int
    arrangement: Arrangement


class Finisher:
    def __init__(self, rows: ReadingList, options: FeedOptions, epoch: int) -> None:
        self._rows = rows
        self._options = options
        self._epoch = epoch
        self._groups, _ = rows.grouping
        self._makers = [Maker(group, options) for group in self._groups]
        self._rank = options.share.number
        sequences = self._makers[0].sequences
        fields = {**self._groups[0].fields, **{form.name: form.field for form in sequences}}
        self._fills = fills_of(fields, options.padding)
        left = (form.name for form in sequences if form.padding.pad_side == "left")
        self._left = {name + suffix for name in left for suffix in COMPANIONS}
        self._is_time_major = any(it.time_major for it in options.padding.each)
        self.idle = not (
            any(maker.forms for maker in self._makers)
            or any(leaf.steps for leaf in rows.leaves)
            or len(self._groups) > 1
            or options.row_numbers
            or options.world_size
        )
        """Whether batches are ready just as they were read."""

    def __reduce__(self) -> tuple[object, ...]:
        return Finisher, (self._rows, self._options, self._epoch)

    def unfinished(self, wave: Wave, each_row: EachRow = in_turn) -> Iterator[Unfinished]:
        raws = wave.by_group()
        steps = wave.steps
        groups = wave.groups
        keys = wave.keys
        pieces = steps.pieces
        each = zip(raws, wave.numbers, pairwise(wave.bounds), steps.real, steps.packed, strict=True)
        for raw, step, (start, stop), real, packed in each:
            own_pieces = None if pieces is None else pieces[start:stop].copy()
            yield Unfinished(
                raw,
                step,
                steps.positions[start:stop],
                None if groups is None else groups[start:stop],
                None if keys is None else keys[start:stop].copy(),
                real,
                Arrangement(packed, own_pieces, each_row=each_row),
            )

    def detach(self, it: Unfinished, made: int, room: int) -> int:
        """Make a step outlive its wave, and give the bytes that it holds until it is finished."""
        held = 0
        for number, raw in it.raw.items():
            for name, form in self._makers[number].forms.items():
                rows = raw[name]
                raw[name] = Ragged(rows.flat.copy(), rows.offsets - rows.offsets[0])
                try:
                    exact = form.exact_cost(rows)
                except Unreadable as error:
                    raise self._naming_the_row(error, it, number) from error
                if exact:
                    more, dearest = exact
                    made += more
                    if made > room:
                        raise Outgrown(Demand(0, made), self._position(it, number, dearest))
            held += sum((v.values if isinstance(v, Ragged) else v).nbytes for v in raw.values())
        it.positions = it.positions.copy()
        return made + held

    def finish(self, it: Unfinished) -> Batch:
        packed = it.arrangement.packed
        rows = len(it.positions if packed is None else packed)
        options = self._options
        context = Context(
            len(it.positions), options.seed, self._epoch, it.step, self._rank, it.keys
        )
        if it.groups is None:
            batch = self._made(it, 0, context)
        else:
            merger = Merger(rows, self._fills, self._left)
            for number in it.raw:
                places = np.flatnonzero(it.groups == number)
                keys = None if it.keys is None else it.keys[places]
                own = context._replace(rows=len(places), keys=keys)
                merger.add(self._made(it, number, own), places)
            batch = merger.batch
        for step in self._rows.shared_steps:
            batch = step(batch, context if packed is None else context._replace(rows=rows))

        if options.row_numbers and it.keys is not None:
            numbers = it.keys & (1 << ROW_BITS) - 1
            if packed is not None:
                numbers = by_packed_row(numbers, packed, -1, options.padding.spare)
            numbers[it.real :] = -1
            batch["row"] = numbers
        if options.world_size:
            weight = np.array(batch["weight"]) if "weight" in batch else np.ones(rows, np.float32)
            weight[it.real :] = 0
            batch["weight"] = weight
        if self._is_time_major:
            self._put_time_first(batch)
        return batch

    def _made(self, it: Unfinished, number: int, context: Context) -> Batch:
        try:
            return self._makers[number].make(it.raw[number], context, it.arrangement)
        except Unreadable as error:
            raise self._naming_the_row(error, it, number) from error

    def _naming_the_row(self, error: Unreadable, it: Unfinished, number: int) -> InputError:
        row = self._rows.name_of(self._position(it, number, error.place), self._epoch)
        return unreadable(row, error)

    def _position(self, it: Unfinished, number: int, place: int) -> int:
        positions = it.positions if it.groups is None else it.positions[it.groups == number]
        return int(positions[place // self._groups[number].span])

    def _put_time_first(self, batch: Batch) -> None:
        for sequence in [name for name in batch if f"{name}_mask" in batch]:
            if (
                batch[f"{sequence}_mask"].ndim == 2
                and self._options.padding.of(sequence).time_major
            ):
                for name in batch.keys() & {sequence + suffix for suffix in COMPANIONS}:
                    batch[name] = np.ascontiguousarray(batch[name].swapaxes(0, 1))
