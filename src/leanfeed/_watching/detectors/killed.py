"""A process that died of memory."""

import signal

from leanfeed._system import MB, format_size
from leanfeed._watching.findings import Diagnosis, Finding, finding
from leanfeed._watching.job import Job, Process

_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)  # directly, and as a shell reports it
_LEAST_RISE = 64 * MB


class Kills:
    """The kernel's count and a `MemoryError` are proof. A SIGKILL at a rising peak is a hint."""

    def examine(self, job: Job, findings: Diagnosis) -> None:
        for process in [*job.just_ended, *job.processes.values()]:
            if error := process.report.get("out_of_memory"):
                how = f"ran out of memory ({error})"
            elif process.killed_for_memory and (process is not job.root or job.exit_status != 0):
                how = "was killed by the kernel for memory"
            else:
                continue
            findings.put(process.pid, _finding(job, process, how, confirmed=True), job.now)
        explained = any(found["kind"] == "killed" for found in findings.all())
        if job.is_over and not explained and (victim := _likely_victim(job)):
            how = "ended abruptly while it grew, so it was probably killed for memory"
            findings.put(victim.pid, _finding(job, victim, how, confirmed=False), job.now)


def _likely_victim(job: Job) -> Process | None:
    """Dask, YARN and earlyoom kill for memory too, and leave no count."""
    root = job.root
    if root is None or root.ended is None:
        return None
    vanished = job.exit_status is None and root.heard is not None and not root.report["last"]
    if job.exit_status not in _KILLED and not vanished:
        return None
    last = [p for p in job.ended if (p.ended or 0) > root.ended - 2 and not p.report.get("last")]
    process = max(last, key=lambda process: process.peak, default=root)
    end = process.held.buckets[-1].end
    latest = process.held.highest(end - 1, end)
    since = max(process.settled, end - max(5, (end - process.began) / 2))
    rose = latest - process.held.at(since) >= _LEAST_RISE and latest >= 0.9 * process.peak
    return process if rose or job.total.highest(end - 1, end) >= 0.85 * job.limit else None


def _finding(job: Job, process: Process, how: str, confirmed: bool) -> Finding:
    end = process.held.buckets[-1].end
    held = process.held.highest(end - 1, end)
    feed = min(process.feed.get("bytes", 0), held)
    phase = process.report.get("phase")
    step = process.report.get("steps")
    when = (f" in {phase}" if phase else "") + (f" at step {step:,}" if step else "")
    share = f"At most {format_size(feed)} of that was" if feed else "None of that was"
    readings = [
        {"seconds": round(bucket.end, 2), "bytes": bucket.high}
        for bucket in process.held.buckets[-10:]
    ]
    return finding(
        "killed",
        f"{process.name.capitalize()} {how}. It last held {format_size(held)}{when}; "
        f"{job.limit_source} is {format_size(job.limit)}. {share} {'the' if feed else 'a'} feed's.",
        "Lower the feed's `memory=`."
        if feed > held / 2
        else "Mend the leak if one is reported; else lower the batch size, or raise the limit.",
        pid=process.pid,
        confirmed=confirmed,
        bytes=held,
        feed_bytes=feed,
        limit=job.limit,
        memory=process.kinds(),
        phase=phase,
        step=step,
        line=process.report.get("line"),
        last_readings=readings,
    )
