"""`leanfeed train` and `leanfeed predict`."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import command_here as command
from support import run_command

import leanfeed as lf

pytest.importorskip("torch")
pytest.importorskip("matplotlib")

pytestmark = pytest.mark.filterwarnings("ignore::leanfeed.DataWarning")

PRICES = {"Oslo": 9000, "Rome": 5000, "Lima": 2000}


def houses(path, rows, seed, columns=("id", "town", "size", "listed", "price", "sold")):
    """A price follows from town and size. A house is sold if it is small, or in Lima."""
    rng, table = np.random.default_rng(seed), []
    for number in range(rows):
        town, size = str(rng.choice(list(PRICES))), round(rng.uniform(20, 200))
        row = {"id": f"00{2**60 + number}", "town": town, "size": size}
        row |= {"listed": f"2024-03-{rng.integers(1, 29):02}", "price": PRICES[town] + 40 * size}
        table.append(row | {"sold": "sold" if size < 80 or town == "Lima" else "open"})
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(table)
    return table


def read_csv(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("houses")
    houses(folder / "old.csv", 1500, seed=0)
    with open(folder / "old.csv", "a") as file:
        file.write("1,Oslo,50,2024-03-01,1,\n")
    options = ["--label", "sold", "--exclude", "id", "--exclude", "price", "--epochs", 6]
    done = run_command("train", "old.csv", *options, cwd=folder)
    assert done.returncode == 0, done.stderr
    return folder, done


def test_train_saves_model_encoder_metrics_and_curves(trained):
    folder, done = trained
    metrics = json.loads((folder / "model/metrics.json").read_text())
    scores = metrics["validation"]
    assert scores["accuracy"] > 0.95 > scores["baseline_accuracy"] and scores["auc"] > 0.98
    kept = metrics["history"][metrics["best_epoch"]]
    assert scores["accuracy"] == pytest.approx(kept["val_accuracy"])
    assert f"accuracy {scores['accuracy']:.5g}" in done.stdout
    assert (metrics["train_rows"], metrics["valid_rows"]) == pytest.approx((1200, 300), abs=1)
    assert "Left out 1 rows without a label" in done.stderr
    assert (folder / "model/curves.png").read_bytes().startswith(b"\x89PNG")
    assert lf.Encoder.load(folder / "model/encoder.json").sizes == {"town": 5}


@pytest.mark.parametrize(
    ("version", "expected"), [(1, [0.9960316, 0.21370314]), (2, [0.92537066, 0.07432871])]
)
def test_a_model_of_each_format_still_gives_the_same_predictions(tmp_path, version, expected):
    (tmp_path / "new.csv").write_text(
        "price;city;new;day\n2.611,05;Rome;yes;9/9/2024\n1.714,82;Rome;no;12/10/2024\n"
    )
    model = Path(__file__).parents[1] / "fixtures" / f"model-{version}"
    command("predict", model, tmp_path / "new.csv", tmp_path / "out.csv")
    chances = [float(row["probability_yes"]) for row in read_csv(tmp_path / "out.csv")]
    assert chances == pytest.approx(expected, rel=1e-4)


def test_predict_needs_only_the_model_and_raw_rows(trained, tmp_path):
    shutil.copytree(trained[0] / "model", tmp_path / "moved")
    table = houses(tmp_path / "new.csv", 300, seed=1, columns=("size", "listed", "id", "town"))
    with open(tmp_path / "new.csv", "a") as file:
        file.write(",,last,Atlantis\n")
    done = run_command(
        *("predict", "moved", "new.csv", "scores.csv", "--ids", "id", "--ids", "town"),
        cwd=tmp_path,
        env={"LEANFEED_CACHE": str(tmp_path / "empty cache")},
    )
    assert (done.returncode, done.stderr) == (0, "")
    *scores, odd = read_csv(tmp_path / "scores.csv")
    assert list(odd) == ["id", "town", "prediction", "probability_open", "probability_sold"]
    assert [it["id"] for it in scores] == [it["id"] for it in table]
    assert (
        np.mean([a["prediction"] == b["sold"] for a, b in zip(scores, table, strict=True)]) > 0.95
    )
    assert odd["town"] == "Atlantis"
    assert float(odd["probability_open"]) + float(odd["probability_sold"]) == pytest.approx(1)


def test_a_store_trains_the_users_own_regression(tmp_path):
    houses(tmp_path / "old.csv", 1000, seed=0, columns=("town", "size", "price"))
    table = houses(tmp_path / "new.csv", 50, seed=1)
    lf.pack(tmp_path / "old.csv", tmp_path / "store", label="price")
    (tmp_path / "mine.py").write_text(
        "import torch\ndef make(inputs, outputs): return torch.nn.Linear(inputs, outputs)"
    )
    model = tmp_path / "model"
    options = ["--model", f"{tmp_path}/mine.py:make", "--learning-rate", 0.05, "--epochs", 8]
    command("train", tmp_path / "store", "-o", model, *options)
    (tmp_path / "mine.py").unlink()
    command("predict", model, tmp_path / "new.csv", tmp_path / "scores.parquet")
    found = pq.read_table(tmp_path / "scores.parquet")["prediction"].to_numpy()
    np.testing.assert_allclose(found, [it["price"] for it in table], rtol=0.03)
    assert json.loads((tmp_path / "model/metrics.json").read_text())["validation"]["r2"] > 0.99


def test_a_model_its_scores_and_an_export_can_lie_on_s3(bucket, tmp_path):
    table = houses(tmp_path / "old.csv", 600, seed=0, columns=("town", "size", "sold"))
    command("train", tmp_path / "old.csv", "--label=sold", "-o", f"{bucket}/model", "--epochs=8")
    command("predict", f"{bucket}/model", tmp_path / "old.csv", f"{bucket}/scores.csv")
    lf.pack(f"{bucket}/scores.csv", tmp_path / "scores")
    command("export", tmp_path / "scores", f"{bucket}/scores.parquet")
    with pytest.raises(lf.InputError, match="exists already"):
        command("export", tmp_path / "scores", f"{bucket}/scores.parquet")
    found = lf.pack(f"{bucket}/scores.parquet").to_pandas()["prediction"]
    assert np.mean(found == [it["sold"] for it in table]) > 0.85


def test_a_keras_model_learns_whole_numbers_in_a_file_without_a_header(tmp_path):
    pytest.importorskip("keras")
    x = np.random.default_rng(0).normal(size=(600, 3)).round(3)
    y = np.array([-1, 5, 70])[x.argmax(1)]
    np.savetxt(tmp_path / "old.csv", np.c_[y, x], delimiter=",", fmt="%g")
    np.savetxt(tmp_path / "new.csv", x, delimiter=",", fmt="%g")
    (tmp_path / "mine.py").write_text(
        "import keras\n"
        "def build():\n"
        "    model = keras.Sequential([keras.layers.Dense(3, activation='softmax')])\n"
        "    model.compile(keras.optimizers.Adam(0.1), 'sparse_categorical_crossentropy')\n"
        "    return model"
    )
    model = str(tmp_path / "model")
    options = ["--label", 0, "--model", f"{tmp_path}/mine.py:build", "--epochs", 2]
    command("train", tmp_path / "old.csv", "-o", model, *options)
    command("predict", model, tmp_path / "new.csv", tmp_path / "scores.csv")
    scores = read_csv(tmp_path / "scores.csv")
    assert np.mean([int(it["prediction"]) for it in scores] == y) > 0.9
    assert max(float(it["probability_70"]) for it in scores) > 0.95


def test_shifus_income_data_needs_only_its_label(real_data, tmp_path):
    source = real_data / "shifu/income-estimation/DataSet1"
    command("train", source, "--label", "Target", "-o", tmp_path / "model", "--epochs", 3)
    scores = json.loads((tmp_path / "model/metrics.json").read_text())["validation"]
    assert scores["accuracy"] > 0.84 and scores["auc"] > 0.89


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--label=slod", 'Did you mean "sold"'),
        ("", "with --label"),
        ("--label=sold --task=regression", "holds words"),
        ("--label=sold --valid=20", "such as 0.2"),
        ("--label=sold --output=model", "Pass --overwrite"),
        ("--label=sold --output=. --overwrite", "not a model, so it is left alone"),
        ("--label=sold --model=absent.py:build", "no file absent.py"),
        ("--label=sold --model=wrong.py:biuld", 'Did you mean "build"'),
        ("--label=sold --model=wrong.py:build", r"must take \d+ numbers a row and give 2"),
    ],
)
def test_train_refuses_before_it_trains(trained, monkeypatch, options, message):
    monkeypatch.chdir(trained[0])
    (trained[0] / "wrong.py").write_text("import torch\ndef build(): return torch.nn.Linear(1, 2)")
    with pytest.raises(lf.Error, match=message):
        command("train", "old.csv", "--output=other", *options.split())
    assert not (trained[0] / "other").exists()


def test_predict_explains_what_is_missing_or_damaged(trained, tmp_path):
    model = shutil.copytree(trained[0] / "model", tmp_path / "model")
    houses(tmp_path / "new.csv", 5, seed=1, columns=("size", "listed"))
    rest = tmp_path / "new.csv", tmp_path / "scores.csv"
    with pytest.raises(lf.InputError, match='lacks column "town"'):
        command("predict", model, *rest)
    with pytest.raises(lf.InputError, match="There is no model"):
        command("predict", tmp_path, *rest)
    (model / "weights.npz").write_bytes((model / "weights.npz").read_bytes()[:999])
    with pytest.raises(lf.StoreError, match=r"weights\.npz is damaged"):
        command("predict", model, *rest)
    (model / "model.json").write_text('{"format": "leanfeed model", "version": 3}')
    with pytest.raises(lf.StoreError, match="Upgrade leanfeed"):
        command("predict", model, *rest)
    assert not (tmp_path / "scores.csv").exists()
