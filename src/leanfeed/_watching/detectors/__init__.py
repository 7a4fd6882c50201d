"""One detector for each kind of finding. A new kind is one file, and one line here."""

from typing import Protocol

from leanfeed._watching.detectors.duplicate import Duplicates
from leanfeed._watching.detectors.endless import EndlessPasses
from leanfeed._watching.detectors.input_bound import InputWaits
from leanfeed._watching.detectors.killed import Kills
from leanfeed._watching.detectors.leak import Leaks
from leanfeed._watching.detectors.spike import Spikes
from leanfeed._watching.detectors.stall import Stalls
from leanfeed._watching.findings import Diagnosis
from leanfeed._watching.job import Job


class Detector(Protocol):
    def examine(self, job: Job, findings: Diagnosis) -> None:
        """Look at the job as it is now. Each process is in `job.just_ended` for one look."""


def all_detectors() -> list[Detector]:
    """A fresh set, for one job."""
    return [Leaks(), Spikes(), Duplicates(), Stalls(), EndlessPasses(), InputWaits(), Kills()]
