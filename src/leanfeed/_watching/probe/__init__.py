"""The part of a watcher that runs inside the job: one thread that says what the job is doing.

It may be loaded into any Python from 3.8 on, so this package imports only itself and the standard
library. It observes, and leaves every judgement to the watcher outside.
"""

from .marks import step
from .reporter import ADDRESS, Probe, ran_out_of_memory

__all__ = ["ADDRESS", "Probe", "ran_out_of_memory", "step"]
