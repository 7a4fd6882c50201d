"""Finds leaks and stalls in a running job.

A `Watcher` stands outside the job. It samples the process tree into a `Job`, hears from the `probe`
inside each Python process, and has the `detectors` turn both into findings.
"""

from leanfeed._watching.block import watch
from leanfeed._watching.findings import describe

__all__ = ["describe", "watch"]
