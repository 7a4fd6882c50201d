"""Memory that keeps growing after warm-up."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

from leanfeed._system import format_size
from leanfeed._watching.detectors.growth import LEAST_GROWTH, Growth, find_growth, still_grows
from leanfeed._watching.detectors.leak_cause import Cause, find_cause, untraced
from leanfeed._watching.findings import Diagnosis, Finding, finding, spell_seconds
from leanfeed._watching.job import Job, Process

# Seconds of growth before it is announced. Until then it may be a warm-up.
_PATIENCE_WITH_STEPS = 15
_PATIENCE_WITHOUT = 30
_PATIENCE_WHILE_READING = 600
_LEAST_SECONDS = 3
_MOST_TRACES = 6
# The computing time that one trace may slow: in seconds, or of the time that memory has grown.
_LEAST_ALLOWANCE = 0.5
_SHARE_FOR_TRACING = 0.05


@dataclass
class _Case:
    """One process's record. `growth` is what it's suspected of now."""

    growth: Growth | None = None
    cause: Cause | None = None
    has_steps: bool = False
    last_grew: float = 0.0
    checked: float = 0.0
    tracing_until: float = 0.0
    traces: int = 0
    longest_tooth: float = 0.0


class Leaks:
    """Suspects early and looks for the cause in silence, but announces only what lasts."""

    def __init__(self) -> None:
        self._cases: WeakKeyDictionary[Process, _Case] = WeakKeyDictionary()

    def examine(self, job: Job, findings: Diagnosis) -> None:
        for process in [*job.processes.values(), *job.just_ended]:
            case = self._cases.setdefault(process, _Case())
            over = job.is_over or process.is_leaving
            now = process.held.buckets[-1].end
            if "trace" in process.answers and case.growth:
                _learn_cause(job, process, case, case.growth, findings)
            if case.growth and _is_cleared(process, case, now, over):
                case.growth = case.cause = None
                reason = f"the memory of {process.name} has stopped growing."
                findings.withdraw("leak", process.pid, reason)
            _look_for_growth(job, process, case, now)
            if case.growth is None:
                continue
            if not over and case.last_grew == now:
                _trace_if_unexplained(process, case, case.growth, now)
            if findings.get("leak", process.pid) or _is_due(job, process, case, over):
                findings.put(process.pid, _finding(job, process, case.growth, case.cause), job.now)


def _learn_cause(
    job: Job, process: Process, case: _Case, growth: Growth, findings: Diagnosis
) -> None:
    before = case.cause
    case.cause = find_cause(job, process, growth, process.answers.pop("trace")) or before
    case.tracing_until = 0
    if case.cause and (before is None or before.where != case.cause.where):
        news = f"the cause of the leak in {process.name}: {case.cause.sentence}"
        findings.revise(process.pid, _finding(job, process, growth, case.cause), news)


def _look_for_growth(job: Job, process: Process, case: _Case, now: float) -> None:
    growth = find_growth(process.held, process.settled, now)
    if growth is None or growth.seconds < 2 * case.longest_tooth:
        return
    if _is_mapping_shared_data(job, process, growth) or _is_feed_filling(process, now):
        return
    if not still_grows(process.held, growth, now):
        return
    if case.growth is None:
        case.last_grew = case.checked = now
        case.has_steps = process.steps.at(now) > process.steps.at(growth.start)
    if case.growth is None or growth.seconds >= 0.7 * case.growth.seconds:
        case.growth = growth


def _is_mapping_shared_data(job: Job, process: Process, growth: Growth) -> bool:
    """Touching shared memory that is already there costs the machine nothing."""
    touched = process.shared.at(growth.end) - process.shared.at(growth.start)
    made = job.machine_shared.at(growth.end) - job.machine_shared.at(growth.start)
    return touched > growth.bytes / 2 and made < touched / 3


def _is_feed_filling(process: Process, now: float) -> bool:
    """A feed takes its buffers as it needs them, up to its plan."""
    feed = process.feed
    allowed = feed.get("bytes", 0) / max(feed.get("open", 1) / 2, 1)  # for two feeds at most
    return bool(feed) and process.held.at(now) - (process.before_feed or 0) < allowed + LEAST_GROWTH


def _is_cleared(process: Process, case: _Case, now: float, over: bool) -> bool:
    growth = case.growth
    if growth is None or (process.settled > growth.start and not case.has_steps):
        return True  # it was only loading
    stepping = now - (process.last_step or 0) < 0.6
    share = 0.1 if now < case.tracing_until else 0.25  # tracing slows a job down
    floor = process.held.lowest(growth.start, growth.end)
    given_back = process.held.lowest(growth.end, now) < floor + growth.bytes / 2
    if not given_back and still_grows(process.held, growth, now, share):
        case.last_grew = case.checked = now
    elif process.is_slowed(now) and not given_back:
        case.last_grew += now - case.checked  # this time doesn't count
        case.checked = now
    elif stepping or not case.has_steps:  # a leak by the step rests when the steps do
        case.checked = now
    grace = max(1.2, growth.seconds / (20 if over else 5))
    if case.checked - case.last_grew <= grace:
        return False
    if given_back:
        case.longest_tooth = max(case.longest_tooth, growth.seconds)
    return True


def _trace_if_unexplained(process: Process, case: _Case, growth: Growth, now: float) -> None:
    allowance = max(_LEAST_ALLOWANCE, _SHARE_FOR_TRACING * growth.seconds)
    if case.cause and (case.cause.needs is None or case.cause.needs > allowance):
        return
    if process.heard is None or now < case.tracing_until:
        return
    # The first trace is quick, for short jobs. Later ones are kept for growth that lasts.
    if case.traces < _MOST_TRACES and growth.seconds >= 2**case.traces - 1:
        seconds = min(max(growth.seconds / 4, 1.4), 30)
        process.answers.pop("trace", None)
        process.requests.update(trace=seconds, allowance=min(allowance, seconds))
        case.traces += 1
        case.tracing_until = now + seconds + 5


def _is_due(job: Job, process: Process, case: _Case, over: bool) -> bool:
    growth = case.growth
    if growth is None or growth.seconds < _LEAST_SECONDS:
        return False
    if over:
        return True
    if case.last_grew < case.checked or (case.tracing_until > case.checked and case.traces == 1):
        return False
    read = process.bytes_read.at(growth.end) - process.bytes_read.at(growth.start)
    patience = _PATIENCE_WHILE_READING if read > growth.bytes / 20 else _PATIENCE_WITHOUT
    patience = _PATIENCE_WITH_STEPS if case.has_steps else patience
    return growth.seconds >= patience or _seconds_to_limit(job, growth) < min(patience, 60)


def _seconds_to_limit(job: Job, growth: Growth) -> float:
    return max(job.limit - job.total.at(growth.end), 0) / growth.per_second


def _finding(job: Job, process: Process, growth: Growth, cause: Cause | None) -> Finding:
    cause = cause or untraced(job, process)
    steps = process.steps.at(growth.end) - process.steps.at(growth.start)
    per_step = round(growth.bytes / steps) if steps > 0 else None
    pace = f"{format_size(per_step)} a step and " if per_step else ""
    left = _seconds_to_limit(job, growth)
    return finding(
        "leak",
        f"The memory of {process.name} keeps growing, by {pace}"
        f"{format_size(60 * growth.per_second)} a minute. It would reach {job.limit_source}, "
        f"{format_size(job.limit)}, in {spell_seconds(left)}. {cause.sentence}",
        cause.next_step,
        pid=process.pid,
        where=cause.where,
        bytes_per_step=per_step,
        bytes_per_minute=round(60 * growth.per_second),
        seconds_growing=round(growth.seconds, 1),
        seconds_to_limit=round(left),
        limit=job.limit,
        memory=process.kinds(),
        feed_bytes=process.feed.get("bytes"),
        **cause.evidence,
    )
