"""A digest of any value's content, the same in every process. It decides what counts as equal."""

import functools
import sys
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import xxhash
from scipy import sparse

from leanfeed._system import MB
from leanfeed.search._scheduling.parcel import Parcel

_ATOMS = (type(None), bool, int, float, complex, str, bytes, range, type(Ellipsis), np.dtype)
_CHUNK = 4 * MB


def digest(*values: object) -> str:
    walk = _Walk()
    walk.add(values)
    return walk.hash.hexdigest()


class _Walk:
    """Unlike a pickle, this ignores which equal objects are the same one, and the order of sets."""

    def __init__(self) -> None:
        self.hash = xxhash.xxh3_128()
        self._within: list[int] = []

    def add(self, value: Any) -> None:
        self._add_text(type(value).__name__)
        if isinstance(value, _ATOMS):
            self._add_text(repr(value))
        elif isinstance(value, np.ndarray) and not np.ma.isMaskedArray(value):
            self._add_array(np.asarray(value))
        elif id(value) not in self._within:
            self._within.append(id(value))
            for part in parts(value):
                self.add(part)
            self._within.pop()
            self._add_text("end")

    def _add_text(self, text: str) -> None:
        self.hash.update(text.encode(errors="surrogatepass") + b"\0")

    def _add_array(self, array: np.ndarray[Any, Any]) -> None:
        self._add_text(f"{array.dtype} {array.shape}")
        array = np.atleast_1d(array)
        step = max(_CHUNK * len(array) // max(array.nbytes, 1), 1)
        for start in range(0, len(array), step):
            chunk = array[start : start + step]
            if array.dtype.hasobject:
                self.add(chunk.tolist())
            else:
                self.hash.update(chunk.tobytes())


def parts(value: Any) -> Any:
    pandas = sys.modules.get("pandas")
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    if isinstance(value, type | FunctionType | CodeType | ModuleType):
        return _code_parts(value)
    if isinstance(value, Parcel):
        return (value.open(),)
    if sparse.issparse(value):
        rows = value.tocsr()
        return rows.shape, rows.data, rows.indices, rows.indptr
    if pandas and isinstance(value, pandas.DataFrame):
        return value.items()
    if pandas and isinstance(value, pandas.Series):
        return str(value.dtype), value.to_numpy()
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:  # a lock or an open file, say, which is no part of a result
        return ()
    if isinstance(reduced, str):
        return (reduced,)
    return (*reduced[:3], *(list(items or ()) for items in reduced[3:5]))


def _code_parts(value: Any) -> tuple[object, ...]:
    """A library's functions and classes go by name, and the user's also by what they do."""
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, ModuleType):
        return (value.__name__,)
    name = (value.__module__, value.__qualname__)
    if "<" not in value.__qualname__ and is_installed(value.__module__):
        return name
    if isinstance(value, type):
        methods = [method for method in vars(value).values() if isinstance(method, FunctionType)]
        return name, value.__bases__, methods
    cells = [cell.cell_contents for cell in value.__closure__ or ()]
    return name, value.__code__, value.__defaults__, value.__kwdefaults__, cells


@functools.cache
def is_installed(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return package in {*sys.stdlib_module_names, "leanfeed"} or "-packages" in path
