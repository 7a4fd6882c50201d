"""Shared steps, refusals, resuming, stopping, and the libraries that don't survive a fork."""

import dataclasses
import json
import os
import signal
import subprocess
import threading
from collections import Counter

import numpy as np
import psutil
import pytest
from scipy import stats
from search.probes import (
    Hanging,
    Probe,
    Step,
    compare,
    linux_only,
    notes,
    start_script,
    toy,
    wait_until,
)
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import KFold
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import leanfeed as lf
from leanfeed._progress import activities
from leanfeed.search import GridSearchCV, RandomizedSearchCV


def steps(log):
    return Pipeline([*((name, Step(name, log=log)) for name in "abc"), ("probe", Probe())])


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_leading_steps_are_fitted_once_for_each_fold_and_setting(log, n_jobs):
    grid = {"b__shift": [1, 2], "c__shift": [3, 4, 5], "probe__quality": [0, 1]}
    GridSearchCV(steps(log), grid, cv=2, n_jobs=n_jobs, refit=False).fit(*toy())
    assert Counter(fit["name"] for fit in notes(log)) == {"a": 2, "b": 2 * 2, "c": 2 * 6}


def test_drawn_candidates_share_steps_too(log):
    space = {"b__shift": [1, 2], "probe__quality": stats.uniform()}
    RandomizedSearchCV(steps(log), space, n_iter=20, cv=2, refit=False, random_state=0).fit(*toy())
    assert Counter(fit["name"] for fit in notes(log)) == {"a": 2, "b": 4, "c": 4}


def test_candidates_are_drawn_as_they_are_needed():
    class Counted:
        draws = 0

        def rvs(self, random_state):
            self.draws += 1
            return "raise"

    acts = Counted()
    with pytest.raises(KeyError):
        RandomizedSearchCV(Probe(), {"act": acts}, n_iter=100_000, error_score="raise").fit(*toy())
    assert acts.draws <= 1000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"param_grid": [{"quality": [1]}, {"qualty": [1]}]}, 'Did you mean "quality"'),
        ({"param_grid": []}, "param_grid is empty"),
        ({"param_grid": {"quality": []}}, "non-empty"),
        ({"scoring": ["f1", "accuracy"]}, "refit must be set"),
        ({"memory": "lots"}, "not a size"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"error_score": "rise"}, "error_score"),
        ({"on_crash": "ignore"}, "on_crash"),
        ({"cluster": "spark"}, "cluster must be"),
        ({"cv": []}, "no splits"),
        ({"checkpoint": "s3://bucket/scores"}, "local folder"),
    ],
)
def test_bad_options_are_refused_before_any_fit(log, options, message):
    search = GridSearchCV(Probe(log=log), {"quality": [1]}).set_params(**options)
    with pytest.raises(lf.InputError, match=message):
        search.fit(*toy())
    assert not notes(log)


def test_a_search_is_no_dataclass_which_dask_would_know_by_its_options_alone():
    assert not dataclasses.is_dataclass(GridSearchCV(Probe(), {}))


def test_a_fits_error_comes_with_its_traceback_even_if_it_cannot_be_pickled():
    class Locked(Probe):
        def fit(self, X, y):
            raise KeyError(threading.Lock())

    with pytest.raises(KeyError, match=r"(?s)In a worker of the search.*in fit"):
        GridSearchCV(Probe(), {"act": ["raise"]}, error_score="raise").fit(*toy())
    with pytest.raises(lf.WorkerError, match=r"(?s)A fit raised an error.*in fit.*KeyError"):
        GridSearchCV(Locked(), {}, error_score="raise").fit(*toy())


def test_names_are_checked_against_each_step_that_is_swapped_in():
    grid = {"probe": [SVC(), DecisionTreeClassifier()], "probe__C": [1]}
    with pytest.raises(lf.InputError, match='Invalid parameter "probe__C"'):
        GridSearchCV(steps(None), grid).fit(*toy())


def test_the_best_score_so_far_is_shown(capsys):
    seen = []

    class Watching(KFold):
        def split(self, *arguments, **options):
            for split in super().split(*arguments, **options):
                seen.extend((work.done, work.total, work.note) for work in activities())
                yield split

    grid = {"quality": [0.25, 0.75]}
    GridSearchCV(Probe(), grid, cv=Watching(4), progress=True, verbose=2).fit(*toy())
    assert seen[-1][0] >= 2
    assert seen[-1][1:] == (8, "best score so far 0.75")
    assert capsys.readouterr().out.count("END quality=") == 8


SLOW_SEARCH = """
    probe = Hanging(seconds=0.05, log=sys.argv[1])
    search = GridSearchCV(probe, {"quality": range(12)}, cv=2, n_jobs=2, refit=False)
    try:
        search.set_params(checkpoint=sys.argv[2]).fit(*toy())
    except KeyboardInterrupt:
        import psutil
        scored = np.isfinite(search.cv_results_["split0_test_score"]).sum()
        print(scored, len(psutil.Process().children()))
"""


def test_a_killed_search_leaves_nothing_behind_and_resumes(log, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    env = os.environ | {"TMPDIR": str(scratch), "LEANFEED_CACHE": str(scratch), "HANG_AFTER": "8"}
    with start_script(SLOW_SEARCH, log, tmp_path / "scores", env=env) as process:
        wait_until(lambda: len(notes(log)) >= 8)
        workers = psutil.Process(process.pid).children()
        process.kill()
    wait_until(lambda: not any(map(is_alive, workers)))
    assert len(workers) == 2
    assert not list(scratch.iterdir())
    assert len(notes(log)) < 24
    probe = Hanging(seconds=0.05, log=log)
    search = GridSearchCV(probe, {"quality": range(12)}, cv=2, n_jobs=2, refit=False)
    search.set_params(checkpoint=tmp_path / "scores").fit(*toy())
    assert 24 <= len(notes(log)) <= 24 + 2  # only the two under way can have run twice
    assert search.cv_results_["mean_test_score"].tolist() == list(range(12))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_ctrl_c_stops_the_workers_and_keeps_the_scores(log, tmp_path):
    options = {
        "process_group": 0,
        "stderr": subprocess.PIPE,
        "env": os.environ | {"HANG_AFTER": "6"},
    }
    with start_script(SLOW_SEARCH, log, tmp_path, **options) as process:
        wait_until(lambda: len(notes(log)) >= 6)
        os.killpg(process.pid, signal.SIGINT)
        output, errors = process.communicate()
    scored, children = map(int, output.split())
    assert scored >= 4
    assert (children, errors) == (0, "")


def test_changes_invalidate_just_the_scores_that_they_touch(log, tmp_path):
    X, y = toy()

    def fits_run(X=X, y=y, **changes):
        before = len(notes(log))
        search = GridSearchCV(Probe(log=log), {"quality": [1, 2]}, cv=KFold(2), refit=False)
        search.set_params(checkpoint=tmp_path / "scores", **changes).fit(X, y)
        return len(notes(log)) - before

    changed = X.copy()
    changed[31, 2] += 1e-9
    assert [fits_run(), fits_run(X.copy(), n_jobs=2, memory="1GB")] == [4, 0]
    assert fits_run(param_grid={"quality": [3, 2, 1]}) == 2
    assert fits_run(changed) == fits_run(y=1 - y) == fits_run(estimator__megabytes=1) == 4
    assert fits_run(cv=KFold(2, shuffle=True, random_state=0)) == 4
    assert [fits_run(scoring=lambda *_: 1), fits_run(scoring=lambda *_: 1)] == [4, 0]
    assert fits_run(scoring=lambda *_: 2) == 4


def test_a_torn_checkpoint_costs_one_fit_and_a_newer_one_is_refused(log, tmp_path):
    space = {"quality": stats.uniform()}
    search = RandomizedSearchCV(Probe(log=log), space, n_iter=2, cv=2, refit=False)
    search.set_params(checkpoint=tmp_path / "scores").fit(*toy())
    (path,) = (tmp_path / "scores").iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    search.fit(*toy()).fit(*toy())
    assert len(notes(log)) == 5
    path.write_text(json.dumps({"version": 2}))
    with pytest.raises(lf.StoreError, match="version 2"):
        search.fit(*toy())


@linux_only
def test_a_full_disk_gives_a_clear_error(tmp_path, monkeypatch):
    search = GridSearchCV(Probe(), {"quality": [1]}, checkpoint=tmp_path).fit(*toy())
    (path,) = tmp_path.iterdir()
    path.unlink()
    path.symlink_to("/dev/full")
    monkeypatch.setattr("leanfeed.search._checkpoint.SavedScores.load", lambda self: {})
    with pytest.raises(lf.StoreError, match="can't be written: No space left"):
        search.fit(*toy())


def test_openmp_that_has_run_in_the_caller_runs_in_workers():
    compare(HistGradientBoostingClassifier(max_iter=2), {"max_depth": [2]}, *toy(500), cv=2)


def test_polars_which_cannot_be_forked_gets_a_fresh_process():
    polars = pytest.importorskip("polars")
    X, y = toy(300)
    frame = polars.DataFrame(X).sort("column_0")
    compare(SVC(), {"C": [0.1, 1]}, frame, np.sort(y), ours={"n_jobs": 2})


def test_a_cluster_resumes_keeps_its_budget_and_passes_errors_on(dask_client, log, tmp_path):
    grid = [{"megabytes": [1]}, {"megabytes": [500], "seconds": [600]}]
    search = GridSearchCV(Probe(log=log), grid, cv=2, scheduler=dask_client, memory="400MB")
    with pytest.raises(lf.BudgetError, match="megabytes=500"):
        search.set_params(checkpoint=tmp_path / "scores").fit(*toy())
    search.set_params(param_grid=[{"megabytes": [1]}, {"act": ["raise"]}], error_score="raise")
    with pytest.raises(KeyError, match="as asked"):
        search.fit(*toy())
    assert len(notes(log)) == 2
