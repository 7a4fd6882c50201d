"""Scorers, and which of `fit`'s parameters go to the estimator, the scorer and the splitter."""

import contextlib
import inspect
import traceback
import warnings
from dataclasses import dataclass
from numbers import Number
from typing import Any

import sklearn
from sklearn.metrics import check_scoring, get_scorer
from sklearn.utils.metadata_routing import process_routing

from leanfeed._errors import InputError
from leanfeed.search._base import BaseSearch
from leanfeed.search._foreign import Estimator, Params, Scorer
from leanfeed.search._inputs.rows import Examples

Scores = float | dict[str, float]


@dataclass(frozen=True)
class Routed:
    fit: Params
    score: Params
    split: Params


class Scoring:
    """The `scoring` and `error_score` arguments, as one thing to call."""

    def __init__(self, estimator: Estimator, scoring: Scorer, error_score: float | str) -> None:
        self.error_score = error_score
        self.is_default = scoring is None
        self.scorer = check_scoring(estimator, scoring, raise_exc=error_score == "raise")
        self.named: dict[str, Scorer] | None = None
        asked = [scoring]
        if isinstance(scoring, list | tuple | set | dict):
            specs = scoring if isinstance(scoring, dict) else {name: name for name in scoring}
            self.named = {name: check_scoring(estimator, spec) for name, spec in specs.items()}
            asked = list(specs.values())
        # Scorers of scikit-learn's own making only hand X to the estimator. Another may look at X,
        # or into a pipeline, and so must get both as they are.
        made_by_sklearn = (type(None), str, type(get_scorer("accuracy")))
        self.only_predicts = all(type(spec) in made_by_sklearn for spec in asked)

    def __call__(self, model: Estimator, part: Examples) -> tuple[Scores, bool]:
        """The scores, and whether all of them could be worked out."""
        try:
            scores = self.scorer(model, *part.arguments, **part.params)
        except Exception:
            if self.error_score == "raise" or self.named:
                raise
            return self._failed(traceback.format_exc()), False
        if not isinstance(scores, dict):
            return _number(scores, self.scorer), True
        failed = {name for name, score in scores.items() if self.named and isinstance(score, str)}
        return {
            name: self._failed(score) if name in failed else _number(score, name)
            for name, score in scores.items()
        }, not failed

    def takes_weights(self) -> bool:
        """Whether any scorer takes `sample_weight`. Those that don't are warned of."""
        scorers = list(self.named.values()) if self.named else [self.scorer]
        deaf = [scorer for scorer in scorers if not _takes_weights(scorer)]
        for scorer in deaf:
            warnings.warn(
                f"The scoring {scorer} does not support sample_weight, and so ignores it.",
                stacklevel=2,
            )
        return len(deaf) < len(scorers)

    def _failed(self, details: str) -> float:
        warnings.warn(
            f"Scoring failed, so this fit's score is {self.error_score}. Details:\n{details}",
            stacklevel=2,
        )
        return float(self.error_score)


def routing_enabled() -> bool:
    return bool(sklearn.get_config()["enable_metadata_routing"])


def route(search: BaseSearch, scoring: Scoring, params: Params) -> Routed:
    if routing_enabled():
        routed = process_routing(search, "fit", **params)
        parts = routed.estimator["fit"], routed.scorer["score"], routed.splitter["split"]
        return Routed(*map(dict, parts))
    fit = {name: value for name, value in params.items() if name != "groups"}
    weighted = fit.get("sample_weight") is not None and scoring.takes_weights()
    score = {"sample_weight": fit["sample_weight"]} if weighted else {}
    return Routed(fit, score, {"groups": params.get("groups")})


def _takes_weights(scorer: Scorer) -> bool:
    if hasattr(scorer, "_accept_sample_weight"):  # scikit-learn's scorers have no public way to ask
        return bool(scorer._accept_sample_weight())
    return "sample_weight" in inspect.signature(scorer).parameters


def _number(score: Any, scorer: object) -> float:
    with contextlib.suppress(AttributeError, ValueError):  # an array or tensor of one value
        score = score.item()
    if not isinstance(score, Number):
        raise InputError(f"scoring must return a number, but {scorer} returned {score!r}.")
    return float(score)  # type: ignore[arg-type]
