"""`Dataset`: the public face of a store, or of a view of one."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from leanfeed._data.feed import Feed
from leanfeed._errors import InputError, quote, whole_number
from leanfeed._feeding import (
    FeedOptions,
    Merger,
    Padding,
    Passes,
    batch_form,
    fill_of,
    warn_of_unnamed_ranks,
)
from leanfeed._files import Location
from leanfeed._schema import Batch
from leanfeed._store import Store, open_store
from leanfeed._system import Size, parse_size
from leanfeed._views import filtering, splitting, windows
from leanfeed._views.positions import Sliced
from leanfeed._views.steps import place_of
from leanfeed._views.view import View, default_threads

if TYPE_CHECKING:
    from leanfeed._data.describing import Description
    from leanfeed._schema.vocabulary import Vocabulary


class FieldInfo(NamedTuple):
    """A field as batches have it. `shape` is one row's, with `None` for an axis that is padded."""

    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]
    columns: tuple[str, ...]


def open(path: Location) -> "Dataset":
    """The dataset of the store at a path or URL, at once and in constant memory."""
    return Dataset(View.of(open_store(path)))


class Dataset:
    """Rows in a store. It never changes, its views copy no rows, and it pickles as a recipe.

    Make one with `pack` or `open`.
    """

    __module__ = "leanfeed"

    def __init__(self, view: View) -> None:
        self._view = view

    def __len__(self) -> int:
        return len(self._view)

    def __getitem__(self, rows: slice) -> "Dataset":
        if not isinstance(rows, slice):
            raise TypeError(
                "A Dataset takes slices, as in data[:100]. For values, use read() or batches(); "
                "for fields, select()."
            )
        return Dataset(self._view.at(Sliced(self._view.rows.positions, range(len(self))[rows])))

    def __repr__(self) -> str:
        from leanfeed._data.describing import summary_text

        return summary_text(self._view)

    def _repr_html_(self) -> str:
        from leanfeed._data.describing import summary_html

        return summary_html(self._view)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The source's columns, decoded, for Polars, DuckDB and pyarrow."""
        from leanfeed._data.exporting import arrow_reader

        return arrow_reader(self._view).__arrow_c_stream__(requested_schema)

    @property
    def fields(self) -> dict[str, FieldInfo]:
        """Each field's `dtype`, `shape` and source `columns`. A map is tried on two rows."""
        schema = self._view.schema
        return {
            name: FieldInfo(*batch_form(field), tuple(it.name for it in schema.columns_of(name)))
            for name, field in schema.fields.items()
        }

    @property
    def classes(self) -> list[str] | None:
        """What the codes in `y` stand for, or `None` if the label is a number."""
        labels = (column for column in self._view.schema.columns if column.kind == "class")
        return next((list(column.values or ()) for column in labels), None)

    def vocabulary(self, field: str) -> "Vocabulary":
        """A field's tokens: `len()`, `encode`, `decode`, and `pad`, `unknown`, `start`, `end`."""
        from leanfeed._schema.vocabulary import Vocabulary

        stored = self._view.schema.fields[place_of(self._view.schema, field)[0]]
        if stored.kind != "tokens":
            raise InputError(f"{quote(field)} has no vocabulary. Pack text with tokenize= for one.")
        return Vocabulary.of(stored)

    def describe(self) -> "Description":
        """Each column's type, missing share, range and histogram, and the class balance."""
        from leanfeed._data.describing import describe

        return describe(self._view)

    def read(self) -> Batch:
        """All rows as one batch. Unlike a feed, this takes as much memory as they do."""
        schema = self._view.known_schema
        start = 0
        merger = Merger(len(self), {n: fill_of(f, Padding()) for n, f in schema.fields.items()})
        for batch in self._view.scan():
            rows = len(next(iter(batch.values())))
            merger.add(batch, slice(start, start := start + rows))
        if not len(self):
            for name, (dtype, shape, _) in self.fields.items():
                merger.batch[name] = np.empty((0, *(size or 0 for size in shape)), dtype)
                if None in shape:
                    merger.batch[f"{name}_mask"] = np.empty((0,) * (1 + shape.count(None)), bool)
        return merger.batch

    def to_pandas(self) -> Any:
        """The source's columns in its order, decoded, as a DataFrame in memory."""
        from leanfeed._data.exporting import to_pandas

        return to_pandas(self._view)

    def split(
        self,
        *fractions: float,
        seed: int = 0,
        shuffle: bool = True,
        stratify: str | None = None,
        group: str | None = None,
    ) -> tuple["Dataset", ...]:
        """Disjoint views with these shares of the rows, each in the rows' own order.

        `shuffle=False` cuts in order. `stratify` names a column whose classes each side gets in
        proportion, and `group` one whose equal values stay together; either scans it once.
        Appending rows never moves an old row to another side of a random split.

            train, valid = data.split(0.8, 0.2, stratify="y")
        """
        seed = whole_number("seed", seed)
        sides = splitting.split(self._view, fractions, seed, shuffle, stratify, group)
        return tuple(map(Dataset, sides))

    def where(
        self, fn: Callable[[Batch], Any], columns: str | Sequence[str] | None = None
    ) -> "Dataset":
        """The rows for which `fn(batch)` is true. This scans once, and only `columns` if given.

        A category's codes can be compared with its values, by `==`, `!=` and `np.isin`.

            adults = data.where(lambda batch: batch["age"] >= 18, columns=["age"])
        """
        _check_function("where", fn)
        names = [columns] if isinstance(columns, str) else columns
        return Dataset(filtering.where(self._view, fn, names))

    def select(self, *names: str) -> "Dataset":
        """Only these fields and columns. A column arrives as a field under its own name."""
        if not names:
            raise InputError("select needs the name of at least one field or column.")
        return Dataset(self._view.select(names))

    def map(self, fn: Callable[..., Batch], random: bool = False) -> "Dataset":
        """Pass each batch through `fn`, which returns a dict of arrays with as many rows.

        It runs on the feed's threads, and batches keep their order. With `random=True` it is called
        as `fn(batch, generator)`, with a NumPy generator fixed by seed, epoch, step and rank.
        """
        _check_function("map", fn)
        return Dataset(self._view.map(fn, random))

    def windows(
        self,
        length: int,
        *,
        horizon: int = 0,
        stride: int = 1,
        target: str | None = None,
        group: str | None = None,
        time: str | None = None,
        max_gap: Any = None,
    ) -> "Dataset":
        """Runs of `length` consecutive rows, one every `stride`: `x` becomes (length, columns).

        With a `horizon`, `y` holds the next `horizon` values of `target` (by default the label),
        and the label's own past comes as `y_past`. No window crosses a change of `group`, a step
        in `time` that goes back or exceeds `max_gap`, or rows that a view left out.

            days = data.windows(24, horizon=1, target="load", time="hour", max_gap="1h")
        """
        sizes = ("length", length, 1), ("horizon", horizon, 0), ("stride", stride, 1)
        length, horizon, stride = (whole_number(*size) for size in sizes)
        return Dataset(
            windows.windows(self._view, length, horizon, stride, target, group, time, max_gap)
        )

    def batches(
        self,
        batch_size: int | None = None,
        *,
        shuffle: bool | Literal["full"],
        seed: int = 0,
        epoch: int = 0,
        memory: Size | None = None,
        threads: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        drop_last: bool = False,
        row_numbers: bool = False,
        verify: bool = False,
        sparse: bool = False,
        tokens: int | None = None,
        bucket: bool = False,
        pack_length: int | None = None,
        max_length: int | None = None,
        too_long: Literal["cut", "drop"] = "cut",
        pad_id: float | None = None,
        pad_to: int | Sequence[int] = 1,
        add_start: bool | int = False,
        add_end: bool | int = False,
        time_major: bool = False,
    ) -> Feed:
        """A `Feed` of batches, whose rows depend on the data, these options and the epoch alone.

        Args:
            batch_size: Rows in a step, over all ranks together.
            shuffle: `True` mixes rows from all over the store while reading long runs; `"full"` is
                a permutation of all rows, and slower; `False` keeps their order.
            seed: Fixes the orders, and the generators of random maps.
            epoch: The first pass's epoch.
            memory: The most that the feed adds to resident memory. By default about 128 MB, or
                more if one batch needs it.
            threads: For reading, and as many for maps. By default one a core, up to four.
            rank: This process's number, from 0.
            world_size: How many ranks share each step. It adds `weight`, which is 0 for the rows
                that only make the ranks' batches equally long.
            drop_last: Leave out the last batch if it is short.
            row_numbers: Add `row`, each row's number in its store (-1 for filler).
            verify: Check each block against its checksum when it is first read.
            sparse: Give sparse fields as SciPy CSR arrays, not dense.
            tokens: In place of `batch_size`: the most cells that a padded field has in a step.
            bucket: Put sequences of similar length together.
            pack_length: Join sequences into rows of this length, with `<name>_segments` (from 1)
                and `<name>_positions`.
            max_length: The most cells that a sequence takes, marks included.
            too_long: Whether longer sequences are cut or dropped. A warning says how many.
            pad_id: What to pad with. By default the vocabulary's `pad`, or 0.
            pad_to: Round widths up to a multiple of this number, or to one of these.
            add_start: Put the vocabulary's start mark, or this id, before each sequence.
            add_end: Likewise after it.
            time_major: Give sequences as (width, rows).
        """
        options = FeedOptions(
            batch_size,
            shuffle,
            seed,
            memory=None if memory is None else parse_size(memory),
            threads=default_threads() if threads is None else threads,
            rank=rank,
            world_size=world_size,
            drop_last=bool(drop_last),
            row_numbers=row_numbers,
            tokens=tokens,
            bucket=bool(bucket),
            sparse=sparse,
            verify=verify,
            padding=Padding(
                pad_id, add_start, add_end, pad_to, max_length, too_long, pack_length, time_major
            ),
        )
        if world_size is None:
            warn_of_unnamed_ranks()
        view = filtering.within_length(self._view, options)
        return Feed(Passes(view.rows, options, epoch), view)


def stores_of(dataset: Dataset) -> list[Store]:
    return dataset._view.rows.stores


def _check_function(view: str, function: object) -> None:
    if not callable(function):
        raise InputError(f"{view} takes a function of a batch, not {quote(repr(function))}.")
