"""How the first release named a tokenizer's function. It stays as it is, to recognise its stores.

It misses the bodies of classes, so nothing new is named by it.
"""

from functools import partial
from types import CodeType, FunctionType, ModuleType

from xxhash import xxh3_128_hexdigest


def first_name(function: object) -> str:
    try:
        return xxh3_128_hexdigest(ascii(_facts(function, [])).encode())
    except (ValueError, RecursionError):  # an empty cell, or deep data: no such store was packed
        return "none"


def _facts(value: object, seen: list[object]) -> object:
    """What a function does, in terms that are the same in every process and on any line."""
    if isinstance(value, str | bytes | int | float | None):
        return value
    if isinstance(value, ModuleType | type):
        return value.__name__
    if any(value is other for other in seen):
        return "..."
    inner = partial(_facts, seen=[*seen, value])
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, inner(value.co_consts)
    if isinstance(value, FunctionType):
        # Helpers of other modules are known by name, or this would walk whole libraries.
        outer = next((it for it in seen if isinstance(it, FunctionType)), value)
        if outer.__module__ != value.__module__:
            return value.__module__, value.__qualname__, inner(value.__code__)
        used = {n: value.__globals__.get(n) for n in _names(value.__code__)}
        held = [cell.cell_contents for cell in value.__closure__ or ()]
        return inner([value.__code__, value.__defaults__, value.__kwdefaults__, held, used])
    if isinstance(value, partial):
        return inner([value.func, value.args, value.keywords])
    if isinstance(value, set | frozenset):
        return sorted(ascii(inner(item)) for item in value)
    if isinstance(value, list | tuple | dict):
        return [inner(item) for item in (value.items() if isinstance(value, dict) else value)]
    return _pickled(value)


def _names(code: CodeType) -> list[str]:
    nested = [it for it in code.co_consts if isinstance(it, CodeType)]
    return [*code.co_names, *(name for it in nested for name in _names(it))]


def _pickled(value: object) -> str:
    import cloudpickle

    try:
        return xxh3_128_hexdigest(cloudpickle.dumps(value))
    except Exception:  # it can't be compared, so a store of it is not reused by another process
        return repr(value)
