"""LightGBM's `Dataset`, which reads the rows when training first needs it."""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self

import numpy as np

from leanfeed._data.matrices.budget import Boosting, lightgbm_sample
from leanfeed._data.matrices.features import Feature
from leanfeed._data.matrices.frames import as_typed
from leanfeed._data.matrices.table import Table
from leanfeed._errors import InputError, require, warn
from leanfeed._schema import Array, Strings
from leanfeed._system import trim
from leanfeed._views.rows import listed

if TYPE_CHECKING:
    import lightgbm
else:
    lightgbm = require("lightgbm", "lightgbm")

_SAMPLE = "bin_construct_sample_cnt"
_SAMPLE_ALIAS = "subsample_for_bin"
_VERBOSITY = ("verbose", "verbosity")
_USUAL_SAMPLE = 200_000


def spelled(name: str) -> str:
    """LightGBM itself writes spaces so, and refuses what JSON uses."""
    return re.sub(r'[\s",:\[\]{}]', "_", name)


def as_reference(reference: object) -> "Matrix | None":
    if reference is not None and not isinstance(reference, Matrix):
        raise InputError(
            f"reference is the training matrix, from lightgbm(), not a {type(reference).__name__}."
        )
    return reference


def features_of(booster: "lightgbm.Booster") -> list[Feature] | None:
    """None unless it has names."""
    names = booster.feature_name()
    if names == [f"Column_{number}" for number in range(len(names))]:
        return None
    found = re.search(r"^\[categorical_feature: (.*)\]$", booster.model_to_string(1), re.MULTILINE)
    categories = [int(it) for it in re.findall(r"\d+", found[1])] if found else []
    listed_words = booster.pandas_categorical or ()
    if listed_words and len(listed_words) != len(categories):
        raise InputError(
            "This model doesn't say which columns its lists of categories belong to, as happens "
            "with ordered ones.\nPass a function of a batch that calls it instead."
        )
    words = dict(zip(categories, (Strings.of(map(str, it)) for it in listed_words), strict=False))
    return [Feature(name, words.get(number)) for number, name in enumerate(names)]


@contextmanager
def making_matrices(make: Callable[..., "lightgbm.Dataset"]) -> Iterator[None]:
    """Have scikit-learn models' `fit` get its datasets from `make`. It has no public way.

    This holds for the whole process, so it is for workers only.
    """
    module = vars(lightgbm.sklearn)
    module["Dataset"] = make
    try:
        with warnings.catch_warnings():
            # A classifier gives the labels of eval_set their codes, but not those of eval_y.
            warnings.filterwarnings("ignore", "The argument 'eval_set' is deprecated")
            yield
    finally:
        module["Dataset"] = lightgbm.Dataset


class _Rows(lightgbm.Sequence):
    """LightGBM asks for its sample row by row, and then for all blocks, both in rising order."""

    def __init__(self, table: Table, job: Boosting) -> None:
        self._table = table
        self._job = job
        self.batch_size = table.block_rows
        self._rewind()

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, rows: int | slice | list[int]) -> "Array | _Rows":  # type: ignore[override]
        if isinstance(rows, slice):
            return self._run(range(len(self))[rows])
        if isinstance(rows, Sequence | np.ndarray):  # a subset, as of lightgbm.cv, which isn't read
            return _Rows(Table(listed(self._table.view, rows), self._table.columns), self._job)
        if not 0 <= rows - self._start < len(self._block):
            self._seek(rows)
        row: Array = self._block[rows - self._start].astype(np.float64)
        return row

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_blocks": None, "_block": np.empty(0), "_start": 0}

    def _run(self, rows: range) -> Array:
        if rows.start == 0:
            trim()  # most of the sample has just been freed
        self._seek(rows.start)
        if rows != range(self._start, self._start + len(self._block)):
            return np.array([self[row] for row in rows])
        block = self._block
        if rows.stop == len(self):
            self._rewind()
        return block

    def _rewind(self) -> None:
        self._blocks: Iterator[Array] | None = None
        self._block: Array = np.empty(0)
        self._start = 0

    def _seek(self, row: int) -> None:
        if not 0 <= row < len(self):
            raise IndexError(row)
        if row < self._start:
            self._rewind()
        self._blocks = self._blocks or self._table.blocks()
        while row >= self._start + len(self._block):
            self._start += len(self._block)
            self._block = next(self._blocks)
            self._job.tick()


class Matrix(lightgbm.Dataset):
    def __init__(
        self,
        table: Table,
        job: Boosting,
        reference: "Matrix | None" = None,
        params: Mapping[str, object] | None = None,
    ) -> None:
        self.table = table
        self._job = job
        params = dict(params or {})
        max_bin = int(str(params.get("max_bin", 255)))
        if reference is not None:
            lightgbm_sample(table, job, max_bin, 0)
            params = reference.get_params() | params
        else:
            self._limit_sample(params, max_bin)
        features = table.features
        labels, weights = table.targets()
        if labels is not None and labels.ndim > 1:
            raise InputError("LightGBM takes one label a row. XGBoost takes several.")
        super().__init__(
            _Rows(table, job),
            labels,
            reference=reference,
            weight=weights,
            group=table.group_sizes(),
            feature_name=features.spelled_by(spelled),
            categorical_feature=features.categories,
            params=params,
            free_raw_data=False,  # so that it can be built again, for parameters that bin otherwise
        )
        words = (it.words for it in features.columns if it.words is not None)
        self.pandas_categorical = [as_typed(some) for some in words]

    def construct(self) -> Self:
        if self._handle is None:
            super().construct()
            trim()
        return self

    def get_params(self) -> dict[str, object]:
        """LightGBM passes only these on when it bins, and would then talk though told not to."""
        quiet = {name: it for name, it in (self.params or {}).items() if name in _VERBOSITY}
        return super().get_params() | quiet

    def set_reference(self, reference: "lightgbm.Dataset") -> Self:
        """Training calls this for a validation set, whose store may have other codes."""
        if isinstance(reference, Matrix) and reference.table.columns != self.table.columns:
            self.table = Table(self.table.view, reference.table.columns)
            self._free_handle()
            self.data = _Rows(self.table, self._job)
            self.label = self.table.targets().labels
            self.feature_name = reference.feature_name
            self.categorical_feature = reference.categorical_feature
        super().set_reference(reference)
        return self

    def _limit_sample(self, params: dict[str, object], max_bin: int) -> None:
        name = _SAMPLE_ALIAS if _SAMPLE_ALIAS in params and _SAMPLE not in params else _SAMPLE
        wanted = min(int(str(params.get(name, _USUAL_SAMPLE))), len(self.table))
        sample = lightgbm_sample(self.table, self._job, max_bin, wanted)
        if sample < wanted:
            warn(
                f"To keep the budget, LightGBM finds its bins from {sample:,} rows and not "
                f"{wanted:,}. With more memory, the model may differ a little."
            )
            params[name] = sample
