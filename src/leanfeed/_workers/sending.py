"""Pickling the user's functions for workers."""

import sys
from collections.abc import Iterable

import cloudpickle

from leanfeed._errors import InputError, printable
from leanfeed._workers.channel import Parcel, wrap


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
