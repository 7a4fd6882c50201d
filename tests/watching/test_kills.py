"""Deaths by memory. Every limit here is on a process or a control group that the test makes."""

import os
import signal
import sys

import pytest

from leanfeed._system.machine import cgroup_folders

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")
MB = 1_000_000
LIMIT = 200 * 2**20


@pytest.fixture
def in_small_group():
    """The start of a command that runs the rest in a new control group with little memory."""
    files = ("memory.limit_in_bytes", "memory.max")
    parents = [f for f in cgroup_folders("memory") if any((f / name).exists() for name in files)]
    try:
        group = parents[0] / f"leanfeed-test-{os.getpid()}"
        group.mkdir()
    except (IndexError, OSError):
        pytest.skip("this user can't make a control group")
    try:
        if not any((group / name).exists() for name in files):
            pytest.skip("a new control group can't limit memory here")
        limits = dict.fromkeys([*files, "memory.memsw.limit_in_bytes"], LIMIT)
        for name, value in (limits | {"memory.swap.max": 0}).items():
            if (group / name).exists():
                (group / name).write_text(str(value))
        yield ["--", "sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', group]
    finally:
        group.rmdir()


def killed(findings):
    (found,) = [found for found in findings if found["kind"] == "killed"]
    return found["evidence"]


@pytest.mark.slow
def test_a_kill_by_the_kernel_is_reported_with_the_last_readings(start, in_small_group, gallery):
    run = start([*in_small_group, sys.executable, gallery / "broken/out_of_memory.py"])
    findings = run.finish(-signal.SIGKILL)
    evidence = killed(findings)
    assert findings[0]["kind"] == "killed"
    assert (evidence["confirmed"], evidence["limit"], evidence["feed_bytes"]) == (True, LIMIT, 0)
    assert 0.7 * LIMIT < evidence["last_readings"][-1]["bytes"] < 1.05 * LIMIT


@pytest.mark.slow
def test_a_killed_worker_is_named_though_the_job_goes_on(start, in_small_group, gallery):
    code = "import subprocess as s, sys; w = s.Popen(sys.argv[1:]); print(w.pid); w.wait()"
    worker = [sys.executable, gallery / "broken/out_of_memory.py"]
    run = start([*in_small_group, sys.executable, "-c", code, *worker])
    assert killed(run.finish())["pid"] == int(run.process.stdout.read())


FAILS_TO_ALLOCATE = """
    import resource, time, numpy as np, leanfeed as lf, psutil

    feed = lf.pack({"x": np.zeros((4000, 8), np.float32)}).batches(8, shuffle=True, memory="64MB")
    print(feed.plan().peak)
    kept = []
    for step, batch in enumerate(feed):
        if step == 5:
            most = psutil.Process().memory_info().vms + 300_000_000
            resource.setrlimit(resource.RLIMIT_AS, (most, most))
        kept.append(b"x" * 10_000_000)
        time.sleep(0.03)
"""
KILLS_ITSELF = """
    import os, time

    kept = []
    for step in range(30):
        kept.append(b"x" * {})
        time.sleep(0.05)
    os.kill(os.getpid(), 9)
"""
JOBS = {
    "a_failed_allocation_tells_the_feeds_share": [FAILS_TO_ALLOCATE],
    "a_kill_while_growing_is_called_probable": [KILLS_ITSELF.format(5 * MB)],
    "any_other_kill_is_not_blamed_on_memory": [KILLS_ITSELF.format(1)],
}


@pytest.mark.slow
def test_a_failed_allocation_tells_the_feeds_share(run):
    evidence = killed(run.finish(1))
    assert evidence["feed_bytes"] == int(run.process.stdout.read())
    assert evidence["bytes"] > 2 * evidence["feed_bytes"]


@pytest.mark.slow
def test_a_kill_while_growing_is_called_probable(run):
    assert not killed(run.finish(-signal.SIGKILL))["confirmed"]


@pytest.mark.slow
def test_any_other_kill_is_not_blamed_on_memory(run):
    assert run.finish(-signal.SIGKILL) == []
    assert "ended by SIGKILL" in run.errors
