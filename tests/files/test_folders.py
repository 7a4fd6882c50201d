"""What stores and checkpoints rely on, for every kind of folder alike."""

import math
import os
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from support import run_python

import leanfeed as lf
from leanfeed._files import folder_at, is_url, lease, list_url, open_url, scratch_folder, volume

LARGE = np.random.default_rng(0).bytes(11_000_000)  # several requests down, several pieces up


@pytest.fixture(params=["disk", "file", "memory", "s3"])
def folder(request, tmp_path):
    if request.param == "s3":
        return folder_at(request.getfixturevalue("bucket") + "/a b/store/")
    prefix = {"disk": "", "file": "file://", "memory": "memory:/"}[request.param]
    return folder_at(f"{prefix}{tmp_path}/store")


def write(folder, name, data):
    with folder.writing(name) as file:
        file.write(data)


@pytest.mark.slow
def test_files_are_written_listed_read_and_removed(folder):
    assert folder.names() == []
    with folder.editing() as editing:
        write(editing, "parts/large", LARGE)
        write(editing, "empty", b"")
        write(editing, "small", b"old")
        write(editing, "small", b"new text")
        assert editing.names() == ["empty", "parts", "small"]
    folder = pickle.loads(pickle.dumps(folder))
    assert folder.names("parts") == ["large"]
    assert [folder.read(name) for name in ("empty", "small")] == [b"", b"new text"]
    assert folder.size("parts/large") == len(LARGE)
    assert folder.read("parts/large") == LARGE
    assert folder.open("parts/large").read(len(LARGE) - 5, 100) == LARGE[-5:]
    folder.remove("small")
    folder.remove("small")
    for use in (folder.stream, folder.open, folder.size):
        with pytest.raises(FileNotFoundError):
            use("small")
    with pytest.raises(NotADirectoryError):
        folder_at(f"{folder.location}/empty").names()


def test_a_failed_write_leaves_the_old_file(folder):
    write(folder, "state", b"old")
    with pytest.raises(ZeroDivisionError), folder.editing() as it, it.writing("state") as file:
        file.write(b"new")
        raise ZeroDivisionError
    assert (folder.names(), folder.read("state")) == (["state"], b"old")


def test_writers_take_turns(folder):
    def count_up(_):
        with folder_at(folder.location).editing() as editing:
            count = int(editing.read("count")) if "count" in editing.names() else 0
            time.sleep(0.02)
            write(editing, "count", b"%d" % (count + 1))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(count_up, range(4)))
    assert folder.read("count") == b"4"


def test_a_killed_writers_claim_and_scratch_files_go_at_once(bucket, monkeypatch):
    monkeypatch.setattr(lease, "_LAPSE_SECONDS", math.inf)  # so waiting for that would never end
    code = """if True:
        import os, sys
        from leanfeed._files import folder_at
        with folder_at(sys.argv[1]).editing() as folder:
            folder.scratch().write_bytes(b"half")
            os.kill(os.getpid(), 9)
    """
    assert subprocess.run([sys.executable, "-c", code, f"{bucket}/store"]).returncode == -9
    assert len(list_url(bucket)) == 1
    with folder_at(f"{bucket}/store").editing():
        assert len(list_url(bucket)) == 1
    assert list_url(bucket) == []
    assert list(scratch_folder().parent.glob("[!.]*")) == [scratch_folder()]


def test_a_stalled_writer_is_overtaken_and_then_changes_nothing(bucket, monkeypatch):
    monkeypatch.setattr(lease, "_LAPSE_SECONDS", 0.1)
    monkeypatch.setattr(lease, "_RENEW_SECONDS", None)
    with folder_at(bucket).editing() as stalled:
        with folder_at(bucket).editing() as second:
            write(second, "state", b"second")
        with pytest.raises(lf.StoreError, match="another writer took over"):
            write(stalled, "state", b"first")
        with pytest.raises(lf.StoreError, match="another writer took over"):
            stalled.remove("state")
    assert folder_at(bucket).read("state") == b"second"


def test_a_slow_writer_keeps_its_turn(bucket, monkeypatch):
    """The waiting writer's clock moves by half a lapse for each renewal, however long that took."""
    monkeypatch.setattr(lease, "_RENEW_SECONDS", 0.01)
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    waited = threading.Event()
    storage = volume.Volume(bucket)

    def sleep(seconds):
        seen = storage.read(claim)
        while storage.read(claim) == seen:
            pass
        clock.now += lease._LAPSE_SECONDS / 2
        if clock.now > 3 * lease._LAPSE_SECONDS:
            clock.sleep = time.sleep
            waited.set()

    def second():
        with folder_at(bucket).editing() as folder:
            write(folder, "state", folder.read("state") + b", second")

    clock.sleep = sleep
    monkeypatch.setattr(lease, "time", clock)
    with ThreadPoolExecutor(1) as threads, folder_at(bucket).editing() as slow:
        (claim,) = storage.names()
        waiting = threads.submit(second)
        waiting.add_done_callback(lambda _: waited.set())
        waited.wait()
        write(slow, "state", b"first")
    waiting.result()
    assert folder_at(bucket).read("state") == b"first, second"


def test_urls_list_as_a_file_a_folder_or_a_pattern(bucket):
    names = ["in/a.csv", "in/b.txt", "in/day=1/c.csv", "in[1]/d.csv", "inner.csv"]
    for name in names:
        write(folder_at(bucket), name, name.encode())

    def listed(pattern):
        return sorted(it.url.removeprefix(f"{bucket}/") for it in list_url(f"{bucket}/{pattern}"))

    assert listed("in/a.csv") == listed("in/*.csv") == ["in/a.csv"]
    assert listed("in") == listed("in/") == names[:3]
    assert listed("in/day=*") == ["in/day=1/c.csv"]
    assert listed("in[1]") == ["in[1]/d.csv"]
    assert listed("out") == listed("out/*") == []
    before = list_url(f"{bucket}/inner.csv")
    write(folder_at(bucket), "inner.csv", b"same size")
    assert list_url(f"{bucket}/inner.csv") != before


def test_a_stream_seeks_and_notices_being_replaced(bucket):
    write(folder_at(bucket), "file", LARGE)
    with pytest.raises(lf.StoreError, match="replaced while"), open_url(f"{bucket}/file") as file:
        file.seek(-3, os.SEEK_END)
        assert file.read() == LARGE[-3:]
        write(folder_at(bucket), "file", LARGE[::-1])
        file.seek(0)
        file.read(10)
    with open_url(f"{bucket}/file") as file:
        assert file.read() == LARGE[::-1]


@pytest.mark.parametrize("fault", [500, 503, "cut"])
def test_passing_faults_are_retried(bucket, s3_server, monkeypatch, fault):
    monkeypatch.setattr(volume, "_PATIENCE", math.inf)
    failed = set()

    def each_kind_once(method, path):
        if (method, path) not in failed and (fault != "cut" or method == "GET"):
            return failed.add((method, path)) or fault
        return None

    s3_server.fault = each_kind_once
    with folder_at(bucket).editing() as folder:
        write(folder, "file", LARGE[:3_000_000])
    assert folder.read("file") == LARGE[:3_000_000]
    assert ("GET", f"{bucket[4:]}/file") in failed


@pytest.mark.parametrize("status", [403, 500])
def test_lasting_faults_are_explained(bucket, s3_server, monkeypatch, status):
    monkeypatch.setattr(volume, "_PATIENCE", 0.2)
    write(folder_at(bucket), "file", LARGE[:100_000])
    file = folder_at(bucket).open("file")
    s3_server.fault = lambda method, path: status
    with pytest.raises(lf.StoreError, match=f"(?s){bucket}/file.*credentials"):
        file.read(50_000, 10)
    s3_server.fault = None
    assert file.read(50_000, 10) == LARGE[50_000:50_010]


def test_wrong_urls_are_explained(bucket):
    with pytest.raises(lf.InputError, match="s4://bucket/store"):
        folder_at("s4://bucket/store")
    with pytest.raises(lf.StoreError, match="bucket must exist"):
        folder_at(f"{bucket}-missing/store").editing().__enter__()


@pytest.mark.slow
def test_local_paths_import_nothing_remote(tmp_path):
    assert not any(map(is_url, ["a/b", "file:///a", "c://a", "a/b://c", tmp_path]))
    code = """
        import sys
        from leanfeed._files import folder_at
        folder_at("file://" + sys.argv[1]).names()
        print("fsspec" in sys.modules)
    """
    assert run_python(code, tmp_path).strip() == "False"
