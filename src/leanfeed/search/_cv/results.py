"""Gathering fits into `cv_results_`, in scikit-learn's form."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import FitFailedWarning

from leanfeed._errors import InputError
from leanfeed.search._cv.folds import Finished
from leanfeed.search._foreign import Params
from leanfeed.search._scheduling.losses import Loss
from leanfeed.search._tables import CvResults, param_columns, ranks

Table = NDArray[np.float64]


class Results:
    """A few numbers for each candidate and fold. Fits that haven't finished are NaN."""

    def __init__(
        self, candidates: int, folds: int, parts: list[str], error_score: float | str
    ) -> None:
        self._shape = (candidates, folds)
        self._parts = parts
        self._error_score = np.nan if isinstance(error_score, str) else error_score
        self._times = {name: self._table() for name in ("fit_time", "score_time")}
        self._scores: dict[str, dict[str, Table]] = {}  # by metric, then by part
        self._unscored = np.zeros(self._shape, bool)
        self._errors: Counter[str] = Counter()
        self.peak_memory = np.zeros(candidates, np.int64)
        self._rounds: dict[int, list[int]] = defaultdict(list)
        self.losses: list[Loss] = []
        self.multimetric = False
        self.reached = 0  # how many candidates there are up to the last one heard of

    def add(self, news: Finished) -> None:
        fit = news.fit
        at = (news.candidate, news.fold)
        self.reached = max(self.reached, news.candidate + 1)
        self._times["fit_time"][at] = fit.fit_time
        self._times["score_time"][at] = fit.score_time
        self.peak_memory[news.candidate] = max(self.peak_memory[news.candidate], fit.peak_memory)
        if fit.rounds is not None:
            self._rounds[news.candidate].append(fit.rounds)
        if fit.error:
            self._errors[fit.error] += 1
        if news.lost:
            self.losses.append(news.lost)
        self._unscored[at] = not fit.scores
        for part, scores in fit.scores.items():
            if isinstance(scores, dict):
                self.name_metrics(scores)
                for metric, score in scores.items():
                    self._scores[metric][part][at] = score
            elif fit.complete:
                self._tables("score")[part][at] = scores
            else:  # a function that failed: it isn't known yet whether it gives several scores
                self._tables("")[part][at] = 1

    def name_metrics(self, metrics: Iterable[str]) -> None:
        self.multimetric = True
        for metric in metrics:
            self._tables(metric)

    @property
    def metrics(self) -> list[str]:
        return [metric for metric in self._scores if metric] or ["score"]

    def mean_so_far(self, candidate: int, metric: str) -> float:
        scores = self._tables(metric)["test"][candidate] if metric in self._scores else []
        known = [score for score in scores if score == score]
        return float(sum(known) / len(known)) if known else np.nan

    def mean_rounds(self, candidate: int) -> int | None:
        rounds = self._rounds.get(candidate)
        return round(sum(rounds) / len(rounds)) if rounds else None

    def report_errors(self) -> None:
        """Warn of fits that raised, or raise if all did."""
        failed = self._errors.total()
        fits = self._unscored.size
        details = "".join(
            f"\n{'-' * 80}\n{count} fits failed with the following error:\n{error}"
            for error, count in self._errors.items()
        )
        advice = f"To debug, set error_score='raise'.{details}"
        if failed == fits:
            raise InputError(f"All the {fits} fits failed. {advice}")
        if failed:
            warnings.warn(
                f"{failed} fits failed out of a total of {fits}. "
                f"Their scores are set to {self._error_score}. {advice}",
                FitFailedWarning,
                stacklevel=4,
            )

    def table(self, params: list[Params]) -> CvResults:
        """`cv_results_` for the first candidates, which are `params`."""
        count = len(params)
        results: CvResults = {}
        for name, times in self._times.items():
            results |= _summary(name, times[:count])
        results |= param_columns(params)
        for metric in self.metrics:
            for part in self._parts:
                failed = self._unscored | (self._tables("")[part] == 1)
                scores = np.where(failed, self._error_score, self._tables(metric)[part])[:count]
                name = f"{part}_{metric}"
                results |= {f"split{fold}_{name}": row for fold, row in enumerate(scores.T)}
                results |= _summary(name, scores)
                if part == "test":
                    results[f"rank_{name}"] = ranks(results[f"mean_{name}"])
        return results | {"peak_memory": self.peak_memory[:count]}

    def _table(self) -> Table:
        return np.full(self._shape, np.nan)

    def _tables(self, metric: str) -> dict[str, Table]:
        if metric not in self._scores:
            self._scores[metric] = {part: self._table() for part in self._parts}
        return self._scores[metric]


def warn_of_gaps(results: CvResults) -> None:
    for name, means in results.items():
        if name.startswith(("mean_test_", "mean_train_")) and not np.isfinite(means).all():
            part = name.split("_")[1]
            warnings.warn(f"One or more of the {part} scores are non-finite: {means}", stacklevel=4)


def _summary(name: str, table: Table) -> dict[str, Table]:
    return {f"mean_{name}": table.mean(axis=1), f"std_{name}": table.std(axis=1)}
