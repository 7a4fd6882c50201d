"""Really broken scripts get the right diagnosis, and healthy ones get none."""

import signal
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="kinds of memory come from /proc")
GALLERY = Path(__file__).parents[2] / "examples" / "gallery"
MB = 1_000_000

TEN_TIMES_THE_BUDGET = """
    import time, numpy as np, leanfeed as lf

    data = lf.pack({"x": np.broadcast_to(np.float32(1), (200_000, 250))}, memory="64MB")
    feed, kept = data.batches(500, shuffle=True, memory="20MB"), []
    for batch in feed:
        BODY
        time.sleep(0.02)
"""
KEEPS_PASSES = """
    import time, numpy as np, leanfeed as lf

    feed = lf.pack({"x": np.ones((20_000, 250), "float32")}).batches(64, shuffle=True, memory="8MB")
    kept = []
    for _ in range(60):
        kept.append(iter(feed))
        next(kept[-1])
        time.sleep(0.1)
"""
JOBS = {
    "a_feed_over_ten_times_its_budget_is_no_leak": [TEN_TIMES_THE_BUDGET.replace("BODY", "pass")],
    "kept_batches_are_not_blamed_on_the_feed": [
        TEN_TIMES_THE_BUDGET.replace("BODY", "kept.append(batch)")
    ],
    "kept_passes_lie_in_the_feed": [KEEPS_PASSES],
    "kept_batches": [GALLERY / "broken/kept_batches.py"],
    "native_leak": [GALLERY / "broken/native_leak.py"],
    "forked_list": [GALLERY / "broken/forked_list.py"],
    "loaded_by_each_worker": [GALLERY / "broken/loaded_by_each_worker.py"],
    "deadlock": [GALLERY / "broken/deadlock.py", 3],
    "slow_map": [GALLERY / "broken/slow_map.py"],
    "long_row": [GALLERY / "broken/long_row.py"],
    "long_warm_up": [GALLERY / "healthy/long_warm_up.py", 3],
    "sawtooth": [GALLERY / "healthy/sawtooth.py", 3],
    "mapped_file": [GALLERY / "healthy/mapped_file.py", 3],
}


@pytest.mark.slow
def test_deadlock(run):
    evidence = run.wait_for("stall")["evidence"]
    assert evidence["state"] == "idle"
    assert evidence["gc_share"] < 0.05
    waiting_at = {stack["thread"]: stack["frames"][-1]["source"] for stack in evidence["stacks"]}
    assert waiting_at == {"MainThread": "log_lock.acquire()", "logger": "model_lock.acquire()"}
    assert "in write_log" in run.errors
    run.process.terminate()
    run.only("stall", -signal.SIGTERM)


@pytest.mark.slow
def test_kept_batches(run):
    evidence = run.only("leak")["evidence"]
    assert evidence["where"] == "python"
    assert evidence["holders"][0]["name"] == "seen"
    assert "np.full" in evidence["lines"][0]["source"]
    assert evidence["bytes_per_step"] == pytest.approx(256 * 512 * 4, rel=0.3)
    left = (evidence["limit"] - evidence["memory"]["private"]) / evidence["bytes_per_minute"]
    assert evidence["seconds_to_limit"] == pytest.approx(60 * left, rel=0.2)
    assert "epoch 2" in run.report.read_text()


@pytest.mark.slow
def test_native_leak(run):
    evidence = run.only("leak")["evidence"]
    assert evidence["where"] == "native"
    assert evidence["pid"] == run.summary["processes"][0]["pid"]


@pytest.mark.slow
def test_forked_list(run):
    evidence = run.only("duplicate")["evidence"]
    assert (evidence["cause"], evidence["workers"]) == ("copy-on-write", 3)
    assert evidence["objects"][0]["name"] == "paths"
    assert 32 * MB < evidence["bytes_each"] < 130 * MB


def test_loaded_by_each_worker(run):
    evidence = run.only("duplicate")["evidence"]
    assert (evidence["cause"], evidence["bytes_each"]) == ("separate copies", 80 * MB)
    assert evidence["objects"][0]["name"] == "table"


def test_slow_map(run):
    evidence = run.only("input-bound")["evidence"]
    assert evidence["cause"] == "map"
    assert evidence["share"] > 0.6


def test_long_row(run):
    evidence = run.only("spike")["evidence"]
    assert evidence["shapes"]["tokens"] == [16, 1500]
    assert evidence["peak"] - evidence["usual"] == pytest.approx(16 * 1500 * 1500 * 4, rel=0.15)
    assert evidence["steps"][0] <= 51 <= evidence["steps"][1]


@pytest.mark.slow
def test_a_feed_over_ten_times_its_budget_is_no_leak(run):
    assert "leak" not in [found["kind"] for found in run.finish()]


@pytest.mark.slow
def test_kept_batches_are_not_blamed_on_the_feed(run):
    (evidence,) = [found["evidence"] for found in run.finish() if found["kind"] == "leak"]
    assert (evidence["where"], evidence["holders"][0]["name"]) == ("python", "kept")
    assert evidence["feed_bytes"] <= 20 * MB
    assert evidence["bytes_per_step"] == pytest.approx(500_000, rel=0.3)


def test_kept_passes_lie_in_the_feed(run):
    (evidence,) = [found["evidence"] for found in run.finish() if found["kind"] == "leak"]
    assert evidence["where"] == "feed"


@pytest.mark.slow
def test_long_warm_up(run):
    assert run.finish() == []
    assert run.summary["peak"] > 120 * MB


def test_sawtooth(run):
    assert run.finish() == []
    assert "leak" not in run.errors


def test_mapped_file(run):
    assert run.finish() == []
    (process,) = run.summary["processes"]
    # The system may take some pages back. They count as shared if the folder lies in memory.
    assert process["file"] + process["shared"] > 100 * MB
    assert process["private"] < 40 * MB
