"""Digests of what a search's scores depend on, by which the file that holds them is found."""

import sys
from collections.abc import Iterable
from types import CodeType, FunctionType, ModuleType
from typing import Any

from scipy import sparse

from leanfeed._data import Dataset
from leanfeed._digest import Walk, is_installed
from leanfeed.search._first_views import as_first
from leanfeed.search._scheduling.sealed import Sealed

# Our own classes and functions count under the names that they first had, so that saved scores
# outlast a move. Their attributes count too, by name and in order.
_FIRST_MODULES = {
    "search._brackets": ("Bracket",),
    "search._fits": ("Data", "Part"),
    "search._halving": ("Hyperband",),
    "search._hyperband": ("_own_score",),
    "search._rows": ("MemoryRows",),
    "search._stored": ("StoredRows", "Roles"),
    "search._streams": ("_MemoryStream", "_StoredStream"),
}
_FIRST_NAMES = {
    "Examples": "Part",
    "Sealed": "Parcel",
    "SearchRoles": "Roles",
}


class ContextWalk(Walk):
    def type_name(self, value: object) -> str:
        kind = type(value)
        return _first_name(kind)[1] if _is_ours(kind) else kind.__name__

    def parts(self, value: object) -> Iterable[object]:
        if isinstance(value, Sealed):
            return (value.open(),)
        if isinstance(value, type | FunctionType) and _is_ours(value):
            return _first_name(value)
        return super().parts(value)


class FirstContextWalk(ContextWalk):
    """As in the first release, which missed globals. It stays as it is, to find those files."""

    def is_deferred(self, value: object) -> bool:
        return False

    def parts(self, value: Any) -> Iterable[object]:
        pandas = sys.modules.get("pandas")
        if isinstance(value, Dataset):
            value = as_first(value)  # as None, it finds no file
        if isinstance(value, list | tuple | set | frozenset):
            return value
        if isinstance(value, dict):
            return value.items()
        if isinstance(value, CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, ModuleType):
            return (value.__name__,)
        if isinstance(value, type | FunctionType) and not _is_ours(value):
            return _first_code_parts(value)
        if isinstance(value, type | FunctionType | Sealed) or sparse.issparse(value):
            return super().parts(value)
        if pandas and isinstance(value, pandas.DataFrame):
            return list(value.items())
        if pandas and isinstance(value, pandas.Series):
            return str(value.dtype), value.to_numpy()
        try:
            reduced = value.__reduce_ex__(4)
        except Exception:
            return ()
        if isinstance(reduced, str):
            return (reduced,)
        return (*reduced[:3], *(list(items or ()) for items in reduced[3:5]))


def _first_code_parts(value: type | FunctionType) -> tuple[object, ...]:
    name = (value.__module__, value.__qualname__)
    if "<" not in value.__qualname__ and is_installed(value.__module__):
        return name
    if isinstance(value, type):
        methods = [method for method in vars(value).values() if isinstance(method, FunctionType)]
        return name, value.__bases__, methods
    cells = [cell.cell_contents for cell in value.__closure__ or ()]
    return name, value.__code__, value.__defaults__, value.__kwdefaults__, cells


def _is_ours(value: type | FunctionType) -> bool:
    return str(value.__module__).startswith("leanfeed.") and "<" not in value.__qualname__


def _first_name(value: type | FunctionType) -> tuple[str, str]:
    name = _FIRST_NAMES.get(value.__qualname__, value.__qualname__)
    homes = (f"leanfeed.{module}" for module, names in _FIRST_MODULES.items() if name in names)
    return next(homes, value.__module__), name
