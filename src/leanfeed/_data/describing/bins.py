"""A column's rows in bins, and what those say: IV, KS, PSI, and whether it gives the label away."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leanfeed._schema import Array

MISSING = "<missing>"

NEGATIVE, POSITIVE, UNLABELLED, AGAINST, ROWS = range(5)
"""What is summed for each cell: four kinds of weight, and how many of the view's own rows."""

Span = tuple[float | None, float | None]

_LEAST_SHARE = 1e-4  # that PSI takes an empty bin to have
_SUSPECT_KS = 0.9
_LEAST_EVIDENCE = 20  # rows of each class


@dataclass(frozen=True)
class Bin:
    """Some values of a column. A bin of numbers has those above `low`, up to and with `high`.

    `weight`, `positives` and `negatives` are sums of weights, and `rate` is the share of positives.
    `woe` is ln(share of all negatives / share of all positives), as in the encoder.
    """

    name: str
    rows: int
    weight: float
    positives: float
    negatives: float
    rate: float
    woe: float
    iv: float
    low: float | None = None
    high: float | None = None


def evidence(sums: Array, names: Sequence[str], spans: Sequence[Span] = ()) -> list[Bin]:
    """`sums` has a row for each bin. One that lacks a class counts half a row of it."""
    totals = sums[:, [NEGATIVE, POSITIVE]].sum(axis=0)
    half_a_row = sums[:, :AGAINST].sum() / sums[:, ROWS].sum() / 2
    bins = []
    for number, (name, it) in enumerate(zip(names, sums.tolist(), strict=True)):
        if not (labelled := it[NEGATIVE] + it[POSITIVE]):
            continue
        negative, positive = (
            np.array([it[NEGATIVE] or half_a_row, it[POSITIVE] or half_a_row]) / totals
        )
        woe = float(np.log(negative / positive))
        counts = int(it[ROWS]), sum(it[:AGAINST]), it[POSITIVE], it[NEGATIVE]
        figures = it[POSITIVE] / labelled, woe, float(negative - positive) * woe
        bins.append(Bin(name, *counts, *figures, *(spans[number] if number < len(spans) else ())))
    return bins


def ordered_ks(sums: Array) -> float:
    """The widest gap between the classes' shares, going through the cells in order."""
    return float(np.abs(_gaps(sums).cumsum()).max())


def unordered_ks(sums: Array) -> float:
    """The same, with the cells in the order of their rates."""
    return float(np.abs(_gaps(sums)).sum() / 2)


def _gaps(sums: Array) -> Array:
    negatives, positives = sums[:, NEGATIVE], sums[:, POSITIVE]
    return np.asarray(positives / positives.sum() - negatives / negatives.sum())


def stability(sums: Array) -> float | None:
    """The population stability index."""
    own, other = sums[:, :AGAINST].sum(axis=1), sums[:, AGAINST]
    if not (own.any() and other.any()):
        return None
    own, other = (np.maximum(it / it.sum(), _LEAST_SHARE) for it in (own, other))
    return float(((own - other) * np.log(own / other)).sum())


def gives_label_away(bins: Sequence[Bin], ks: float) -> bool:
    """Whether it all but parts the classes, or half of one lies in bins of its own.

    Much of a class that is far the commoner does so for any good predictor.
    """
    positives = np.array([it.positives for it in bins])
    negatives = np.array([it.negatives for it in bins])
    rare, common = sorted((positives, negatives), key=np.sum)
    rows = np.array([it.rows for it in bins]) * rare / (rare + common)
    if rows.sum() < _LEAST_EVIDENCE:
        return False
    apart = np.abs(rare / rare.sum() - common / common.sum()).sum() / 2
    alone = _alone(rare, common)
    if 3 * rare.sum() >= common.sum():
        alone = max(alone, _alone(common, rare))
    return bool(max(ks, apart) >= _SUSPECT_KS or alone >= 0.5)


def _alone(own: Array, other: Array) -> float:
    return float(own[other <= 0.001 * own].sum() / own.sum())
