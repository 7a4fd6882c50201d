"""`Dataset`: the public face of a store, or of a view of one."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, SupportsIndex, TypeAlias, TypeVar, overload

from numpy.typing import ArrayLike

from leanfeed._columns import batch_form, type_of
from leanfeed._data.feed import Feed
from leanfeed._data.labels import class_names
from leanfeed._errors import InputError, quote, whole_number
from leanfeed._feeding import FeedOptions, Padding, Passes, imaging_of, warn_of_unnamed_ranks
from leanfeed._files import Location
from leanfeed._schema import Array, Batch, DType, Shape
from leanfeed._store import Store, open_store
from leanfeed._system import Size, parse_size
from leanfeed._views import assigning, filtering, folding, mapping, sorting, splitting, windows
from leanfeed._views.leaks import warn_of_seen_labels
from leanfeed._views.names import find, warn_if_unclear
from leanfeed._views.rows import all_rows, listed, row_at
from leanfeed._views.view import Stored, View, default_threads

if TYPE_CHECKING:
    import lightgbm
    import xgboost
    from pandas import DataFrame

    from leanfeed._data.describing import Description
    from leanfeed._schema.vocabulary import Vocabulary

T = TypeVar("T")
ByField: TypeAlias = T | Mapping[str, T]


class FieldInfo(NamedTuple):
    """A field as batches have it. `shape` is one row's, with `None` for an axis that is padded."""

    dtype: DType
    shape: Shape
    columns: tuple[str, ...]


def open(path: Location) -> "Dataset":
    """The dataset of the store at a path or URL, at once and in constant memory."""
    return Dataset(Stored(open_store(path)))


class Dataset:
    """Rows in a store. It never changes, its views copy no rows, and it pickles as a recipe.

    Make one with `pack` or `open`.
    """

    __module__ = "leanfeed"

    def __init__(self, view: View) -> None:
        self._view = view

    def __len__(self) -> int:
        return len(self._view)

    @overload
    def __getitem__(self, rows: slice | Sequence[int] | Array) -> "Dataset": ...  # type: ignore[overload-overlap]

    @overload
    def __getitem__(self, rows: SupportsIndex) -> Batch: ...

    def __getitem__(self, rows: object) -> "Batch | Dataset":
        """One row, as a dict of unpadded values; or a view, for a slice, a list or a mask."""
        if isinstance(rows, slice):
            return Dataset(self._view.slice(range(len(self))[rows]))
        is_one = isinstance(rows, int) or getattr(rows, "ndim", None) == 0
        if is_one and isinstance(rows, SupportsIndex):
            return row_at(self._view, operator.index(rows))
        return Dataset(listed(self._view, rows))

    def __iter__(self) -> Iterator[Batch]:
        """All rows in order, each as `data[i]` gives it, read a megabyte at a time."""
        return all_rows(self._view)

    def __reduce__(self) -> tuple[object, ...]:
        # Pickle recurses, unless it has met a view's parents already.
        return _unpickled, (self._view.nodes,)

    def __deepcopy__(self, memo: object) -> "Dataset":
        return self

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
        names = class_names(self._view.schema)
        return None if names is None else list(names)

    def vocabulary(self, field: str) -> "Vocabulary":
        """A field's tokens, or a category's values by code, with 0 for missing.

        It has `len()`, `encode` and `decode`, and the ids `pad`, `unknown`, `start` and `end`.
        """
        from leanfeed._schema.vocabulary import Vocabulary

        schema = self._view.schema
        column = find(schema, field)
        type_ = type_of(column, schema)
        if type_.is_coded:
            from leanfeed._data.values import ValueVocabulary

            return ValueVocabulary(type_)
        if not type_.is_tokens:
            raise InputError(
                f"{quote(field)} has no vocabulary. Name one category, or text that was packed "
                "with tokenize=."
            )
        return Vocabulary(schema.fields[column.field])

    def describe(self, against: "Dataset | None" = None) -> "Description":
        """Each column's type, missing share, range, quantiles and histogram, and the classes.

        With a label of two classes, each column also has `iv`, `ks` and `bins`; with another
        dataset to hold it `against`, `psi`. Those and the quantiles are weighted.
        """
        from leanfeed._data.describing import describe

        if against is not None and not isinstance(against, Dataset):
            raise InputError(f"against takes a Dataset, not a {type(against).__name__}.")
        return describe(self._view, None if against is None else against._view)

    def xgboost(
        self,
        *,
        memory: Size | None = None,
        reference: "xgboost.DMatrix | None" = None,
        group: str | None = None,
        max_bin: int | None = None,
    ) -> "xgboost.DMatrix":
        """XGBoost's training matrix, with the columns' names, gaps and categories, and weights.

        Args:
            memory: The most that building it and boosting on it add. Its pages go to disk if they
                don't fit. Boosting keeps some bytes for each row, and what can't fit is refused.
            reference: For a validation matrix, the training matrix.
            group: The column of a ranking's queries. By default "qid", if that is a field.
            max_bin: As in the parameters that it will be trained with.

        Example:
            >>> matrix = train.xgboost(memory="500MB")
            >>> xgboost.train(params, matrix, evals=[(valid.xgboost(reference=matrix), "valid")])
        """
        from leanfeed._data.matrices import budget, table, xgboost

        rows = table.Table.of(self._view, group, xgboost.columns_of(reference))
        return xgboost.matrix_of(rows, budget.Boosting.of(memory), reference, max_bin)

    def lightgbm(
        self,
        *,
        memory: Size | None = None,
        reference: "lightgbm.Dataset | None" = None,
        group: str | None = None,
        params: Mapping[str, object] | None = None,
    ) -> "lightgbm.Dataset":
        """LightGBM's `Dataset`, as `xgboost` gives XGBoost's. `params` are those of its own.

        Like any other, it reads the rows when training starts, or at `construct()`.
        """
        from leanfeed._data.matrices import budget, lightgbm, table

        training = lightgbm.as_reference(reference)
        like = None if training is None else training.table.columns
        rows = table.Table.of(self._view, group, like)
        return lightgbm.Matrix(rows, budget.Boosting.of(memory), training, params)

    def read(self) -> Batch:
        """All rows as one batch. Unlike a feed, this takes as much memory as they do."""
        return self._view.read()

    def to_pandas(self) -> "DataFrame":
        """The source's columns in its order, decoded, as a DataFrame in memory."""
        from leanfeed._data.exporting import to_pandas

        return to_pandas(self._view)

    def split(
        self,
        *fractions: float,
        seed: int = 0,
        shuffle: bool | Literal["full"] = True,
        stratify: str | None = None,
        group: str | None = None,
    ) -> tuple["Dataset", ...]:
        """Disjoint views with these shares of the rows, each in the rows' own order.

        `shuffle=False` cuts in order, and `"full"` gives every row the same chance of each side,
        also where rows repeat a pattern. `stratify` names a column whose classes each side gets in
        proportion, and `group` one whose equal values stay together; either scans it once.
        Appending rows never moves an old row to another side of a random split.

            train, valid = data.split(0.8, 0.2, stratify="y")
        """
        seed = whole_number("seed", seed)
        sides = splitting.split(self._view, fractions, seed, shuffle, stratify, group)
        warn_of_seen_labels(self._view)
        return tuple(map(Dataset, sides))

    def folds(
        self,
        k: int,
        *,
        stratify: str | None = None,
        group: str | None = None,
        time: str | None = None,
        gap: windows.Gap | None = None,
        seed: int = 0,
    ) -> list[tuple["Dataset", "Dataset"]]:
        """`k` pairs of `(train, valid)` views, which a search takes as `cv`.

        Each row is in one `valid`. `stratify` gives each its share of every class, and `group`
        keeps equal values together; they can be combined. With `time`, the rows are cut into
        `k + 1` periods: a fold validates on one, and trains on all before it but the last `gap`.
        An encoder that learned from the label is fitted again on each `train`.

            for train, valid in data.folds(5, stratify="y", group="customer"): ...
        """
        count = whole_number("k", k, 2 if time is None else 1)
        asked = folding.Folding(count, stratify, group, time, gap, whole_number("seed", seed))
        return [
            (Dataset(train), Dataset(valid)) for train, valid in folding.folds(self._view, asked)
        ]

    def where(
        self, fn: Callable[[Batch], object], columns: str | Sequence[str] | None = None
    ) -> "Dataset":
        """The rows for which `fn(batch)` is true. This scans once, and only `columns` if given.

        A column is its values: a category compares as its words or numbers, a time as a time.

            adults = data.where(lambda batch: batch["age"] >= 18, columns=["age"])
        """
        _check_function("where", fn)
        names = [columns] if isinstance(columns, str) else columns
        return Dataset(filtering.where(self._view, fn, names))

    def select(self, *names: str) -> "Dataset":
        """Only these fields and columns. A column arrives as a field under its own name."""
        if not names:
            raise InputError("select needs the name of at least one field or column.")
        for name in names:
            warn_if_unclear(self._view.schema, name)
        return Dataset(self._view.select(names))

    def assign(self, /, **columns: Callable[[Batch], object] | ArrayLike) -> "Dataset":
        """Add or replace columns. A number joins `x`, and a word `categories`, under its name.

        A value is a function of the columns, as in `where`, or an array with one item a row. Each
        sees the ones before it. A function that gives words is run over all rows, to find them.

            data = data.assign(burden=lambda c: c["debt"] / c["income"])
        """
        view = self._view
        for name, value in columns.items():
            view = assigning.assign(view, name, value)
        return Dataset(view)

    def drop(self, *names: str) -> "Dataset":
        """Without these fields and columns. A name may be a pattern, such as "id_*"."""
        return Dataset(assigning.drop(self._view, names))

    def sort(self, *columns: str, memory: Size | None = None) -> "Dataset":
        """The rows in ascending order of these columns: stably, and with missing values last.

        Finding the order adds at most `memory`, by default about 128 MB. No row is copied.
        """
        if not columns:
            raise InputError("sort needs the name of at least one column.")
        budget = None if memory is None else parse_size(memory)
        return Dataset(sorting.sort(self._view, columns, budget))

    def map(self, fn: Callable[..., Batch], random: bool = False) -> "Dataset":
        """Pass each batch through `fn`, which returns a dict of arrays with as many rows.

        It runs on the feed's threads, and batches keep their order. With `random=True` it is called
        as `fn(batch, generator)`, with a NumPy generator fixed by seed, epoch, step and rank.
        """
        _check_function("map", fn)
        return Dataset(mapping.mapped(self._view, fn, random))

    def map_rows(self, fn: Callable[..., Mapping[str, object]], random: bool = False) -> "Dataset":
        """Pass each row through `fn`, decoded and before padding. It may change lengths and fields.

        With `random=True` it is called as `fn(row, generator)`, with a NumPy generator fixed by
        seed, epoch and the row. Global generators are seeded likewise, as torchvision needs. It
        runs on the feed's threads, or in its `workers`; a few more rows go through it as a trial.

            photos = photos.map_rows(lambda row: {**row, "image": augment(row["image"])})
        """
        from leanfeed._views.row_mapping import MapRows

        _check_function("map_rows", fn, "row")
        return Dataset(MapRows(self._view, fn, bool(random)))

    def windows(
        self,
        length: int,
        *,
        horizon: int = 0,
        stride: int = 1,
        target: str | None = None,
        group: str | None = None,
        time: str | None = None,
        max_gap: windows.Gap | None = None,
    ) -> "Dataset":
        """Runs of `length` consecutive rows, one every `stride`: `x` becomes (length, columns).

        With a `horizon`, `y` holds the next `horizon` values of `target` (by default the label),
        and the label's own past comes as `y_past`. No window crosses a change of `group`, a step
        in `time` that goes back or exceeds `max_gap`, or rows that a view left out.

            days = data.windows(24, horizon=1, target="load", time="hour", max_gap="1h")
        """
        length = whole_number("length", length, 1)
        horizon = whole_number("horizon", horizon)
        stride = whole_number("stride", stride, 1)
        framing = windows.Framing(length, horizon, stride, target, group, time, max_gap)
        return Dataset(windows.windows(self._view, framing))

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
        verify: bool | None = None,
        sparse: bool = False,
        tokens: int | None = None,
        bucket: bool = False,
        pack_length: int | None = None,
        max_length: ByField[int | None] = None,
        too_long: ByField[Literal["cut", "drop", "split"]] = "cut",
        pad_id: ByField[float | None] = None,
        pad_to: ByField[int | Sequence[int]] = 1,
        add_start: ByField[bool | int] = False,
        add_end: ByField[bool | int] = False,
        time_major: ByField[bool] = False,
        pad_side: ByField[Literal["right", "left"]] = "right",
        workers: int | None = None,
        image_size: int | tuple[int, int] | None = None,
        crop: Literal["center", "random"] | None = None,
        flip: bool = False,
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
            verify: Whether each block is held against its checksum before it is used. By default
                it is, but in a store of format 1.
            sparse: Give sparse fields as SciPy CSR arrays, not dense.
            tokens: In place of `batch_size`: the most cells that a padded field has in a step.
            bucket: Put sequences of similar length together.
            pack_length: Join sequences into rows of this length, with `<name>_segments` (from 1)
                and `<name>_positions`.
            max_length: The most cells that a sequence takes, marks included. This and the next
                seven also take a dict by field.
            too_long: Whether longer sequences are "cut" or "drop" their row, of which a warning
                gives the share; or are "split" into pieces, which fill each row of `pack_length`.
            pad_id: What to pad with. By default the vocabulary's `pad`, or 0.
            pad_to: Round widths up to a multiple of this number, or to one of these.
            add_start: Put the vocabulary's start mark, or this id, before each sequence.
            add_end: Likewise after it.
            time_major: Give sequences as (width, rows).
            pad_side: Where the padding goes.
            workers: Processes that run `map_rows` and decode, in place of threads. They count
                toward `memory`, and end with each pass.
            image_size: The height and width to resize images and their masks to.
            crop: The part that is resized: the largest at the "center", or a "random" one of 8% to
                all of the area. Without it, images are squeezed.
            flip: Mirror half of the images, other ones in each epoch.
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
            padding=Padding.given(
                pack_length,
                pad_id=pad_id,
                add_start=add_start,
                add_end=add_end,
                pad_to=pad_to,
                max_length=max_length,
                too_long=too_long,
                time_major=time_major,
                pad_side=pad_side,
            ),
            imaging=imaging_of(image_size, crop, flip),
            workers=workers or 0,
            rotates=self._view.traits.epochs > 1 or self._view.traits.random_rows,
        )
        if world_size is None:
            warn_of_unnamed_ranks()
        view = filtering.within_length(self._view, options)
        return Feed(Passes(view.rows, options, epoch), view)


def stores_of(dataset: Dataset) -> list[Store]:
    return dataset._view.rows.stores


def _unpickled(nodes: list[View]) -> Dataset:
    return Dataset(nodes[-1])


def _check_function(view: str, function: object, of: str = "batch") -> None:
    if not callable(function):
        raise InputError(f"{view} takes a function of a {of}, not {quote(repr(function))}.")
