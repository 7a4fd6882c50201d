"""The cache of remote bytes: what it asks for, its limit, and what faults can do to it."""

import errno
import hashlib
import itertools
import math
import os
import shutil
import signal
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from support import memory_added, run_python

import leanfeed as lf
from leanfeed._files import REMOTE_BYTES, cache, cache_folder, folder_at

MB = 1_000_000
CONTENT = np.random.default_rng(1).bytes(24 * MB + 17)


def uploaded(url, size=None):
    folder = folder_at(url)
    with folder.writing("parts/file") as file:
        file.write(CONTENT[:size])
    return folder


@pytest.fixture
def in_memory(tmp_path, monkeypatch):
    """The URL of a remote folder that is quick, and that forked children see too."""
    monkeypatch.setenv("LEANFEED_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # it matters only if power fails
    yield f"memory:/{tmp_path}"
    folder_at(f"memory:/{tmp_path}").remove("parts/file")


def check(file, starts, stops):
    with file.holding(np.asarray(starts), np.asarray(stops)) as descriptor:
        for start, stop in zip(starts, stops, strict=True):
            assert os.pread(descriptor, stop - start, start) == CONTENT[start:stop]


def check_at_random(file, seed, rounds):
    rng = np.random.default_rng(seed)
    for _ in range(rounds):
        starts = np.sort(rng.integers(0, file.size, rng.integers(1, 12)))
        stops = np.minimum(starts + rng.integers(0, 10 ** rng.integers(1, 6)), file.size)
        if rng.random() < 0.2:
            file.expect(starts, np.minimum(stops + 100_000, file.size))
        check(file, starts, stops)


def waiting_for(count, kind):
    """A fault that holds requests of one kind back until that many are under way."""
    together = threading.Barrier(count)

    def wait(method, path):
        if method == kind:
            together.wait(30)

    return wait


def on_disk():
    return sum(path.stat().st_blocks * 512 for path in cache_folder("remote-2").glob("*.copy"))


def test_expected_ranges_come_as_they_are_concurrently_and_once(bucket, s3_server):
    file = uploaded(bucket).open("parts/file")
    s3_server.fault = waiting_for(6, "GET")
    starts = np.arange(6) * 4 * MB + 12_345
    file.expect(starts, starts + MB)
    for step in range(0, MB, 50_000):
        check(file, starts + step, starts + step + 50_000)
    sizes = s3_server.downloads()
    assert len(sizes) == 6 and MB <= min(sizes) <= max(sizes) < 1.02 * MB
    s3_server.fault = None
    check(folder_at(bucket).open("parts/file"), starts, starts + MB)
    assert s3_server.downloads() == []


def test_many_small_ranges_make_few_requests(bucket, s3_server):
    file = uploaded(bucket, 6 * MB).open("parts/file")
    starts = np.arange(0, 6 * MB, 20_000)
    check(file, starts, starts + 8)
    sizes = s3_server.downloads()
    assert len(sizes) == 5 and sum(sizes) == 6 * MB


def test_processes_that_cache_at_once_download_each_byte_once(bucket, s3_server):
    uploaded(bucket, 12 * MB)
    code = """
        import hashlib, sys
        from leanfeed._files import folder_at
        file = folder_at(sys.argv[1]).open("parts/file")
        print(hashlib.sha256(file.read(0, file.size)).hexdigest())
    """
    s3_server.fault = waiting_for(2, "HEAD")
    with ThreadPoolExecutor(2) as threads:
        digests = {it.strip() for it in threads.map(run_python, [code] * 2, [bucket] * 2)}
    assert digests == {hashlib.sha256(CONTENT[: 12 * MB]).hexdigest()}
    assert sum(s3_server.downloads()) == 12 * MB


@pytest.mark.slow
@pytest.mark.parametrize("can_punch", [True, False])
def test_the_limit_holds_while_threads_read(in_memory, monkeypatch, can_punch):
    monkeypatch.setenv("LEANFEED_CACHE_SIZE", "8MB")
    monkeypatch.setattr(cache, "_WAIT_FOR_READERS", math.inf)
    if not can_punch:
        monkeypatch.setattr(cache, "_punch", lambda *arguments: False)
    uploaded(in_memory)

    def read(seed):
        for turn in range(10):
            check_at_random(folder_at(in_memory).open("parts/file"), [seed, turn], rounds=4)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(read, range(3)))
    assert 0 < on_disk() <= 8 * MB


@pytest.mark.slow
def test_pages_on_their_way_to_the_disk_are_not_overlooked(in_memory, monkeypatch):
    """Other downloads try to overtake one that has been given room, and isn't written yet."""
    monkeypatch.setenv("LEANFEED_CACHE_SIZE", "8MB")
    monkeypatch.setattr(cache, "_WAIT_FOR_READERS", math.inf)
    file = uploaded(in_memory).open("parts/file")
    size = 3 << 20

    def keep(piece):
        file._cache.keep(file._copy, piece * size, CONTENT[piece * size :][:size])

    locked = cache.locked
    others = []

    @contextmanager
    def overtaken(path, **options):
        with locked(path, **options):
            yield
        if not others:
            others.append(threading.Thread(target=lambda: [keep(1), keep(2), keep(3)]))
            others[0].start()
            others[0].join(0.5)  # they should have to wait

    monkeypatch.setattr(cache, "locked", overtaken)
    keep(0)
    others[0].join()
    assert size <= on_disk() <= 8 * MB


@pytest.mark.slow
def test_a_read_larger_than_the_cache_goes_past_it(in_memory, monkeypatch):
    monkeypatch.setenv("LEANFEED_CACHE_SIZE", "1MB")
    folder = uploaded(in_memory, 6 * MB)
    check(folder.open("parts/file"), [5, 3 * MB], [2 * MB, 6 * MB])
    assert folder.read("parts/file") == CONTENT[: 6 * MB]
    assert on_disk() <= MB
    assert not list(cache_folder("scratch").glob("*/[!.]*"))


def test_the_cache_may_be_deleted_under_a_reader(in_memory):
    file = uploaded(in_memory, 3 * MB).open("parts/file")
    check(file, [0], [MB])
    shutil.rmtree(os.environ["LEANFEED_CACHE"])
    check(file, [0], [3 * MB])


def test_a_file_removed_under_a_reader_is_an_error(in_memory):
    folder = uploaded(in_memory, 3 * MB)
    file = folder.open("parts/file")
    folder.remove("parts/file")
    with pytest.raises(lf.StoreError, match="removed while it was being read"):
        file.read(MB, 1)


def failing_at(point, fail, patch):
    """Make the cache's writes call `fail` from the given one on, which is left half done."""
    calls = itertools.count()

    def wrap(function):
        def wrapped(*arguments, **options):
            if next(calls) >= point:
                if function is real_pwrite:
                    function(arguments[0], arguments[1][: len(arguments[1]) // 2], arguments[2])
                fail()
            return function(*arguments, **options)

        return wrapped

    real_pwrite = os.pwrite
    for owner, name in [(os, "pwrite"), (os, "fsync"), (cache, "_punch"), (Path, "unlink")]:
        patch.setattr(owner, name, wrap(getattr(owner, name)))


@pytest.mark.slow
def test_fills_killed_at_seeded_points_leave_nothing_false(tmp_path):
    # A fresh process forks far faster than this one, which has every framework loaded.
    settings = {"LEANFEED_CACHE": str(tmp_path), "LEANFEED_CACHE_SIZE": "600kB"}
    settings["PYTHONPATH"] = os.pathsep.join(sys.path)
    run_python("from files.test_cache import kill_fills; kill_fills()", env=settings)


def kill_fills():
    monkeypatch = pytest.MonkeyPatch()
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    file = uploaded("memory://killed", MB).open("parts/file")
    np.unique([0])  # it imports a module on first use, which every child would do again
    for seed, point in enumerate(np.random.default_rng(0).integers(0, 30, 200)):
        if not (child := os.fork()):
            try:
                failing_at(point, lambda: os.kill(os.getpid(), signal.SIGKILL), monkeypatch)
                check_at_random(file, seed, rounds=1000)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == signal.SIGKILL, (seed, point)
        with file._copy.pinned() as descriptor:
            starts, stops = file._copy.absent(descriptor, np.array([0]), np.array([MB]))
            for start, stop in zip([0, *stops], [*starts, MB], strict=True):
                assert os.pread(descriptor, stop - start, start) == CONTENT[start:stop]
    check_at_random(file, 0, rounds=30)
    assert on_disk() <= 600_000
    assert len(list(cache_folder("remote-2").iterdir())) == 2  # the copy and the ledger
    assert len(list(cache_folder("scratch").glob("[!.]*"))) <= 2


@pytest.mark.slow
def test_a_full_disk_is_explained_and_spoils_nothing(in_memory, monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setenv("LEANFEED_CACHE_SIZE", "600kB")
    file = uploaded(in_memory, MB).open("parts/file")
    for point in range(30):
        with monkeypatch.context() as patch, pytest.raises(lf.StoreError, match="LEANFEED_CACHE"):
            failing_at(point, full, patch)
            check_at_random(file, point, rounds=1000)
        for thread in threading.enumerate():
            if thread.name == "leanfeed-fetch":
                thread.join()
        check_at_random(file, point, rounds=3)


def test_memory_stays_within_what_is_reserved(bucket):
    uploaded(bucket)
    code = """
        from leanfeed._files import folder_at
        folder = folder_at(sys.argv[1])
        for _ in range(2):
            with folder.stream("parts/file") as source, folder.writing("copy") as copy:
                while block := source.read(1 << 16):
                    copy.write(block)
    """
    added = memory_added(code, bucket)
    assert REMOTE_BYTES / 2 < added < REMOTE_BYTES
