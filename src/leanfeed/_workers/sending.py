"""Pickling values, and the user's functions, for other processes."""

import io
import marshal
import pickle
import sys
from collections.abc import Iterable
from types import CodeType
from typing import Any

import cloudpickle

from leanfeed._errors import InputError, printable

Parcel = list[bytes | bytearray | memoryview]  # a pickle, and then its arrays, uncopied
_HAS_NO_NAME = (pickle.PicklingError, AttributeError)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, thing: object) -> object:
        if isinstance(thing, CodeType):  # cloudpickle drops the file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(thing),)
        return super().reducer_override(thing)


def wrap(message: object, pickler: type[pickle.Pickler] = _Pickler) -> Parcel:
    head = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    pickler(head, protocol=5, buffer_callback=buffers.append).dump(message)
    return [head.getvalue(), *(buffer.raw() for buffer in buffers)]


def wrap_by_name(message: object) -> Parcel:
    """For forked processes, which share their classes: those go by name where they have one."""
    try:
        return wrap(message, pickle.Pickler)
    except _HAS_NO_NAME:
        return wrap(message)


def dumps(message: object) -> bytes:
    """Like `wrap_by_name`, but in one piece."""
    try:
        return pickle.dumps(message, 5)
    except _HAS_NO_NAME:
        return bytes(cloudpickle.dumps(message, 5))


def unwrap(parcel: Parcel) -> Any:
    return pickle.loads(parcel[0], buffers=parcel[1:])


def check_sendable(**things: object) -> None:
    """Refuse, by its keyword, the first thing that can't be pickled."""
    for name, thing in things.items():
        wrap_code(thing, name)


def wrap_code(thing: object, name: str, by_value: Iterable[str] = ()) -> Parcel:
    """Pickle `thing`, with the code that it uses from the packages `by_value`."""
    prefixes = tuple(f"{package}." for package in by_value)
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for key, module in list(sys.modules.items())
        if f"{key}.".startswith(prefixes)
        and key not in registered
        and getattr(module, "__name__", None) == key
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return wrap(thing)
    except Exception as error:
        raise InputError(
            f"{name} can't be sent to the workers: {printable(error)}\n"
            "It refers to something that can't be pickled, such as an open file, a lock or a "
            "cluster's session. Make that inside the function instead."
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def is_users_own(package: str) -> bool:
    """Whether a package is loaded here without being installed, like a file beside a script."""
    files = [
        getattr(module, "__file__", None) or ""
        for key, module in list(sys.modules.items())
        if f"{key}.".startswith(f"{package}.")
    ]
    return bool(files) and not any("-packages" in file for file in files)
