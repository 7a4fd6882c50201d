"""The shared statistics, against NumPy and plain lists."""

from collections import Counter

import numpy as np
import pytest

from leanfeed._schema.cells import Cells
from leanfeed._statistics import Classes, Figures, Moments, by_spelling, commonest
from leanfeed._statistics.counts import by_hash


def figures_of(values):
    moments = Moments(1)
    for piece in np.array_split(values, 3):
        moments.add(piece[:, None])
    return moments.of(0)


@pytest.mark.parametrize("cut", [0, 2, 50, 100])
def test_merged_figures_are_those_of_all_finite_values(cut):
    values = np.random.default_rng(0).normal(1e6, 3, 100)
    values[[0, 1, 40, 70, 71]] = np.inf, np.nan, -np.inf, np.inf, np.nan
    finite = values[np.isfinite(values)]
    expected = Figures(98, 2, finite.min(), finite.max(), finite.mean(), finite.std(), 3)
    saved = figures_of(values[:cut]).to_json()
    merged = Figures(**saved).merge(figures_of(values[cut:]))
    assert vars(merged) == pytest.approx(vars(expected), rel=1e-9)


def test_figures_that_are_unknown_or_overflow_stay_unknown():
    huge = figures_of(np.array([1e300, -1e300]))
    assert huge.merge(figures_of(np.ones(1))) == Figures(3, 0, -1e300, 1e300)
    assert Figures(5, 1).merge(figures_of(np.ones(2))).to_json() == {"count": 7, "missing": 1}


@pytest.mark.parametrize(
    ("options", "labels", "expected"),
    [
        ({"most": 2}, [3.0, np.nan, -1.0, 3.0], {-1: 1, 3: 2}),
        ({"most": 2}, [1, 2, 3, 1], {}),
        ({}, [1.0, 1.5], {}),
        ({}, [1.0, np.inf], {}),
        ({"most": 1, "names": "abc"}, [2, -1, 0, 2], {"a": 1, "b": 0, "c": 2}),
    ],
)
def test_classes_are_names_or_a_few_whole_numbers(options, labels, expected):
    classes = Classes(**options)
    for label in labels:
        classes.add(np.array([label]))
    assert list(classes.by_class().items()) == list(expected.items())


@pytest.mark.slow
@pytest.mark.parametrize("ties", [by_hash, by_spelling])
@pytest.mark.parametrize(("most", "least"), [(None, 3), (0, 1), (10, 1), (9000, 1), (9000, 4)])
def test_the_commonest_values_are_those_that_a_full_sort_gives(ties, most, least):
    found = Counter(f"é{n}" for n in np.random.default_rng(0).integers(0, 50_000, 60_000))
    values = Cells.of(list(found))
    counts = np.array(list(found.values()))
    keys = list(zip(-counts, ties(values), strict=True))
    expected = sorted(np.flatnonzero(counts >= least), key=keys.__getitem__)[:most]
    assert commonest(values, counts, most, least, ties).tolist() == expected
