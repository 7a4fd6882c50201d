"""`Encoder`: the public face of the rules."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Literal, Self

from leanfeed._data.dataset import Dataset
from leanfeed._data.encoder import fitting, saving
from leanfeed._data.encoder.applying import Encode
from leanfeed._data.encoder.choosing import Method, Settings
from leanfeed._data.encoder.folds import folds_of
from leanfeed._data.encoder.places import Seating
from leanfeed._data.encoder.rules import Label, Learned
from leanfeed._errors import InputError
from leanfeed._files import Location
from leanfeed._schema import Batch, Schema
from leanfeed._store import Store, ViewFile
from leanfeed._views.view import View


class Encoder:
    """Preprocessing that is fitted in one streaming pass, and is a function from batch to batch.

    It gives `x` (rows, `len(names)`; float32, never NaN), and for embeddings `categories` (rows,
    `len(sizes)`; int32). `y`, `weight` and the fields that it doesn't encode are passed on. It
    works on values, so it serves any store that has its columns, and raw rows too.

        encode = lf.Encoder(columns={"price": "log", "user": "codes"}).fit(train)
        train, valid = train.map(encode), valid.map(encode)

    A method is a name, or a name and its number of bins or buckets, such as `("bins", 20)`.

    Args:
        numbers: "zscore", "minmax", "log" (signed) or "keep", each with the mean for missing;
            quantile "bins" (one-hot) or "bin_codes"; "woe" or "woe_zscore"; "drop"; or any of
            the first five methods for categories.
        categories: "onehot", "codes", "hash" (codes), "hash_onehot", "target" (a smoothed mean
            of the label, out of fold on the fitted rows), "woe", "woe_zscore", "zscore" (of the
            share of positive rows) or "drop". Code 0 is missing, and code 1 is shared by the
            values that were rare or never seen.
        columns: Methods of their own for some columns, by name or by a pattern such as "pixel_*".
            Text, times and exact ids are encoded only if they are named here.
        min_count: How often a value must come to get a code of its own.
        max_categories: Give codes only to this many of a column's most frequent values.
        times: "parts" (numbers such as "when.month", which `columns` may name), "cyclic" (sines
            and cosines), or a method for numbers, applied to the seconds since 1970.
        clip: The most deviations that a z-score reaches, or `None` for no limit.
        missing_flags: Add a column of 0 and 1 for each scaled number that has missing values, or
            for those that are listed.
        label: "onehot" makes `y` (rows, classes) of float32.
        balance: Multiply `weight` by `class_weights`.
    """

    __module__ = "leanfeed"

    def __init__(
        self,
        numbers: Method = "zscore",
        categories: Method = "onehot",
        *,
        columns: Mapping[str, Method] | None = None,
        min_count: int = 1,
        max_categories: int | None = None,
        times: Method | None = None,
        clip: float | None = 6.0,
        missing_flags: bool | Sequence[str] = False,
        label: Literal["keep", "onehot"] = "keep",
        balance: bool = False,
    ) -> None:
        if not isinstance(missing_flags, bool):
            missing_flags = [missing_flags] if type(missing_flags) is str else list(missing_flags)
        self._settings = Settings(
            numbers,
            categories,
            times,
            dict(columns) if isinstance(columns, Mapping) else columns or {},
            min_count,
            max_categories,
            clip,
            missing_flags,
            label,
            bool(balance),
        )
        self._fitted: tuple[Learned, Seating] | None = None

    def fit(self, data: Dataset) -> Self:
        """Learn from these rows and no others, and return the encoder.

        Besides a feed, it takes 8 bytes for each value of a category, the values that it keeps,
        and for bins about 2 MB more with each doubling of the rows.
        """
        if not isinstance(data, Dataset):
            raise InputError(
                f"fit takes a Dataset, not a {type(data).__name__}. lf.pack makes one of it."
            )
        learned = fitting.fit(self._settings, data._view)
        layout = Seating.of(learned, data._view.schema)
        self.__dict__ = self.__getstate__() | {"_fitted": (learned, layout)}
        return self

    def __call__(self, batch: Batch) -> Batch:
        """Encode a batch of the store that it was fitted on, or of one packed `like` it.

        A batch doesn't say what its codes stand for, so for any other store use `data.map(self)`.
        """
        fields = {place.block.field for place in self._state[1].places}
        if isinstance(batch, Mapping) and fields <= batch.keys():
            return self._encode(batch)
        return self.transform(batch)

    def transform(self, dataframe: object) -> Batch:
        """`x` and any `categories` for raw rows, the same as for those rows in a store.

        It takes a table of pandas, Polars or pyarrow, a dict of columns, or one row or a list of
        rows as dicts. Columns are found by name; the label isn't needed.
        """
        return self._encode_raw(dataframe)

    @property
    def names(self) -> list[str]:
        """The columns of `x`, such as "age", "city=Oslo" and "city=<missing>"."""
        return self._state[0].names

    @property
    def sizes(self) -> dict[str, int]:
        """The columns of `categories` in order, each with the rows that its embedding needs."""
        return self._state[0].sizes

    @property
    def classes(self) -> list[str | int]:
        """The label's classes, in the order of a one-hot `y`."""
        return list(self._label.classes)

    @property
    def class_weights(self) -> dict[int, float]:
        """By value of `y`, the weight that makes all classes count alike, as Keras takes it."""
        label = self._label
        keys = range(len(label.classes)) if label.is_coded else map(int, label.classes)
        return dict(zip(keys, label.weights, strict=True))

    def save(self, path: Location) -> None:
        """Write it as JSON. The file is whole or absent."""
        saving.save(path, self._settings, *self._state)

    @classmethod
    def load(cls, path: Location) -> Self:
        """The encoder that `save` wrote. It needs no store."""
        encoder = cls()
        encoder._settings, learned, layout = saving.load(path)
        encoder._fitted = learned, layout
        return encoder

    def __repr__(self) -> str:
        if self._fitted is None:
            return "<Encoder, not fitted>"
        codes = f" and {len(self.sizes):,} of categories" if self.sizes else ""
        return f"<Encoder that gives {len(self.names):,} columns of x{codes}>"

    def __getstate__(self) -> dict[str, object]:
        return {"_settings": self._settings, "_fitted": self._fitted}

    def _bind(self, schema: Schema) -> tuple[Callable[..., Batch], Schema]:
        learned = self._state[0]
        encode = Encode(learned, Seating.of(learned, schema))
        return encode, encode.schema(schema)

    def _folds_of(self, store: Store) -> ViewFile | None:
        return folds_of(self._state[0].fitted_rows, store)

    @property
    def _saw_labels(self) -> bool:
        return any(rule.scores is not None for rule in self._state[0].rules)

    def _refitted(self, rows: View) -> Self:
        twin = copy.copy(self)
        learned = fitting.refit(self._state[0], self._settings, rows)
        twin._fitted = learned, Seating.of(learned, rows.schema)
        return twin

    @property
    def _state(self) -> tuple[Learned, Seating]:
        if self._fitted is None:
            raise InputError("This encoder isn't fitted. Call fit(train) on it first.")
        return self._fitted

    @property
    def _label(self) -> Label:
        if (label := self._state[0].label) is None:
            raise InputError("The data that this encoder was fitted on has no label of classes.")
        return label

    @cached_property
    def _encode(self) -> Encode:
        return Encode(*self._state)

    @cached_property
    def _encode_raw(self) -> Callable[[object], Batch]:
        from leanfeed._data.encoder.serving import RawEncode

        return RawEncode(self._state[0])
