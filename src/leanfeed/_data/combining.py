"""Views over several datasets."""

import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Literal

from leanfeed._data.dataset import Dataset
from leanfeed._errors import InputError, whole_number
from leanfeed._feeding import FeedOptions, Widths
from leanfeed._views.joining import Concat, mixed
from leanfeed._views.view import View


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """The rows of several datasets, one after another. Nothing is copied.

    They must have the same fields and columns. Where stores gave a category different codes, the
    first dataset's hold.
    """
    return Dataset(Concat(_views_of(datasets)))


def mix(
    datasets: Iterable[Dataset],
    weights: Sequence[float],
    *,
    rows: int | None = None,
    seed: int = 0,
    by: Literal["rows", "tokens"] = "rows",
) -> Dataset:
    """A dataset that draws on several, each in proportion to its weight.

    An epoch has `rows` rows: by default, as many as the datasets have together. A dataset that is
    asked for more than it has is repeated evenly. One that is asked for less gives other rows in
    each epoch, until it has given all. With `by="tokens"` the weights are shares of the tokens, and
    not of the rows, which takes a pass over the lengths.

        balanced = lf.mix([common, rare], [1, 1])
    """
    views = _views_of(datasets)
    weights = list(weights)
    if len(weights) != len(views):
        raise InputError(f"mix got {len(views)} datasets, but {len(weights)} weights.")
    if not all(isinstance(w, Real) and 0 <= w < math.inf for w in weights) or not any(weights):
        raise InputError(f"Weights must be numbers of at least 0, and not all 0: {weights!r}.")
    for number, (view, weight) in enumerate(zip(views, weights, strict=True)):
        if weight and not len(view):
            raise InputError(f"Dataset {number} has no rows to draw. Leave it out of the mix.")
    rows = sum(map(len, views)) if rows is None else whole_number("rows", rows)
    shares = [float(weight) for weight in weights]
    if by not in ("rows", "tokens"):
        raise InputError(f'by must be "rows" or "tokens", not {by!r}.')
    if by == "tokens":
        shares = [
            share and share / _mean_tokens(view) for share, view in zip(shares, views, strict=True)
        ]
    return Dataset(mixed(views, shares, rows, whole_number("seed", seed)))


def _mean_tokens(view: View) -> float:
    if not (mean := Widths(view.rows, FeedOptions(None, False, tokens=1)).mean_cells()):
        raise InputError("A dataset has no tokens to draw. Leave it out of the mix.")
    return mean


def _views_of(datasets: Iterable[Dataset]) -> list[View]:
    listed = [] if isinstance(datasets, Dataset) else list(datasets)
    if not listed or not all(isinstance(dataset, Dataset) for dataset in listed):
        raise InputError("Give a list of one or more datasets, as pack and open return them.")
    return [dataset._view for dataset in listed]
