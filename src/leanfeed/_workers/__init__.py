"""Running one function on several workers: local processes, or the slots of Spark or Dask.

An engine only has to call `keeper.keep` once in each slot. The keeper dials the driver and starts
a fresh process, and from there on every kind of cluster behaves alike.
"""

from leanfeed._workers.driver import run, slots
from leanfeed._workers.engines import engine_for
from leanfeed._workers.failures import is_refusal
from leanfeed._workers.sending import check_sendable
from leanfeed._workers.worker import Placement, Worker

__all__ = ["Placement", "Worker", "check_sendable", "engine_for", "is_refusal", "run", "slots"]
