"""Every method, inside one launch of two workers: `fit` joins the group that it finds."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
from engines import frame_on
from training import zoo

import leanfeed as lf
from leanfeed._training.distributed.centre import Centre

torch = pytest.importorskip("torch")

METHODS = ["sync", "average", "ensemble", "downpour", "adag", "dynsgd", "aeasgd", "eamsgd"]


class Counter(torch.nn.Module):
    """One weight for each row, which a step of plain SGD on that row alone raises by 1."""

    def __init__(self, rows, log=None):
        super().__init__()
        self.counts, self.log = torch.nn.Parameter(torch.zeros(rows)), log

    def forward(self, rows):
        if self.log:
            with open(self.log, "a") as file:
                file.write("".join(f"{row}\n" for row in rows.tolist()))
        return -self.counts[rows].sum(), 1


def count_rows(data, log=None, **options):
    return lf.fit(
        lambda: Counter(len(data), log),
        data,
        loss=lambda model, batch: model(batch["row"]),
        optimizer=lambda parameters: torch.optim.SGD(parameters, lr=1),
        row_numbers=True,
        **{"batch_size": 20, "epochs": 1} | options,
    )


def counts(model):
    return model.counts.detach().numpy()


@pytest.fixture(scope="module")
def runs(train, tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")

    def work(rank, world_size):
        found = {}
        for method in METHODS:
            result = count_rows(train, folder / method, method=method, epochs=3)
            models = result.model if method == "ensemble" else [result.model]
            found[method] = np.array([counts(model) for model in models]), result.history
        for method in ("average", "downpour", "aeasgd"):
            found[method, "one row"] = counts(count_rows(train[:1], method=method).model)
        for method in ("average", "ensemble", "downpour"):
            options = {"method": method, "checkpoint": folder / f"{method}.saved"}
            count_rows(train, checkpoint_every=4, **options)
            model = count_rows(train, checkpoint_every=4, epochs=2, **options).model
            found[method, "resumed"] = (
                sum(map(counts, model)) if method == "ensemble" else counts(model)
            )
        return found

    return lf.launch(work, workers=2)[0], folder


@pytest.mark.parametrize("method", METHODS)
def test_every_row_comes_once_in_an_epoch_before_any_in_the_next(runs, method):
    found, folder = runs
    seen = np.loadtxt(folder / method, int).reshape(3, zoo.ROWS)
    assert (np.sort(seen) == np.arange(zoo.ROWS)).all()
    assert [record["rows"] for record in found[method][1]] == [zoo.ROWS] * 3


@pytest.mark.parametrize(
    ("engine", "partitions", "workers"),
    [("spark", [0, 3, 120, 0, 1, 40], 2), ("dask_client", [90], 3)],
    ids=["more partitions than workers, some empty", "fewer"],
)
def test_partitions_do_not_show_in_an_epoch(engine, partitions, workers, request, tmp_path):
    cluster, ends = request.getfixturevalue(engine), np.cumsum([0, *partitions])
    tables = [pa.table({"n": np.arange(*some)}) for some in itertools.pairwise(ends)]
    frame, options = frame_on(cluster, tables)
    data = lf.pack(frame, tmp_path / "store", **options)
    result = count_rows(data, tmp_path / "log", epochs=2, workers=workers, cluster=cluster)
    seen = np.loadtxt(tmp_path / "log", int).reshape(2, ends[-1])
    assert (np.sort(seen) == np.arange(ends[-1])).all()
    assert (data.read()["x"].ravel() == np.arange(ends[-1])).all()
    assert counts(result.model).min() > 0


def test_no_update_is_lost(runs):
    found, _ = runs  # an epoch is 11 steps, so it ends inside every method's window
    np.testing.assert_allclose(found["downpour"][0], 3)
    np.testing.assert_allclose(found["adag"][0], 3 / 12)
    np.testing.assert_allclose(found["ensemble"][0].sum(axis=0), 3)
    np.testing.assert_allclose(found["average"][0], 3 / 2, atol=0.02)  # by rows: 102 and 101
    for method in ("dynsgd", "aeasgd", "eamsgd"):
        assert found[method][0].min() > 0


def test_a_worker_without_rows_leaves_the_model_alone(runs):
    found, _ = runs
    ends = [found[method, "one row"].item() for method in ("average", "downpour", "aeasgd")]
    assert ends == [1, 1, 0.5]


def test_other_methods_resume_too(runs):
    found, _ = runs
    np.testing.assert_allclose(found["downpour", "resumed"], 2)
    np.testing.assert_allclose(found["ensemble", "resumed"], 2)
    np.testing.assert_allclose(found["average", "resumed"].mean(), 1, atol=0.01)


def test_momentum_of_eamsgd_by_hand(here, train):
    # Steps move the weight by 1, 1.5 and 1.75. The centre takes half of 2.5, then half of the gap
    # from its 1.25 to the worker's 1.25 + 1.75.
    result = lf.fit(
        lambda: Counter(1),
        train[:3],
        loss=lambda model, batch: model(torch.tensor([0])),
        optimizer=lambda parameters: torch.optim.SGD(parameters, lr=1),
        batch_size=1,
        epochs=1,
        method="eamsgd",
        window=2,
        momentum=0.5,
    )
    assert counts(result.model).item() == 1.25 + 1.75 / 2


def commit_in_turns(rank, world_size):
    """Settle the workers' race to the centre, which is all that differs between two runs."""
    store = torch.distributed.distributed_c10d._get_default_store()
    exchange = Centre.exchange
    turns = itertools.count(rank, world_size)

    def in_turn(centre, offer):
        turn = next(turns)
        if turn:
            store.wait([f"turn {turn - 1} is over"])
        answer = exchange(centre, offer)
        store.set(f"turn {turn} is over", "")
        return answer

    Centre.exchange = in_turn


def test_every_method_is_within_a_point_of_one_worker_on_income(real_data, tmp_path):
    data = lf.pack(real_data / "shifu/income-estimation/DataSet1", tmp_path / "lf", label="Target")
    train, valid = data.split(0.8, 0.2)
    encode = lf.Encoder().fit(train)
    train, valid = train.map(encode), valid.map(encode)
    width, truth = train.fields["x"].shape[0], valid.read()["y"]

    def build():
        nn = torch.nn
        return nn.Sequential(nn.Linear(width, 32), nn.ReLU(), nn.Linear(32, 2))

    def accuracy(method):
        rate = 0.001 if method == "eamsgd" else 0.01  # its momentum of 0.9 makes steps tenfold
        result = lf.fit(
            build,
            train,
            loss=zoo.torch_loss,
            optimizer=lambda parameters: torch.optim.Adam(parameters, lr=rate),
            schedule=lambda epoch: 1 - epoch / 4,
            epochs=4,
            batch_size=128,
            method=method,
        )
        return (lf.predict(result, valid).argmax(axis=1) == truth).mean()

    def accuracies(rank, world_size):
        commit_in_turns(rank, world_size)
        return {method: accuracy(method) for method in METHODS}

    alone = accuracy("sync")
    shared = lf.launch(accuracies, workers=2)[0]
    print(f"one worker: {alone:.2%};", *(f"{name} {found:.2%}" for name, found in shared.items()))
    assert alone > 0.84
    assert {name: found for name, found in shared.items() if abs(found - alone) > 0.01} == {}
