"""`leanfeed train --model trees`, the ways to hold rows out, and `leanfeed evaluate`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from loans import INPUTS, loans, pd
from support import command_here as command
from support import run_python

import leanfeed as lf

lightgbm = pytest.importorskip("lightgbm")
metrics = pytest.importorskip("sklearn.metrics")

pytestmark = [pytest.mark.framework, pytest.mark.filterwarnings("ignore::leanfeed.DataWarning")]

FRAME = loans()
TREES = "--model=trees", "--epochs=40", "--learning-rate=0.2"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(frame, label, *options):
    frame.to_csv("old.csv", index=False)
    command("train", "old.csv", "--label", label, *TREES, *options)
    return json.loads(Path("model/metrics.json").read_text())


def predicted(frame, *options):
    frame.to_csv("new.csv", index=False)
    command("predict", "model", "new.csv", "scores.csv", *options)
    return pd.read_csv("scores.csv")


def evaluated(capsys, *arguments):
    capsys.readouterr()
    command("evaluate", *arguments, "--json")
    return json.loads(capsys.readouterr().out)


def test_trees_train_predict_and_are_evaluated_without_pytorch(tmp_path):
    FRAME[[*INPUTS, "late"]].to_csv("old.csv", index=False)
    Path("blocked/torch").mkdir(parents=True)
    Path("blocked/torch/__init__.py").write_text("raise ModuleNotFoundError(name='torch')")
    code = """
        from leanfeed._cli import application
        for line in ("train old.csv --label late --model trees", "predict model old.csv s.csv",
                     "evaluate model old.csv"):
            application()(line.split(), standalone_mode=False)
    """
    assert "PR-AUC" in run_python(code, env={"PYTHONPATH": str(tmp_path / "blocked")})
    saved = json.loads(Path("model/metrics.json").read_text())
    assert saved["validation"]["auc"] > 0.78
    assert saved["validation"]["log_loss"] == pytest.approx(
        saved["history"][saved["best_epoch"]]["val_loss"]
    )
    booster = lightgbm.Booster(model_file="model/trees.txt")
    assert lf.predict(booster, FRAME) == pytest.approx(pd.read_csv("s.csv")["probability_yes"])


def test_evaluate_gives_the_weighted_scores_of_what_predict_writes(capsys):
    train(FRAME[[*INPUTS, "share", "late"]], "late", "--weight=share")
    new = loans(500, seed=1).sort_values("town")
    scores = predicted(new, "--ids=late", "--ids=share")
    late = new["late"] == "yes"
    expected = metrics.roc_auc_score(late, scores["probability_yes"], sample_weight=new["share"])
    assert evaluated(capsys, "model", "new.csv")["auc"] == pytest.approx(expected)
    options = "--score=probability_yes", "--label=late", "--weight=share"
    assert evaluated(capsys, "scores.csv", *options)["auc"] == pytest.approx(expected)
    lf.pack(new[late], "late.lf", label="late")  # where "yes" has the code 0
    found = evaluated(capsys, "model", "late.lf")
    assert found["accuracy"] == pytest.approx(np.mean(scores["prediction"][late.values] == "yes"))
    new.drop(columns="late").to_csv("new.csv", index=False)
    with pytest.raises(lf.InputError, match='lack the label, "late"'):
        command("evaluate", "model", "new.csv")


def test_a_model_of_the_first_format_is_evaluated(capsys):
    pytest.importorskip("torch")
    model = Path(__file__).parents[1] / "fixtures/model-1"
    label = json.loads((model / "model.json").read_text())["goal"]["label"]
    Path("new.csv").write_text(
        f"price;city;new;day;{label}\n2.611,05;Rome;yes;9/9/2024;yes\n1.714,82;Rome;no;12/10/2024;no\n"
    )
    expected = -np.log([0.9960316, 1 - 0.21370314]).mean()
    assert evaluated(capsys, model, "new.csv")["log_loss"] == pytest.approx(expected, rel=1e-3)


def test_a_number_is_learnt_from_the_calendar_of_its_own_zone():
    at = pd.date_range("2024-01-01", periods=2000, freq="h", tz="Asia/Tokyo")
    frame = pd.DataFrame({"at": at, "sales": 1000.5 + 500 * (at.weekday == 5)})
    frame.to_parquet("old.parquet")
    command("train", "old.parquet", "--label=sales", *TREES, "--epochs=100")
    command("predict", "model", "old.parquet", "scores.csv", "--ids=at")
    assert pd.read_csv("scores.csv")["prediction"].values == pytest.approx(frame["sales"], abs=20)
    assert "at(weekday)" in lightgbm.Booster(model_file="model/trees.txt").feature_name()


def test_a_validation_file_may_have_its_own_order_and_a_class_of_its_own():
    frame = FRAME[INPUTS].assign(stars=FRAME["grade"].map({"A": 5, "B": 3, "C": -1}))
    other = frame[1500:].sort_values("town").iloc[:, ::-1]
    other.iloc[0, 0] = 4
    other.to_csv("valid.csv", index=False)
    saved = train(frame[:1500], "stars", "--valid=valid.csv")
    assert (saved["train_rows"], saved["valid_rows"]) == (1500, 500)
    right = predicted(other)["prediction"].values == other["stars"]
    assert saved["validation"]["accuracy"] == pytest.approx(right.mean()) and right.mean() > 0.8


def test_time_holds_out_the_latest_rows():
    saved = train(FRAME[[*INPUTS, "day", "late"]], "late", "--time=day", "--exclude=day")
    start = FRAME["day"].sort_values().iloc[1600]
    later = FRAME[FRAME["day"] >= start]
    assert saved["valid_rows"] == len(later)
    right = predicted(later[INPUTS])["prediction"].values == later["late"]
    assert saved["validation"]["accuracy"] == pytest.approx(right.mean())


def test_group_keeps_a_customers_rows_from_giving_each_other_away():
    random = np.random.default_rng(0)
    customers = pd.DataFrame(random.normal(size=(200, 3)), columns=list("abc"))
    customers = customers.assign(id=2**60 + np.arange(200), y=random.integers(0, 2, 200))
    frame = pd.concat([customers] * 20)
    assert train(frame, "y", "--exclude=id")["validation"]["auc"] > 0.95
    saved = train(frame, "y", "--exclude=id", "--group=id", "--overwrite")
    assert saved["validation"]["auc"] < 0.75 and saved["valid_rows"] == 800
    assert len(predicted(customers[list("abc")])) == 200


def test_trees_replace_a_network_and_damage_is_found():
    shutil.copytree(Path(__file__).parents[1] / "fixtures/model-1", "model")
    train(FRAME[[*INPUTS, "late"]], "late", "--overwrite")
    assert not Path("model/weights.npz").exists()
    expected = predicted(FRAME)
    trees = Path("model/trees.txt")
    trees.write_bytes(trees.read_bytes().replace(b"\n", b"\r\n"))
    assert predicted(FRAME).equals(expected)
    trees.write_bytes(trees.read_bytes()[:3000])
    with pytest.raises(lf.StoreError, match=r"trees\.txt is damaged"):
        predicted(FRAME)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--batch-size=8", "is for networks"),
        ("--time=day --group=town", "one of --time"),
        ("--time=town", "neither times nor numbers"),
        ("--group=twon", 'Did you mean "town"'),
        ("--valid=absent.csv", "absent.csv"),
        ("--valid=20", "such as 0.2"),
    ],
)
def test_what_cannot_work_is_refused(options, message):
    with pytest.raises(lf.Error, match=message):
        train(FRAME[[*INPUTS, "day", "late"]], "late", *options.split())
    assert not Path("model").exists()
