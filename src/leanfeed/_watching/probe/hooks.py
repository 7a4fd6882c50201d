"""Listening to other libraries' methods, without changing what they do."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Callable

_originals: dict[tuple[type, str], Any] = {}


def listen(module: str, owner: str, listeners: dict[str, Callable[..., None]]) -> None:
    """Call each listener before the method of its name, if the class has been imported."""
    found = getattr(sys.modules.get(module), owner, None)
    for name, listener in listeners.items() if found else ():
        if (found, name) not in _originals and hasattr(found, name):
            _originals[found, name] = original = getattr(found, name)  # type: ignore[index]
            setattr(found, name, _hook(original, listener))


def remove_all() -> None:
    """Put every method back."""
    while _originals:
        (owner, name), original = _originals.popitem()
        setattr(owner, name, original)


def _hook(original: Callable[..., Any], listener: Callable[..., None]) -> Callable[..., Any]:
    @functools.wraps(original)
    def hooked(*arguments: Any, **options: Any) -> Any:
        try:  # noqa: SIM105 (this runs at every step, and suppress() is slower)
            listener(*arguments, **options)
        except Exception:
            pass
        return original(*arguments, **options)

    return hooked
