"""The options of `fit` and `launch`."""

import functools
import threading
import time

import numpy as np
import psutil
import pytest
from support import memory_added
from training import zoo

import leanfeed as lf

torch = pytest.importorskip("torch")
nn = torch.nn


def test_history_metrics_schedule_and_callbacks(here, train, valid, capsys):
    seen = []
    result = lf.fit(
        zoo.torch_model,
        train,
        valid=valid,
        epochs=9,
        metrics={"size": lambda model, batch: (batch["x"].abs().sum(), batch["x"].numel())},
        schedule=lambda epoch: 0.5 ** int(epoch),
        callbacks=[seen.append, lambda record: 17, lambda record: record["epoch"] == 2],
        progress=True,
        **zoo.TORCH,
    )
    assert seen == result.history and not result.model.training
    assert zoo.scores(result, "learning_rate").ravel().tolist() == [0.01, 0.005, 0.0025]
    last = result.history[-1]
    assert last["size"] == pytest.approx(np.abs(train.read()["x"]).mean())
    assert last["val_size"] == pytest.approx(np.abs(valid.read()["x"]).mean())
    assert last["loss"] < result.history[0]["loss"] and 0 < last["val_accuracy"] < 1
    assert last["train_seconds"] > 0 and last["wait_seconds"] > 0
    assert "epoch 3: loss" in capsys.readouterr().err


def test_early_stopping_keeps_the_best_model(here, train, valid):
    options = zoo.TORCH | {"valid": valid, "schedule": lambda epoch: 1 if epoch < 2 else -1}
    result = lf.fit(zoo.torch_model, train, epochs=20, patience=2, **options)
    assert (result.best_epoch, len(result.history)) == (1, 4)
    at_its_best = lf.fit(zoo.torch_model, train, epochs=2, **options)
    np.testing.assert_array_equal(zoo.flat(result.model), zoo.flat(at_its_best.model))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "downpoor"}, 'Did you mean "downpour"'),
        ({"window": 3}, "takes no window"),
        ({"method": "aeasgd", "elasticity": 5}, "from 0 to 1"),
        ({"epochs": 0}, "epochs must be"),
        ({"workers": 0}, "workers must be"),
        ({"rank": 1}, "sets rank"),
        ({"batch_size": 0}, "batch_size"),
        ({"worker_memory": "lots"}, "worker_memory='lots'"),
        ({"monitor": "val_loss"}, "needs valid="),
        ({"monitor": "size"}, "maximize="),
        ({"loss": None}, "go with loss="),
        ({"valid": [1]}, "valid must be a Dataset"),
        ({"timeout": -1}, "timeout must be"),
        ({"build": nn.Linear(4, 3)}, "not the model itself"),
        ({"build": functools.partial(print, threading.Lock())}, "build can't be sent"),
    ],
)
def test_bad_options_are_refused_before_any_worker_starts(train, change, message, monkeypatch):
    monkeypatch.setattr("leanfeed._workers.driver.take_seats", None)
    with pytest.raises(lf.InputError, match=message):
        lf.fit(**{"build": zoo.torch_model, "train": train, "epochs": 1} | zoo.TORCH | change)


def test_a_missing_label_no_rows_and_too_few_slots_are_refused(train, spark, monkeypatch):
    monkeypatch.setattr("leanfeed._workers.driver.take_seats", None)
    for build, options in [(zoo.torch_model, zoo.TORCH), (zoo.keras_model, {"batch_size": 20})]:
        with pytest.raises(lf.InputError, match="Pack it with label="):
            lf.fit(build, train.select("x"), epochs=1, **options)
    with pytest.raises(lf.InputError, match="0 rows"):
        lf.fit(zoo.torch_model, train[:0], epochs=1, **zoo.TORCH)
    with pytest.raises(lf.InputError, match="Use workers=3"):
        lf.fit(zoo.torch_model, train, epochs=1, workers=4, cluster=spark, **zoo.TORCH)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"loss": lambda model, batch: model(batch["x"]).mean()}, 'reduction="none"'),
        ({"loss": lambda model, batch: model(batch["xx"])}, 'Did you mean "x"'),
        ({"loss": None, "optimizer": None}, "needs loss="),
        ({"monitor": "accurracy"}, 'Did you mean "accuracy"'),
        ({"build": lambda: None}, "not a NoneType"),
    ],
)
def test_what_only_the_model_shows_is_explained(here, train, change, message):
    with pytest.raises(lf.InputError, match=message):
        lf.fit(**{"build": zoo.torch_model, "train": train, "epochs": 1} | zoo.TORCH | change)


def test_a_worker_stays_within_worker_memory_or_says_what_would_do(tmp_path):
    x = np.zeros((100_000, 1000), "float32")
    data = lf.pack({"x": x, "y": np.zeros(len(x), int)}, tmp_path / "wide.lf")
    options = zoo.TORCH | {"epochs": 1, "batch_size": 256}
    with pytest.raises(lf.BudgetError, match="worker_memory") as caught:
        lf.fit(lambda: nn.Linear(1000, 2), data, worker_memory="100MB", **options)
    budget = caught.value.needed
    result = lf.fit(lambda: nn.Linear(1000, 2), data, worker_memory=budget, **options)
    assert result.history[0]["peak_memory"][0] < budget < 512e6

    added = memory_added(
        "lf.fit(lambda: torch.nn.Linear(1000, 2), lf.open(sys.argv[1]), epochs=1, batch_size=256,"
        " loss=lambda model, batch: model(batch['x']).sum(1))",
        tmp_path / "wide.lf",
        setup="import torch",
    )
    assert added < x.nbytes / 10  # the driver's


def test_disk_and_memory_do_not_grow_with_epochs(train, valid, tmp_path):
    sizes = []

    def measure(record):
        sizes.append(sum(file.stat().st_size for file in tmp_path.iterdir()))

    options = zoo.TORCH | {"valid": valid, "checkpoint": tmp_path, "callbacks": [measure]}
    history = lf.fit(zoo.torch_model, train, epochs=200, **options).history
    assert history[-1]["peak_memory"][0] - history[2]["peak_memory"][0] < 4e6
    assert sizes[-1] - sizes[2] < 200 * 500  # an epoch adds its line of history


def test_a_worker_that_cannot_see_the_store_says_so(tmp_path):
    data = zoo.table(tmp_path / "data.lf")
    (tmp_path / "data.lf").rename(tmp_path / "elsewhere")
    with pytest.raises(lf.StoreError, match=r"Worker 0 .* can't see"):
        lf.fit(zoo.torch_model, data, epochs=1, **zoo.TORCH)


def test_launch_gives_a_process_group_that_listens_only_on_loopback(monkeypatch):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME")

    def work(rank, world_size, start):
        total = torch.tensor(start + rank)
        torch.distributed.all_reduce(total)
        sockets = psutil.Process().net_connections()
        listening = {entry.laddr.ip for entry in sockets if entry.status == "LISTEN"}
        return total.item(), world_size, listening, torch.get_num_threads()

    assert (
        lf.launch(work, args=[10], workers=2, worker_threads=1) == [(21, 2, {"127.0.0.1"}, 1)] * 2
    )
    with pytest.raises(lf.InputError, match=r"function\(rank, world_size"):
        lf.launch(lambda: None)


def test_watch_reports_a_leak_in_a_worker(train):
    kept = []

    def leaking(model, batch):
        kept.append(np.ones(250_000))
        time.sleep(0.02)
        return zoo.torch_loss(model, batch)

    result = lf.fit(zoo.torch_model, train, epochs=25, watch=True, **zoo.TORCH | {"loss": leaking})
    assert any("leak" in finding["kind"] and finding["rank"] == 0 for finding in result.findings)


class Odd(nn.Module):
    """A lazy layer, a sparse embedding, and a parameter that is never used."""

    def __init__(self):
        super().__init__()
        self.lazy, self.table = nn.LazyLinear(3), nn.Embedding(3, 3, sparse=True)
        self.unused = nn.Parameter(torch.ones(2))

    def forward(self, batch):
        return self.lazy(batch["x"]) + self.table((batch["x"][:, 0] > 0).long())


def odd_cases(sentences, train):
    """Runs that must not depend on the number of workers: a name, then its weights and losses."""
    import keras

    def token_loss(model, batch):
        scores = model(batch["words"].long()).transpose(1, 2)
        losses = nn.functional.cross_entropy(scores, batch["tags"].long(), reduction="none")
        return losses[batch["words_mask"]].sum(), batch["words_mask"].sum()

    def tagger(metrics=None):
        model = keras.Sequential(
            [keras.layers.Embedding(9, 4, mask_zero=True), keras.layers.Dense(3, "softmax")]
        )
        model.compile("sgd", "sparse_categorical_crossentropy", metrics=metrics)
        return model

    def weighted():
        model = zoo.keras_model()
        loss = keras.losses.SparseCategoricalCrossentropy(reduction="mean_with_sample_weight")
        model.compile("sgd", loss, weighted_metrics=["acc"])
        return model

    def decaying(parameters):
        groups = [{"params": [p], "weight_decay": 0.1 * (p.shape != (3, 3))} for p in parameters]
        return torch.optim.SGD(groups, lr=0.1)

    halving = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
    tagging = {"inputs": "words", "label": "tags"}
    cases = {
        "odd": (
            Odd,
            train[:41],
            {"loss": lambda m, b: m(b).square().sum(1), "optimizer": decaying},
        ),
        "tokens": (
            lambda: nn.Embedding(9, 3),
            sentences,
            {"loss": token_loss, "optimizer": torch.optim.SGD},
        ),
        "masked": (tagger, sentences, tagging),
        "masked metric": (lambda: tagger(["acc"]), sentences, tagging | {"pad_to": [12]}),
        "weighted": (weighted, train[:41], {"callbacks": [halving]}),
    }
    found = {}
    for name, (build, data, options) in cases.items():
        result = lf.fit(build, data, valid=data, epochs=2, batch_size=10, **options)
        scores = [
            value
            for key, value in result.history[-1].items()
            if key.endswith(("loss", "acc", "rate"))
        ]
        found[name] = np.append(zoo.flat(result.model), scores)
    return found


def test_unusual_models_are_the_same_on_two_workers(here, train, tmp_path):
    pytest.importorskip("keras")
    random = np.random.default_rng(0)
    rows = [random.integers(1, 9, random.integers(1, 12)) for _ in range(41)]
    sentences = lf.pack(({"words": words, "tags": words % 3} for words in rows), tmp_path / "lf")
    alone = odd_cases(sentences, train)
    torch.distributed.destroy_process_group()
    for shared in lf.launch(lambda rank, world_size: odd_cases(sentences, train), workers=2):
        for name, expected in alone.items():
            np.testing.assert_allclose(shared[name], expected, atol=1e-5, rtol=0, err_msg=name)
    assert alone["weighted"][-1] == pytest.approx(0.01 / 4)


def test_keras_callbacks_can_stop_and_a_model_must_be_compiled(here, train):
    keras = pytest.importorskip("keras")
    never_better = keras.callbacks.EarlyStopping("loss", min_delta=100, patience=1)
    result = lf.fit(zoo.keras_model, train, epochs=9, batch_size=50, callbacks=[never_better])
    assert len(result.history) == 2
    with pytest.raises(lf.InputError, match="compiled model"):
        lf.fit(lambda: keras.Sequential(), train, epochs=1, batch_size=50)
