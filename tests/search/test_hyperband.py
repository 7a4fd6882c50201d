import pickle

import numpy as np
import pytest
from scipy import stats
from search.probes import Probe, notes, toy
from sklearn.base import BaseEstimator, clone
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

import leanfeed as lf
from leanfeed.search import HyperbandSearchCV

pytestmark = pytest.mark.usefixtures("one_thread")

QUALITY = {"quality": stats.uniform()}
ALPHA = {"alpha": stats.loguniform(1e-4, 100)}


def test_the_brackets_are_those_of_the_paper():
    metadata = HyperbandSearchCV(Probe(), QUALITY).metadata
    assert (metadata["n_models"], metadata["partial_fit_calls"]) == (143, 1581)
    assert [bracket["n_models"] for bracket in metadata["brackets"]] == [5, 8, 15, 34, 81]
    assert metadata["brackets"][-1]["decisions"] == [1, 3, 9, 27, 81]


def test_the_best_of_each_bracket_get_the_most_calls(log):
    search = HyperbandSearchCV(Probe(log=log), QUALITY, max_iter=9, n_jobs=2).fit(*toy())
    results = search.cv_results_
    assert search.metadata_ == search.metadata
    assert len(notes(log)) == search.metadata["partial_fit_calls"]
    for bracket in range(3):
        inside = results["bracket"] == bracket
        calls = results["partial_fit_calls"][inside][np.argsort(results["test_score"][inside])]
        assert calls.tolist() == sorted(calls)
    assert search.best_score_ == results["param_quality"].max() == search.best_estimator_.quality
    assert results["rank_test_score"][search.best_index_] == 1
    assert search.best_estimator_.calls_ == 9
    assert list(search.model_history_) == results["model_id"].tolist()


def test_a_model_meets_each_training_row_once_an_epoch_across_its_turns():
    X, y = np.arange(100.0).reshape(-1, 1), np.arange(100) % 2
    search = HyperbandSearchCV(Probe(), {"quality": [1]}, max_iter=9, chunk_size=20).fit(X, y)
    rows = search.best_estimator_.rows_
    assert len(search.model_history_["bracket=2-0"]) == 3
    assert len(set(rows)) == 80
    assert sorted(rows[:80]) == sorted(rows[80:160]) == sorted(set(rows))
    assert rows[:80] != rows[80:160]


def test_results_do_not_depend_on_where_they_are_worked_out(dask_client):
    search = HyperbandSearchCV(SGDClassifier(random_state=0), ALPHA, max_iter=4, random_state=0)
    expected = clone(search).fit(*toy(300))
    search.set_params(cluster=dask_client, n_jobs=3, memory="600MB").fit(*toy(300))
    assert search.cv_results_["test_score"].tolist() == expected.cv_results_["test_score"].tolist()
    copy = pickle.loads(pickle.dumps(search))
    assert (copy.decision_function(toy()[0]) == expected.decision_function(toy()[0])).all()


@pytest.mark.parametrize(
    ("model", "scoring"), [(SGDClassifier(), "roc_auc"), (SGDRegressor(), None)]
)
def test_a_score_over_many_chunks_is_exact(model, scoring):
    X, y = toy(300)
    weights = np.linspace(1, 2, 300)
    options = {"max_iter": 1, "chunk_size": 16, "test_size": 100, "random_state": 0}
    probed = HyperbandSearchCV(Probe(), {}, **options | {"chunk_size": 200})
    trained_on = probed.fit(X, y).best_estimator_.rows_
    held = ~np.isin(X[:, 0], trained_on)
    search = HyperbandSearchCV(model, ALPHA, scoring=scoring, **options)
    search.fit(X, y, sample_weight=weights)
    scorer = get_scorer(scoring or "r2")
    expected = scorer(search.best_estimator_, X[held], y[held], sample_weight=weights[held])
    assert search.best_score_ == pytest.approx(expected, rel=1e-12)


def test_patience_stops_models_that_no_longer_improve():
    search = HyperbandSearchCV(Probe(), QUALITY, max_iter=9, patience=2).fit(*toy())
    assert search.cv_results_["partial_fit_calls"].max() == 5  # level between calls 3 and 5
    assert search.metadata_["partial_fit_calls"] < search.metadata["partial_fit_calls"]


def test_a_resumed_search_trains_only_what_it_must_and_ends_alike(log, tmp_path):
    search = HyperbandSearchCV(Probe(log=log), QUALITY, max_iter=9, chunk_size=7)
    whole = clone(search.set_params(checkpoint=tmp_path / "scores")).fit(*toy())
    before = len(notes(log))
    assert search.fit(*toy()).best_estimator_.rows_ == whole.best_estimator_.rows_
    assert len(notes(log)) - before == 9  # the winner, since models aren't saved
    (path,) = (tmp_path / "scores").iterdir()
    path.write_text("\n".join(path.read_text().split("\n")[:12]))
    assert search.fit(*toy()).best_estimator_.rows_ == whole.best_estimator_.rows_
    assert search.metadata_ == whole.metadata_


def test_a_crashing_model_is_named_and_the_others_finish():
    search = HyperbandSearchCV(Probe(), {"act": [None, "crash"]}, max_iter=3, random_state=0)
    with pytest.raises(lf.WorkerError, match="act='crash'"):
        search.fit(*toy())
    assert search.cv_results_["partial_fit_calls"].max() == 3
    with pytest.warns(lf.DataWarning):
        assert search.set_params(on_crash="error_score").fit(*toy()).best_params_ == {"act": None}


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_estimator_checks():
    model = SGDClassifier(random_state=0)
    check_estimator(HyperbandSearchCV(model, {"alpha": [1e-3]}, max_iter=1, random_state=0))


def test_a_pytorch_model_keeps_learning_from_turn_to_turn():
    torch = pytest.importorskip("torch")

    class Network(BaseEstimator):
        def __init__(self, rate=0.0):
            self.rate = rate

        def partial_fit(self, X, y):
            if not hasattr(self, "weights_"):
                self.weights_ = torch.zeros(X.shape[1], dtype=torch.float64, requires_grad=True)
            (slope,) = torch.autograd.grad(self.loss(X, y), self.weights_)
            self.weights_.data -= self.rate * slope

        def loss(self, X, y):
            return (torch.from_numpy(X) @ self.weights_ - torch.from_numpy(y)).square().mean()

        def score(self, X, y):
            return -self.loss(X, y).detach()

    X, _ = toy(400)
    search = HyperbandSearchCV(Network(), {"rate": [0.001, 0.3]}, max_iter=9, n_jobs=2)
    weights = search.set_params(random_state=0).fit(X, X @ [1, 2, 3, 4]).best_estimator_.weights_
    assert weights.tolist() == pytest.approx([1, 2, 3, 4], abs=0.05)


def test_nesting_in_cross_val_score():
    search = HyperbandSearchCV(SGDClassifier(random_state=0), ALPHA, max_iter=3, random_state=0)
    assert cross_val_score(search, *toy(400), cv=2, scoring="roc_auc").min() > 0.6


@pytest.mark.filterwarnings("ignore:The total space")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": SVC()}, "SVC has none"),
        ({"parameters": {"qualty": [1]}}, "Did you mean"),
        ({"parameters": []}, "empty"),
        ({"aggressiveness": 1}, "above 1"),
        ({"test_size": 1.0}, "no rows to train on"),
        ({"scoring": ["f1", "accuracy"]}, "one score"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(lf.InputError, match=message):
        HyperbandSearchCV(Probe(), QUALITY).set_params(**options).fit(*toy())
