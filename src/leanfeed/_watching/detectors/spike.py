"""One step or phase that takes far more memory than the rest."""

from itertools import groupby
from typing import NamedTuple

from leanfeed._system import MB, format_size
from leanfeed._watching.findings import Diagnosis, Finding, finding, spell_shapes
from leanfeed._watching.job import Job, Process, Report
from leanfeed._watching.series import Bucket

_LEAST_EXCESS = 64 * MB
_WINDOW = 600.0
_CALM_BEFORE = 0.7
_WAIT_AFTER = 3.0  # to see whether this is simply what steps take


class _Spike(NamedTuple):
    start: float
    end: float
    peak: int
    usual: int
    times: int
    share: float  # of the time


class Spikes:
    """Compares the highest reading of the last minutes with the usual level and its spread."""

    def examine(self, job: Job, findings: Diagnosis) -> None:
        for process in [*job.processes.values(), *job.just_ended]:
            spike = _find_spike(process)
            if spike is None:
                continue
            known = findings.get("spike", process.pid)
            if _is_routine(process, spike):
                if known and known["evidence"]["peak"] <= 1.1 * spike.peak:
                    reason = f"the peaks of {process.name} are part of its routine."
                    findings.withdraw("spike", process.pid, reason)
            elif not known or spike.peak > 1.2 * known["evidence"]["peak"]:
                over = job.is_over or process.is_leaving
                if over or job.now - spike.end >= _WAIT_AFTER:
                    findings.put(process.pid, _finding(process, spike), job.now)


def _find_spike(process: Process) -> _Spike | None:
    now = process.held.buckets[-1].end
    since = max(process.settled, now - _WINDOW)
    buckets = process.held.between(since, now)
    peak = max(bucket.high for bucket in buckets)
    if peak - min(bucket.low for bucket in buckets) < _LEAST_EXCESS:
        return None
    usual = _usual_level(buckets)
    if peak - usual < max(_LEAST_EXCESS, 0.3 * usual):
        return None
    level = (peak + usual) / 2
    runs = [list(run) for above, run in groupby(buckets, lambda b: b.high > level) if above]
    start, end = runs[0][0].start, runs[0][-1].end
    if start - since < _CALM_BEFORE or process.held.highest(since - 1, since) > level:
        return None  # what the first step takes is usual
    if now - end < 0.15 or process.held.lowest(end, now) > usual + (peak - usual) / 3:
        return None  # a rise that stays is no spike
    # Nor is the top of a long climb, or of a tooth.
    for stretch in (buckets, process.held.between(since, start)):
        calm = sum(
            s for high, s in _durations(stretch) if abs(high - usual) < 0.15 * (peak - usual)
        )
        if calm < 0.45 * (stretch[-1].end - stretch[0].start):
            return None
    raised = sum(seconds for high, seconds in _durations(buckets) if high > level)
    return _Spike(start, end, peak, usual, len(runs), raised / (now - since))


def _durations(buckets: list[Bucket]) -> list[tuple[int, float]]:
    """Each level, and the seconds for which it stands."""
    ends = [buckets[0].start, *(bucket.end for bucket in buckets)]
    return [(b.high, b.end - earlier) for b, earlier in zip(buckets, ends, strict=False)]


def _usual_level(buckets: list[Bucket]) -> int:
    """The level that the readings stay under for a third of the time."""
    left = (buckets[-1].end - buckets[0].start) / 3
    for level, seconds in sorted(_durations(buckets)):
        left -= seconds
        if left <= 0:
            return level
    return buckets[-1].high


def _is_routine(process: Process, spike: _Spike) -> bool:
    steps = process.steps.at(float("inf")) - process.steps.at(spike.start)
    return spike.times > max(3, steps / 20) or (spike.times > 1 and spike.share > 1 / 3)


def _reports_around(process: Process, spike: _Spike) -> tuple[Report, Report, Report]:
    """The last report before the spike, the first one in it, and the first one after it."""
    reports = process.recent
    before = next((r for time, r in reversed(reports) if time < spike.start - 0.1), {})
    during = next((r for time, r in reports if time >= spike.start), process.report)
    after = next((r for time, r in reports if time >= spike.end), process.report)
    return before, during, after


def _finding(process: Process, spike: _Spike) -> Finding:
    before, during, after = _reports_around(process, spike)
    first, last = before.get("steps"), after.get("steps")
    phase = during.get("phase") or before.get("phase")
    shapes = (after.get("feed") or {}).get("shapes")
    when = f" in {phase}" if phase else ""
    if last:
        when += f" at step {last:,}" if first in (None, last) else f", steps {first:,} to {last:,}"
    summary = (
        f"The memory of {process.name} leapt to {format_size(spike.peak)}{when}, "
        f"where {format_size(spike.usual)} is usual."
    )
    if shapes:
        summary += f" The feed's largest batch by then was {spell_shapes(shapes)}."
    return finding(
        "spike",
        summary,
        "Size the job for this peak, or lower it: cap long rows with `max_length=` or `tokens=`, "
        "and validate and predict in batches.",
        pid=process.pid,
        peak=spike.peak,
        usual=spike.usual,
        at_seconds=round(spike.start, 1),
        times=spike.times,
        phase=phase,
        steps=[first, last] if last else None,
        line=during.get("line"),
        shapes=shapes,
    )
