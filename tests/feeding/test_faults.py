"""No silent hang, and no mixed rows."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from stores import numbered
from support import run_python

import leanfeed as lf


def test_an_error_in_a_map_comes_in_its_place_as_itself():
    threads = set()

    def failing(batch):
        threads.add(threading.current_thread())
        if batch["y"][0] == 500:
            raise KeyError("the map's own")
        return batch

    seen = []
    with pytest.raises(KeyError, match="the map's own"):
        for batch in numbered(1024).map(failing).batches(10, shuffle=False):
            seen += batch["y"].tolist()
    assert seen == list(range(500))
    for thread in threads:
        thread.join()  # one that was left behind would never end


def test_maps_run_on_threads_and_batches_keep_their_order():
    threads = set()
    overtaken = threading.Event()

    def uneven(batch):
        threads.add(threading.get_ident())
        time.sleep(0.003)  # so long that each batch is a task of its own
        if batch["y"][0] == 20:
            overtaken.wait()
        if batch["y"][0] == 22:
            overtaken.set()
        return batch

    feed = numbered(101).map(uneven).batches(2, shuffle=False, threads=3)
    assert [row for batch in feed for row in batch["y"]] == list(range(101))
    assert len(threads) > 1 and threading.get_ident() not in threads


def test_a_store_replaced_under_a_feed_never_gives_mixed_rows(tmp_path):
    path = tmp_path / "store"
    old = lf.pack({"x": np.zeros((20_000, 300), np.float32)}, path)
    running = iter(old.batches(64, shuffle=True, memory="8MB"))
    next(running)
    lf.pack({"x": np.ones((20_000, 300), np.float32)}, path, overwrite=True)
    assert not any(batch["x"].any() for batch in running)
    with pytest.raises(lf.StoreError, match="replaced"):
        old.read()


def test_a_part_cut_under_a_feed_is_an_error(tmp_path):
    data = lf.pack({"x": np.zeros((20_000, 300), np.float32)}, tmp_path / "store")
    running = iter(data.batches(64, shuffle=False, memory="8MB"))
    next(running)
    os.truncate(next(tmp_path.glob("store/parts/*")), 1000)
    with pytest.raises(lf.StoreError, match="cut short"):
        list(running)


@pytest.mark.slow
def test_a_feed_and_even_a_running_pass_work_after_fork(tmp_path):
    lf.pack({"y": np.arange(300_000)}, tmp_path / "store")
    code = """
    import os, sys, leanfeed as lf
    feed = lf.open(sys.argv[1]).map(dict).batches(100, shuffle=True, memory="8MB")
    running = iter(feed)
    first = next(running)["y"].sum()
    child = os.fork()
    totals = first + sum(b["y"].sum() for b in running), sum(b["y"].sum() for b in feed)
    os.write(1, f"{totals[0]} {totals[1]} ".encode())
    os._exit(child and os.waitpid(child, 0)[1])
    """
    assert run_python(code, tmp_path / "store").split() == [str(sum(range(300_000)))] * 4


@pytest.mark.slow
def test_ctrl_c_ends_a_feed_whose_map_hangs(tmp_path):
    lf.pack({"y": np.arange(100)}, tmp_path / "store")
    code = (
        "import signal, sys, time, leanfeed as lf\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "hang = lambda batch: (print(flush=True), time.sleep(600))\n"
        "list(lf.open(sys.argv[1]).map(hang).batches(10, shuffle=True))"
    )
    command = [sys.executable, "-c", code, tmp_path / "store"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=20)[1]
        finally:
            process.kill()
