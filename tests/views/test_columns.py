"""`assign`, `drop` and `sort`."""

import pickle

import numpy as np
import pytest
from support import memory_added

import leanfeed as lf


def test_a_number_joins_x_and_a_word_the_categories(flats):
    data = flats.assign(
        twice=lambda c: c["rent"] * 2,
        high=lambda c: c["twice"] > 1500,
        side=lambda c: np.where(c["floor"] > 2, "up", "down"),
        country="NO",
    )
    assert data.fields["x"].columns == ("rent", "twice", "high")
    assert data.fields["categories"].columns == ("floor", "city", "other", "side", "country")
    table = data.to_pandas()
    np.testing.assert_array_equal(table["twice"], np.float32([1800, 0.2, np.nan, 1400, 1600]))
    assert table["high"].tolist() == [1, 0, 0, 0, 1]
    assert table["side"].tolist() == ["up", "up", "down", "up", "down"]
    encoder = lf.Encoder().fit(data)
    assert "side=up" in encoder.names and "twice" in encoder.names


def test_a_replaced_column_keeps_its_place_and_role(flats):
    data = flats.assign(city=lambda c: c["other"], sold=lambda c: c["rent"] > 750, weight=2)
    assert list(data.to_pandas())[:7] == list(flats.to_pandas())
    assert data.to_pandas()["city"].tolist() == ["Rome", "Rome", "Oslo", "Bern", "Oslo"]
    assert data.classes is None and data.read()["y"].tolist() == [1, 0, 0, 0, 1]
    assert data.read()["weight"].tolist() == [2] * 5
    as_number = flats.assign(floor=lambda c: c["floor"] + 0.5)
    assert as_number.fields["x"].columns == ("rent", "floor")
    np.testing.assert_array_equal(as_number.read()["x"][:, 1], [10.5, 3.5, 2.5, 3.5, np.nan])


def test_an_array_stays_with_its_rows_through_later_views(flats):
    data = flats[::-1].assign(score=[5, 4, 3, 2, 1], note=["e", None, "c", "b", "a"])
    later = pickle.loads(pickle.dumps(data.sort("score")[1:]))
    assert later.read()["id"].tolist() == [102, 103, 104, 105]
    assert later.to_pandas()["note"].isna().tolist() == [False, False, True, False]
    for batch in later.batches(2, shuffle=True):
        assert (batch["x"][:, 1] == batch["id"] - 100).all()


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda data: data.assign(a=[1, 2]), "there are 5 rows"),
        (lambda data: data.assign(a=lambda c: c["rent"][:1]), "one value a row"),
        (lambda data: data.assign(a=lambda c: c["rant"]), 'Did you mean "rent"'),
        (lambda data: data[[0, 0]].assign(a=[1, 2]), "more than once"),
        (lambda data: data.assign(weight="heavy"), "must be numbers"),
        (lambda data: data.drop("rant"), 'Did you mean "rent"'),
        (lambda data: data.drop("no_*"), "no field or column"),
        (lambda data: data.drop("*"), "no column"),
        (lambda data: data.sort(), "at least one"),
        (lambda data: data.sort("categories"), "single columns|several values"),
    ],
)
def test_mistakes_are_explained(flats, call, reason):
    with pytest.raises(lf.InputError, match=reason):
        call(flats)


def test_drop_takes_names_patterns_and_fields(flats):
    data = flats.drop("*i*", "rent")
    assert list(data.to_pandas()) == ["floor", "other", "sold"]
    assert list(data.fields) == ["categories", "y"]
    assert data.read()["categories"].tolist() == flats.read()["categories"][:, [0, 2]].tolist()
    assert list(flats.drop("categories", "y").fields) == ["x", "id", "built"]


@pytest.mark.parametrize(
    ("names", "order"),
    [
        (["floor"], [3, 2, 4, 1, 5]),
        (["city", "rent"], [3, 5, 1, 2, 4]),
        (["rent"], [2, 4, 5, 1, 3]),
        (["built"], [2, 5, 1, 3, 4]),
        (["sold", "other"], [3, 5, 2, 4, 1]),
    ],
)
def test_sort_is_stable_and_puts_the_missing_last(flats, names, order):
    assert (flats.sort(*names).read()["id"] - 100).tolist() == order


def test_sort_orders_text_and_extreme_numbers(packed):
    texts = ["b", "é", "", "ab", "a", "B"]
    numbers = np.array([0.0, -np.inf, np.nan, -0.0, 1e-300, -1e300])
    whole = np.array([2**63 - 1, -5, 2**63 - 2, 0, 1, -(2**62)])
    data = packed({"t": texts, "n": numbers, "w": whole, "y": np.arange(6)}, types={"t": "text"})
    assert data.sort("t").read()["y"].tolist() == [5, 4, 3, 0, 1, 2]
    assert data.sort("n").read()["y"].tolist() == [1, 5, 0, 3, 4, 2]
    assert data.sort("w").read()["y"].tolist() == np.argsort(whole).tolist()


@pytest.mark.slow
def test_sort_keeps_its_budget_on_data_ten_times_the_size(packed, tmp_path):
    keys = np.random.default_rng(0).integers(1000, size=(2, 12_000_000))
    data = packed({"a": keys[0], "b": keys[1]})
    with pytest.raises(lf.BudgetError) as refusal:
        data.sort("a", "b", memory="1MB")
    least = refusal.value.needed
    assert keys.nbytes >= 10 * least
    code = f"""
    ordered = data.sort("a", "b", memory={least})
    pickle.dump(ordered, out)
    out.close()
    """
    setup = "import pickle; data = lf.open(sys.argv[1]); out = open(sys.argv[2], 'wb')"
    assert 0 < memory_added(code, tmp_path / "store0", tmp_path / "view", setup=setup) <= least
    found = pickle.loads((tmp_path / "view").read_bytes())[::997].read()
    expected = np.sort(keys[0] * 1000 + keys[1])[::997]
    assert (found["a"] * 1000 + found["b"] == expected).all()
