"""`map_rows`: before padding, the same anywhere, and in processes that end with the feed."""

import os
import random
import signal
import sys
import time

import numpy as np
import psutil
import pytest
from support import start_python
from tree_memory import added_by_stages

import leanfeed as lf

pytestmark = pytest.mark.filterwarnings("ignore:This feed repeats")


@pytest.fixture(scope="module")
def data():
    texts = [" ".join(["a", "dog", "runs"][: 1 + n % 3] * (1 + n % 4)) for n in range(50)]
    return lf.pack({"text": texts, "n": np.arange(50)}, tokenize="words")


def twice(row):
    return {"text": np.tile(row["text"], 2), "n": row["n"]}


def test_it_sees_unpadded_rows_and_the_feeds_options_pad_its_results(data):
    view = data.map_rows(twice)
    assert view[4]["text"].tolist() == 2 * data[4]["text"].tolist()
    (batch,) = view[:2].batches(2, shuffle=False, add_end=True, pad_side="left", pad_to=10)
    rows = [[*2 * data[n]["text"].tolist(), 3] for n in range(2)]
    assert batch["text"].tolist() == [[0] * (10 - len(row)) + row for row in rows]
    assert view.fields["text"].shape == (None,) and view.vocabulary("text").end == 3


def test_results_of_any_form_are_gathered(data):
    def varied(row):
        n = int(row["n"])
        return {"name": f"row {n}", "grid": np.ones((2, 1 + n % 3)), "list": [n] * 2, "half": n / 2}

    batch = data.map_rows(varied)[:3].read()
    assert batch["name"].tolist() == ["row 0", "row 1", "row 2"]
    assert (
        batch["grid"].sum(axis=(1, 2)).tolist()
        == batch["grid_mask"].sum(axis=(1, 2)).tolist()
        == [2, 4, 6]
    )
    assert batch["list_mask"].all() and batch["half"].tolist() == [0, 0.5, 1]


def test_it_composes_with_other_views(data):
    def scaled(batch):
        return batch | {"n": batch["n"] * 10}

    first = data.map(scaled).map_rows(twice).map_rows(twice).map(scaled).map_rows(dict)
    mixed = lf.concat([first[:10], data[10:]]).where(lambda batch: batch["n"] > 0)
    rows = list(mixed.assign(m=np.arange(49.0)).select("n", "text"))
    assert [int(row["n"]) for row in rows] == [*range(100, 1000, 100), *range(10, 50)]
    assert [len(row["text"]) for row in rows[8:10]] == [
        4 * len(data[9]["text"]),
        len(data[10]["text"]),
    ]
    windows = data.select("n").map_rows(lambda row: {"x": [row["n"]]}).windows(3)
    assert windows[5]["x"].ravel().tolist() == [5, 6, 7]


@pytest.mark.parametrize(
    "options",
    [
        {"tokens": 48},
        {"batch_size": 2, "pack_length": 24},
        {"batch_size": 2, "pack_length": 5, "too_long": "split"},
        {"batch_size": 4, "bucket": True},
    ],
    ids=str,
)
def test_its_lengths_decide_the_grouping(data, options):
    masks = [batch["text_mask"] for batch in data.map_rows(twice).batches(shuffle=True, **options)]
    assert sum(mask.sum() for mask in masks) == 2 * data.read()["text_mask"].sum()
    assert max(mask.size for mask in masks) <= options.get("tokens", 96)


def own_draws(row, generator):
    return {"n": row["n"], "noise": generator.random()}


def global_draws(row):
    torch = sys.modules.get("torch")
    noise = random.random() + np.random.rand() + (torch.rand(()).item() if torch else 0)
    return {"n": row["n"], "noise": noise}


class Compose:
    """As albumentations' has generators of its own."""

    def set_random_seed(self, seed):
        self.generator = np.random.default_rng(seed)

    def __call__(self, row):
        return {"n": row["n"], "noise": self.generator.random()}


@pytest.mark.slow
@pytest.mark.parametrize("function", [own_draws, global_draws, Compose])
def test_draws_are_the_same_at_any_workers_and_ranks_and_after_a_resume(
    data, function, monkeypatch
):
    if function is Compose:
        monkeypatch.setitem(sys.modules, "albumentations", sys)
        function = Compose()
        function.set_random_seed(None)
    view = data.map_rows(function, random=function is own_draws)

    def drawn(*feeds):
        found = {}
        for batch in (batch for feed in feeds for batch in feed):
            found |= zip(batch["n"].tolist(), batch["noise"].tolist(), strict=True)
        return found

    np.random.seed(1)
    feed = view.batches(8, shuffle=True)
    first, second = drawn(feed), drawn(feed)
    assert np.random.rand() == np.random.RandomState(1).rand()  # the model's draws are untouched
    assert len({*first.values(), *second.values()}) == 100
    assert drawn(view.batches(5, shuffle=False, workers=2)) == first
    ranks = [view.batches(8, shuffle=True, rank=rank, world_size=3, threads=3) for rank in range(3)]
    for rank in ranks:
        rank.load_state_dict(feed.state_dict() | {"epoch": 1, "step": 2})
    later = drawn(*ranks)
    assert len(later) == 34 and later.items() <= second.items()


@pytest.mark.slow
@pytest.mark.parametrize("forks", [True, False])
def test_a_workers_failure_reaches_the_caller_and_no_worker_stays(data, forks, monkeypatch):
    def failing(row):
        if row["n"] == 30:
            raise KeyError("thirty")
        return {"pid": os.getpid()}

    def dying(row):
        if row["n"] == 30:
            os.kill(os.getpid(), signal.SIGKILL)
        return row

    monkeypatch.setattr("leanfeed._workers.forking.can_fork_here", lambda *_: forks)
    before = psutil.Process().children()
    pids = set()
    with pytest.raises(KeyError, match="thirty") as caught:
        for batch in data.map_rows(failing).batches(5, shuffle=False, workers=2):
            pids.update(batch["pid"].tolist())
    assert "on row 30" in caught.value.__notes__[0] and len(pids - {os.getpid()}) == 2
    with pytest.raises(lf.WorkerError, match="killed by SIGKILL while it made the batch of step 6"):
        list(data.map_rows(dying).batches(5, shuffle=False, workers=1))
    next(iter(data.map_rows(dict).batches(5, shuffle=False, workers=1)))
    assert psutil.Process().children() == before


@pytest.mark.slow
def test_busy_workers_die_with_a_killed_caller():
    code = """
        import os, time, numpy as np, leanfeed as lf
        caller = os.getpid()
        def slow(row):
            if os.getpid() != caller:
                print(os.getpid(), flush=True)
                time.sleep(100)
            return row
        list(lf.pack({"n": np.arange(9)}).map_rows(slow).batches(1, shuffle=False, workers=1))
    """
    with start_python(code) as caller:
        worker = psutil.Process(int(caller.stdout.readline()))
        caller.kill()
    deadline = time.monotonic() + 20
    with pytest.raises(psutil.NoSuchProcess):
        while time.monotonic() < deadline:
            if worker.status() == psutil.STATUS_ZOMBIE:
                raise psutil.NoSuchProcess(worker.pid)
            time.sleep(0.05)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")
def test_workers_count_toward_the_budget(tmp_path):
    lf.pack({"n": np.arange(3000)}, tmp_path / "store")
    code = """
        import sys, numpy as np, leanfeed as lf
        data = lf.open(sys.argv[1])
        view = data.map_rows(lambda row: {"x": np.full(100_000, row["n"] % 9, "u1")})
        try:
            view.batches(100, shuffle=True, workers=3, memory="60MB")
        except lf.BudgetError as error:
            needed = error.needed
        assert needed < 250e6
        feed = view.batches(100, shuffle=True, workers=3, memory=needed)
        stage()
        assert sum(len(batch["x"]) for batch in feed) == 3000
        open(sys.argv[2], "w").write(str(needed))
    """
    (added,) = added_by_stages(code, tmp_path / "store", tmp_path / "needed")
    assert 30e6 < added <= int((tmp_path / "needed").read_text())


@pytest.mark.slow
def test_a_pack_runs_it_once_in_workers_and_saves_the_result(data, tmp_path):
    view = lf.concat([data] * 6).map_rows(lambda row: twice(row) | {"pid": os.getpid()})
    saved = lf.pack(view, tmp_path / "saved", workers=2)
    assert len({*saved.read()["pid"].tolist()} - {os.getpid()}) == 2
    assert saved.read()["text"].tolist() == view.read()["text"].tolist()
    assert saved.vocabulary("text").decode(saved[1]["text"]) == "a dog a dog a dog a dog"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda row: row["n"], "must return a dict"),
        (lambda row: {"a": ["x", "y"]}, "Each value must be"),
        (lambda row: {"a" if row["n"] != 3 else "b": 1}, r"\['b'\] for row 3"),
        (lambda row: {"a": np.ones([2] * (1 + (row["n"] == 3)))}, "same number of axes"),
        (lambda row: {"a": np.ones(2 + (row["n"] == 3))}, "return a sequence as a list"),
    ],
)
def test_results_that_make_no_batch_are_explained(data, function, message):
    with pytest.raises(lf.InputError, match=message):
        lf.pack(data.map_rows(function), workers=0)


def test_map_points_to_it_for_rows_of_unequal_length(data):
    with pytest.raises(lf.InputError, match="Use map_rows"):
        data.map(lambda batch: {"a": [np.ones(n) for n in batch["n"]]}).read()
