"""Views of several stores, and what their splits must not leak."""

import numpy as np
import pytest
from stores import flat, numbered

import leanfeed as lf


@pytest.fixture
def months(packed):
    """Two stores that give each word another code."""
    return [
        packed("n,city,sold\n" + "".join(rows), label="sold")
        for rows in (
            ["1,Oslo,no\n", "2,Rome,yes\n", "3,Oslo,no\n"],
            ["4,Lima,maybe\n", "5,Rome,no\n", "6,Oslo,maybe\n"],
        )
    ]


def test_codes_are_united_whatever_comes_before_or_after(months):
    both = lf.concat(months)
    assert both.classes == ["no", "yes", "maybe"]
    assert both.select("city").read()["city"].tolist() == [1, 2, 1, 3, 2, 1]
    assert both.select("y").read()["y"].tolist() == [0, 1, 0, 2, 0, 2]
    for windows in (both.windows(2, horizon=1), lf.concat(m.windows(2, horizon=1) for m in months)):
        found = windows.read()
        assert found["categories"][..., 0].tolist() == [[1, 2], [3, 2]]
        assert (found["y"].tolist(), found["y_past"].tolist()) == ([[0], [2]], [[0, 1], [2, 0]])


def test_like_takes_the_united_codes(months, packed):
    new = packed("n,city,sold\n7,Lima,maybe\n", like=lf.concat(months).drop("n")[:1]).read()
    assert (new["categories"].tolist(), new["y"].tolist()) == ([[3]], [2])


@pytest.mark.parametrize("other", [{"hash": 16}, {}])
def test_unlike_hashes_are_refused(packed, other):
    stores = [packed("user,n\nann,1\nbob,2\n", **options) for options in ({"hash": 8}, other)]
    with pytest.raises(lf.InputError, match='"user"'):
        lf.concat(stores)


@pytest.mark.parametrize(
    "repeated",
    [
        lambda data: lf.concat([data, data]),
        lambda data: lf.concat([data[:60], data[40:]]).map(dict),
        lambda data: lf.concat([lf.mix([data[:5], data[5:]], [1, 1]), data[:0]]),
        lambda data: data[[*range(50), *range(50)]],
        lambda data: lf.pack(lf.concat([data, data])),
        lambda data: lf.pack(data.windows(3)),
    ],
)
def test_a_row_on_both_sides_of_a_split_is_reported(repeated):
    data = repeated(numbered(101))
    with pytest.warns(lf.DataWarning, match="sides"):
        data.split(0.5, 0.5)


def test_rows_that_come_once_are_split_without_a_word():
    data = numbered(101)
    for whole in (lf.concat(data.split(0.5, 0.5)), data[np.arange(101)[::-1]]):
        for same in (whole, lf.pack(whole)):
            assert sum(map(len, same.split(0.7, 0.3))) == 101


def test_an_empty_side_is_reported(packed):
    data = packed("id,n\n" + "".join(f"{9_000_000_000 + n},1\n" for n in range(50)))
    with pytest.warns(lf.DataWarning, match="no rows.*int64"):
        data.split(0.8, 0.2, group="id")


def test_targets_on_both_sides_of_a_cut_are_reported():
    with pytest.warns(lf.DataWarning, match=r"targets of windows.*valid\[2:\]"):
        train, valid = numbered(101).windows(4, horizon=3).split(0.8, 0.2, shuffle=False)
    assert train.read()["y"].max() + 1 == valid[2:].read()["y"].min()
    numbered(101).windows(4, horizon=1).split(0.8, 0.2, shuffle=False)


def test_a_log_of_many_series_is_cut_in_time_after_two_sorts(packed):
    log = packed({"shop": np.arange(60) % 3, "day": np.arange(60) // 3, "y": np.arange(60)})
    windows = log.sort("shop", "day").windows(2, horizon=1, group="shop", time="day")
    assert len(windows) == 3 * 18
    with pytest.warns(lf.DataWarning, match='overlap in "day"'):
        windows.split(0.5, 0.5, shuffle=False)
    train, valid = windows.sort("day").split(0.5, 0.5, shuffle=False)
    assert train.read()["y"].ravel().tolist() == list(range(6, 33))
    assert valid.read()["y"].ravel().tolist() == list(range(33, 60))


def test_a_filtered_mixture_still_goes_through_all_its_rows():
    data = numbered(2500)
    mixture = lf.mix([data[:2400], data[2400:]], [1, 1], rows=200)
    feed = mixture.where(lambda b: b["y"] % 2 == 0).batches(50, shuffle=True)
    assert {row for _ in range(30) for row in flat(feed)} == set(range(0, 2500, 2))
    with pytest.warns(lf.DataWarning, match="always has those of the first"):
        mixture.sort("y")


@pytest.mark.parametrize("shares", [(0.7, 0.3), (0.6, 0.25, 0.15), (0.85, 0.15)])
def test_a_full_split_favours_no_place_in_a_period(packed, shares):
    data = packed({"y": np.arange(120_000)})
    sides = [side.read()["y"] for side in data.split(*shares, shuffle="full")]
    assert np.array_equal(np.sort(np.concatenate(sides)), np.arange(120_000))
    for period in (2, 3, 7, 10, 20):
        found = np.bincount(sides[-1] % period) * period / 120_000
        assert np.abs(found - shares[-1]).max() < 0.025
    grown = data[:50_000].split(*shares, shuffle="full")[0].read()["y"]
    assert np.array_equal(grown, sides[0][: len(grown)])
