"""The kinds of cluster. A new one is a file here, and a line in `_ENGINES`."""

import sys
from collections.abc import Callable

from leanfeed._errors import InputError
from leanfeed._workers.engines.base import Engine, Tasks
from leanfeed._workers.engines.dask import DaskEngine
from leanfeed._workers.engines.local import LocalEngine
from leanfeed._workers.engines.spark import SparkEngine

__all__ = ["DaskEngine", "Engine", "SparkEngine", "Tasks", "engine_for"]

_ENGINES: dict[tuple[str, str], Callable[[object], Engine]] = {
    ("pyspark.sql", "SparkSession"): SparkEngine,
    ("distributed", "Client"): DaskEngine,
}


def engine_for(cluster: object) -> Engine:
    """The engine for a `cluster=` option. Its `name` is "local", "Spark" or "Dask"."""
    if cluster is None:
        return LocalEngine()
    for (module, name), make in _ENGINES.items():
        if module in sys.modules and isinstance(cluster, getattr(sys.modules[module], name)):
            return make(cluster)
    kind = type(cluster)
    raise InputError(
        "cluster must be None, a classic SparkSession (not Spark Connect) or a Dask Client, "
        f"not a {kind.__module__}.{kind.__name__}."
    )
