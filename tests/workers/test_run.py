"""Starting workers, talking to them and ending them, on every kind of cluster."""

import importlib.util
import os
import signal
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from support import run_python

import leanfeed as lf
from leanfeed._progress import Activity
from leanfeed._workers import driver, run
from leanfeed._workers.health import check_for_stall


def gone(pids):
    """Whether the processes have ended. A zombie has; only its parent can clear it away."""

    def alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(alive, pids))


def wait_until(condition):
    """For what must come about, however late. If it never does, the test's time runs out."""
    while not condition():
        time.sleep(0.02)


@pytest.mark.slow
def test_workers_talk_to_the_driver_and_to_each_other(cluster):
    big = np.arange(2_000_000)
    heard = []

    def work(worker):
        worker.tell("hello")
        answer = worker.ask(worker.rank)
        return answer, worker.share(worker.rank), int(big.sum()), os.getpid()

    def on_message(rank, message):
        heard.append((rank, message))
        return message * 2

    results = run(work, workers=3, cluster=cluster, on_message=on_message)
    assert [result[:3] for result in results] == [(2 * r, [0, 1, 2], big.sum()) for r in range(3)]
    assert {rank for rank, message in heard if message == "hello"} == {0, 1, 2}
    assert gone([result[3] for result in results])


@pytest.mark.slow
def test_one_worker_a_machine(cluster):
    (place,) = run(lambda worker: worker.place, cluster=cluster, per_machine=True)
    assert (place.rank, place.world_size, place.address) == (0, 1, "127.0.0.1")


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["raises", "killed"])
def test_a_failure_ends_every_worker_and_its_children(cluster, fault):
    pids = []

    def work(worker):
        child = subprocess.Popen(["sleep", "10000"])
        worker.ask([os.getpid(), child.pid])
        worker.share(None)
        if worker.rank == 1:
            if fault == "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            raise ZeroDivisionError("on purpose \x1b[2J")
        time.sleep(100)

    with pytest.raises(lf.WorkerError, match=r"on purpose \\x1b|SIGKILL") as caught:
        run(work, workers=2, cluster=cluster, on_message=lambda rank, two: pids.extend(two))
    assert caught.value.rank == 1
    assert caught.value.peak_memory > 5e6
    assert len(pids) == 4
    wait_until(lambda: gone(pids))
    if fault == "raises":
        assert "in work" in caught.value.traceback
        assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.slow
def test_a_suspended_worker_is_a_stall(monkeypatch):
    monkeypatch.setattr("leanfeed._workers.health._STARTING_SECONDS", 0)
    with pytest.raises(lf.WorkerError, match=r"stalled: no progress in 1 s"):
        run(lambda worker: os.kill(os.getpid(), signal.SIGSTOP), workers=1, timeout=1)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["sleeps", "falls silent"])
def test_a_stall_is_blamed_on_the_worker_that_holds_the_others_up(how, monkeypatch):
    def work(worker):
        with Activity("fit", "validation", done=1):
            if worker.rank == 1 and how == "sleeps":
                time.sleep(10000)
            if worker.rank < 2:
                worker.share(None)

    def check_much_later(working, now, timeout):
        first, second = working[:2]
        if (
            len(working) == 2
            and first.waiting
            and all("in work" in (health.stack or "") for health in working)
        ):
            first.moved = 0  # so it would be blamed, if it weren't only waiting
            for health in working:
                health.heard += 2 * timeout
            if how == "falls silent":
                second.heard = now
            check_for_stall(working, now + 2 * timeout, timeout)

    monkeypatch.setattr(driver, "check_for_stall", check_much_later)
    with pytest.raises(lf.WorkerError, match="stalled in validation") as caught:
        run(work, workers=3, timeout=1000)
    assert caught.value.rank == 1
    assert ("time.sleep(10000)" if how == "sleeps" else "share") in caught.value.traceback


@pytest.mark.slow
def test_slow_progress_and_a_slow_driver_are_no_stall(monkeypatch, tmp_path):
    """The driver's time is the test's to move, so the machine's speed doesn't count."""
    moves, skipped = set(), []

    def work(worker):
        with Activity("fit", "validation") as activity:
            while not (tmp_path / "enough").exists():
                activity.done += 1
                time.sleep(0.01)
        worker.share(None)
        return worker.ask("slow")

    def check(working, now, timeout):
        if working and working[0].under_way:
            moves.add(working[0].moved)
        if len(moves) > 3:
            (tmp_path / "enough").touch()
        check_for_stall(working, now, timeout)

    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + sum(skipped), sleep=time.sleep)
    monkeypatch.setattr(driver, "time", clock)
    monkeypatch.setattr(driver, "check_for_stall", check)
    results = run(work, workers=2, timeout=1000, on_message=lambda *_: skipped.append(2000))
    assert results == [None, None] and len(skipped) == 2


@pytest.mark.slow
def test_a_driver_with_over_a_thousand_open_files():
    script = """if True:
        import os, resource
        from leanfeed._workers import run
        resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
        files = [open(os.devnull) for _ in range(1100)]
        print(run(lambda worker: 7, workers=1))
    """
    assert run_python(script).strip() == "[7]"


@pytest.mark.slow
@pytest.mark.parametrize("kind", [lf.InputError, lf.BudgetError, lf.StoreError])
def test_a_workers_refusal_keeps_its_kind(kind):
    def work(worker):
        raise kind("no good")

    with pytest.raises(kind, match="no good") as caught:
        run(work, workers=1)
    assert isinstance(caught.value, lf.WorkerError) and caught.value.rank == 0


@pytest.mark.slow
def test_a_worker_that_outgrows_its_budget_is_named():
    with pytest.raises(lf.BudgetError, match="worker_memory") as caught:
        run(lambda worker: np.ones(worker.rank * 20_000_000).sum(), workers=2, worker_memory=10**8)
    assert caught.value.rank == 1 and caught.value.needed > 10**8


def test_too_many_workers_are_refused(cluster):
    if cluster is None:
        with pytest.raises(lf.InputError, match="workers must be"):
            run(print, workers=0)
    else:
        with pytest.raises(lf.InputError, match="Use workers=3"):
            run(print, workers=4, cluster=cluster)


def test_what_cannot_be_sent_or_is_no_cluster_is_refused():
    lock = threading.Lock()
    with pytest.raises(lf.InputError, match="can't be sent"):
        run(lambda worker: lock, workers=1)
    with pytest.raises(lf.InputError, match="SparkSession"):
        run(print, cluster="spark")


@pytest.mark.slow
def test_a_module_that_workers_cannot_import_is_sent_along(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text("FACTOR = 7\ndef work(worker): return FACTOR * worker.rank")
    spec = importlib.util.spec_from_file_location("mine", tmp_path / "mine.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    monkeypatch.setitem(sys.modules, "mine", module)
    assert run(module.work, workers=2) == [0, 7]


@pytest.mark.slow
def test_no_process_outlives_a_killed_driver():
    script = """if True:
        import os, re, subprocess
        from leanfeed._workers import run
        def work(worker):
            worker.ask(f"{os.getpid()} {subprocess.Popen(['sleep', '10000']).pid}")
            re.match("(a*)*b", "a" * 100)  # never lets another thread run
        run(work, workers=2, on_message=lambda rank, pids: print(pids, flush=True))
    """
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        pids = [int(pid) for _ in range(2) for pid in process.stdout.readline().split()]
        process.kill()
    assert len(pids) == 4
    wait_until(lambda: gone(pids))


def test_the_death_of_a_dask_worker_ends_the_run(dask_client):
    def work(worker):
        if worker.rank == 1:
            os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(100)

    before = set(dask_client.nthreads())
    with pytest.raises(lf.WorkerError, match="was lost") as caught:
        run(work, workers=2, cluster=dask_client)
    assert caught.value.rank == 1
    wait_until(lambda: set(dask_client.nthreads()) - before)  # its nanny starts another
