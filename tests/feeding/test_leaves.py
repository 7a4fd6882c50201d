"""Feeds over many stores and views, and over rows in any order."""

import cProfile
import pstats
import threading

import numpy as np
import pytest
from stores import check, flat, numbered

import leanfeed as lf


def passes_over(path, rows, batch_size, **options):
    return lf.open(path)[rows].batches(batch_size, shuffle=True, **options)


def mapped_apart(count):
    """Two rows each from so many views, each of which marks its rows by a map of its own."""

    def marking(number):
        return lambda batch: batch | {"view": np.full(len(batch["y"]), number)}

    data = numbered(2500, 700, True)
    return lf.concat([data[2 * n : 2 * n + 2].map(marking(n)) for n in range(count)])


@pytest.mark.slow
def test_a_thousand_views_with_their_own_maps_share_one_small_budget():
    rows = []
    for batch in mapped_apart(1000).batches(64, shuffle=True, memory="32MB", threads=2):
        assert (batch["view"] == batch["y"] // 2).all()
        rows += check(batch).tolist()
    assert sorted(rows) == list(range(2000))


@pytest.mark.slow
def test_the_work_of_a_pass_grows_only_as_its_views_do():
    def calls(data):
        feed = data.batches(4, shuffle=True)
        with cProfile.Profile() as profile:
            flat(feed)
        return pstats.Stats(profile).total_calls

    assert calls(mapped_apart(200)) < 6 * calls(mapped_apart(50))


def test_a_few_rows_are_read_without_threads(monkeypatch):
    data = numbered(101, 3, True)
    monkeypatch.delattr(threading.Thread, "start")
    assert check(data[40:43].read()).tolist() == [40, 41, 42]


def test_a_long_row_that_a_view_leaves_out_is_no_reason_to_refuse(tmp_path):
    lf.pack({"text": ["short", "long" * 5_000_000, "short"]}, tmp_path / "store")
    with pytest.raises(lf.BudgetError, match="row 1:"):
        passes_over(tmp_path / "store", [0, 1, 2], 1, memory=150_000_000)
    passes = passes_over(tmp_path / "store", [2, 0, 0], 1, memory=150_000_000)
    assert [batch["text"].tolist() for batch in passes] == [["short"]] * 3


def test_remote_rows_come_in_any_order_and_as_often_as_asked(tmp_path):
    url = f"memory:/{tmp_path}/store"
    lf.pack({"y": np.arange(4000), "s": [[row] * (row % 3 + 1) for row in range(4000)]}, url)
    # Runs of four positions whose rows overlap, so that some lie inside others.
    random = np.random.default_rng(0)
    rows = random.integers(0, 3900, (1024, 1)) + np.sort(random.integers(0, 40, (1024, 4)))
    batches = list(passes_over(url, rows.ravel(), 256))
    assert all((batch["s"][:, 0] == batch["y"]).all() for batch in batches)
    assert sorted(row for batch in batches for row in batch["y"]) == sorted(rows.ravel())


def test_sparse_rows_stay_sparse_across_views_with_their_own_maps(tmp_path):
    sparse = pytest.importorskip("scipy.sparse")
    dense = np.diag(np.arange(1, 31, dtype=np.float32))
    data = lf.pack({"x": sparse.csr_array(dense), "y": np.arange(30)}, tmp_path / "store")
    joined = lf.concat([data[:12].map(dict), data[12:]])
    batches = list(joined.batches(8, shuffle=True, sparse=True))
    assert sorted(row for batch in batches for row in batch["y"]) == list(range(30))
    for batch in batches:
        assert isinstance(batch["x"], sparse.csr_array)
        assert (batch["x"].toarray() == dense[batch["y"]]).all()

    densified = data[:12].map(lambda batch: batch | {"x": dense[batch["y"]]})
    with pytest.raises(lf.InputError, match="sparse in some rows and dense in others"):
        list(lf.concat([densified, data[12:]]).batches(30, shuffle=False, sparse=True))
