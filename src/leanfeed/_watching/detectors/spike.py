"""One step or phase that takes far more memory than the rest."""

from itertools import groupby
from typing import NamedTuple

from leanfeed._memory import MB, format_size
from leanfeed._watching.findings import Finding, Findings, finding, spell_shapes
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


class Spikes:
    """Compares the highest reading of the last minutes with the usual level and its spread."""

    def examine(self, job: Job, findings: Findings) -> None:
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
    lower, usual = _quantiles(buckets, 0.35, 0.7)
    if peak - usual < max(_LEAST_EXCESS, 0.3 * usual, 3 * (usual - lower)):
        return None
    level = (peak + usual) / 2
    runs = [list(run) for above, run in groupby(buckets, lambda b: b.high > level) if above]
    start, end = runs[0][0].start, runs[0][-1].end
    # What the first step took counts as usual, and a rise that stays is no spike.
    calm = start - since >= _CALM_BEFORE and process.held.highest(since - 1, since) < level
    if not calm or now - end < 0.15:
        return None
    lower, upper = _quantiles(process.held.between(since, start), 0.35, 0.7)
    if 5 * (upper - lower) > peak - usual:
        return None  # it is the top of a long climb
    return _Spike(start, end, peak, usual, len(runs))


def _quantiles(buckets: list[Bucket], *shares: float) -> list[int]:
    """Levels that the readings stay under for these shares of the time."""
    ends = [buckets[0].start, *(bucket.end for bucket in buckets)]
    weighted = sorted((b.high, b.end - earlier) for b, earlier in zip(buckets, ends, strict=False))
    levels, passed = [], 0.0
    for level, seconds in weighted:
        passed += seconds
        levels.append((passed, level))
    return [next(level for time, level in levels if time >= share * passed) for share in shares]


def _is_routine(process: Process, spike: _Spike) -> bool:
    steps = process.steps.at(float("inf")) - process.steps.at(spike.start)
    return spike.times > max(3, steps / 20)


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
