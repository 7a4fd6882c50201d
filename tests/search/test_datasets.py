"""Searches that read a store."""

import numpy as np
import pytest
from scipy import stats
from search.probes import IMPORTS, MB, Probe, assert_same_results, linux_only, notes, toy
from sklearn import model_selection
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.tree import DecisionTreeClassifier
from tree_memory import added_by_stages

import leanfeed as lf
from leanfeed.search import GridSearchCV, HyperbandSearchCV

pytestmark = pytest.mark.usefixtures("one_thread")

TREE, DEPTHS = DecisionTreeClassifier(random_state=0), {"max_depth": [2, 6]}


def test_folds_built_from_a_store_score_as_its_arrays_do(real_data, tmp_path, dask_client):
    data = lf.pack(real_data / "tabular/higgs_binary.train", tmp_path / "higgs", label=0)[:3000]
    arrays = data.read()
    cv = model_selection.StratifiedShuffleSplit(2, random_state=0)
    theirs = model_selection.GridSearchCV(TREE, DEPTHS, cv=cv).fit(arrays["x"], arrays["y"])
    for cluster in (None, dask_client):
        ours = GridSearchCV(TREE, DEPTHS, cv=cv, cluster=cluster).fit(data)
        assert_same_results(ours, theirs)
        assert (ours.predict(arrays["x"]) == theirs.predict(arrays["x"])).all()


def test_weights_groups_and_maps(tmp_path):
    X, y = toy(300)
    weight, shop = np.linspace(0.1, 2, 300, dtype=np.float32), np.arange(300) % 5
    data = lf.pack({"x": X, "y": y, "weight": weight, "shop": shop}, tmp_path / "data")
    data = data.map(lambda batch: batch | {"x": batch["x"] * 2})
    model, grid, cv = LogisticRegression(), {"C": [0.01, 1]}, model_selection.GroupKFold(2)
    theirs = model_selection.GridSearchCV(model, grid, cv=cv)
    theirs.fit(data.read()["x"], y, sample_weight=weight, groups=shop)
    assert_same_results(GridSearchCV(model, grid, cv=cv).fit(data, groups="shop"), theirs)


@pytest.mark.filterwarnings("ignore::leanfeed.DataWarning")
def test_categories_must_be_encoded_first_but_for_trees(real_data, tmp_path):
    data = lf.pack(real_data / "shifu/income-estimation/DataSet1", tmp_path / "d", label="Target")
    search = GridSearchCV(TREE, DEPTHS, cv=2)
    with pytest.raises(lf.InputError, match="Encoder"):
        GridSearchCV(LogisticRegression(), {"C": [1]}).fit(data)
    assert search.fit(data[:4000]).best_score_ > 0.8
    with pytest.raises(lf.InputError, match="also one of the features"):
        search.fit(data.select("x"), data.fields["x"].columns[0])
    assert search.fit(data[:4000].map(lf.Encoder().fit(data[:4000]))).best_score_ > 0.8


def test_a_checkpoint_follows_a_stores_content(log, tmp_path):
    X, y = toy()
    search = GridSearchCV(Probe(log=log), {"quality": [1]}, cv=2, refit=False)
    search.set_params(checkpoint=tmp_path / "scores")
    search.fit(lf.pack({"x": X, "y": y}, tmp_path / "data")).fit(lf.open(tmp_path / "data"))
    assert len(notes(log)) == 2
    search.fit(lf.pack({"x": X + 1, "y": y}, tmp_path / "data", overwrite=True))
    assert len(notes(log)) == 4


def test_hyperband_streams_whole_epochs_and_resumes_a_models_place(tmp_path):
    data = lf.pack({"x": np.arange(100.0).reshape(-1, 1), "y": np.arange(100) % 2}, tmp_path / "d")
    search = HyperbandSearchCV(Probe(), {"quality": [1]}, max_iter=9, chunk_size=20).fit(data)
    rows = search.best_estimator_.rows_
    assert len(search.model_history_["bracket=2-0"]) == 3
    assert len(set(rows)) == 80
    assert sorted(rows[:80]) == sorted(rows[80:160]) == sorted(set(rows))
    assert rows[:80] != rows[80:160]


def test_hyperband_learns_from_rows_sorted_by_label(tmp_path):
    X, y = toy(3000)
    data = lf.pack({"x": X[np.argsort(y)], "y": np.sort(y)}, tmp_path / "data")
    space = {"alpha": stats.loguniform(0.01, 100)}
    search = HyperbandSearchCV(SGDClassifier(random_state=0), space, max_iter=4, random_state=0)
    assert search.set_params(chunk_size=200, scoring="roc_auc").fit(data).best_score_ > 0.75


@linux_only
def test_a_store_ten_times_the_budget(tmp_path):
    random = np.random.default_rng(0)
    part = lf.pack({"x": random.random((30_000, 500), "f4"), "y": np.arange(30_000) % 2}, tmp_path)
    data = lf.concat([part] * 10)
    with pytest.raises(lf.BudgetError, match="HyperbandSearchCV"):
        GridSearchCV(TREE, DEPTHS, memory="60MB").fit(data)
    with pytest.raises(lf.BudgetError, match="HyperbandSearchCV"):  # even its labels are too many
        GridSearchCV(TREE, DEPTHS, memory="60MB").fit(lf.concat([data] * 100))
    code = """
        from sklearn.linear_model import SGDClassifier
        data = lf.concat([lf.open(sys.argv[1])] * 10)
        search = HyperbandSearchCV(SGDClassifier(), {"alpha": [0.1, 1]}, max_iter=9, n_jobs=4)
        stage()
        search.set_params(memory="60MB", chunk_size=500).fit(data)
    """
    assert added_by_stages(code, tmp_path, setup=IMPORTS)[0] < 60 * MB
