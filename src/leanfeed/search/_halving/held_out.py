"""Scoring a model on held-out rows that needn't fit in memory."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin

from leanfeed._errors import InputError
from leanfeed._schema import Array
from leanfeed.search._foreign import Estimator
from leanfeed.search._halving.streams import ChunkStream
from leanfeed.search._inputs.rows import Examples, length
from leanfeed.search._scoring import Scoring

_RESPONSES = ("predict", "predict_proba", "predict_log_proba", "decision_function")
_FROM_PREDICTIONS = (ClassifierMixin.score, RegressorMixin.score)


def score_held_out(
    model: Estimator, stream: ChunkStream, scoring: Scoring, weighted: bool
) -> float:
    """The exact score where it follows from predictions, and else the mean over chunks."""

    def score(model: Estimator, part: Examples) -> float:
        weights = part.params.get("sample_weight") if weighted else None
        params = {} if weights is None else {"sample_weight": weights}
        value, _ = scoring(model, Examples(part.X, part.y, params))
        if isinstance(value, dict):
            raise InputError("HyperbandSearchCV needs one score, but scoring gives several.")
        return value

    chunks = stream.held_out()
    first = list(itertools.islice(chunks, 2))
    if len(first) == 1:
        return score(model, first[0])
    chunks = itertools.chain(iter(first), chunks)
    own_score = getattr(type(model), "score", None)
    if scoring.only_predicts and (not scoring.is_default or own_score in _FROM_PREDICTIONS):
        return score(_Streaming(model), _labels(stream, chunks))
    scores, sizes = zip(*((score(model, part), length(part.X)) for part in chunks), strict=True)
    return float(np.average(scores, weights=sizes))


def _labels(stream: ChunkStream, chunks: Iterator[Examples]) -> Examples:
    """All labels and weights, with the stream standing in for the features."""
    labels, weights = zip(*((p.y, p.params.get("sample_weight")) for p in chunks), strict=True)
    params = {} if weights[0] is None else {"sample_weight": np.concatenate(weights)}
    return Examples(stream, np.concatenate(labels), params)


class _Streaming:
    """A model whose predictions take a stream for X. A scorer can't tell it from the model."""

    def __init__(self, model: Estimator) -> None:
        self._model = model

    def __getattr__(self, name: str) -> object:
        found = getattr(self._model, name)
        if name == "score":
            return functools.partial(type(self._model).score, self)
        if name not in _RESPONSES:
            return found

        @functools.wraps(found)
        def streamed(stream: ChunkStream) -> Array:
            return np.concatenate([found(part.X) for part in stream.held_out()])

        return streamed
