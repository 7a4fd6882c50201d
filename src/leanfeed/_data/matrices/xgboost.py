"""XGBoost's training matrix. It is fed Arrow tables, from which a model keeps its categories."""

import atexit
import shutil
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from leanfeed._data.matrices.budget import Boosting, xgboost_fits_in_memory
from leanfeed._data.matrices.features import Feature
from leanfeed._data.matrices.frames import as_arrow
from leanfeed._data.matrices.table import Columns, Table
from leanfeed._errors import InputError, StoreError, printable, quote, require
from leanfeed._files import scratch_folder, scratch_path
from leanfeed._order import Ints
from leanfeed._schema import Array, Strings
from leanfeed._system import format_size, trim

if TYPE_CHECKING:
    import xgboost
else:
    xgboost = require("xgboost", "xgboost")

_FORBIDDEN = str.maketrans({"[": "(", "]": ")", "<": "‹"})  # noqa: RUF001
_PAGE_BYTES = 16  # for a cell, at most
_COLUMNS = "_leanfeed_columns"


def spelled(name: str) -> str:
    return name.translate(_FORBIDDEN)


def columns_of(reference: object) -> Columns | None:
    if reference is None:
        return None
    if not isinstance(reference, xgboost.DMatrix):
        raise InputError(
            f"reference is the training matrix, from xgboost(), not a {type(reference).__name__}."
        )
    if (columns := getattr(reference, _COLUMNS, None)) is not None:
        assert isinstance(columns, Columns)
        return columns
    features = features_of(reference)
    return None if features is None else Columns(features, None, None)


def features_of(source: "xgboost.Booster | xgboost.DMatrix") -> list[Feature] | None:
    """None unless it has names."""
    if not source.feature_names:
        return None
    words: list[Strings | None] = [None] * len(source.feature_names)
    if "c" in (source.feature_types or ()):
        for number, (_, values) in enumerate(source.get_categories(True).to_arrow() or ()):
            if values is not None:
                words[number] = Strings.of(map(str, values.to_pylist()))
    return [Feature(*pair) for pair in zip(source.feature_names, words, strict=True)]


class _Blocks(xgboost.DataIter):
    """XGBoost goes through them three or four times."""

    def __init__(
        self, table: Table, per_row: dict[str, Array], prefix: str | None, tick: Callable[[], None]
    ) -> None:
        super().__init__(cache_prefix=prefix)
        self._table = table
        self._per_row = per_row
        self._tick = tick
        self.reset()

    def reset(self) -> None:
        self._blocks: Iterator[Array] | None = None
        self._start = 0

    def next(self, input_data: Callable[..., None]) -> bool:
        trim()
        self._blocks = self._blocks or self._table.pages()
        if (block := next(self._blocks, None)) is None:
            return False
        rows = slice(self._start, self._start + len(block))
        self._start = rows.stop
        table = as_arrow(block, self._table.columns.features, spelled)
        input_data(data=table, **{name: it[rows] for name, it in self._per_row.items()})
        self._tick()
        return True


def matrix_of(
    table: Table,
    job: Boosting,
    reference: "xgboost.DMatrix | None" = None,
    max_bin: int | None = None,
    missing: float | None = None,
    threads: int | None = None,
) -> "xgboost.DMatrix":
    table.features.spelled_by(spelled)
    max_bin = max_bin or getattr(reference, "max_bin", None)
    if reference is not None and job.valid:  # the two were counted together
        is_held = isinstance(reference, xgboost.QuantileDMatrix)
    else:
        is_held = xgboost_fits_in_memory(table, job, max_bin or 256, reference is not None)
    labels, weights = table.targets()
    groups = table.group_sizes()
    per_row = {"label": labels, "weight": weights if groups is None else None}
    given = {name: values for name, values in per_row.items() if values is not None}
    if not is_held:
        _check_room(len(table) * table.width * _PAGE_BYTES)
    blocks = _Blocks(table, given, None if is_held else str(scratch_path()), job.tick)
    kind = xgboost.QuantileDMatrix if is_held else xgboost.ExtMemQuantileDMatrix
    options = {"max_bin": max_bin, "missing": missing, "nthread": threads}
    matrix = kind(blocks, enable_categorical=True, ref=reference, **options)
    if not is_held:
        atexit.register(_free, weakref.ref(matrix))
    if groups is not None:
        matrix.set_info(group=groups, weight=_group_weights(weights, groups, table))
    setattr(matrix, _COLUMNS, table.columns)
    trim()
    return matrix


@contextmanager
def making_matrices(model: object, make: Callable[..., "xgboost.DMatrix"]) -> Iterator[None]:
    """Have a scikit-learn model's `fit` get its matrices from `make`. It has no public way."""
    names = ("_create_dmatrix", "_create_ltr_dmatrix")
    vars(model).update(dict.fromkeys(names, make))
    try:
        yield
    finally:
        for name in names:
            delattr(model, name)


def _free(matrix: "weakref.ref[xgboost.DMatrix]") -> None:
    """XGBoost removes a matrix's pages, and complains if our scratch folder has gone first."""
    if (living := matrix()) is not None:
        living.__del__()


def _check_room(needed: int) -> None:
    folder = scratch_folder()
    if (free := shutil.disk_usage(folder).free) < needed:
        raise StoreError(
            f"XGBoost's pages may take {format_size(needed)} in {printable(folder)}, where "
            f"{format_size(free)} are free.\nSet LEANFEED_CACHE to a folder on a larger disk."
        )


def _group_weights(weights: Array | None, sizes: Ints, table: Table) -> Array | None:
    if weights is None:
        return None
    firsts: Array = weights[np.cumsum(sizes) - sizes]
    if (np.repeat(firsts, sizes) != weights).any():
        raise InputError(
            f"XGBoost weighs whole queries, but the rows of a {quote(table.columns.group)} have "
            'unlike weights.\nGive them one with assign, or drop("weight").'
        )
    return firsts
