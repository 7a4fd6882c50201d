"""The verdict, and the files that a watcher leaves."""

import json
import os
import signal
from typing import Any

from leanfeed._files import replacing
from leanfeed._system import format_size
from leanfeed._watching.findings import Finding, spell_seconds
from leanfeed._watching.job import Job

_FORMAT_VERSION = 1


def summarise(job: Job, findings: list[Finding]) -> dict[str, Any]:
    """Everything but the curves, as it stands in the JSON file."""
    processes = [
        {"pid": process.pid, "command": process.command, "peak": process.peak, **process.largest}
        for process in job.everyone()
    ]
    return {
        "version": _FORMAT_VERSION,
        "verdict": verdict(job, findings),
        "findings": findings,
        "command": job.command,
        "finished": job.is_over,
        "exit_status": job.exit_status,
        "seconds": round(job.now, 1),
        "limit": job.limit,
        "peak": _peak(job),
        "processes": processes,
    }


def verdict(job: Job, findings: list[Finding]) -> str:
    """What was found, and how the run went, in two or three sentences."""
    kinds = ", ".join(dict.fromkeys(found["kind"] for found in findings))
    text = f"Found: {kinds}." if kinds else "Nothing wrong was found."
    if (peak := _peak(job)) is None:
        text += " But the job's memory was never read: it ended at once, or the system hides it."
    else:
        text += (
            f" In {spell_seconds(job.now)} the job held at most {format_size(peak)}, under "
            f"a limit of {format_size(job.limit)}."
        )
    if mapped := job.file_backed.highest(0, job.now):  # some systems don't tell them apart
        text += f" Mapped files, which the system can take back, added {format_size(mapped)}."
    return text + _ending(job.exit_status)


def write_json(path: str, summary: dict[str, Any]) -> None:
    """Write the summary."""
    write_text(path, json.dumps(summary, indent=1) + "\n")


def write_text(path: str, text: str) -> None:
    """Replace a file in one step, so that a reader never finds half of it."""
    with open(path, "wb") if is_stream(path) else replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def is_stream(path: str) -> bool:
    """Whether a path names a pipe or a terminal, such as /dev/stdout."""
    return os.path.exists(path) and not os.path.isfile(path)


def _peak(job: Job) -> int | None:
    peaks = [job.total.highest(0, job.now), *(process.peak for process in job.everyone())]
    return max(peaks) or None


def _ending(status: int | None) -> str:
    if not status:
        return ""
    if status > 0:
        return f" It exited with status {status}."
    names = {member.value: member.name for member in signal.Signals}
    return f" It was ended by {names.get(-status, f'signal {-status}')}."
