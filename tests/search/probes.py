"""Estimators that tell what was done with them, and helpers that the search tests share."""

import json
import os
import signal
import sys
import textwrap
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from sklearn import model_selection
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from support import start_python

from leanfeed import search

MB = 1_000_000
TESTS = str(Path(__file__).parents[1])
IMPORTS = f"""
import sys; sys.path.append({TESTS!r})
import numpy as np, leanfeed as lf
from leanfeed.search import *
from search.probes import Gathering, Hanging, Probe, Step, toy
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")


def note(log, **facts):
    if log:
        with open(log, "a") as file:
            file.write(json.dumps(facts) + "\n")


def notes(log):
    path = Path(log)
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def most_at_once(fits):
    return max(sum(b["start"] <= a["start"] < b["end"] for b in fits) for a in fits)


class Probe(ClassifierMixin, BaseEstimator):
    """Holds `megabytes` for `seconds`, does its `act`, logs the fit, and scores `quality`."""

    def __init__(self, quality=0.5, megabytes=0, seconds=0.0, act=None, log=None):
        self.quality, self.megabytes, self.seconds = quality, megabytes, seconds
        self.act, self.log = act, log

    def fit(self, X, y):
        held = [np.ones(MB, np.uint8) for _ in range(self.megabytes)]
        start = time.time()
        if self.act == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.act == "exit":
            sys.exit(3)
        if self.act == "raise":
            raise KeyError("as asked")
        self.wait()
        self.classes_, self.held_ = np.unique(y), len(held)
        note(self.log, quality=self.quality, rows=len(y), start=start, end=time.time())
        return self

    def wait(self):
        time.sleep(self.seconds)

    def partial_fit(self, X, y, classes=None):
        self.calls_ = getattr(self, "calls_", 0) + 1
        self.rows_ = [*getattr(self, "rows_", []), *np.asarray(X)[:, 0].tolist()]
        return self.fit(X, y)

    def score(self, X, y):
        return self.quality


class Gathering(Probe):
    """Every fit but the first waits until COMPANY of them have held their memory at once."""

    def wait(self):
        try:
            Path(f"{self.log}.first").touch(exist_ok=False)
        except FileExistsError:
            note(f"{self.log}.waiting")
            wait_until(lambda: len(notes(f"{self.log}.waiting")) >= int(os.environ["COMPANY"]))
        super().wait()


class Hanging(Probe):
    """Once HANG_AFTER fits have ended no other does, so the search can't outrun a signal."""

    def wait(self):
        if len(notes(self.log)) >= float(os.environ.get("HANG_AFTER", "inf")):
            threading.Event().wait()
        super().wait()


class Step(TransformerMixin, BaseEstimator):
    def __init__(self, name="", shift=0, log=None):
        self.name, self.shift, self.log = name, shift, log

    def fit(self, X, y=None):
        if self.shift == "raise":
            raise KeyError("as asked")
        note(self.log, name=self.name, shift=self.shift)
        self.fitted_ = True
        return self

    def transform(self, X):
        return X + self.shift


def toy(rows=60):
    random = np.random.default_rng(0)
    X = random.normal(size=(rows, 4))
    return X, (X[:, 0] + random.normal(size=rows) > 0).astype(int)


def assert_same_results(ours, theirs):
    """Everything but times is equal to the last bit, and in the same order."""
    assert list(ours.cv_results_) == [*theirs.cv_results_, "peak_memory"]
    for name, expected in theirs.cv_results_.items():
        found = ours.cv_results_[name]
        if name.startswith("param"):
            assert repr(list(found)) == repr(list(expected))
        elif not name.endswith("_time"):
            np.testing.assert_array_equal(found, expected, err_msg=name)
        assert getattr(found, "dtype", None) == getattr(expected, "dtype", None)
    attributes = [name for name in vars(theirs) if name.endswith("_") and name[0] != "_"]
    assert sorted(attributes) == sorted(name for name in vars(ours) if name.endswith("_"))
    for name in {"best_index_", "best_params_", "best_score_", "n_splits_"} & set(attributes):
        assert repr(getattr(ours, name)) == repr(getattr(theirs, name))


def compare(model, grid, *data, kind="GridSearchCV", params=None, ours=None, **options):
    """Run our search and scikit-learn's, check that they agree, and return both."""
    options = {"cv": 3} | options
    theirs = getattr(model_selection, kind)(model, grid, **options).fit(*data, **params or {})
    ours = getattr(search, kind)(model, grid, **options, **ours or {}).fit(*data, **params or {})
    assert_same_results(ours, theirs)
    return ours, theirs


def start_script(code, *arguments, **options):
    return start_python(IMPORTS + textwrap.dedent(code), *arguments, **options)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
