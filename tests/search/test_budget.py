"""The budget holds, sets the concurrency, and never changes the winner in silence."""

import os

import numpy as np
import pytest
from search.probes import (
    IMPORTS,
    MB,
    Probe,
    linux_only,
    most_at_once,
    note,
    notes,
    start_script,
    toy,
)
from sklearn.model_selection import TimeSeriesSplit
from threadpoolctl import threadpool_info
from tree_memory import added_by_stages

import leanfeed as lf
from leanfeed._system import cores
from leanfeed.search import GridSearchCV, SearchPlan

pytestmark = linux_only


def test_memory_seen_from_outside():
    trees, unbounded, fits, hog, steps = added_by_stages(
        """
        from sklearn.pipeline import make_pipeline
        from sklearn.tree import DecisionTreeClassifier
        X, y = np.random.default_rng(0).random((20_000, 1000)), np.arange(20_000) % 2
        tree = DecisionTreeClassifier(max_depth=2, max_features=4)
        search = GridSearchCV(tree, {"random_state": range(16)}, cv=2, n_jobs=8)
        stage()
        search.set_params(memory="150MB").fit(X, y)
        stage()
        search.set_params(memory=None).fit(X, y)
        stage()
        grid = {"quality": range(3), "megabytes": [0, 30, 70]}
        GridSearchCV(Probe(seconds=0.05), grid, cv=2, n_jobs=8, memory="150MB").fit(*toy())
        stage()
        search = GridSearchCV(Probe(), {"megabytes": [0, 2000]}, cv=2, n_jobs=2, memory="150MB")
        search.set_params(on_crash="error_score", error_score=0).fit(*toy())
        stage()
        grid = {"step__shift": range(6), "probe__quality": [0, 1]}
        search = GridSearchCV(make_pipeline(Step(), Probe()), grid, cv=2, n_jobs=4, memory="190MB")
        search.fit(X[:5000], y[:5000])
    """,
        setup=IMPORTS,
    )
    assert 80 * MB < trees < 150 * MB  # X is 160 MB, and a fold of it as float32 is 80
    assert unbounded < 2 * 80 * MB + 8 * 15 * MB
    assert 70 * MB < fits < 150 * MB
    assert hog < 150 * MB
    assert steps < 190 * MB  # the twelve outputs of the step would take 480


def test_as_many_fits_run_at_once_as_memory_allows(log):
    code = """
        import os
        from leanfeed.search._scheduling import scheduler
        # A first fit runs alone for a while. Here that is to its end, or not at all.
        for memory, company, trial in [("175MB", 2, np.inf), ("1GB", 4, 0), (None, 4, np.inf)]:
            os.environ["COMPANY"], scheduler._TRIAL_SECONDS = str(company), trial
            probe = Gathering(megabytes=50, seconds=0.2, log=f"{sys.argv[1]}-{memory}")
            search = GridSearchCV(probe, {"quality": range(3)}, cv=2, n_jobs=4, refit=False)
            search.set_params(memory=memory, error_score="raise").fit(*toy())
            print(*search.cv_results_["peak_memory"])
    """
    with start_script(code, log) as process:
        peaks = list(map(int, process.stdout.read().split()))
    assert peaks == pytest.approx([60 * MB] * 9, abs=15 * MB)
    searches = [notes(f"{log}-{memory}") for memory in ("175MB", "1GB", None)]
    assert list(map(len, searches)) == [6, 6, 6]
    assert list(map(most_at_once, searches)) == [2, 4, 4]  # more than one fold's three, if it fits


def test_free_heap_left_by_the_callers_threads_hides_no_memory():
    code = """
        import threading
        def churn():
            bytearray(30_000_000)  # from now on, the allocator keeps freed memory
            [bytearray(1_000_000) for _ in range(40)]
        for _ in range(2):  # once for each heap
            (thread := threading.Thread(target=churn)).start()
            thread.join()
        search = GridSearchCV(Probe(megabytes=50), {"quality": range(3)}, cv=2, n_jobs=6)
        print(*search.fit(*toy()).cv_results_["peak_memory"])
    """
    with start_script(code, env=os.environ | {"MALLOC_ARENA_MAX": "2"}) as process:
        peaks = list(map(int, process.stdout.read().split()))
    assert peaks == pytest.approx([62 * MB] * 3, abs=8 * MB)


def test_a_candidate_that_outgrows_its_share_is_retried_alone(log):
    grid = [{"quality": [0.1, 0.2, 0.3]}, {"quality": [0.8, 0.9], "megabytes": [120]}]
    probe = Probe(seconds=0.2, log=log)
    search = GridSearchCV(probe, grid, cv=2, n_jobs=4, memory="200MB", refit=False).fit(*toy())
    assert search.cv_results_["mean_test_score"].tolist() == [0.1, 0.2, 0.3, 0.8, 0.9]
    assert most_at_once([fit for fit in notes(log) if fit["quality"] > 0.5]) == 1


def test_a_candidate_that_cannot_fit_is_named_and_the_others_finish():
    # It stays just above the budget, so that it doesn't matter how soon it is noticed.
    grid = [{"megabytes": [1]}, {"megabytes": [130], "seconds": [600]}, {"megabytes": [2]}]
    search = GridSearchCV(Probe(), grid, cv=2, n_jobs=2, memory="120MB")
    with pytest.raises(lf.BudgetError, match=r"megabytes=130, .* peak memory of 1\d\d MB"):
        search.fit(*toy())
    np.testing.assert_array_equal(search.cv_results_["mean_test_score"], [0.5, np.nan, 0.5])
    assert search.cv_results_["peak_memory"].argmax() == 1
    assert not hasattr(search, "best_params_")


@pytest.mark.parametrize("act", ["crash", "exit"])
def test_a_crash_is_named_and_the_others_finish(act):
    search = GridSearchCV(Probe(), {"act": [None, act], "quality": range(5)}, cv=2, n_jobs=2)
    with pytest.raises(lf.WorkerError, match=f"act='{act}', quality=3: its process crashed"):
        search.fit(*toy())
    assert search.cv_results_["mean_test_score"][:5].tolist() == list(range(5))
    search.set_params(on_crash="error_score", error_score=-1, param_grid={"act": [act, None]})
    with pytest.warns(lf.DataWarning, match=f"act='{act}'"):
        assert search.fit(*toy()).cv_results_["mean_test_score"].tolist() == [-1, 0.5]


class Quadratic(Probe):
    def fit(self, X, y):
        self.kept_ = np.ones((len(X), len(X)))
        return super().fit(X, y)


@pytest.mark.parametrize("peak_is_seen", [True, False])
def test_the_refit_is_held_to_the_budget_too(peak_is_seen, monkeypatch):
    if not peak_is_seen:  # as when it comes and goes between two readings
        monkeypatch.setattr("leanfeed.search._scheduling.worker.ForkedWorker.held", lambda self: 0)
    search = GridSearchCV(Quadratic(), {"quality": [0, 1]}, cv=2, memory="100MB")
    with pytest.raises(lf.BudgetError, match="Refitting quality=1 on all rows"):
        search.fit(*toy(4000))
    assert search.best_params_ == {"quality": 1}
    assert search.fit(*toy(2700)).best_estimator_.kept_.shape == (2700, 2700)


@pytest.mark.parametrize("cv", [3, TimeSeriesSplit(9)])
def test_a_budget_below_one_fold_is_refused_with_one_that_does(log, cv):
    X, y = np.ones((8000, 1000)), np.arange(8000) % 2
    search = GridSearchCV(Probe(log=log), {"quality": [0]}, cv=cv, memory="60MB", n_jobs=2)
    with pytest.raises(lf.BudgetError, match="HyperbandSearchCV") as refusal:
        search.fit(X, y)
    assert not notes(log)
    assert X.nbytes < refusal.value.needed < X.nbytes + 50 * MB
    assert search.set_params(memory=refusal.value.needed).fit(X, y).best_score_ == 0


class Inspector(Probe):
    def fit(self, X, y):
        with open("/proc/self/maps") as maps:
            spans = [(line.split()[0].split("-"), line.split()) for line in maps]
        home = next(line for (a, b), line in spans if int(a, 16) <= X.ctypes.data < int(b, 16))
        threads = max(pool["num_threads"] for pool in threadpool_info())
        note(self.log, pid=os.getpid(), inode=home[4], path=home[5], threads=threads)
        return super().fit(X, y)


def test_workers_share_one_fold_outside_dev_shm_and_split_the_cores(log):
    probe = Inspector(log=log, seconds=0.05)
    GridSearchCV(probe, {"quality": range(4)}, cv=2, n_jobs=2, refit=False).fit(*toy(1000))
    seen = [fit for fit in notes(log) if "pid" in fit]
    assert len({fit["pid"] for fit in seen}) == 2
    assert len({fit["inode"] for fit in seen}) == 2
    assert all(fit["path"].startswith("/memfd:") for fit in seen)
    assert max(fit["threads"] for fit in seen) <= max(cores() // 2, 1)


def test_plan_runs_one_fit_and_predicts_the_rest(log):
    probe = Probe(megabytes=50, seconds=0.2, log=log)
    search = GridSearchCV(probe, {"quality": range(10)}, cv=3, n_jobs=8, memory="200MB")
    plan = search.plan(np.ones((2000, 1000)), np.arange(2000) % 2)
    assert isinstance(plan, SearchPlan)
    assert len(notes(log)) == 1
    assert not hasattr(search, "cv_results_")
    assert (plan.fits, plan.workers) == (30, 2)
    assert 16 * MB < plan.fold_memory < 17 * MB
    assert 16 * MB + 2 * 50 * MB < plan.memory <= 200 * MB
    assert plan.seconds > 30 * 0.2 / 2
    assert "30 fits, 2 at a time" in str(plan)
