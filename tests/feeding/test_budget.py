"""The budget holds, and the plan tells the truth. Memory is measured in fresh processes."""

import zlib

import numpy as np
import psutil
import pytest
from stores import numbered
from support import memory_added, run_python

import leanfeed as lf

EPOCHS = """
feed = lf.open(sys.argv[1]).batches(int(sys.argv[2]), shuffle=True, memory=sys.argv[3])
for epoch in range(3):
    for batch in feed:
        pass
"""


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("large"), np.random.default_rng(0)
    ends = np.cumsum(random.integers(1, 400, 200_000))
    sources = {
        "wide": lambda: {"x": random.random((54_000, 1500), np.float32), "y": np.arange(54_000)},
        "narrow": lambda: {
            "x": random.random((1_500_000, 28), np.float32),
            "y": np.arange(1_500_000),
        },
        "ragged": lambda: {"s": np.split(np.arange(ends[-1], dtype=np.int32), ends[:-1])},
        "text": lambda: {"t": [f"{row} " * (row % 150) for row in range(300_000)]},
    }
    for name, source in sources.items():
        lf.pack(source(), folder / name)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("megabytes", [32, 64, 128])
@pytest.mark.parametrize("name", ["wide", "narrow", "ragged", "text"])
def test_the_peak_is_within_the_budget_and_just_below_the_plan(stores, name, megabytes):
    added = memory_added(EPOCHS, stores / name, 256, f"{megabytes}MB")
    plan = lf.open(stores / name).batches(256, shuffle=True, memory=f"{megabytes}MB").plan()
    assert added <= plan.peak <= min(megabytes * 1e6, 1.25 * added)
    assert plan.peak == sum(plan.parts.values())


@pytest.mark.slow
def test_too_small_a_budget_names_the_least_that_does(stores):
    with pytest.raises(
        lf.BudgetError, match=r"batch_size, or raise memory to at least \d+ MB"
    ) as refused:
        lf.open(stores / "wide").batches(4096, shuffle=True, memory="32MB")
    least = refused.value.needed
    assert memory_added(EPOCHS, stores / "wide", 4096, least) <= least
    with pytest.raises(lf.BudgetError):
        lf.open(stores / "wide").batches(4096, shuffle=True, memory=least - 1e6)


@pytest.mark.slow
def test_without_a_budget_nothing_is_refused(stores):
    (batch,) = lf.open(stores / "wide").batches(10**9, shuffle=True)
    assert (np.sort(batch["y"]) == np.arange(54_000)).all()


@pytest.mark.slow
def test_views_and_maps_that_expand_stay_in_the_budget(stores):
    code = """
    data = lf.open(sys.argv[1]).where(lambda b: b["y"] % 7 > 0, columns=["y"]).split(0.8, 0.2)[0]
    data = data.map(lambda b: {"x": np.tile(b["x"], 20)})
    for batch in data.batches(256, shuffle=True, memory="40MB"):
        pass
    """
    assert memory_added(code, stores / "narrow") <= 40e6


@pytest.mark.slow
def test_kept_batches_hold_little_more_than_themselves(stores):
    code = """
    import sys, leanfeed as lf, psutil
    before = psutil.Process().memory_info().rss
    feed = lf.open(sys.argv[1]).batches(256, shuffle=True, memory="128MB")
    kept = [batch["x"] for step, batch in enumerate(feed) if step % 50 == 0]
    print(psutil.Process().memory_info().rss - before - sum(x.nbytes for x in kept))
    """
    assert int(run_python(code, stores / "narrow")) < 20e6


def test_batches_belong_to_the_caller():
    data = numbered(2500, 700, True)
    feed = data.batches(16, shuffle=True, memory=data.batches(16, shuffle=True).plan().least + 1e6)
    kept = [(batch, {name: values.copy() for name, values in batch.items()}) for batch in feed]
    for batch in feed:
        batch["x"][:] = -1
    for batch, copy in kept:
        for name, values in batch.items():
            assert values.flags.writeable and values.flags.c_contiguous
            assert (values == copy[name]).all()


@pytest.mark.slow
@pytest.mark.parametrize("view", [lambda data: data, lambda data: data[1:]])
def test_a_huge_row_is_named_before_the_budget_is_passed(tmp_path, view):
    rows = ["short"] * 3000
    rows[1234] = "long" * 5_000_000
    data = view(lf.pack({"text": rows}, tmp_path / "store"))
    with pytest.raises(lf.BudgetError, match="row 1,234") as refused:
        list(data.batches(16, shuffle=True, memory="32MB"))
    for memory in (refused.value.needed + 1e6, None):
        lengths = [
            len(t) for b in data.batches(16, shuffle=False, memory=memory) for t in b["text"]
        ]
        assert (len(lengths), max(lengths)) == (len(data), 20_000_000)


@pytest.mark.slow
def test_rows_a_thousand_times_the_median_stay_in_the_budget(tmp_path):
    lf.pack(
        ({"b": bytes(3_000_000 if row % 200 < 3 else 3000)} for row in range(6000)), tmp_path / "s"
    )
    assert memory_added(EPOCHS, tmp_path / "s", 8, "40MB") <= 40e6


@pytest.mark.slow
def test_fifty_epochs_with_abandoned_passes_leave_no_trend(stores):
    # Not in this process, where the other tests' clusters and servers open files all the time.
    code = """
    import sys, threading, leanfeed as lf, psutil
    process = psutil.Process()
    before = process.num_fds()
    feed = lf.open(sys.argv[1])[:4000].map(dict).batches(64, shuffle=True)
    for epoch in range(50):
        for step, _ in enumerate(feed):
            if epoch % 2 and step == 5:
                break
        for thread in set(threading.enumerate()) - {threading.current_thread()}:
            thread.join()  # one that was left behind would never end
        print(process.num_fds() - before, process.memory_info().rss)
    """
    files, memory = np.array(run_python(code, stores / "wide").split(), int).reshape(50, 2).T
    assert (files == 2).all()  # one for each field
    assert memory[49] < memory[9] + 10e6


@pytest.mark.slow
def test_a_billion_shuffled_rows_start_within_the_budget(tmp_path):
    lf.pack({"x": np.zeros(10_000_000, np.uint8)}, tmp_path / "store")
    code = """
    data = lf.concat([lf.open(sys.argv[1])] * 100)
    for shuffle in (True, "full"):
        feed = data.batches(256, shuffle=shuffle, memory="32MB")
        feed.load_state_dict(feed.state_dict() | {"step": len(feed) // 2})
        assert len(data) == 10**9 and len(next(iter(feed))["x"]) == 256
    """
    assert memory_added(code, tmp_path / "store") <= 32e6


@pytest.mark.slow
@pytest.mark.parametrize("name", ["wide", "narrow", "ragged"])
def test_reading_past_the_page_cache_gives_the_same_batches_in_the_budget(
    stores, name, monkeypatch
):
    def digests():
        feed = lf.open(stores / name).batches(256, shuffle=True, memory="64MB")
        return feed.plan(), [zlib.crc32(values) for batch in feed for values in batch.values()]

    usual_plan, usual = digests()
    monkeypatch.setattr("leanfeed._feeding.budget.memory_limit", lambda: 0)
    plan, direct = digests()
    assert direct == usual and plan.parts["overhead"] > usual_plan.parts["overhead"]
    no_cache = "lf._feeding.budget.memory_limit = lambda: 0"
    assert memory_added(EPOCHS, stores / name, 256, "64MB", setup=no_cache) <= 64e6


def bytes_read(path, **options):
    """What each of two passes reads, in a process where nothing else does."""
    code = f"""
    import sys, leanfeed as lf, psutil
    feed = lf.open(sys.argv[1]).batches(256, memory="64MB", **{options!r})
    for _ in range(2):
        before = psutil.Process().io_counters().read_chars
        for _ in feed:
            pass
        print(psutil.Process().io_counters().read_chars - before)
    """
    return [int(line) for line in run_python(code, path).split()]


needs_io_counters = pytest.mark.skipif(not psutil.LINUX, reason="only Linux counts bytes read")


@pytest.mark.slow
@needs_io_counters
@pytest.mark.parametrize("world_size", [2, 3, 4, 8])
@pytest.mark.parametrize(("name", "size"), [("wide", 54_000 * 6008), ("narrow", 1_500_000 * 120)])
def test_a_rank_reads_little_more_than_its_share(stores, name, size, world_size):
    passes = bytes_read(stores / name, shuffle=True, rank=1, world_size=world_size)
    assert 0.9 * size / world_size <= min(passes) <= max(passes) <= 1.3 * size / world_size


@pytest.mark.slow
@needs_io_counters
def test_data_that_fits_is_read_once(tmp_path):
    x = np.random.default_rng(0).standard_normal((2500, 700), np.float32)
    lf.pack({"x": x, "y": np.arange(2500)}, tmp_path / "store")
    first, second = bytes_read(tmp_path / "store", shuffle="full")
    assert first > 2500 * 2800 and second < 10_000
