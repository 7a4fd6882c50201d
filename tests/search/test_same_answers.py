"""The searches give scikit-learn's own results, to the last bit."""

import json
import pickle
import warnings

import joblib
import numpy as np
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from search.probes import Probe, Step, compare, toy
from sklearn import ensemble, linear_model, model_selection, svm
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning, UnsetMetadataPassedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler, TargetEncoder
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

from leanfeed.search import GridSearchCV

pytestmark = pytest.mark.usefixtures("one_thread")

TREE = DecisionTreeClassifier(random_state=0)
DEPTHS = {"max_depth": [2, 5, None]}
MODELS = {
    "tree": (TREE, DEPTHS | {"max_features": ["sqrt", None]}),
    "forest": (ensemble.RandomForestClassifier(5, random_state=0), DEPTHS),
    "extra trees": (ensemble.ExtraTreesClassifier(5, random_state=0), DEPTHS),
    "boosting": (ensemble.GradientBoostingClassifier(n_estimators=5, random_state=0), DEPTHS),
    "histograms": (ensemble.HistGradientBoostingClassifier(max_iter=3, random_state=0), DEPTHS),
    "logistic": (LogisticRegression(solver="newton-cholesky"), {"C": [0.01, 1]}),
    "sgd": (linear_model.SGDClassifier(random_state=0), {"alpha": [0.01, 1]}),
    "liblinear": (svm.LinearSVC(dual=True, max_iter=50, random_state=0), {"C": [0.01, 1]}),
    "svc": (svm.SVC(), {"C": [0.1, 10], "gamma": ["scale", 0.01]}),
    "neighbours": (KNeighborsClassifier(), {"n_neighbors": [1, 9]}),
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize("form", ["frame", "float32"])
@pytest.mark.parametrize("name", MODELS)
def test_models_on_a_real_table(wine, name, form):
    X, y = wine
    X = X if form == "frame" else X.to_numpy(np.float32)
    options = {"scoring": "roc_auc", "return_train_score": True, "ours": {"n_jobs": 2}}
    ours, theirs = compare(*MODELS[name], X, y, **options)
    assert ours.score(X, y) == theirs.score(X, y)


def unshuffled_target_encoder():
    if tuple(map(int, sklearn.__version__.split(".")[:2])) < (1, 9):
        return TargetEncoder(cv=3, shuffle=False)
    return TargetEncoder(cv=model_selection.KFold(3))


def test_column_transformer_here_and_on_clusters(bank, cluster):
    columns = [
        ("numbers", StandardScaler(), ["age", "balance", "duration"]),
        ("words", OneHotEncoder(handle_unknown="ignore"), ["job", "marital", "month"]),
        ("target", unshuffled_target_encoder(), ["education"]),
    ]
    model = Pipeline([("columns", ColumnTransformer(columns, sparse_threshold=0)), ("model", TREE)])
    grid = [
        {"model": [estimator], **{f"model__{name}": values[:1] for name, values in own.items()}}
        for estimator, own in MODELS.values()
    ]
    grid[0]["columns__numbers__with_mean"] = [True, False]
    options = {"ours": {"cluster": cluster, "n_jobs": 2}, "return_train_score": True}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        ours, theirs = compare(model, grid, *bank, scoring="roc_auc", cv=2, **options)
    assert (ours.predict(bank[0]) == theirs.predict(bank[0])).all()
    assert clone(ours).cluster is cluster
    assert pickle.loads(pickle.dumps(ours)).best_params_.keys() == ours.best_params_.keys()


def test_lists_of_text(real_data):
    lines = (real_data / "tabular/gsm8k_test.jsonl").read_text().splitlines()[:200]
    questions = [json.loads(line)["question"] for line in lines]
    grid = {"tfidfvectorizer__min_df": [1, 3], "multinomialnb__alpha": [0.1, 1]}
    labels = ["$" in question for question in questions]
    compare(make_pipeline(TfidfVectorizer(), MultinomialNB()), grid, questions, labels)


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.coo_matrix, np.asfortranarray, list])
def test_containers(form):
    X, y = toy(600)
    compare(TREE, DEPTHS, form(X), y)
    compare(Ridge(), {"alpha": [0.1, 10]}, form(X), y)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("blocks", [1, 2])
def test_frames_of_one_type(order, blocks):
    pd = pytest.importorskip("pandas")
    X = np.random.default_rng(0).random((900, 40))
    parts = [pd.DataFrame(np.array(part, order=order), copy=False) for part in np.hsplit(X, blocks)]
    frame = pd.concat(parts, axis=1, ignore_index=True).set_axis(np.arange(900)[::-1])
    compare(Ridge(), {"alpha": [0.1, 10]}, frame, X[:, 0] ** 2, return_train_score=True)


def test_a_mapped_file_and_a_dask_array(tmp_path):
    X, y = toy(600)
    np.save(tmp_path / "X.npy", X)
    ours, _ = compare(TREE, DEPTHS, np.load(tmp_path / "X.npy", mmap_mode="r"), y)
    lazy = pytest.importorskip("dask.array").from_array(X, chunks=100)
    drop_in = GridSearchCV(TREE, DEPTHS, cv=3, cache_cv=False, scheduler="threads").fit(lazy, y)
    assert drop_in.best_score_ == ours.best_score_


def test_randomized_search_draws_the_same_candidates():
    space = [{"C": stats.loguniform(0.01, 10), "kernel": ["rbf", "linear"]}, {"degree": [2, 3]}]
    compare(svm.SVC(), space, *toy(), kind="RandomizedSearchCV", n_iter=6, random_state=1)


def test_a_precomputed_kernel_is_sliced_only_for_candidates_that_ask():
    X, y = toy()
    compare(svm.SVC(kernel="precomputed"), {"C": [0.1, 1]}, X @ X.T, y)
    compare(svm.SVC(), {"kernel": ["rbf", "precomputed"]}, X @ X.T, y, refit=False)


@pytest.mark.parametrize(
    "cv",
    [
        model_selection.GroupKFold(3),
        model_selection.TimeSeriesSplit(3),
        model_selection.ShuffleSplit(2, train_size=0.3, random_state=0),
        model_selection.LeaveOneGroupOut(),
        [([5, 5, 1, 2, 3, 9, -1], [7, 8]), (np.arange(60) < 40, np.arange(60) >= 40)],
    ],
)
@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_splitters(cv):
    compare(TREE, DEPTHS, *toy(), cv=cv, params={"groups": np.arange(60) % 4}, ours={"n_jobs": 3})


def both_scores(model, X, y):
    return {"accuracy": model.score(X, y), "first": X[0, 0]}


@pytest.mark.parametrize(
    "options",
    [
        {"scoring": ["accuracy", "roc_auc"], "refit": "roc_auc"},
        {"scoring": {"a": "f1", "b": make_scorer(accuracy_score)}, "refit": False},
        {"scoring": both_scores, "refit": "accuracy"},
        {"refit": lambda results: int(results["mean_test_score"].argmin())},
        {"refit": False},
    ],
)
def test_metrics_and_refit(options):
    compare(TREE, DEPTHS, *toy(), return_train_score=True, **options)


def test_a_scoring_function_sees_the_whole_pipeline_and_the_raw_rows():
    def scoring(model, X, y):
        return model.score(X, y) + model["standardscaler"].mean_[0] + X[0, 0]

    model = make_pipeline(StandardScaler(), LogisticRegression())
    compare(model, {"logisticregression__C": [0.01, 1]}, *toy(), scoring=scoring)


def test_weights_reach_the_estimator_and_the_scorer():
    weights = np.random.default_rng(0).random(60)
    compare(TREE, DEPTHS, *toy(), params={"sample_weight": list(weights)})
    model = make_pipeline(StandardScaler(), LogisticRegression())
    params = {f"{step}__sample_weight": weights for step in model.named_steps}
    grid = {"logisticregression__C": [0.01, 1]}
    compare(model, grid, *toy(), params=params, scoring="neg_log_loss")


@sklearn.config_context(enable_metadata_routing=True)
def test_metadata_routing():
    scaler = StandardScaler().set_fit_request(sample_weight="scaling")
    model = make_pipeline(scaler, LogisticRegression().set_fit_request(sample_weight=True))
    weights = np.random.default_rng(0).random((2, 60))
    params = {"sample_weight": weights[0], "scaling": weights[1], "groups": np.arange(60) % 3}
    scorer = sklearn.metrics.get_scorer("neg_log_loss").set_score_request(sample_weight=True)
    grid, cv = {"logisticregression__C": [0.01, 1]}, model_selection.GroupKFold(3)
    compare(model, grid, *toy(), params=params, scoring=scorer, cv=cv)
    with pytest.raises(UnsetMetadataPassedError):
        GridSearchCV(Ridge(), {"alpha": [1]}).fit(*toy(), sample_weight=weights[0])


def test_an_estimator_that_writes_to_its_rows_spoils_them_for_no_other():
    X, _ = toy(40_000)
    compare(KMeans(copy_x=False, random_state=0), {"n_clusters": [2, 3]}, X, refit=False)
    model = make_pipeline(StandardScaler(copy=False), Ridge(copy_X=False))
    grid = {"standardscaler__with_std": [True, False], "ridge__alpha": [1, 100]}
    compare(model, grid, X + 5, X[:, 0] ** 2, refit=False)


@pytest.mark.filterwarnings("ignore:One or more of the")
@pytest.mark.parametrize("error_score", [np.nan, -1])
@pytest.mark.parametrize("scoring", [None, ["accuracy", "f1"], both_scores])
def test_failed_fits(error_score, scoring):
    model = make_pipeline(Step(), LogisticRegression())
    grid = {"step__shift": ["raise", 0], "logisticregression__C": [-1, 1]}
    options = {"error_score": error_score, "scoring": scoring, "refit": False}
    with pytest.warns(FitFailedWarning, match="9 fits failed out of a total of 12") as caught:
        compare(model, grid, *toy(), return_train_score=True, **options)
    assert sum(warning.category is FitFailedWarning for warning in caught) == 2


@pytest.mark.filterwarnings("ignore:One or more of the")
def test_a_step_that_fails_on_test_rows_is_a_failure_to_score():
    X = np.arange(60).reshape(-1, 1)
    model = make_pipeline(OneHotEncoder(), LogisticRegression())
    with pytest.warns(UserWarning, match="Scoring failed"):
        compare(model, {"logisticregression__C": [1, 2]}, X, X[:, 0] % 2, error_score=0)


def test_errors_and_warnings_reach_the_caller():
    with pytest.raises(KeyError, match="as asked"):
        GridSearchCV(Probe(), {"act": [None, "raise"]}, error_score="raise").fit(*toy())
    with pytest.raises(ValueError, match="All the 5 fits failed"):
        GridSearchCV(Probe(), {"act": ["raise"]}).fit(*toy())
    with pytest.warns(ConvergenceWarning):
        GridSearchCV(LogisticRegression(), {"max_iter": [1]}, refit=False).fit(*toy())


def test_unseeded_estimators_follow_numpys_seed_and_differ_otherwise():
    def scores():
        search = GridSearchCV(TREE, {"random_state": [None] * 4, "splitter": ["random"]}, n_jobs=2)
        return search.set_params(refit=False).fit(*toy(300)).cv_results_["mean_test_score"].tolist()

    np.random.seed(0)
    first, second = scores(), scores()
    np.random.seed(0)
    assert scores() == first != second
    assert len(set(first)) > 2


SPACES = st.fixed_dictionaries(
    {},
    optional={
        "scale": st.sampled_from([["passthrough", MinMaxScaler()], [StandardScaler()], [None]]),
        "pca__n_components": st.sampled_from([[2], [1, 3]]),
        "model__alpha": st.sampled_from([[1], [0.1, 10, 0.1]]),
    },
)


@settings(max_examples=8)
@given(st.lists(SPACES, min_size=1, max_size=3), st.integers(1, 3))
def test_any_grid_over_a_pipeline(grid, n_jobs):
    model = Pipeline([("scale", StandardScaler()), ("pca", PCA()), ("model", Ridge())])
    compare(model, grid, *toy(), cv=2, ours={"n_jobs": n_jobs})


def test_nesting_in_cross_val_score():
    def nested(kind, n_jobs):
        return model_selection.cross_val_score(
            kind(TREE, DEPTHS, cv=2), *toy(), cv=2, n_jobs=n_jobs
        )

    expected = nested(model_selection.GridSearchCV, 1).tolist()
    assert nested(GridSearchCV, 1).tolist() == expected
    with joblib.parallel_config(backend="threading"):
        assert nested(GridSearchCV, 2).tolist() == expected


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_estimator_checks():
    search = GridSearchCV(LogisticRegression(), {"C": [1.0]}, cv=2, error_score="raise")
    failed_upstream = ["check_requires_y_none", "check_supervised_y_2d"]
    excused = dict.fromkeys(failed_upstream, "scikit-learn's own searches fail it too")
    check_estimator(search, expected_failed_checks=excused)
