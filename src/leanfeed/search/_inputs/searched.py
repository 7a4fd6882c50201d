"""Which columns of a `Dataset` an estimator gets, and in what form: in `fit`, and afterwards."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from typing import Literal, Self

import numpy as np
from sklearn.pipeline import Pipeline

from leanfeed._columns.packing.remarks import listed
from leanfeed._data import Dataset
from leanfeed._data.labels import class_names
from leanfeed._data.matrices.features import AsMatrix, Feature, Features, Spelling, input_fields
from leanfeed._data.matrices.frames import as_arrow, as_pandas
from leanfeed._data.matrices.models import library_of
from leanfeed._errors import InputError, quote, warn
from leanfeed._schema import Array, Batch, Strings
from leanfeed._views.mapping import Bound
from leanfeed._views.names import look_up
from leanfeed._views.refitting import check_refittable
from leanfeed._views.view import View
from leanfeed.search._foreign import ArrayLike, Estimator, Params
from leanfeed.search._inputs.layouts import is_sklearn_tree
from leanfeed.search._inputs.stored import SearchRoles

_PER_ROW = ("groups", "sample_weight")


@dataclass(frozen=True)
class Naming:
    """Makes a matrix a table: Arrow's for XGBoost, which garbles pandas' accented categories."""

    columns: Sequence[Feature]
    table: Literal["pandas", "arrow"]
    spelled: Spelling

    def __call__(self, matrix: Array) -> ArrayLike:
        as_table = as_pandas if self.table == "pandas" else as_arrow
        return as_table(matrix, self.columns, self.spelled)


@dataclass(frozen=True)
class Named:
    """A matrix that is shared as it is, and unpickles as its table."""

    naming: Naming
    matrix: Array

    def __reduce__(self) -> tuple[object, ...]:
        return Naming.__call__, (self.naming, self.matrix)


@dataclass(frozen=True)
class Searched:
    """It holds no rows, so a fitted search keeps it. Without `columns`, a field is passed whole."""

    roles: SearchRoles
    columns: Sequence[Feature] | None
    naming: Naming | None
    classes: Strings | None
    is_encoded: bool

    @classmethod
    def of(cls, data: Dataset, y: object, params: Params, estimator: Estimator) -> Self:
        view = data._view
        roles, fields = _roles_in(data, y, params)
        check_refittable(view)
        columns = None
        if fields:
            others = [name for name in view.schema.fields if name not in fields]
            columns = Features.of(view, others, report=False).columns
        if roles.label in [
            *data.fields[roles.features].columns,
            *(it.name for it in columns or ()),
        ]:
            raise InputError(
                f"The label {quote(roles.label)} is also one of the features. "
                f"Pack the data with label={quote(roles.label)}."
            )
        is_named = any(view.schema.columns_of(name) for name in fields)
        naming = _naming_for(estimator, columns, is_named) if columns else None
        classes = class_names(view.schema, roles.label) if roles.label else None
        return cls(roles, columns, naming, classes, _is_encoded(view))

    @property
    def has_categories(self) -> bool:
        return any(feature.words for feature in self.columns or ())

    def gathered(self, data: Dataset) -> tuple[Dataset, SearchRoles]:
        """The data with all features in one field."""
        view = data._view
        roles = self.roles
        if self.columns is None:
            return data, roles
        is_one_field = Features.like(view.schema, self.columns).fields == [roles.features]
        if is_one_field and not self.has_categories:
            return data, roles
        kept = [name for name in roles.names if name != roles.features]
        present = [name for name in kept if look_up(view.schema, name)]
        gathering = AsMatrix(self.columns, present)
        return Dataset(Bound(view, gathering)), replace(roles, features="x")

    def inputs_for(self, view: View) -> Callable[[Batch], ArrayLike]:
        """From a batch of any data that is prepared alike, what the fitted estimator takes."""
        if self.is_encoded != _is_encoded(view):
            first, second = ("was", "isn't") if self.is_encoded else ("wasn't", "is")
            raise InputError(
                f"The data that was searched on {first} mapped with an encoder, but this {second}."
                "\nPrepare both alike."
            )
        if self.columns is None:
            return lambda batch: batch[self.roles.features]
        matrix = Features.like(view.schema, self.columns).matrix
        naming = self.naming
        return matrix if naming is None else lambda batch: naming(matrix(batch))

    def recoded(self, labels: Array, view: View) -> Array:
        """Labels of words in the codes of the data that was searched on. A new class is -1."""
        own = class_names(view.schema, self.roles.label or "y")
        if own is None or self.classes is None or own == self.classes or labels.dtype.kind == "f":
            return labels
        places = np.nan_to_num(Feature("y", self.classes).places_of(own), nan=-1)
        return np.append(places, -1).astype(labels.dtype)[labels]


def _roles_in(data: Dataset, y: object, params: Params) -> tuple[SearchRoles, list[str]]:
    """The roles, and the fields whose columns are the features. There are none beside pictures."""
    if y is not None and not isinstance(y, str):
        raise InputError("A Dataset has its own labels. Leave y out, or give a column's name.")
    if not len(data):
        raise InputError("The dataset has no rows to search on.")
    label = y or ("y" if "y" in data.fields else None)
    per_row = {"sample_weight": "weight"} if "weight" in data.fields else {}
    per_row = {name: field for name, field in per_row.items() if name not in params} | {
        name: value
        for name, value in params.items()
        if name.rpartition("__")[2] in _PER_ROW and isinstance(value, str)
    }
    taken = [name for name in (label, "y", "weight", *per_row.values()) if name]
    fields, unused = input_fields(data._view, taken)
    inputs = fields or [name for name in data.fields if name not in taken]
    if not fields and len(inputs) != 1:
        raise InputError(
            'A search takes its features from the field "x", and this dataset has none. '
            "Make one with data.map, or keep a single input with data.select."
        )
    if not fields or len(data.fields[fields[0]].shape) > 1:
        unused += fields[1:]
        fields = []
    if unused := [name for name in unused if name != inputs[0]]:
        warn(
            f"The estimator doesn't get {listed(unused)}. Choose its inputs with select or assign."
        )
    return SearchRoles(inputs[0], label, per_row), fields


def _naming_for(estimator: Estimator, columns: Sequence[Feature], is_named: bool) -> Naming | None:
    has_categories = any(feature.words for feature in columns)
    library = library_of(estimator)
    if library or type(estimator).__name__.startswith("HistGradientBoosting"):
        spelled = import_module(f"leanfeed._data.matrices.{library}").spelled if library else str
        if has_categories:
            return Naming(columns, "arrow" if library == "xgboost" else "pandas", spelled)
        return Naming(columns, "pandas", spelled) if is_named and find_spec("pandas") else None
    if not has_categories or is_sklearn_tree(estimator):
        return None
    if isinstance(estimator, Pipeline):
        return Naming(columns, "pandas", str)
    raise InputError(
        f"The dataset has categories, which {type(estimator).__name__} can't take as they are. "
        'Pass data.map(lf.Encoder().fit(data)), or leave them out with data.select("x", "y").'
    )


def _is_encoded(view: View) -> bool:
    return any(it.role == "encoder" for node in view.nodes for it in node.preparations())
