"""The detectors on made-up readings, which can cover hours and weeks."""

import gc
import json
import math
import random
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from leanfeed._system.processes import Reading
from leanfeed._watching.job import Process
from leanfeed._watching.options import Options
from leanfeed._watching.series import Series
from leanfeed._watching.watcher import Watcher

MB = 1_000_000
DAY = 86_400


class Simulation:
    """A watcher whose job takes ten steps a second, and an epoch a minute."""

    def __init__(self, options=None):
        self.printed = []
        self.watcher = Watcher("train.py", options or Options(), self.printed.append)
        self.job = self.watcher.job
        self.job.limit = 64_000 * MB
        self.job.add(Process(1, "train.py", 0))

    def tick(self, now, megabytes, **report):
        job, steps = self.job, int(10 * now) + 1
        job.now = now
        usual = {"steps": steps, "ticks": steps, "epoch": int(now // 60), "place": steps}
        usual["gc_seconds"] = 0.0
        blank = {"feed": None, "doing": None, "filling": False, "last": False, "phase": "training"}
        for process in job.processes.values():
            process.record(now, Reading(int(megabytes * MB)))
            process.hear(now, usual | blank | report)
        job.add_up()
        self.watcher.examine()

    def finish(self):
        self.watcher.finish(0)
        assert not any("failed" in line for line in self.printed), self.printed
        return self.watcher.findings.all()


def diagnose(curve, seconds):
    simulation, noise = Simulation(), random.Random(0)
    for index in range(600):
        now = seconds * index / 600
        simulation.tick(now, 500 + curve(now / seconds) + noise.uniform(0, 6))
    return simulation


HEALTHY = {
    "flat": lambda t: 0,
    "linear warm-up": lambda t: 900 * min(t, 0.6),
    "slowing warm-up": lambda t: 900 * (1 - math.exp(-7 * t)),
    "one jump": lambda t: 400 * (t > 0.5),
    "three teeth": lambda t: 400 * (3 * t % 1),
    "forty teeth": lambda t: 400 * (40 * t % 1),
    "square wave": lambda t: 400 * (6 * t % 1 > 0.5),
    "loading, then less": lambda t: 2000 * t if t < 0.3 else 100,
}
LEAKING = {
    "steady": lambda t: 400 * t,
    "after a warm-up": lambda t: 5000 * min(t, 0.2) + 400 * t,
    "under a sawtooth": lambda t: 300 * (30 * t % 1) + 400 * t,
    "once an epoch": lambda t: 400 * math.floor(12 * t) / 12,
    "late": lambda t: 400 * max(t - 0.6, 0),
}


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [12, 60, DAY])
@pytest.mark.parametrize("shape", HEALTHY)
def test_a_healthy_curve_leaves_no_finding(shape, seconds):
    assert diagnose(HEALTHY[shape], seconds).finish() == []


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [60, DAY])
@pytest.mark.parametrize("shape", LEAKING)
def test_a_leak_is_announced_while_it_runs_with_its_pace(shape, seconds):
    simulation = diagnose(LEAKING[shape], seconds)
    assert any("leak:" in line for line in simulation.printed)
    (found,) = simulation.finish()
    assert found["evidence"]["bytes_per_step"] == pytest.approx(400 * MB / (10 * seconds), rel=0.3)


def test_an_alarm_is_withdrawn_aloud_when_growth_ends():
    simulation = diagnose(HEALTHY["linear warm-up"], 600)
    assert [line.split(": ")[1] for line in simulation.printed] == ["leak", "withdrawn"]


@pytest.mark.slow
def test_tracing_is_asked_for_only_once_something_grows():
    assert "trace" not in diagnose(HEALTHY["flat"], 60).job.root.requests
    assert diagnose(LEAKING["steady"], DAY).job.root.requests["trace"] <= 30


def test_a_phase_that_takes_far_more_is_a_spike():
    simulation = Simulation()
    for index in range(300):
        high = index % 100 >= 90
        simulation.tick(
            index / 5, 1500 if high else 500, phase="validation" if high else "training"
        )
    (found,) = simulation.finish()
    assert (found["kind"], found["evidence"]["phase"]) == ("spike", "validation")


def test_a_detector_that_fails_is_reported_once_and_the_others_go_on(monkeypatch):
    monkeypatch.setattr("leanfeed._watching.detectors.Spikes.examine", lambda *_: 1 / 0)
    simulation = diagnose(LEAKING["steady"], 60)
    simulation.watcher.finish(0)
    assert sum("spike detection failed" in line for line in simulation.printed) == 1
    assert [found["kind"] for found in simulation.watcher.findings.all()] == ["leak"]


def deep_size(root):
    seen, waiting, size = set(), [root], 0
    while waiting:
        item = waiting.pop()
        if id(item) not in seen and not callable(item) and not isinstance(item, type(sys)):
            seen.add(id(item))
            size += sys.getsizeof(item)
            waiting += gc.get_referents(item)
    return size


@pytest.mark.slow
def test_memory_and_reports_stay_bounded_over_a_week(tmp_path):
    """A leaking job with 10,000 epochs, which starts a new worker every ten minutes."""
    simulation = Simulation(Options(str(tmp_path / "r.html"), str(tmp_path / "f.json")))
    job, sizes = simulation.job, {}
    for now in range(0, 7 * DAY + 1, 120):
        if now % 600 == 0:
            for worker in list(job.processes.values())[1:]:
                job.end(worker)
            job.add(Process(2 + now, "worker", now, job.root))
        simulation.tick(now, 500 + now / 200)
        if now % DAY == 0:
            sizes[now // DAY] = deep_size(simulation.watcher)
    assert sizes[7] < min(2 * sizes[1], 3 * MB)
    assert [found["kind"] for found in simulation.finish()] == ["leak"]
    assert (tmp_path / "r.html").stat().st_size < 100_000
    assert len(json.loads((tmp_path / "f.json").read_text())["processes"]) < 20


@pytest.mark.slow
def test_a_week_of_readings_at_full_pace_fits_a_small_series():
    series = Series()
    for second in range(7 * DAY):
        series.add(second, 0)
    assert len(series.buckets) < 1200


@given(st.integers(0, 2**32), st.integers(1, 3000))
def test_merging_never_loses_a_peak_or_a_trough(seed, count):
    values = random.Random(seed).choices(range(10**6), k=count)
    series = Series()
    for time, value in enumerate(values):
        series.add(time, value)
    assert (series.lowest(0, count), series.highest(0, count)) == (min(values), max(values))
    assert series.at(count) == values[-1]
