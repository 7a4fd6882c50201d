"""Whether workers can be forked from the caller's own process."""

import sys

from leanfeed._digest import reachable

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
    names = (it if isinstance(it, str) else type(it).__module__ for it in reachable(used))
    return not unsafe or unsafe.isdisjoint(name.partition(".")[0] for name in names)
