"""`predict`: order, ids, the encoder, files and memory."""

import functools
import os

import numpy as np
import pytest
from pyarrow import csv, parquet
from support import memory_added
from training import zoo

import leanfeed as lf

torch = pytest.importorskip("torch")


def write_table(path, rows, label=True):
    random = np.random.default_rng(rows)
    lines = ["customer,spend,city" + ",left" * label]
    for row in range(rows):
        spend, city = random.normal(500, 100), random.choice(["Oslo", "Lima", "Pune"])
        lines.append(f"{2**40 + row},{spend:.2f},{city}" + f",{int(spend > 500)}" * label)
    path.write_text("\n".join(lines))
    return path


@pytest.fixture
def fitted(here, tmp_path):
    """A result, new rows without a label, and the outputs that they should get."""
    data = lf.pack(
        write_table(tmp_path / "old.csv", 200), label="left", types={"customer": "int64"}
    )
    encode = lf.Encoder().fit(data.select("x", "categories", "y"))
    train = data.select("x", "categories", "y").map(encode)
    width = train.fields["x"].shape[0]
    result = lf.fit(lambda: torch.nn.Linear(width, 2), train, epochs=1, **zoo.TORCH)
    new = lf.pack(write_table(tmp_path / "new.csv", 1001, label=False), like=data)
    x = new.select("x", "categories").map(encode).read()["x"]
    return result, new, result.model(torch.from_numpy(x)).detach().numpy(), encode


def test_predictions_are_in_row_order_beside_their_ids(fitted, cluster, tmp_path):
    result, new, expected, _ = fitted
    path = tmp_path / "scores.parquet"
    ids = ["city", "customer"]
    assert lf.predict(result, new, path, ids=ids, batch_size=64, workers=2, cluster=cluster) == 1001
    table = parquet.read_table(path)
    assert table.column_names == [*ids, "prediction_0", "prediction_1"]
    source = csv.read_csv(tmp_path / "new.csv")
    assert table.select(ids).to_pydict() == source.select(ids).to_pydict()
    np.testing.assert_allclose(np.stack([table[2], table[3]], axis=1), expected, atol=1e-6)


def test_the_encoder_is_applied_once_however_it_is_given(fitted, tmp_path):
    result, new, expected, encode = fitted
    mapped = new.select("x", "categories").map(encode)
    for found in (
        lf.predict(result, new),
        lf.predict(result, mapped),
        lf.predict(result.model, new.select("x", "categories"), encoder=encode),
        lf.predict([result.model] * 2, mapped, batch_size=7),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-6)

    def forward(model, batch):
        return {"verdict": np.array(["stays", "leaves"])[model(batch["x"]).argmax(1)]}

    lf.predict(result, mapped[10:], tmp_path / "scores.csv", ids="spend", forward=forward)
    table = csv.read_csv(tmp_path / "scores.csv")
    np.testing.assert_allclose(
        table["spend"], csv.read_csv(tmp_path / "new.csv")["spend"][10:], 1e-6
    )
    assert table["verdict"].to_pylist() == [["stays", "leaves"][i] for i in expected[10:].argmax(1)]


def test_keras_predicts_here_and_on_a_worker(here, train):
    pytest.importorskip("jax")
    build = functools.partial(zoo.keras_model, "jax", os.getpid())
    result = lf.fit(build, train, epochs=1, batch_size=50)
    expected = result.model(train.read()["x"]).detach().numpy()
    np.testing.assert_allclose(lf.predict(result, train, batch_size=50), expected, atol=1e-6)
    np.testing.assert_allclose(lf.predict(result, train, worker_threads=1), expected, atol=1e-6)


def test_a_failure_leaves_the_old_file(train, tmp_path):
    path = tmp_path / "scores.csv"
    path.write_text("old")

    def forward(model, batch):
        return batch["x"] if len(batch["x"]) == 50 else 1 / 0

    with pytest.raises(ZeroDivisionError):
        lf.predict(zoo.torch_model(), train, path, batch_size=50, forward=forward)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"path": "scores.txt"}, r"\.parquet or a \.csv"),
        ({"ids": "xx"}, 'Did you mean "x"'),
        ({"ids": "y", "path": None}, "need a path"),
        ({"shuffle": True}, "leave shuffle out"),
        ({"data": "new.csv"}, "like="),
        ({"model": object()}, "Expected a model of Keras, PyTorch"),
        ({"forward": lambda model, batch: batch["x"].sum()}, "one result for each row"),
        ({"memory": "1MB"}, "Raise memory"),
    ],
)
def test_bad_options_are_refused(train, tmp_path, change, message):
    options = {"model": zoo.torch_model(), "data": train, "path": tmp_path / "scores.csv"}
    with pytest.raises(lf.Error, match=message):
        lf.predict(**options | change)
    assert not list(tmp_path.iterdir())


def test_wide_outputs_are_written_within_the_budget(tmp_path):
    x = np.random.default_rng(0).random((600_000, 100), "float32")
    lf.pack({"x": x, "id": np.arange(len(x))}, tmp_path / "data.lf")
    added = memory_added(
        "lf.predict(model, lf.open(sys.argv[1]), sys.argv[2], ids='id', memory='160MB')",
        tmp_path / "data.lf",
        tmp_path / "scores.parquet",
        setup="import torch; model = torch.nn.Identity()",
    )
    assert added < 160e6
    assert parquet.read_table(tmp_path / "scores.parquet", columns=["id"])["id"].to_pylist() == [
        *range(len(x))
    ]
