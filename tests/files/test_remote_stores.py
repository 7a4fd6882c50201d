"""Sources, stores and checkpoints on S3, through the public API."""

import contextlib
import gzip
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import leanfeed as lf
from leanfeed._training.feeds import validation_feed


def rows(count, width=8, start=0):
    numbers = np.arange(start, start + count)
    return {"x": np.repeat(numbers[:, None], width, 1).astype(np.float32), "y": numbers}


def test_a_remote_store_feeds_what_a_local_one_does(bucket, tmp_path):
    source = [{"y": n, "ids": list(range(n % 40 + 1))} for n in range(5000)]
    local, remote = (lf.pack(source, path) for path in (tmp_path / "store", f"{bucket}/store"))
    for shuffle in (True, "full", False):
        feeds = (data.batches(512, shuffle=shuffle, verify=True) for data in (local, remote))
        for expected, found in zip(*feeds, strict=True):
            np.testing.assert_equal(found, expected)


def test_a_rank_downloads_little_more_than_its_share_and_only_once(bucket, s3_server):
    source = rows(64 * 1024, width=256)
    data = lf.pack(source, f"{bucket}/store")
    share = sum(values.nbytes for values in source.values()) / 8
    s3_server.downloads()
    for _ in range(2):
        feed = lf.open(f"{bucket}/store").batches(256, shuffle=True, rank=1, world_size=8)
        assert all((batch["x"][:, -1] == batch["y"]).all() for batch in feed)
        assert sum(s3_server.downloads()) <= 1.3 * share
        share = 0
    assert len(data) == 64 * 1024


@pytest.mark.parametrize("count", [60_000, 60_003, 60_031])
def test_validation_gives_each_rank_a_run_and_each_row_once(bucket, s3_server, count):
    source = rows(count) | {"x": np.random.default_rng(0).random((count, 64), np.float32)}
    data = lf.pack(source, f"{bucket}/store")
    s3_server.downloads()
    seen, steps = [], set()
    for rank in (1, 0, 2):
        batches = list(validation_feed(data, {"batch_size": 32}, rank, 3, None, 0))
        assert sum(s3_server.downloads()) <= 1.3 * source["x"].nbytes / 3
        steps.add(len(batches))
        seen += [batch["y"][batch["row"] >= 0] for batch in batches]
    assert len(steps) == 1 and sorted(np.concatenate(seen)) == list(range(count))


def test_a_scan_starts_small_and_keeps_many_requests_under_way(bucket, s3_server):
    x = np.random.default_rng(0).standard_normal((2500, 1500), np.float32)
    data = lf.pack({"x": x}, f"{bucket}/store", compression="bits")
    s3_server.downloads()
    together, arrivals = threading.Barrier(8), itertools.count()

    def hold_the_first_back(method, path):
        if "/parts/" in path and next(arrivals) < together.parties:
            together.wait(30)

    s3_server.fault = hold_the_first_back
    np.testing.assert_equal(np.concatenate([b["x"] for b in data.batches(64, shuffle=False)]), x)
    sizes = s3_server.downloads()
    assert not together.broken and min(sizes) < 20_000 and sum(sizes) < 1.01 * x.nbytes


def test_a_store_larger_than_the_cache_is_fed_whole(bucket, monkeypatch):
    monkeypatch.setenv("LEANFEED_CACHE_SIZE", "3MB")
    data = lf.pack(rows(10_000, width=200), f"{bucket}/store", compression="none")
    with pytest.warns(lf.DataWarning, match="fetched several times.*LEANFEED_CACHE_SIZE"):
        batches = list(data.batches(2000, shuffle=True))
    assert all((batch["x"] == batch["y"][:, None]).all() for batch in batches)
    assert sorted(np.concatenate([batch["y"] for batch in batches])) == list(range(10_000))


def test_remote_files_are_packed_reused_and_appended(bucket, s3_server):
    fs = fsspec.filesystem("s3")
    fs.pipe_file(f"{bucket}/in/day=1/a.csv.gz", gzip.compress(b"a,y\n1,0\n2,1\n"))
    fs.pipe_file(f"{bucket}/in/_SUCCESS", b"")
    assert len(lf.pack(f"{bucket}/in", f"{bucket}/store", label="y")) == 2
    s3_server.requests.clear()
    assert len(lf.pack(f"{bucket}/in", f"{bucket}/store", label="y")) == 2
    assert {request.method for request in s3_server.requests} == {"GET", "HEAD"}
    fs.pipe_file(f"{bucket}/in/day=2/b.csv", b"a,y\n3,1\n")
    data = lf.pack(f"{bucket}/in", f"{bucket}/store", label="y", append=True)
    assert data.read()["x"].tolist() == [[1, 1], [2, 1], [3, 2]]


def test_remote_parquet_is_downloaded_once(bucket, s3_server, tmp_path):
    columns = np.random.default_rng(0).random((30, 30_000), np.float32)
    pq.write_table(pa.table({f"c{n}": it for n, it in enumerate(columns)}), tmp_path / "file")
    fsspec.filesystem("s3").put_file(str(tmp_path / "file"), f"{bucket}/parts/a.parquet")
    data = lf.pack(f"{bucket}/parts/*.parquet", tmp_path / "store")
    np.testing.assert_array_equal(data.read()["x"], columns.T)
    assert sum(s3_server.downloads()) == (tmp_path / "file").stat().st_size


def test_appends_at_once_are_all_kept(bucket):
    def append(start):
        lf.pack(rows(10, start=start), f"{bucket}/store", append=True)

    with ThreadPoolExecutor(3) as threads:
        list(threads.map(append, [0, 10, 20]))
    assert sorted(lf.open(f"{bucket}/store").read()["y"]) == list(range(30))


def test_an_overwrite_that_is_cut_off_at_any_write_leaves_a_whole_store(bucket, s3_server):
    store, outcomes = f"{bucket}/store", set()
    for allowed in range(5):
        lf.pack(rows(5), store, overwrite=True)
        assert len(fsspec.filesystem("s3").find(store)) == 3  # the last round's leftovers are gone
        writes = []

        def refuse_later_writes(method, path, writes=writes, allowed=allowed):
            if method in ("PUT", "DELETE", "POST") and "claim" not in path:
                writes.append(path)
                return 403 if len(writes) > allowed else None
            return None

        s3_server.fault = refuse_later_writes
        with contextlib.suppress(lf.StoreError):
            lf.pack(rows(7, start=100), store, overwrite=True)
        s3_server.fault = None
        outcomes.add(tuple(lf.open(store).read()["y"]))
    assert outcomes == {tuple(range(5)), tuple(range(100, 107))}


def test_fit_reads_and_resumes_on_s3(bucket):
    torch = pytest.importorskip("torch")
    data = lf.pack(rows(64), f"{bucket}/store")

    def loss(model, batch):
        return model(batch["x"]).ravel() ** 2

    options = {"loss": loss, "batch_size": 16, "checkpoint": f"{bucket}/run"}
    first = lf.fit(lambda: torch.nn.Linear(8, 1), data, epochs=1, **options)
    second = lf.fit(lambda: torch.nn.Linear(8, 1), data, epochs=2, **options)
    assert second.history[0] == first.history[0] and second.history[1]["rows"] == 64


@pytest.mark.slow
def test_a_worker_that_cant_see_the_store_says_so_at_the_start(tmp_path):
    from leanfeed._workers import run

    data = lf.pack(rows(4), f"memory:/{tmp_path}")  # which only this process has
    with pytest.raises(lf.StoreError, match="can't see the data"):
        run(lambda worker: len(data), workers=1)


def test_read_only_rights_do_for_views(bucket, s3_server):
    data = lf.pack(rows(100) | {"y": np.arange(100) % 2}, f"{bucket}/store")
    s3_server.fault = lambda method, path: 403 if method in ("PUT", "DELETE") else None
    assert [len(it) for it in data.split(0.8, 0.2, stratify="y")] == [80, 20]
    assert len(data.where(lambda batch: batch["y"] == 1).read()["y"]) == 50
    with pytest.raises(lf.StoreError, match="may write there"):
        lf.pack(rows(1), f"{bucket}/other")


def test_nothing_needs_the_right_to_delete(bucket, s3_server):
    s3_server.fault = lambda method, path: 403 if method == "DELETE" else None
    lf.pack(rows(10), f"{bucket}/store").where(lambda batch: batch["y"] > 4)
    assert len(lf.pack(rows(5, start=10), f"{bucket}/store", append=True)) == 15
    data = lf.pack(rows(3, start=20), f"{bucket}/store", overwrite=True)
    assert data.read()["y"].tolist() == [20, 21, 22]
    assert len(fsspec.filesystem("s3").glob(f"{bucket}/store/.leanfeed-claim-*")) == 1


def test_reading_needs_no_right_to_list(bucket, s3_server):
    """S3 then calls a missing key forbidden."""
    fs = fsspec.filesystem("s3")
    fs.pipe_file(f"{bucket}/a.csv", b"a,y\n1,0\n2,1\n")
    lf.pack(rows(10), f"{bucket}/store")
    there = {f"/{path}" for path in fs.find(bucket)}
    s3_server.fault = lambda method, path: None if path in there and method != "PUT" else 403
    assert lf.pack(f"{bucket}/a.csv", label="y").read()["y"].tolist() == [0, 1]
    assert lf.open(f"{bucket}/store").read()["y"].tolist() == list(range(10))
    with pytest.raises(lf.StoreError, match="right to list"):
        lf.pack(f"{bucket}/in/*.csv")


def test_a_source_may_hold_its_store_and_a_folders_marker(bucket):
    fs = fsspec.filesystem("s3")
    fs.pipe_file(f"{bucket}/in", b"")
    fs.pipe_file(f"{bucket}/in/a.csv", b"a,y\n1,0\n2,1\n")
    for _ in range(2):
        assert len(lf.pack(f"{bucket}/in", f"{bucket}/in/store", label="y")) == 2
