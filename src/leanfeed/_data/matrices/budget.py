"""What building a library's matrix and boosting on it take. docs/trees.md states the promise."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from leanfeed._data.matrices.table import Table
from leanfeed._errors import quote, warn
from leanfeed._statistics import Classes
from leanfeed._system import MB, Size, cores, format_size, free_memory, parse_size, too_small

_FIXED = 16 * MB  # the library's code that is paged in, its threads, and the allocator's slack
_PYARROW = 50 * MB
_MODEST = 256 * MB  # of XGBoost's pages, that are held where no budget is given
_NODE_BIN = 16  # a node's histogram has two sums for each bin
_WORD = 160  # a category's value, in all its copies
_SPLIT_VALUE = 14  # in all the copies that XGBoost makes of its model as it ends
_MOST_NODES = 4096
_MOST_GUESSED = 20  # whole numbers of a label, that may be classes
_LEAST_SAMPLE = 5000
_INSTEAD = "Train on fewer rows or columns, or on more workers"


def _no_tick() -> None:
    pass


@dataclass(frozen=True)
class Boosting:
    """Boosting on one matrix, and perhaps validating on another. `tick` reports progress."""

    memory: int | None
    outputs: int | None = None  # trees in a round, if that is known
    valid: Table | None = None
    leaves: int | None = None  # of a tree, if not the library's default
    rounds: int = 100
    spent: int = 0
    option: str = "memory"
    tick: Callable[[], None] = _no_tick

    @classmethod
    def of(cls, memory: Size | None) -> Self:
        return cls(None if memory is None else parse_size(memory))

    def within(self, memory: int, spent: int, option: str) -> Self:
        """Under another limit, if that leaves less."""
        if self.memory is not None and self.memory <= memory - spent:
            return self
        return replace(self, memory=memory, spent=spent, option=option)

    def spare(self, library: str, table: Table, needed: int) -> int | None:
        """What the budget leaves."""
        if self.memory is None:
            return None
        needed += self.spent
        if self.memory < needed:
            what = f"{library} on {len(table):,} rows of {table.width:,} columns"
            raise too_small(what, needed, self.memory, instead=_INSTEAD, option=self.option)
        return self.memory - needed


def xgboost_fits_in_memory(table: Table, job: Boosting, max_bin: int, is_valid: bool) -> bool:
    """Whether the pages can be held. If not even the rest fits, that is refused."""
    outputs = _outputs(table, job)
    trained = 0 if is_valid else len(table)
    validated = len(table if is_valid else job.valid or ())
    page = table.page_rows * table.width
    building = 16 * page + 12 * len(table)
    boosting = 8 * page + trained * (36 + 24 * outputs) + validated * (28 + 12 * outputs)
    if not is_valid:
        numbers = table.width - len(table.features.categories)
        building += numbers * _sketch_bytes(len(table), max_bin)
        nodes = min(2 * (job.leaves or 64), _MOST_NODES, len(table)) + cores()
        boosting += _NODE_BIN * nodes * sum(_bins(table, max_bin))
    imports = 0 if "pyarrow" in sys.modules else _PYARROW
    spare = job.spare("XGBoost", table, _base(table) + imports + max(building, boosting))
    if spare is not None and not is_valid:
        spare -= _room_for_trees(table, job, outputs, spare)
    return (trained + validated) * (12 * table.width + 8) <= (_MODEST if spare is None else spare)


def _room_for_trees(table: Table, job: Boosting, outputs: int, spare: int) -> int:
    """A split on a category keeps nearly all its values. About one in four is on the largest.

    Nobody knows the splits beforehand, so too little room is reported, and not refused.
    """
    largest = max(table.columns.features, key=lambda it: len(it.words or ()))
    values = len(largest.words or ())
    splits = job.rounds * outputs * min(job.leaves or 64, _MOST_NODES, len(table))
    likely = _SPLIT_VALUE * values * splits // 4
    if likely > max(spare, _FIXED // 2):
        warn(
            f"XGBoost's trees keep the {values:,} values of {quote(largest.name)} at each split on "
            f"it. {job.rounds:,} rounds may take {format_size(likely - spare)} more than "
            f"{job.option} leaves. Allow that much more, or pack with max_categories."
        )
    return likely


def _sketch_bytes(rows: int, max_bin: int) -> int:
    """For one column. As the rows double, XGBoost's sketch gains a level, and each grows."""
    levels = max((rows // max_bin).bit_length() - 5, 5)
    return min(24 * rows, 128 * max_bin * levels * (levels + 5))


def lightgbm_sample(table: Table, job: Boosting, max_bin: int, wanted: int) -> int:
    """How many of the `wanted` rows its bins can be found from. A validation matrix wants none."""
    outputs = _outputs(table, job)
    trained = len(table) if wanted else 0
    validated = len(job.valid or ()) if wanted else len(table)
    bins = _bins(table, max_bin)
    sizes = [np.min_scalar_type(count).itemsize for count in bins]
    held = _base(table) + (trained + validated) * (sum(sizes) + 16)
    # To choose how to make its histograms, it lays all bins out by row as well.
    boosting = trained * (16 + 20 * outputs + max(sizes) * len(sizes))
    boosting += validated * (16 + 16 * outputs)
    if wanted:
        boosting += _NODE_BIN * ((job.leaves or 31) + 2 * cores()) * sum(bins)
    sampled_row = 160 + 21 * table.width
    building = sampled_row * min(wanted, _LEAST_SAMPLE)
    least = max(building, boosting)
    spare = job.spare("LightGBM", table, held + least)
    room = free_memory() // 2 if spare is None else least + spare
    return min(wanted, max(room // sampled_row, _LEAST_SAMPLE))


def _outputs(table: Table, job: Boosting) -> int:
    """A few whole numbers may be classes, each of which gets a tree."""
    if job.outputs:
        return job.outputs
    schema = table.view.schema
    if table.columns.group or "y" not in schema.fields:
        return 1
    if width := schema.fields["y"].item_shape:
        return width[0]
    count = len(table.columns.classes or ())
    if not count and schema.fields["y"].dtype.kind != "f":
        classes = Classes(_MOST_GUESSED)
        for batch in table.batches(["y"]):
            classes.add(batch["y"])
            if classes.too_many:
                break
        count = len(classes.values)
    return count if count > 2 else 1


def _bins(table: Table, max_bin: int) -> list[int]:
    features = table.columns.features
    return [len(it.words) if it.words else min(max_bin, len(table)) for it in features]


def _base(table: Table) -> int:
    words = sum(len(it.words or ()) for it in table.columns.features)
    return _FIXED + table.reading_bytes + _WORD * words
