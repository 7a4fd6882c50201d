"""Searches over trees: columns as they are, folds of views, and work that is shared."""

import numpy as np
import pytest
from loans import INPUTS, as_matrix, loans, packed, pd
from search.probes import assert_same_results, note, notes, toy
from sklearn import ensemble, model_selection
from sklearn.linear_model import LogisticRegression

import leanfeed as lf
from leanfeed.search import GridSearchCV

xgboost = pytest.importorskip("xgboost")
lightgbm = pytest.importorskip("lightgbm")

pytestmark = [pytest.mark.usefixtures("one_thread"), pytest.mark.framework]

TREES = {
    "xgboost": xgboost.XGBClassifier(n_estimators=10, enable_categorical=True),
    "lightgbm": lightgbm.LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1),
    "histograms": ensemble.HistGradientBoostingClassifier(max_iter=10),
}
DEPTHS = {"max_depth": [1, 3]}


@pytest.mark.parametrize("name", TREES)
def test_trees_get_names_gaps_and_categories_and_folds_of_views(name):
    data = packed(loans(), weight="share").assign(twice=lambda c: 2 * c["income"])
    folds = data.folds(3, stratify="y")
    search = GridSearchCV(TREES[name], DEPTHS, cv=folds, scoring="roc_auc").fit(data)
    assert {"town", "twice"} <= set(search.feature_names_in_)
    train, valid = folds[1]
    alone = GridSearchCV(TREES[name], {"max_depth": [3]}, cv=2, scoring="roc_auc").fit(train)
    expected = search.cv_results_["split1_test_score"][1]
    assert alone.score(valid) == pytest.approx(expected) and expected > 0.8
    assert lf.evaluate(alone, valid).auc == pytest.approx(expected)
    other = packed(loans()[::-1]).assign(twice=lambda c: 2 * c["income"])
    assert (search.predict_proba(other)[::-1] == search.predict_proba(data)).all()


def test_a_search_on_a_store_scores_as_scikit_learns_on_a_dataframe():
    frame = loans().rename(columns={"age [years]": "age"})
    X = frame[["income", "age", "town"]].astype({"town": "category"})
    data = lf.pack(frame, label="late", columns=list(X))
    theirs = model_selection.GridSearchCV(TREES["histograms"], DEPTHS, cv=3).fit(X, frame["late"])
    assert_same_results(GridSearchCV(TREES["histograms"], DEPTHS, cv=3).fit(data), theirs)


def test_groups_may_be_a_column_that_the_encoder_consumed():
    data = packed(loans())
    encoded = data.map(lf.Encoder().fit(data))
    rows = encoded.read()
    given = LogisticRegression(), {"C": [0.01, 1]}
    cv = model_selection.LeaveOneGroupOut()
    ours = GridSearchCV(*given, cv=cv).fit(encoded, groups="floor")
    theirs = model_selection.GridSearchCV(*given, cv=cv)
    theirs.fit(rows["x"], rows["y"], groups=as_matrix(data)[0][:, INPUTS.index("floor")])
    assert_same_results(ours, theirs)


@pytest.mark.parametrize("by_views", [False, True])
@pytest.mark.filterwarnings("ignore::leanfeed.DataWarning")
def test_weight_of_evidence_finds_nothing_in_noise(by_views):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"shop": random.integers(0, 2000, 6000), "y": random.integers(0, 2, 6000)})
    data = lf.pack(frame, label="y", types={"shop": "category"})
    encoded = data.map(lf.Encoder(categories="woe").fit(data))
    cv = data.folds(3) if by_views else 3
    search = GridSearchCV(LogisticRegression(), {"C": [1]}, cv=cv, scoring="roc_auc").fit(encoded)
    assert search.best_score_ == pytest.approx(0.5, abs=0.025)


@pytest.mark.parametrize("name", ["xgboost", "lightgbm"])
def test_each_fit_stops_on_its_own_fold_and_the_refit_takes_their_mean(name):
    from sklearn.base import clone

    X, y = toy(600)
    model = clone(TREES[name]).set_params(n_estimators=500, early_stopping_rounds=3)
    cv = model_selection.KFold(3)
    search = GridSearchCV(model, {"learning_rate": [0.4]}, cv=cv).fit(X, y)
    rounds = []
    for number, (train, test) in enumerate(cv.split(X)):
        alone = clone(model).set_params(learning_rate=0.4)
        alone.fit(X[train], y[train], eval_set=[(X[test], y[test])])
        assert search.cv_results_[f"split{number}_test_score"][0] == alone.score(X[test], y[test])
        rounds.append(alone.best_iteration + 1 if name == "xgboost" else alone.best_iteration_)
    assert search.best_estimator_.n_estimators == pytest.approx(np.mean(rounds), abs=1)


@pytest.mark.filterwarnings("error")
def test_lightgbm_stops_alike_whatever_its_classes_are_called():
    X, y = toy(600)
    model = lightgbm.LGBMClassifier(n_estimators=500, early_stopping_rounds=3, verbose=-1, n_jobs=1)
    plain, shifted = (GridSearchCV(model, DEPTHS).fit(X, labels) for labels in (y, y + 1))
    assert shifted.best_estimator_.n_estimators == plain.best_estimator_.n_estimators
    assert shifted.best_score_ == plain.best_score_


@pytest.mark.parametrize(
    ("model", "name", "fits"),
    [
        (ensemble.RandomForestClassifier(random_state=0), "n_estimators", 1),
        (ensemble.ExtraTreesRegressor(random_state=0), "n_estimators", 1),
        (ensemble.GradientBoostingClassifier(subsample=0.7, random_state=0), "n_estimators", 1),
        (ensemble.HistGradientBoostingRegressor(max_features=0.5, random_state=0), "max_iter", 1),
        (xgboost.XGBClassifier(subsample=0.7), "n_estimators", 1),
        (lightgbm.LGBMRegressor(colsample_bytree=0.5, verbose=-1, n_jobs=1), "n_estimators", 1),
        (lightgbm.LGBMRegressor(boosting_type="dart", verbose=-1, n_jobs=1), "n_estimators", 3),
    ],
    ids=lambda it: type(it).__name__ if hasattr(it, "fit") else "",
)
def test_counts_of_trees_share_a_fit_wherever_the_scores_are_the_same(
    model, name, fits, log, monkeypatch
):
    X, y = toy(300)
    scoring = "neg_log_loss" if hasattr(model, "predict_proba") else "r2"
    given = model, {name: [9, 2, 5], **DEPTHS}
    options = {"cv": 2, "scoring": scoring, "refit": False, "return_train_score": True}
    theirs = model_selection.GridSearchCV(*given, **options).fit(X, y)
    fit = type(model).fit
    monkeypatch.setattr(type(model), "fit", lambda *it: note(log) or fit(*it))
    assert_same_results(GridSearchCV(*given, **options).fit(X, y), theirs)
    assert len(notes(log)) == 2 * 2 * fits


@pytest.mark.parametrize("name", ["xgboost", "lightgbm"])
def test_a_fold_is_binned_once_for_each_way_to_bin_it(name, log, monkeypatch):
    X, y = toy(300)
    given = TREES[name], {"max_bin": [8, 63], "learning_rate": [0.1, 0.3], **DEPTHS}
    options = {"cv": 2, "scoring": "neg_log_loss", "refit": False, "n_jobs": 1}
    theirs = model_selection.GridSearchCV(*given, **options).fit(X, y)
    kind = xgboost.QuantileDMatrix if name == "xgboost" else lightgbm.Dataset
    make = kind.__init__
    monkeypatch.setattr(kind, "__init__", lambda *a, **k: note(log) or make(*a, **k))
    assert_same_results(GridSearchCV(*given, **options).fit(X, y), theirs)
    assert len(notes(log)) == 2 * 2


@pytest.mark.filterwarnings("error::leanfeed.DataWarning")
def test_each_optuna_trial_may_make_the_same_feed():
    optuna = pytest.importorskip("optuna")
    data = packed(loans(200))

    def objective(trial):
        return trial.suggest_float("rate", 0, 1) * len(list(data.batches(50, shuffle=True)))

    study = optuna.create_study()
    study.optimize(objective, n_trials=4)
    assert [it.value for it in study.trials] == [4 * it.params["rate"] for it in study.trials]
