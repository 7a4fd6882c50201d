"""A digest of any value's content, the same in every process. It decides what counts as equal.

A library's functions and classes go by name. The user's go by what they do: their code, bodies,
defaults and closures, and the globals and modules that they use, but not their files or lines.
What is outside Python is not seen: a file that is read, or a native object that can't be pickled.
"""

import copyreg
import dis
import functools
import gc
import importlib.util
import re
import sys
from collections.abc import Iterable, Iterator
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from leanfeed._system import MB

_ATOMS = (type(None), bool, int, float, complex, str, bytes, range, type(Ellipsis), np.dtype)
_METHODS = (FunctionType, staticmethod, classmethod, property)
_CHUNK = 4 * MB
_MOST_DEPTH = 100
_MOST_VISITS = 8


def digest(*values: object) -> str:
    return Walk().digest(values)


class Walk:
    """Unlike a pickle, this ignores the order of sets, and as a rule which objects are shared."""

    def __init__(self, deferred: Iterable[object] = ()) -> None:
        self._hash = xxhash.xxh3_128()
        self._within: list[int] = []
        self._visits: dict[int, list[object]] = {}  # they hold the value, so its id stays its own
        self._deferred = list(deferred)
        self._numbers = {id(value): number for number, value in enumerate(self._deferred)}

    def digest(self, value: object) -> str:
        walked = len(self._deferred)
        self._add(value)
        while walked < len(self._deferred):
            self._add(self.parts(self._deferred[walked]))
            walked += 1
        return self._hash.hexdigest()

    def type_name(self, value: object) -> str:
        return type(value).__name__

    def parts(self, value: object) -> Iterable[object]:
        return parts(value)

    def is_deferred(self, value: object) -> bool:
        """Whether to walk it once, after all else, so that no graph takes long or goes deep."""
        if isinstance(value, type | FunctionType | ModuleType):
            return not _is_named(value)
        if isinstance(value, list | tuple | set | frozenset):
            return False
        visits = self._visits.setdefault(id(value), [])
        if len(visits) == _MOST_VISITS or len(self._within) > _MOST_DEPTH:
            return True
        visits.append(value)
        return False

    def _add(self, value: object) -> None:
        self._add_text(self.type_name(value))
        if isinstance(value, _ATOMS):
            self._add_text(repr(value))
        elif isinstance(value, np.ndarray) and not np.ma.isMaskedArray(value):
            self._add_array(np.asarray(value))
        elif self.is_deferred(value):
            if id(value) not in self._numbers:
                self._numbers[id(value)] = len(self._deferred)
                self._deferred.append(value)
            self._add_text(str(self._numbers[id(value)]))
        elif id(value) not in self._within:
            self._within.append(id(value))
            is_set = isinstance(value, set | frozenset)
            inside = self.parts(value)
            for part in sorted(map(self._digest_apart, inside)) if is_set else inside:
                self._add(part)
            self._within.pop()
            self._add_text("end")

    def _digest_apart(self, value: object) -> str:
        walk = type(self)(self._deferred)
        walk._within = self._within
        return walk.digest((value,))

    def _add_text(self, text: str) -> None:
        self._hash.update(text.encode(errors="surrogatepass") + b"\0")

    def _add_array(self, array: NDArray[np.generic]) -> None:
        self._add_text(f"{array.dtype} {array.shape}")
        array = np.atleast_1d(array)
        step = max(_CHUNK * len(array) // max(array.nbytes, 1), 1)
        for start in range(0, len(array), step):
            chunk = array[start : start + step]
            if array.dtype.hasobject:
                self._add(chunk.tolist())
            else:
                self._hash.update(chunk.tobytes())


def parts(value: Any) -> Iterable[object]:
    """What a value consists of, or depends on."""
    if type(value) in (list, tuple, set, frozenset):
        return list(value)
    if type(value) in (dict, MappingProxyType):
        return list(value.items())
    if isinstance(value, type | FunctionType | ModuleType):
        return _name(value) if _is_named(value) else _definition(value)
    if isinstance(value, CodeType):
        arguments = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
        return value.co_code, value.co_exceptiontable, value.co_consts, value.co_names, arguments
    if isinstance(value, CellType):
        try:
            return (value.cell_contents,)
        except ValueError:  # its variable is not set yet
            return ()
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, staticmethod | classmethod):
        return (value.__func__,)
    if isinstance(value, property):
        return value.fget, value.fset
    if _is_ours(value) and hasattr(value, "_content"):
        return (value._content(),)
    if isinstance(value, set | frozenset):
        return *value, type(value), getattr(value, "__dict__", None)
    return _array_parts(value) or _pickled_parts(value)


def reachable(value: object) -> Iterator[object]:
    """A value, and all that it consists of or depends on, as far as `parts` tells."""
    seen: dict[int, object] = {}
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if not isinstance(value, int | float | bytes | np.ndarray | None) and id(value) not in seen:
            seen[id(value)] = value
            yield value
            if not isinstance(value, str):
                waiting += parts(value)


@functools.cache
def is_installed(module: str | None) -> bool:
    """Whether a module is Python's, ours or an installed library's. It needn't be imported."""
    package = (module or "").partition(".")[0]
    if package in {*sys.stdlib_module_names, "leanfeed"}:
        return True
    if package in ("", "__main__"):
        return False
    if package in sys.modules:
        spec = getattr(sys.modules[package], "__spec__", None)
    else:
        spec = importlib.util.find_spec(package)
    places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
    return any("site-packages" in place or "dist-packages" in place for place in places)


def _is_ours(value: object) -> bool:
    return type(value).__module__.startswith("leanfeed.")


def _array_parts(value: Any) -> tuple[object, ...]:
    """For arrays whose pickles vary while their values don't."""
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(value):
        rows = value.tocsr()
        return rows.shape, rows.data, rows.indices, rows.indptr
    if pandas := sys.modules.get("pandas"):
        if isinstance(value, pandas.DataFrame):
            return value.index, *((name, *_column(column)) for name, column in value.items())
        if isinstance(value, pandas.Series):
            return value.index, *_column(value)
        if isinstance(value, pandas.Index) and not isinstance(value, pandas.RangeIndex):
            return _column(value)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        flat = value.detach().cpu().to_dense().contiguous().reshape(-1)
        return str(value.dtype), tuple(value.shape), flat.view(torch.uint8).numpy()
    return ()


def _column(column: Any) -> tuple[object, ...]:
    return str(column.dtype), column.to_numpy()


def _pickled_parts(value: object) -> tuple[object, ...]:
    reduce = copyreg.dispatch_table.get(type(value))
    try:
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
    except Exception:  # a lock or an open file, say
        shown = re.sub(r"0x[0-9a-f]+", "", repr(value))
        return type(value), shown, getattr(value, "__dict__", None)
    if not isinstance(reduced, str):
        return *reduced[:3], *(list(items or ()) for items in reduced[3:5])
    if isinstance(value, np.ufunc):
        return reduced, *filter(callable, gc.get_referents(value))  # as from `np.frompyfunc`
    # It goes by name, as does a function of the user's behind `functools.cache`.
    return reduced, getattr(value, "__module__", None), getattr(value, "__wrapped__", None)


def _name(value: type | FunctionType | ModuleType) -> tuple[object, ...]:
    if isinstance(value, ModuleType):
        return (value.__name__,)
    return value.__module__, value.__qualname__


def _is_named(value: type | FunctionType | ModuleType) -> bool:
    """Whether a library defines it, so that its name says all."""
    if isinstance(value, ModuleType):
        return is_installed(value.__name__)
    if isinstance(value, FunctionType) and not is_installed(value.__globals__.get("__name__")):
        return False  # `functools.wraps` may have given it a library's name
    return "<" not in value.__qualname__ and is_installed(value.__module__)


def _definition(value: type | FunctionType | ModuleType) -> tuple[object, ...]:
    if isinstance(value, ModuleType):
        return _members(value)
    if isinstance(value, type):
        return value.__name__, value.__bases__, _members(value)
    defaults = value.__defaults__, value.__kwdefaults__
    if is_installed(value.__globals__.get("__name__")):
        return _name(value), value.__code__, defaults, value.__closure__
    used = list(_used(value.__code__, value.__globals__))
    return value.__code__, defaults, value.__closure__, _members(value), used


def _members(owner: object) -> tuple[object, ...]:
    """Without Python's own notes, some of which appear only once something has been used."""
    return tuple(
        (name, member)
        for name, member in sorted(vars(owner).items())
        if not name.startswith(("__", "_abc_")) or isinstance(member, _METHODS)
    )


def _used(code: CodeType, namespace: dict[str, Any]) -> Iterator[object]:
    """The globals that code reads, and what it imports from the user's modules."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for at, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in namespace:
            if step.argval not in ("__file__", "__name__"):
                yield step.argval, _attribute(namespace[step.argval], steps[at + 1 :])
        elif step.opname == "IMPORT_NAME":
            level, names = (before.argval for before in steps[at - 2 : at])
            yield _imported("." * level + step.argval, names, namespace.get("__package__"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _used(constant, namespace)


def _attribute(value: object, following: list[dis.Instruction]) -> object:
    """`helpers.clean` depends on `clean`, and not on all else in `helpers`."""
    for step in following:
        is_users = isinstance(value, ModuleType) and not _is_named(value)
        if not is_users or step.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
            break
        value = getattr(value, step.argval, None)
    return value


def _imported(module: str, names: tuple[str, ...] | None, package: str | None) -> object:
    try:
        module = importlib.util.resolve_name(module, package)
        if is_installed(module):
            return module
        found = __import__(module, fromlist=names or ())
    except ImportError:  # the function will meet this itself, if it gets there
        return module
    return [getattr(found, name, None) for name in names] if names else found
