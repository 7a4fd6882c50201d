"""What the caller's process hears of a Hyperband search, kept in dask-ml's forms."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from leanfeed._progress import Activity
from leanfeed._schema import Array
from leanfeed.search._checkpoint import SavedScores
from leanfeed.search._halving.brackets import Bracket
from leanfeed.search._halving.job import Hyperband, TurnTaken, turn_key
from leanfeed.search._scheduling.losses import Loss
from leanfeed.search._tables import CvResults, param_columns, ranks

Entry = dict[str, Any]  # of `history_`: a `ScoreRecord`, and which model it is of


class History:
    """Takes in each model's news, and saves and shows it. With a `prefix`, it prints it too."""

    def __init__(self, job: Hyperband, checkpoint: SavedScores | None, prefix: str | None) -> None:
        self._job = job
        self._checkpoint = checkpoint
        self._prefix = prefix
        self._brackets = {model: bracket for bracket in job.brackets for model in bracket.models}
        self._started = time.perf_counter()
        self.activity = Activity("search", "Searching", sum(b.calls for b in job.brackets), "calls")
        self.history: list[Entry] = []
        self.histories: dict[int, list[Entry]] = {}
        self.losses: list[Loss] = []
        self._best = -math.inf

    def hear(self, news: TurnTaken) -> None:
        key = turn_key(news.model, news.target)
        bracket = self._brackets[news.model]
        if news.lost:
            self.losses.append(news.lost)
        elif self._checkpoint and key not in self._job.saved:
            self._checkpoint.save(key, news.records)
        about = {
            "model_id": f"bracket={bracket.number}-{news.model - bracket.first_model}",
            "params": self._job.candidates[news.model],
            "bracket": bracket.number,
            "elapsed_wall_time": time.perf_counter() - self._started,
        }
        history = self.histories.setdefault(news.model, [])
        before = history[-1]["partial_fit_calls"] if history else 0
        entries = [{**about, **record} for record in news.records]
        history += entries
        self.history += entries
        calls = history[-1]["partial_fit_calls"]
        score = history[-1]["score"]
        self._best = max(self._best, score)
        self.activity.done += calls - before
        self.activity.note = f"best score so far {self._best:.4g}"
        if self._prefix:
            print(f"{self._prefix} {about['model_id']}: score {score:.4g} after {calls} calls")

    def by_model_id(self) -> dict[str, list[Entry]]:
        return {history[0]["model_id"]: history for _, history in sorted(self.histories.items())}

    def table(self) -> CvResults:
        histories = list(self.by_model_id().values())

        def column(name: str, summary: Callable[..., object] = lambda it: it[-1]) -> Array:
            return np.array([summary([record[name] for record in h]) for h in histories])

        table = {name: column(name) for name in ("model_id", "bracket", "partial_fit_calls")}
        for name in ("partial_fit_time", "score_time"):
            table |= {f"mean_{name}": column(name, np.mean), f"std_{name}": column(name, np.std)}
        table |= param_columns([history[0]["params"] for history in histories])
        table |= {"test_score": column("score"), "rank_test_score": ranks(column("score"))}
        return table | {"peak_memory": column("peak_memory", max)}

    def metadata(self) -> dict[str, Any]:
        def facts(bracket: Bracket) -> tuple[Bracket, int, list[int]]:
            calls = [[r["partial_fit_calls"] for r in self.histories[m]] for m in bracket.models]
            return bracket, sum(map(max, calls)), sorted(set().union(*calls))

        return metadata_of(list(map(facts, self._job.brackets)))


def metadata_of(brackets: list[tuple[Bracket, int, list[int]]]) -> dict[str, Any]:
    """From each bracket's calls in all, and the numbers of calls at which it scores models."""
    each = [
        {"bracket": b.number, "n_models": len(b.models), "partial_fit_calls": n, "decisions": at}
        for b, n, at in reversed(brackets)
    ]
    return {
        "n_models": sum(len(bracket.models) for bracket, _, _ in brackets),
        "partial_fit_calls": sum(calls for _, calls, _ in brackets),
        "brackets": each,
    }
