"""Boosted trees on the flights of nycflights13, beside the usual route through pandas.

    python benchmarks/trees.py memory FLIGHTS.parquet [ROWS]   # from the file to the model
    python benchmarks/trees.py alone FLIGHTS.parquet [ROWS]    # the same without pandas
    python benchmarks/trees.py same FLIGHTS.parquet            # beside arrays, and on two workers
    python benchmarks/trees.py grid FLIGHTS.parquet            # 10, 20 ... 200 trees
    python benchmarks/trees.py noise                           # cross-validated AUC by each route
    python benchmarks/trees.py command FOLDER                  # leanfeed train --model trees

The label is "more than 15 minutes late". FOLDER has adult.data, housing.csv,
criteo_train_examples.txt and flights.parquet.
"""

import json
import shutil
import subprocess
import sys
import time
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import xgboost
from packing import status
from pyarrow import parquet
from sklearn import ensemble, metrics, model_selection
from sklearn.linear_model import LogisticRegression
from workloads import FOLDER

import leanfeed as lf
from leanfeed.search import GridSearchCV

ROUNDS = 100
WORDS = ["carrier", "tailnum", "origin", "dest"]
TOO_LATE = ["arr_delay", "arr_time", "air_time", "dep_delay", "dep_time", "time_hour"]
MODELS = {
    "xgboost": lambda: xgboost.XGBClassifier(enable_categorical=True),
    "lightgbm": lambda: lightgbm.LGBMClassifier(verbose=-1),
}


def flights(source, rows=None):
    """A Parquet file of the flights that arrived, repeated to so many rows."""
    path = FOLDER / f"flights-{rows}.parquet"
    if not path.exists():
        FOLDER.mkdir(exist_ok=True)
        frame = pd.read_parquet(source).dropna(subset="arr_delay")
        frame = frame.assign(late=(frame["arr_delay"] > 15).astype(int)).drop(columns=TOO_LATE)
        table = pa.Table.from_pandas(frame, preserve_index=False)
        with parquet.ParquetWriter(path, table.schema) as writer:
            for start in range(0, rows or len(table), len(table)):
                writer.write_table(table[: (rows or len(table)) - start])
    return path


class Meter:
    """What the process adds from the file on, and since `restart`."""

    def __init__(self):
        self.start = self.restarted = self.peak = status("VmRSS:")
        Path("/proc/self/clear_refs").write_text("5")

    def restart(self):
        self.peak = max(self.peak, status("VmHWM:"))
        self.restarted = status("VmRSS:")
        Path("/proc/self/clear_refs").write_text("5")

    def since_restart(self):
        return status("VmHWM:") - self.restarted

    def in_all(self):
        return max(self.peak, status("VmHWM:")) - self.start


def through_pandas(library, path, meter):
    frame = pd.read_parquet(path)
    frame[WORDS] = frame[WORDS].astype("category")
    X, y = frame.drop(columns="late"), frame["late"]
    X_train, _, y_train, _ = model_selection.train_test_split(X, y, test_size=0.2, random_state=0)
    MODELS[library]().fit(X_train, y_train)
    return ""


def promise_of(train, library):
    try:
        getattr(train, library)(memory=1)
    except lf.BudgetError as error:
        return error.needed


def through_leanfeed(library, path, meter):
    """With the least budget that it accepts, which is its promise."""
    train, _ = lf.pack(path, FOLDER / "flights.lf", label="late", memory="64MB").split(0.8, 0.2)
    promise = promise_of(train, library)
    meter.restart()
    matrix = getattr(train, library)(memory=promise)
    added = []

    def after_round(*_):
        added.append(meter.since_restart())

    class AfterRound(xgboost.callback.TrainingCallback):
        after_iteration = after_round

    if library == "xgboost":
        xgboost.train({"objective": "binary:logistic"}, matrix, ROUNDS, callbacks=[AfterRound()])
    else:
        params = {"objective": "binary", "verbose": -1}
        lightgbm.train(params, matrix, ROUNDS, callbacks=[after_round])
    return (
        f"; of {promise / 1e6:.0f} MB promised, {added[-1] / 1e6:.0f} by the last round "
        f"and {meter.since_restart() / 1e6:.0f} as the library copies its model"
    )


def measured(route, library, path):
    meter = Meter()
    start = time.perf_counter()
    remark = globals()[route](library, path, meter)
    print(json.dumps([time.perf_counter() - start, meter.in_all(), remark]))


def in_fresh_process(route, library, path):
    shutil.rmtree(FOLDER / "flights.lf", ignore_errors=True)
    command = [sys.executable, __file__, "measured", route, library, path]
    seconds, added, remark = json.loads(subprocess.check_output(command).splitlines()[-1])
    print(f"{library:9}{route:17}{seconds:6.1f} s {added / 1e6:6.0f} MB{remark}", flush=True)
    return seconds, added


def memory(source, rows=2_000_000):
    path = flights(source, int(rows))
    for library in MODELS:
        routes = ("through_pandas", "through_leanfeed")
        runs = [[in_fresh_process(route, library, path) for route in routes] for _ in range(3)]
        theirs, ours = np.median(runs, axis=0)
        print("{}: {:.2f} of the time and {:.3f} of the memory".format(library, *ours / theirs))


def alone(source, rows=20_000_000):
    for library in MODELS:
        in_fresh_process("through_leanfeed", library, flights(source, int(rows)))


def as_arrays(data):
    rows = data.read()
    codes = np.where(rows["categories"] > 0, rows["categories"] - 1, np.nan)
    return np.hstack([rows["x"], codes], dtype=np.float32), rows["y"]


def same(source):
    train, valid = lf.pack(flights(source), label="late").split(0.8, 0.2)
    (X, y), (X_valid, _) = as_arrays(train), as_arrays(valid)
    ours = train.xgboost(memory=promise_of(train, "xgboost"))
    kinds = {"feature_types": ours.feature_types, "enable_categorical": True}
    theirs = xgboost.QuantileDMatrix(X, y, ref=ours, **kinds)
    boosters = [
        xgboost.train({"objective": "binary:logistic"}, it, ROUNDS) for it in (ours, theirs)
    ]
    gap = np.abs(lf.predict(boosters[0], valid) - boosters[1].inplace_predict(X_valid)).max()
    print(f"xgboost, {type(ours).__name__}: predictions differ by at most {gap:.2g}")
    ours = train.lightgbm()
    theirs = lightgbm.Dataset(X, y, categorical_feature=ours.categorical_feature)
    params = {"objective": "binary", "verbose": -1}
    boosters = [lightgbm.train(params, it, ROUNDS) for it in (ours, theirs)]
    gap = np.abs(lf.predict(boosters[0], valid) - boosters[1].predict(X_valid)).max()
    print(f"lightgbm: predictions differ by at most {gap:.2g}")
    for library, build in MODELS.items():
        one, two = (lf.evaluate(lf.fit(build, train, workers=n), valid).auc for n in (1, 2))
        print(f"{library}: AUC {one:.4f} on one worker and {two:.4f} on two")


def grid(source):
    data = lf.pack(flights(source), label="late").drop("tailnum").split(0.06, 0.94)[0]
    X, y = as_arrays(data)
    counts = list(range(10, 201, 10))
    for model, name in [
        (ensemble.RandomForestClassifier(min_samples_leaf=5, random_state=0), "n_estimators"),
        (ensemble.GradientBoostingClassifier(random_state=0), "n_estimators"),
        (ensemble.HistGradientBoostingClassifier(early_stopping=False), "max_iter"),
        (xgboost.XGBClassifier(), "n_estimators"),
        (lightgbm.LGBMClassifier(verbose=-1, n_jobs=1), "n_estimators"),
    ]:
        times, scores = [], []
        for search in (model_selection.GridSearchCV, GridSearchCV):
            start = time.perf_counter()
            options = {"cv": 4, "n_jobs": 2, "scoring": "roc_auc", "refit": False}
            found = search(model, {name: counts}, **options).fit(X, y).cv_results_
            times.append(time.perf_counter() - start)
            scores.append(found["mean_test_score"])
        print(
            f"{type(model).__name__:32}{times[0]:6.1f} s, {times[1]:5.1f} s, "
            f"{times[0] / times[1]:.1f}x; scores within {np.abs(scores[0] - scores[1]).max():.1g}",
            flush=True,
        )


def noise(rows=20_000):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"shop": random.integers(0, rows // 3, rows), "y": random.integers(0, 2, rows)}
    )
    data = lf.pack(
        frame.assign(size=random.normal(size=rows)), label="y", types={"shop": "category"}
    )
    print(f"Chance has a deviation of {(3 * rows) ** -0.5:.4f}.")

    def searched(model, rows, **options):
        found = GridSearchCV(model, {"random_state": [0]}, scoring="roc_auc", **options).fit(rows)
        return found.best_score_

    for method in ("woe", "woe_zscore", "zscore", "target"):
        encoded = data.map(lf.Encoder(categories=method).fit(data))
        by_hand = []
        for train, valid in encoded.folds(5):
            batch = train.read()
            by_hand.append(lf.evaluate(LogisticRegression().fit(batch["x"], batch["y"]), valid).auc)
        search = searched(LogisticRegression(), encoded, cv=data.folds(5))
        print(f"{method:11} a search {search:.4f}, a loop over folds {np.mean(by_hand):.4f}")
    for model in (
        xgboost.XGBClassifier(early_stopping_rounds=10),
        lightgbm.LGBMClassifier(early_stopping_rounds=10, verbose=-1),
    ):
        print(f"{type(model).__name__}, stopped early: {searched(model, data, cv=5):.4f}")


def command(folder):
    """Both train on the same rows. Beside those that choose the rounds, a fifth is untouched."""
    folder = Path(folder)
    tables = {
        "adult": lf.pack(folder / "adult.data", label=-1),
        "housing": lf.pack(folder / "housing.csv", label="median_house_value"),
        "criteo": lf.pack(folder / "criteo_train_examples.txt", label=0),
        "flights": lf.pack(flights(folder / "flights.parquet"), label="late"),
    }
    for name, whole in tables.items():
        known, untouched = whole.split(0.8, 0.2, seed=1)
        known = lf.pack(known, FOLDER / "known.lf", overwrite=True)
        lf.pack(untouched, FOLDER / "untouched.lf", overwrite=True)
        run = [sys.executable, "-m", "leanfeed"]
        model = FOLDER / "model"
        options = ["--model", "trees", "--overwrite", "-o", model]
        subprocess.run(
            [*run, "train", FOLDER / "known.lf", *options], check=True, capture_output=True
        )
        tested = subprocess.check_output(
            [*run, "evaluate", model, FOLDER / "untouched.lf", "--json"]
        )
        score = "r2" if name == "housing" else "auc"
        ours = json.loads((model / "metrics.json").read_text())["validation"][score]
        train, valid = known.split(0.8, 0.2)
        theirs = by_defaults(train, [valid, untouched], score)
        print(
            f"{name:8}{score:4} held out {ours:.4f} against {theirs[0]:.4f}, "
            f"untouched {json.loads(tested)[score]:.4f} against {theirs[1]:.4f}",
            flush=True,
        )


def by_defaults(train, tests, score):
    """HistGradientBoosting, with each category's 250 commonest values."""
    label = train.fields["y"].columns[0]
    X = train.to_pandas().drop(columns=label)
    words = train.fields["categories"].columns
    kept = {name: X[name].value_counts().index[:250] for name in words}

    def inputs(data):
        frame = data.to_pandas().drop(columns=label)
        for name, values in kept.items():
            frame[name] = pd.Categorical(frame[name].where(frame[name].isin(values)), values)
        return frame, data.read()["y"]

    if score == "r2":
        model = ensemble.HistGradientBoostingRegressor(random_state=0).fit(*inputs(train))
        return [model.score(*inputs(it)) for it in tests]
    model = ensemble.HistGradientBoostingClassifier(random_state=0).fit(*inputs(train))
    return [metrics.roc_auc_score(y, model.predict_proba(X)[:, 1]) for X, y in map(inputs, tests)]


if __name__ == "__main__":
    warnings.simplefilter("ignore", lf.DataWarning)
    globals()[sys.argv[1]](*sys.argv[2:])
