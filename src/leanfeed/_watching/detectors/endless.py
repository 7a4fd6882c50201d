"""A Keras pass that will never end."""

from typing import Any

from leanfeed._watching.findings import Diagnosis, Finding, finding
from leanfeed._watching.job import Job, Process

_STEP_OPTIONS = {
    "training": "`steps_per_epoch=`",
    "validation": "`validation_steps=` (or `steps=` to `evaluate`)",
    "prediction": "`steps=`",
}


class EndlessPasses:
    """Goes by the dataset where it says that it repeats, and else by the earlier passes."""

    def __init__(self) -> None:
        self._overruns: dict[tuple[int, str], int] = {}

    def examine(self, job: Job, findings: Diagnosis) -> None:
        for process in [*job.processes.values(), *job.just_ended]:
            current = process.report.get("keras")
            longest = process.report.get("keras_passes", {})
            for phase, steps in longest.items():
                if steps >= self._overruns.get((process.pid, phase), steps + 1):
                    del self._overruns[process.pid, phase]
                    findings.withdraw("endless", (process.pid, phase), f"{phase} has ended.")
            if current and (current.get("repeats") or _overruns(current, longest)):
                key = process.pid, current["phase"]
                self._overruns[key] = current["step"]
                findings.put(key, _finding(process, current, longest), job.now)


def _overruns(current: dict[str, Any], longest: dict[str, int]) -> bool:
    if current.get("length") or not longest:
        return False
    if current["phase"] in longest:
        return bool(current["step"] > 3 * longest[current["phase"]] + 50)
    # The first validation has only training to go by.
    most = 10 * max(longest.values()) + 300
    return bool(current["phase"] == "validation" and current["step"] > most)


def _finding(process: Process, current: dict[str, Any], longest: dict[str, int]) -> Finding:
    phase = current["phase"]
    step = current["step"]
    earlier = longest.get(phase) or max(longest.values(), default=None)
    if current.get("repeats"):
        why = f"will never end: it reads {current['repeats']}, with no number of steps."
    else:
        why = f"may never end: its data has no length, and earlier passes took {earlier:,} steps."
    return finding(
        "endless",
        f"Keras's {phase} in {process.name} {why} It has reached step {step:,}.",
        f"Pass {_STEP_OPTIONS[phase]}, or give Keras data that ends, such as `feed.keras()`.",
        pid=process.pid,
        phase=phase,
        step=step,
        earlier_steps=earlier,
        repeats=current.get("repeats"),
        line=process.report.get("line"),
    )
