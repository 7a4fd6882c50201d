"""Wherever a feed is refused, the budget that is named will do for all its rows."""

import re

import numpy as np
import pytest

import leanfeed as lf

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:This feed repeats")]
MB = 1_000_000


@pytest.fixture(scope="module")
def texts():
    """Each long row needs far more than the one before it."""
    cells = [cell for size in (1, 3, 9) for cell in ["a b"] * 500 + ["x" * size * MB]]
    return lf.pack({"text": cells, "y": np.arange(len(cells)) % 2})


def refused_once(work, memory, option="memory"):
    with pytest.raises(lf.BudgetError) as refusal:
        work(memory)
    needed = refusal.value.needed
    assert f"but {option} is {memory // MB} MB" in str(refusal.value)
    assert f"{option} to at least {needed // MB} MB" in str(refusal.value)
    return work(needed)


def rows_in_epochs(data, memory, **options):
    feed = data.batches(16, memory=memory, **options)
    return sum(len(batch["y"]) for _ in range(3) for batch in feed)


@pytest.mark.parametrize("memory", [MB, 8 * MB])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "view",
    [lambda data: data, lambda data: data[1:], lambda data: lf.concat([data[:600], data])],
    ids=["store", "slice", "concat"],
)
def test_ever_longer_rows(texts, view, shuffle, memory):
    data = view(texts)
    rows = refused_once(lambda size: rows_in_epochs(data, size, shuffle=shuffle), memory)
    assert rows == 3 * len(data)


def test_the_largest_row_is_the_one_named(texts):
    with pytest.raises(lf.BudgetError, match="row 1,502: the batch with this row"):
        rows_in_epochs(texts[1:], 8 * MB, shuffle=False)


def test_a_row_that_a_view_leaves_out_is_not_paid_for(texts):
    with pytest.raises(lf.BudgetError) as refusal:
        texts[:500].batches(16, shuffle=True, memory=MB)
    assert refusal.value.needed < 7 * MB


def test_rows_that_are_sorted_by_length():
    rows = [np.zeros(1 + n**3 // 10, np.int32) for n in range(128)]
    data = lf.pack({"tokens": rows, "y": np.arange(128)})[1:]
    assert refused_once(lambda size: rows_in_epochs(data, size, shuffle=False), 8 * MB) == 3 * 127


def test_each_rank_names_what_will_do_for_all(texts):
    def on_ranks(memory):
        options = {"shuffle": False, "world_size": 3}
        return [rows_in_epochs(texts[1:], memory, rank=rank, **options) for rank in range(3)]

    assert len(set(refused_once(on_ranks, 8 * MB))) == 1


def lengths(batch):
    return np.array([len(text) for text in batch["text"]])


@pytest.mark.parametrize("memory", [MB, 160 * MB])
def test_predicting_to_a_file(texts, tmp_path, memory):
    def predict(size):
        return lf.predict(lengths, texts, tmp_path / "a.csv", batch_size=16, memory=size)

    assert refused_once(predict, memory) == len(texts)


@pytest.mark.parametrize("memory", [MB, 16 * MB])
def test_predicting_and_evaluating_in_memory(texts, memory):
    def predict(size):
        return lf.predict(lengths, texts, batch_size=16, memory=size)

    def evaluate(size):
        return lf.evaluate(lambda batch: 1 / lengths(batch), texts, batch_size=16, memory=size)

    assert refused_once(predict, memory).max() == 9 * MB
    assert refused_once(evaluate, memory).rows == len(texts)


@pytest.mark.parametrize("memory", [MB, 30 * MB])
def test_saving_a_view(texts, tmp_path, memory):
    saved = refused_once(lambda size: lf.pack(texts[1:], tmp_path / "a.lf", memory=size), memory)
    assert len(saved) == len(texts) - 1


def test_sorting_by_text():
    data = lf.pack({"text": ["b", "c" * 5000, "a"], "y": [1, 2, 0]})
    ordered = refused_once(lambda size: data.sort("text", memory=size), MB)
    assert ordered.read()["y"].tolist() == [0, 1, 2]


def as_numbers(batch):
    return {"x": lengths(batch)[:, None].astype("float32"), "y": batch["y"]}


def test_a_matrix_and_a_search_make_room_for_the_long_rows_behind_a_map(texts):
    lightgbm = pytest.importorskip("lightgbm")
    from leanfeed.search import GridSearchCV

    data = texts[1:].map(as_numbers)
    matrix = refused_once(lambda size: data.lightgbm(memory=size), MB)
    assert matrix.construct().num_data() == len(data)
    model = lightgbm.LGBMClassifier(n_estimators=1, verbose=-1)
    search = GridSearchCV(model, {"num_leaves": [2]}, cv=2, refit=False).fit(data)
    assert search.best_params_ == {"num_leaves": 2}


@pytest.mark.framework
def test_a_worker_of_fit(texts):
    torch = pytest.importorskip("torch")
    data = texts[1:].map(lambda batch: {"x": np.ones((len(batch["text"]), 1), "float32")})

    def fit(memory):
        options = {"epochs": 1, "batch_size": 16, "worker_memory": memory}
        options["loss"] = lambda model, batch: model(batch["x"]).sum(1)
        return lf.fit(lambda: torch.nn.Linear(1, 2), data, **options)

    assert refused_once(fit, 500 * MB, "worker_memory").history[0]["rows"] == len(data)


@pytest.mark.framework
def test_a_data_loaders_workers(texts):
    loaders = pytest.importorskip("torch.utils.data")

    def rows(memory):
        feed = texts[1:].batches(16, shuffle=False, memory=memory).torch()
        return sum(len(batch["y"]) for batch in loaders.DataLoader(feed, None, num_workers=2))

    with pytest.raises(lf.BudgetError, match=r"among 2 workers .* memory is 16 MB") as refusal:
        rows(16 * MB)
    named = re.search(r"at least (\d+) MB", str(refusal.value))  # all that the loader passes on
    assert rows(int(named[1]) * MB) == rows(None) == len(texts) - 1
