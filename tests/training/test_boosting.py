"""`fit` and `predict` with XGBoost, LightGBM and scikit-learn."""

import pickle

import numpy as np
import pytest
from loans import INPUTS, as_matrix, loans, packed

import leanfeed as lf

xgboost = pytest.importorskip("xgboost")
lightgbm = pytest.importorskip("lightgbm")

pytestmark = pytest.mark.framework
LIBRARIES = pytest.mark.parametrize("prefix", ["XGB", "LGBM"])


def builder(prefix, task="Classifier", **params):
    kind = getattr(xgboost if prefix == "XGB" else lightgbm, prefix + task)
    return lambda: kind(**{"n_estimators": 12, "n_jobs": 1} | params)


def on_arrays(build, train):
    X, y = as_matrix(train)
    model = build()
    weights = train.read().get("weight")
    if isinstance(model, xgboost.XGBModel):
        model.set_params(enable_categorical=True, feature_types=list("qqcc"))
        return model.fit(X, y, sample_weight=weights)
    return model.set_params(verbose=-1).fit(X, y, sample_weight=weights, categorical_feature=[2, 3])


@LIBRARIES
@pytest.mark.parametrize("label", ["late", "grade", "amount"])
def test_fit_gives_the_model_of_the_librarys_own_fit(prefix, label):
    train, valid = packed(loans(), label, weight="share").split(0.8, 0.2)
    build = builder(prefix, "Regressor" if label == "amount" else "Classifier")
    result = lf.fit(build, train, valid=valid)
    theirs = on_arrays(build, train)
    X = as_matrix(valid)[0]
    expected = theirs.predict(X) if label == "amount" else theirs.predict_proba(X)
    assert (lf.predict(result, valid) == (expected[:, 1] if label == "late" else expected)).all()
    found = lf.evaluate(result, valid)
    loss = found.log_loss or (found.rmse if prefix == "XGB" else found.rmse**2)
    assert [it["epoch"] for it in result.history] == list(range(12))
    assert result.history[-1]["val_loss"] == pytest.approx(loss, rel=1e-4)


@LIBRARIES
@pytest.mark.parametrize("own", [False, True], ids=["patience", "the model's own"])
def test_early_stopping_keeps_the_best_round(prefix, own):
    train, valid = packed(loans()).split(0.8, 0.2)
    params = {"early_stopping_rounds": 3} if own else {}
    build = builder(prefix, n_estimators=300, learning_rate=0.5, **params)
    result = lf.fit(build, train, valid=valid, patience=None if own else 3)
    losses = [it["val_loss"] for it in result.history]
    assert result.best_epoch == np.argmin(losses)
    assert len(losses) - result.best_epoch in (3, 4)
    for model in (result, pickle.loads(pickle.dumps(result.model))):
        assert lf.evaluate(model, valid).log_loss == pytest.approx(min(losses), rel=1e-4)


def test_a_model_that_was_cut_at_its_best_round_is_saved_with_its_categories(tmp_path):
    train, valid = packed(loans()).split(0.8, 0.2)
    result = lf.fit(builder("XGB", n_estimators=99), train, valid=valid, patience=2)
    result.model.save_model(tmp_path / "model.ubj")
    booster = xgboost.Booster(model_file=tmp_path / "model.ubj")
    assert booster.num_boosted_rounds() == result.best_epoch + 1
    assert (lf.predict(booster, valid.to_pandas()[::-1]) == lf.predict(result, valid)[::-1]).all()


@LIBRARIES
@pytest.mark.cluster
def test_two_workers_learn_what_one_does_though_the_rows_are_sorted(prefix, cluster):
    train = packed(loans(20_000)).sort("late", "town")
    valid = packed(loans(4000, seed=1))
    build = builder(prefix, n_estimators=20, max_depth=3)
    one = on_arrays(build, train).predict_proba(as_matrix(lf.concat([train[:0], valid]))[0])[:, 1]
    two = lf.fit(build, train, valid=valid, workers=2, cluster=cluster)
    found = lf.evaluate(two, valid)
    assert found.auc == pytest.approx(lf.evaluate(one, valid).auc, abs=0.002)
    assert two.history[-1]["val_loss"] == pytest.approx(found.log_loss, rel=1e-4)


@LIBRARIES
def test_a_ranker_on_two_workers_keeps_its_queries_whole(prefix):
    train, valid = packed(loans(), "grade", ["customer"]).split(0.8, 0.2, group="customer")
    train, valid = (it.assign(y=it.read()["y"] * 1.0).sort("customer") for it in (train, valid))
    with pytest.raises(lf.InputError, match="group="):
        lf.fit(builder(prefix, "Ranker"), train)
    result = lf.fit(
        builder(prefix, "Ranker"), train, valid=valid, group="customer", workers=2, patience=5
    )
    assert np.corrcoef(lf.predict(result, valid), valid.read()["y"])[0, 1] > 0.7
    assert any("ndcg" in name for name in result.history[0])


@LIBRARIES
def test_a_result_prepares_other_stores_and_raw_rows_as_it_was_trained(prefix, tmp_path):
    data = packed(loans())
    train = data.assign(rich=lambda c: np.where(c["income"] > 0, "yes", "no")).drop("income")
    result = lf.fit(builder(prefix), train)
    new = loans()[::-1][:100]
    expected = lf.predict(result, train)[::-1][:100]
    assert (lf.predict(result, packed(new)) == expected).all()
    assert (lf.predict(result, new[INPUTS]) == expected).all()
    assert (lf.predict(result, packed(new), workers=2, batch_size=16) == expected).all()
    lf.predict(result, new[[*INPUTS, "customer"]], tmp_path / "scores.csv", ids="customer")
    written = np.loadtxt(tmp_path / "scores.csv", str, delimiter=",", skiprows=1, quotechar='"')
    assert (written[:, 0].astype(int) == new["customer"]).all()


def test_predict_takes_scikit_learn_models_and_functions():
    from sklearn.ensemble import HistGradientBoostingClassifier
    from sklearn.linear_model import Ridge

    frame = loans()
    X = frame[INPUTS].astype({"town": "category", "floor": "category"})
    model = HistGradientBoostingClassifier(max_iter=5).fit(X, frame["late"])
    data = packed(frame[::-1])
    np.testing.assert_allclose(lf.predict(model, data), model.predict_proba(X[::-1])[:, 1])
    encoded = data.map(lf.Encoder().fit(data))
    rows = encoded.read()
    ridge = Ridge().fit(rows["x"], rows["y"])
    np.testing.assert_allclose(lf.predict(ridge, encoded), ridge.predict(rows["x"]), atol=1e-6)
    with pytest.raises(lf.InputError, match="doesn't know their names"):
        lf.predict(ridge, data)
    assert (lf.predict(lambda batch: batch["x"][:, 1], data) == frame["age [years]"][::-1]).all()


@pytest.mark.parametrize(
    ("build", "options", "error", "message"),
    [
        (builder("XGB", "Regressor"), {}, lf.InputError, "holds words"),
        (builder("XGB"), {"method": "adag"}, lf.InputError, "for neural networks"),
        (builder("XGB"), {"batch_size": 32}, lf.InputError, "for neural networks"),
        (builder("LGBM"), {"memory": "1MB"}, lf.BudgetError, "LightGBM on 2,000 rows"),
        (builder("XGB", tree_method="exact"), {}, lf.InputError, "hist"),
    ],
)
def test_what_cannot_work_is_refused(build, options, error, message):
    with pytest.raises(error, match=message):
        lf.fit(build, packed(loans()), **options)
