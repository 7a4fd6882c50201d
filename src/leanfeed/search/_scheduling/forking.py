"""Whether a search's workers can be forked from the caller's own process."""

import sys
from collections.abc import Iterator

import numpy as np

from leanfeed._digest import parts

# Runtimes whose threads or devices don't survive a fork, each with the libraries that run on it.
_RUNTIMES = {
    "tensorflow": {"keras", "scikeras", "tf_keras"},
    "jax": {"jaxlib", "keras", "scikeras", "flax", "equinox", "optax"},
    "polars": set[str](),
    "cupy": {"cuml", "cudf", "xgboost"},
}


def can_fork_here(*used: object) -> bool:
    """False if anything in `used` leads to a runtime that this process may have started."""
    if sys.platform != "linux":
        return False
    unsafe = {name for key in _RUNTIMES if key in sys.modules for name in {key, *_RUNTIMES[key]}}
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        unsafe |= {"torch", "keras", "skorch"}
    return not unsafe or unsafe.isdisjoint(name.partition(".")[0] for name in _names(used, {}))


def _names(value: object, seen: dict[int, object]) -> Iterator[str]:
    """The modules of the classes and functions in a value, and the names that their code uses."""
    if isinstance(value, str):
        yield value
    elif not isinstance(value, int | float | bytes | np.ndarray | None) and id(value) not in seen:
        seen[id(value)] = value
        yield type(value).__module__
        for part in parts(value):
            yield from _names(part, seen)
