"""What counts as progress, and what a stall says."""

import shutil
import subprocess
import sys
import sysconfig

import pytest

needs_py_spy = pytest.mark.skipif(
    not shutil.which("py-spy", path=sysconfig.get_path("scripts")), reason="py-spy is not installed"
)

HOLDS_THE_GIL = """
    import ctypes, time

    def stuck():
        ctypes.PyDLL(None).sleep(300)

    time.sleep(1)
    stuck()
"""
COLLECTS = """
    import gc, leanfeed as lf

    cycles = [[] for _ in range(200_000)]
    for step in range(9):
        lf.watch.step()
        while step == 8:
            gc.collect()
"""
SPINS = """
    import leanfeed as lf

    for step in range(9):
        lf.watch.step("training")
        tries = 0
        while step == 8:
            tries += 1
"""
POLLS = """
    import os, time

    while not os.path.exists("/no/such/file"):
        time.sleep(0.05)
"""
UNMARKED_VALIDATION = """
    import time, leanfeed as lf

    def validate():
        for batch in range(20):
            time.sleep(0.4)

    for step in range(5):
        lf.watch.step()
    validate()
"""
PAUSES = """
    import sys, time, leanfeed as lf

    for step in range(30):
        lf.watch.step()
        time.sleep(0.05)
        if step == 5:
            sys.stdin.readline()
"""
JOBS = {
    "time_in_the_collector_is_measured": [COLLECTS, 2],
    "a_busy_loop_is_not_blamed_on_the_collector": [SPINS, 2],
    "a_job_that_holds_the_gil_is_read_from_outside": [HOLDS_THE_GIL, 3],
    "a_polling_wait_is_a_stall": [POLLS, 2],
    "a_stall_that_ends_says_so": [PAUSES, 2],
    "an_unmarked_loop_that_advances_is_no_stall": [UNMARKED_VALIDATION, 3],
}


@pytest.mark.slow
def test_time_in_the_collector_is_measured(run):
    found = run.wait_for("stall")
    assert found["evidence"]["gc_share"] > 0.5
    assert "gc.freeze" in found["next_step"]


@pytest.mark.slow
def test_a_busy_loop_is_not_blamed_on_the_collector(run):
    evidence = run.wait_for("stall")["evidence"]
    assert (evidence["state"], evidence["phase"], evidence["step"]) == ("busy", "training", 9)
    assert evidence["gc_share"] < 0.05


@needs_py_spy
def test_a_job_that_holds_the_gil_is_read_from_outside(run):
    evidence = run.wait_for("stall")["evidence"]
    assert evidence["holds_gil"]
    assert [stack["frames"][-1]["function"] for stack in evidence["stacks"]] == ["stuck"]


def test_a_polling_wait_is_a_stall(run):
    assert run.wait_for("stall")["evidence"]["state"] == "idle"


@pytest.mark.slow
def test_a_stall_that_ends_says_so(run):
    assert not run.wait_for("stall")["evidence"]["resumed"]
    run.process.stdin.close()
    assert run.only("stall")["evidence"]["resumed"]


@pytest.mark.slow
def test_an_unmarked_loop_that_advances_is_no_stall(run):
    assert run.finish() == []


@pytest.fixture
def running():
    """Starts code that nobody watches, and waits until it runs."""
    jobs = []

    def running(code):
        command = [sys.executable, "-uc", f"import time, threading\nprint()\n{code}"]
        jobs.append(subprocess.Popen(command, stdout=subprocess.PIPE))
        jobs[-1].stdout.readline()
        return jobs[-1]

    yield running
    for job in jobs:
        job.kill()
        job.communicate()


@pytest.mark.slow
@needs_py_spy
def test_pid_examines_a_hung_job_and_leaves_it_alone(running, start):
    hung = running("def wait_for_peer(): threading.Event().wait()\nwait_for_peer()")
    healthy = running("for step in range(10**6): time.sleep(0.1)")
    of_hung = start(["--pid", hung.pid], stall=2)
    of_healthy = start(["--pid", healthy.pid, "--duration", 4], stall=2)
    (stack,) = of_hung.only("stall")["evidence"]["stacks"]
    assert "wait_for_peer" in [call["function"] for call in stack["frames"]]
    assert of_healthy.finish() == []
    assert hung.poll() is healthy.poll() is None
